# Builds an example as a user's CMake project would.
cmake_minimum_required(VERSION 3.16)
project(ring C)
find_package(hccl REQUIRED)
add_executable(ring ../../host/capi/examples/ring.c)
target_link_libraries(ring PRIVATE hccl::hccl)

# Defines hccl::hccl, which brings the HCCL and ACL headers and libraries.

if(TARGET hccl::hccl)
  return()
endif()

get_filename_component(_hccl_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(hccl::runtime SHARED IMPORTED)
set_target_properties(hccl::runtime PROPERTIES
  IMPORTED_LOCATION "${_hccl_prefix}/lib64/liboxccl_runtime.so"
  INTERFACE_INCLUDE_DIRECTORIES "${_hccl_prefix}/include")

add_library(hccl::hccl SHARED IMPORTED)
set_target_properties(hccl::hccl PROPERTIES
  IMPORTED_LOCATION "${_hccl_prefix}/lib64/libhccl.so"
  INTERFACE_LINK_LIBRARIES hccl::runtime)

unset(_hccl_prefix)

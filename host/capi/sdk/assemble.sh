#!/bin/sh
# Lays out an SDK that can stand as ASCEND_HOME_PATH. It holds no absolute path, so it can be moved.
set -eu

if [ $# -ne 2 ] || [ -z "$2" ]; then
    echo "usage: $0 RUNTIME_SO DESTINATION" >&2
    exit 2
fi
here=$(dirname "$0")
runtime=$1
sdk=$2
lib=$sdk/lib64

mkdir -p "$lib/pkgconfig" "$sdk/share/cmake/hccl"
cp -R "$here/../include" "$sdk"

# `install` makes a new file, so programs that are running keep the old one.
install "$runtime" "$lib/liboxccl_runtime.so"
# In place of the link that an older SDK has there.
rm -f "$lib/libunified_dlog.so"
${CC:-cc} -O2 -fPIC -shared -Wall -Wextra "$here/log.c" \
    -o "$lib/libunified_dlog.so" -Wl,-soname,libunified_dlog.so
${CC:-cc} -O2 -fno-plt -fPIC -shared -Wall -Wextra -I"$sdk/include" "$here/operators.c" \
    -o "$lib/libhccl.so" -Wl,-soname,libhccl.so,-rpath,'$ORIGIN',-z,defs -L"$lib" -loxccl_runtime \
    -Wl,--no-as-needed -lunified_dlog

# The other CANN libraries that HCCL programs link.
for name in hcomm ascendcl acl_rt msprofiler c_sec ascendc_runtime profapi \
    ascendalog runtime error_manager ascend_dump; do
    ln -sf liboxccl_runtime.so "$lib/lib$name.so"
done
# What kernels link.
mkdir -p "$sdk/devlib/device"
ln -sf ../../lib64/liboxccl_runtime.so "$sdk/devlib/device/libccl_kernel.so"

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$here/../../../Cargo.toml")
sed "s/@VERSION@/$version/" "$here/hccl.pc" >"$lib/pkgconfig/hccl.pc"
# Not in lib64, which CMake does not search on Debian.
cp "$here/hccl-config.cmake" "$sdk/share/cmake/hccl"

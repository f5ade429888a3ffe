#!/bin/sh
# Lays out the process group's library under a prefix of its own. Beside the SDK's libhccl.so, its
# folder on a server's search path would hide the vendor's.
set -eu

if [ $# -ne 2 ] || [ -z "$2" ]; then
    echo "usage: $0 GROUP_SO DESTINATION" >&2
    exit 2
fi
here=$(dirname "$0")

mkdir -p "$2/lib/pkgconfig"
cp -R "$here/include" "$2"
install "$1" "$2/lib/liboxccl_group.so"
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$here/../../../Cargo.toml")
sed "s/@VERSION@/$version/" "$here/oxccl-group.pc" >"$2/lib/pkgconfig/oxccl-group.pc"

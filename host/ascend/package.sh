#!/bin/sh
# Builds what a card's owner installs into DESTINATION, laid out as the toolkit is.
set -eu

if [ $# -ne 1 ] || [ -z "$1" ]; then
    echo "usage: $0 DESTINATION" >&2
    exit 2
fi
root=$(dirname "$0")/../..
vendor=$1/opp/vendors/oxccl
built=${CARGO_TARGET_DIR:-$root/target}/cross

"$root/linker/build.sh" aarch64 "$1"

# The archive that the driver sends to the device. The manifest's format is not documented.
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
kernel=liboxccl_aicpu_kernel.so
install -D "$vendor/aicpu/kernel/$kernel" "$scratch/aicpu_kernels_device/$kernel"
echo "$kernel=$(sha256sum <"$vendor/aicpu/kernel/$kernel" | cut -d ' ' -f 1)" \
    >"$scratch/aicpu_kernels_device/bin_hash.cfg"
tar -czf "$vendor/aicpu/kernel/aicpu_oxccl.tar.gz" --owner 0 --group 0 \
    -C "$scratch" aicpu_kernels_device
install -m 644 "$root/linker/package_load.ini" "$vendor/aicpu/config"

install -D -m 644 -t "$vendor/include" "$root/host/ascend/include/oxccl_ascend.h"
for machine in x86_64 aarch64; do
    target=$machine-unknown-linux-gnu
    "$root/linker/toolchain.sh" "${CARGO:-cargo}" build --release --locked --target $target \
        --target-dir "$built" --package oxccl-ascend --package oxccl-cli
    install -D -t "$vendor/$machine-linux/lib64" \
        "$built/$target/release/liboxccl_ascend.so" "$built/$target/release/liboxccl_ascend.a"
    install -D -t "$vendor/$machine-linux/bin" "$built/$target/release/oxccl"
done

#!/bin/sh
# Builds the kernel, and lays it out with its descriptor in DESTINATION, as CANN's opp/ folder has
# them. `aarch64` is for a card and `host` for the stand-in. PACKAGE is a crate that adds templates
# with oxccl_kernel::entry!.
set -eu

case $#:${1-} in
[23]:aarch64 | [23]:host) ;;
*)
    echo "usage: $0 aarch64|host DESTINATION [PACKAGE]" >&2
    exit 2
    ;;
esac
here=$(dirname "$0")
package=${3:-oxccl-kernel}
name=liboxccl_aicpu_kernel
aicpu=$2/opp/vendors/oxccl/aicpu
built=${CARGO_TARGET_DIR:-$here/../target}

# Each compiler has its own folder, so that neither makes the other's work stale.
if [ "$1" = aarch64 ]; then
    run=$here/toolchain.sh cc=aarch64-linux-gnu-gcc hcomm=libccl_kernel.so built=$built/cross
    target=aarch64-unknown-linux-gnu
else
    run=env cc=${CC:-cc} hcomm=liboxccl_runtime.so
    target=$(rustc --print host-tuple)
fi

# A cdylib would not link: the names of defmt's symbols break the export list that rustc writes.
"$run" "${CARGO:-cargo}" rustc --locked --config "$here/profile.toml" --profile kernel \
    --package "$package" --features oxccl-kernel/binary --lib --crate-type staticlib \
    --target "$target" --target-dir "$built"

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
# An empty library, by which the kernel comes to need the real one of that name.
$cc -shared -nostdlib -x c /dev/null -Wl,-soname,$hcomm -o "$scratch/$hcomm"
$cc -shared -nostdlib -o "$scratch/$name.so" -Wl,-soname,$name.so \
    -Wl,-T,"$here/kernel.ld",--version-script,"$here/exports.map",--gc-sections,--strip-debug \
    -Wl,-z,relro,-z,now,-z,noexecstack \
    "$built/$target/kernel/lib$(echo "$package" | tr - _).a" \
    -Wl,--no-as-needed "$scratch/$hcomm" -lc

install -D "$scratch/$name.so" "$aicpu/kernel/$name.so"
install -D -m 644 "$here/$name.json" "$aicpu/config/$name.json"

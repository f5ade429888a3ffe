#!/bin/sh
# Runs a command with the compilers for aarch64 on its PATH, having installed any that are missing.
set -eu

target=aarch64-unknown-linux-gnu
conda=${OXCCL_CROSS_RUST:-$(cd "$(dirname "$0")/.." && pwd)/target/cross-rust}

if ! command -v aarch64-linux-gnu-gcc >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
    apt-get update >&2
    apt-get install --yes --no-install-recommends \
        gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user >&2
fi

# Where rustup cannot add the target, conda-forge has a compiler with its library.
if [ ! -d "$(rustc --print target-libdir --target $target)" ]; then
    if [ ! -d "$conda/lib/rustlib/$target" ] && ! rustup target add $target >&2; then
        micromamba create --yes --quiet --prefix "$conda" --override-channels -c conda-forge \
            rust=1.94.0 rust-std-$target=1.94.0 >&2
    fi
    if [ -d "$conda/lib/rustlib/$target" ]; then
        export RUSTC="$conda/bin/rustc"
    fi
fi

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
exec "$@"

#!/bin/sh
# Usage: build.sh aarch64|host DESTINATION [PACKAGE]
#
# Builds the kernel, and lays it out with its descriptor in DESTINATION, as CANN's opp/ folder has
# them. `aarch64` is for a card and `host` for the stand-in. PACKAGE is a crate of the current
# folder's workspace that adds templates with oxccl_kernel::entry!.
exec "${CARGO:-cargo}" run --quiet --locked --manifest-path "$(dirname "$0")/Cargo.toml" -- kernel "$@"

//! The kernel binary and the Ascend platform: as linked, under qemu, and on the stand-in.

mod binary;
mod qemu;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use oxccl_tests::aicpu::build_kernel;

/// A folder for all that these tests make.
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ascend");
    std::fs::create_dir_all(&scratch).unwrap();
    scratch
});

/// The binary that a card gets.
static KERNEL: LazyLock<PathBuf> = LazyLock::new(|| build_kernel("aarch64", &SCRATCH.join("card")));

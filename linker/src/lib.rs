//! Builds what Cargo cannot: the kernel binary, the SDK, and the package for a card.
//!
//! The `cc` crate finds every C and C++ compiler, so `CC`, `CXX` and `CFLAGS` apply as usual.

mod files;
pub mod kernel;
pub mod package;
pub mod sdk;
mod toolchain;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
pub use toolchain::{Language, Target};

/// The file or folder at `path` in the checkout that this crate was built from.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Where Cargo builds.
fn target_dir() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| source("target"), PathBuf::from)
}

/// Runs `command`, which must succeed, and gives its standard output.
fn run(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

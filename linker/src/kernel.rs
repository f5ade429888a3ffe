//! The kernel binary.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{Target, files, run, source};

/// The kernel's folder in a toolkit.
pub(crate) const FOLDER: &str = "opp/vendors/oxccl/aicpu";
pub(crate) const BINARY: &str = "liboxccl_aicpu_kernel.so";
const DESCRIPTOR: &str = "liboxccl_aicpu_kernel.json";

/// The crate with the built-in templates alone.
pub const BUILT_IN: &str = "oxccl-kernel";

/// Builds the kernel of the crate `package`, in the current folder's workspace, and gives its path.
///
/// The binary and its descriptor go in `toolkit`, where CANN has them. [`Target::Aarch64`] is for a
/// card, and [`Target::Host`] for the stand-in.
pub fn build(target: Target, toolkit: &Path, package: &str) -> Result<PathBuf> {
    // A cdylib would not link: the names of defmt's symbols break the export list that rustc
    // writes.
    run(target
        .cargo("rustc")?
        .args(["--package", package, "--features", "oxccl-kernel/binary"])
        .args(["--lib", "--crate-type", "staticlib", "--profile", "kernel", "--config"])
        .arg(source("linker/profile.toml")))?;
    let archive = format!("{}/kernel/lib{}.a", target.triple(), package.replace('-', "_"));

    let scratch = tempfile::tempdir()?;
    let hcomm = scratch.path().join(match target {
        Target::Aarch64 => "libccl_kernel.so",
        Target::Host => "liboxccl_runtime.so",
    });
    target.stub_library(&hcomm)?;
    let linked = scratch.path().join(BINARY);
    run(target
        .shared_library(&linked)?
        .args(["-nostdlib", "-Wl,--gc-sections,--strip-debug,-z,relro,-z,now,-z,noexecstack", "-T"])
        .arg(source("linker/kernel.ld"))
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .args([source("linker/exports.map"), target.target_dir().join(archive)])
        .arg("-Wl,--no-as-needed")
        .arg(hcomm)
        .arg("-lc"))?;

    let folder = toolkit.join(FOLDER);
    let binary = folder.join("kernel").join(BINARY);
    files::copy(&linked, &binary)?;
    files::copy(&source("linker").join(DESCRIPTOR), &folder.join("config").join(DESCRIPTOR))?;
    Ok(binary)
}

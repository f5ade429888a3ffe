//! What a card's owner installs, laid out as the toolkit is.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{Target, files, kernel, run, source};

/// Builds the whole package in `package`, with libraries for this host and for aarch64 hosts.
pub fn build(package: &Path) -> Result<()> {
    kernel::build(Target::Aarch64, package, kernel::BUILT_IN)?;
    pack_kernel(package)?;
    for target in [Target::Host, Target::Aarch64] {
        run(target.cargo("build")?.args(["--release", "-p", "oxccl-ascend", "-p", "oxccl-cli"]))?;
        add_host(target, &target.target_dir().join(target.triple()).join("release"), package)?;
    }
    Ok(())
}

/// Packs the kernel that is in `package` as the driver takes it, and adds the installer.
pub fn pack_kernel(package: &Path) -> Result<()> {
    const TOP: &str = "aicpu_kernels_device";
    let (scratch, aicpu) = (tempfile::tempdir()?, package.join(kernel::FOLDER));
    let top = scratch.path().join(TOP);
    files::copy(&aicpu.join("kernel").join(kernel::BINARY), &top.join(kernel::BINARY))?;
    let sum = run(Command::new("sha256sum").arg(kernel::BINARY).current_dir(&top))?;
    let (sum, _) = sum.split_once(' ').unwrap_or_default();
    files::write(&top.join("bin_hash.cfg"), &format!("{}={sum}\n", kernel::BINARY))?;
    run(Command::new("tar")
        .args(["--owner=0", "--group=0", "--mtime=@0", "--sort=name", "--force-local", "-czf"])
        .arg(aicpu.join("kernel/aicpu_oxccl.tar.gz"))
        .args([Path::new("-C"), scratch.path(), Path::new(TOP)]))?;
    files::copy(&source("linker/package_load.ini"), &aicpu.join("config/package_load.ini"))?;
    files::copy(&source("host/ascend/install.sh"), &package.join("install.sh"))
}

/// Adds the libraries and the command for one kind of host, from the folder where Cargo `built`
/// `oxccl-ascend` and `oxccl-cli`.
pub fn add_host(target: Target, built: &Path, package: &Path) -> Result<()> {
    let vendor = package.join("opp/vendors/oxccl");
    let host = vendor.join(format!("{}-linux", target.arch()));
    files::copy(&source("host/ascend/include"), &vendor.join("include"))?;
    files::copy(&built.join("oxccl"), &host.join("bin/oxccl"))?;
    for name in ["liboxccl_ascend.so", "liboxccl_ascend.a"] {
        files::copy(&built.join(name), &host.join("lib64").join(name))?;
    }
    link_drop_in(target, &built.join("liboxccl_ascend.a"), &host.join("lib64"))
}

/// Links the drop-in `libhccl.so` in `folder`, from the operator library's static `archive`.
pub fn link_drop_in(target: Target, archive: &Path, folder: &Path) -> Result<()> {
    // `dlsym` on the drop-in's handle must find HCOMM's functions, as it does on the vendor's.
    let scratch = tempfile::tempdir()?;
    let hcomm = scratch.path().join("libhcomm.so");
    target.stub_library(&hcomm)?;
    run(target
        .shared_library(&folder.join("libhccl.so"))?
        // It stays loaded, since ACL keeps the address of one of its functions.
        .arg("-Wl,--gc-sections,--strip-debug,-z,defs,-z,nodelete,-z,relro,-z,now,-z,noexecstack")
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .arg(source("linker/drop_in.map"))
        // Where both define a name, as they do in graph mode, the first is the one that is kept.
        .args(["-Wl,--allow-multiple-definition"])
        .arg(source("host/ascend/src/forward.c"))
        .args([Path::new("-Wl,--whole-archive"), archive, Path::new("-Wl,--no-whole-archive")])
        .args(["-pthread", "-ldl", "-lm", "-Wl,--no-as-needed"])
        .arg(hcomm))
    .map(drop)
}

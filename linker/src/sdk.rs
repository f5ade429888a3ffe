//! The SDK: a folder that can stand as `ASCEND_HOME_PATH`.

use std::path::Path;

use anyhow::Result;

use crate::{Target, files, run, source};

const RUNTIME: &str = "liboxccl_runtime.so";

/// The other CANN libraries that HCCL programs and torch_npu link. Each is a link to the runtime.
const ALIASES: &[&str] = &[
    "acl_op_compiler",
    "acl_rt",
    "acl_tdt_channel",
    "ascend_dump",
    "ascendalog",
    "ascendc_runtime",
    "ascendcl",
    "c_sec",
    "ge_runner",
    "hcomm",
    "msprofiler",
    "opapi",
    "profapi",
    "runtime",
];

/// Lays out all but the kernel in `sdk`, around the `runtime` that `oxccl-capi` builds. The folder
/// holds no absolute path, so it can be moved.
pub fn assemble(runtime: &Path, sdk: &Path) -> Result<()> {
    let (sources, lib) = (source("host/capi/sdk"), sdk.join("lib64"));
    files::copy(&source("host/capi/include"), &sdk.join("include"))?;
    files::copy(runtime, &lib.join(RUNTIME))?;
    for name in ALIASES {
        files::symlink(&lib.join(format!("lib{name}.so")), RUNTIME)?;
    }
    // torch_npu refuses a toolkit without these.
    for folder in ["compiler", "opp", "runtime"] {
        std::fs::create_dir_all(sdk.join(folder))?;
    }
    files::copy(&sources.join("set_env.sh"), &sdk.join("set_env.sh"))?;
    // The libraries that kernels link.
    files::symlink(&sdk.join("devlib/device/libccl_kernel.so"), &format!("../../lib64/{RUNTIME}"))?;

    run(Target::Host.shared_library(&lib.join("libunified_dlog.so"))?.arg(sources.join("log.c")))?;
    // torch_npu loads this name, and so finds `aclAppLog`, which Rust cannot define.
    files::symlink(&lib.join("libgraph.so"), "libunified_dlog.so")?;
    run(Target::Host
        .shared_library(&lib.join("libhccl.so"))?
        .arg(sources.join("operators.c"))
        .args([Path::new("-I"), &sdk.join("include"), Path::new("-L"), &lib])
        .args(["-fno-plt", "-Wl,-rpath,$ORIGIN,-z,defs", "-loxccl_runtime"])
        .args(["-Wl,--no-as-needed", "-lunified_dlog"]))?;

    run(Target::Host
        .shared_library(&lib.join("liberror_manager.so"))?
        .args([&sources.join("errors.c"), Path::new("-L"), &lib])
        .args(["-Wl,-rpath,$ORIGIN,-z,defs", "-loxccl_runtime"]))?;

    let template = std::fs::read_to_string(sources.join("hccl.pc"))?;
    let pkg_config = template.replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    files::write(&lib.join("pkgconfig/hccl.pc"), &pkg_config)?;
    // The CMake package is not in lib64, which CMake does not search on Debian.
    files::copy(&sources.join("hccl-config.cmake"), &sdk.join("share/cmake/hccl/hccl-config.cmake"))
}

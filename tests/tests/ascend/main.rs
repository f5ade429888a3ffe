//! The kernel binary and the card's host code: as linked, under qemu, and on the stand-in.

mod binary;
mod doctor;
mod drop_in;
mod install;
mod library;
mod qemu;
mod stand_in;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use oxccl_build::Target;
use oxccl_tests::aicpu::{build_kernel, build_workspace};

/// A folder for all that these tests make.
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ascend");
    std::fs::create_dir_all(&scratch).unwrap();
    scratch
});

/// The binary that a card gets.
static KERNEL: LazyLock<PathBuf> =
    LazyLock::new(|| build_kernel(Target::Aarch64, &SCRATCH.join("card")));

/// The folder with the libraries and the command.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build_workspace(env!("CARGO_TARGET_TMPDIR")));

/// The stand-in, with our kernel installed in it.
static SDK: LazyLock<PathBuf> = LazyLock::new(|| {
    let (sdk, runtime) = (SCRATCH.join("sdk"), BUILT.join("liboxccl_runtime.so"));
    oxccl_build::sdk::assemble(&runtime, &sdk).unwrap();
    build_kernel(Target::Host, &sdk);
    sdk
});

/// What the stand-in is told to be.
#[derive(Clone, Debug)]
struct Machine {
    soc: &'static str,
    shape: &'static str,
    variables: Vec<(&'static str, &'static str)>,
}

impl Machine {
    fn new(soc: &'static str, shape: &'static str) -> Self {
        Self { soc, shape, variables: Vec::new() }
    }

    fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.variables.push((name, value));
        self
    }

    fn size(&self) -> u32 {
        self.shape.parse::<oxccl::Topology>().unwrap().size()
    }

    /// Gives `command` this machine, with a small HCCL buffer, and none of the user's variables.
    fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let libraries = std::env::join_paths([&SDK.join("lib64"), &*BUILT]).unwrap();
        command.env_clear().env("LD_LIBRARY_PATH", libraries).env("ASCEND_HOME_PATH", &*SDK);
        command.envs([("OXCCL_SOC", self.soc), ("OXCCL_TOPOLOGY", self.shape)]);
        command
            .envs([("HCCL_BUFFSIZE", "1"), ("HCCL_EXEC_TIMEOUT", "120")])
            .envs(self.variables.clone())
    }
}

/// Runs `command`, which must succeed, and gives its standard error.
#[track_caller]
fn errors(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{said}", output.status);
    said
}

//! The compilers for this host and for aarch64.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{files, run, source, target_dir};

/// The version of conda-forge's Rust, which is used where rustup cannot add a target.
const CROSS_RUST: &str = "1.94.0";

/// The machine that a binary is for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Target {
    /// The machine that runs the build.
    Host,
    /// An AICPU, or a server with Arm processors.
    Aarch64,
}

/// What a compiler compiles.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Language {
    /// C.
    C,
    /// C++.
    Cpp,
}

impl Target {
    /// The target's processor, as `uname -m` names it.
    pub fn arch(self) -> &'static str {
        match self {
            Self::Host => env::consts::ARCH,
            Self::Aarch64 => "aarch64",
        }
    }

    /// The target's name in Rust.
    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.arch())
    }

    fn is_cross(self) -> bool {
        self.arch() != Self::Host.arch()
    }

    /// Its compiler, which also links. It optimises, warns, and makes position-independent code.
    ///
    /// A cross compiler is the program that `CC_aarch64_unknown_linux_gnu` names, or else Debian's.
    pub fn compiler(self, language: Language) -> Result<Command> {
        let mut build = cc::Build::new();
        build.host(&Self::Host.triple()).target(&self.triple()).cpp(language == Language::Cpp);
        build.opt_level(2).debug(false).warnings(true).extra_warnings(true);
        build.cargo_metadata(false).cargo_warnings(false);
        if !self.is_cross() {
            return Ok(build.try_get_compiler()?.to_command());
        }
        // `cc` would apply plain `CC` and `CFLAGS` here too, but people set those for the host.
        let (variable, debian) = match language {
            Language::C => ("CC", "gcc"),
            Language::Cpp => ("CXX", "g++"),
        };
        if env::var_os(format!("{variable}_{}", self.triple().replace('-', "_"))).is_none() {
            build.compiler(format!("{}-linux-gnu-{debian}", self.arch()));
        }
        let mut command = Command::new(build.try_get_compiler()?.path());
        command.args(["-O2", "-fPIC", "-Wall", "-Wextra"]);
        Ok(command)
    }

    /// The target's C compiler, set to make the shared library `path`, whose soname is its file's
    /// name.
    pub fn shared_library(self, path: &Path) -> Result<Command> {
        files::clear(path)?;
        let (mut command, name) = (self.compiler(Language::C)?, path.file_name());
        command.args(["-shared", "-Xlinker", "-soname", "-Xlinker"]).args(name).arg("-o").arg(path);
        Ok(command)
    }

    /// Makes an empty library at `path`. What is linked with it needs the real one of that name.
    pub fn stub_library(self, path: &Path) -> Result<()> {
        run(self.shared_library(path)?.args(["-nostdlib", "-x", "c", "/dev/null"])).map(drop)
    }

    /// Where Cargo builds for the target. Each compiler has its own folder, so that neither makes
    /// the other's work stale.
    pub fn target_dir(self) -> PathBuf {
        if self.is_cross() { target_dir().join("cross") } else { target_dir() }
    }

    /// Cargo's `subcommand` for the target. Any cross compiler that is missing is installed first.
    pub fn cargo(self, subcommand: &str) -> Result<Command> {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.args([subcommand, "--locked", "--target", &self.triple(), "--target-dir"]);
        cargo.arg(self.target_dir());
        if self.is_cross() {
            let linker = self.compiler(Language::C)?.get_program().to_owned();
            if [&*linker, "qemu-aarch64".as_ref()].into_iter().any(is_missing) {
                install_debian_packages()?;
            }
            let triple = self.triple().to_uppercase().replace('-', "_");
            cargo.env(format!("CARGO_TARGET_{triple}_LINKER"), linker);
            cargo.envs(self.other_rustc()?.map(|rustc| ("RUSTC", rustc)));
        }
        Ok(cargo)
    }

    /// conda-forge's compiler, if the usual one lacks this target's library and cannot get it.
    fn other_rustc(self) -> Result<Option<PathBuf>> {
        let triple = &self.triple();
        let own = run(Command::new("rustc").args(["--print=target-libdir", "--target", triple]))?;
        if Path::new(own.trim_end()).is_dir() {
            return Ok(None);
        }
        let conda = env::var_os("OXCCL_CROSS_RUST");
        let conda = conda.map_or_else(|| source("target/cross-rust"), PathBuf::from);
        if !conda.join("lib/rustlib").join(triple).is_dir() {
            if run(Command::new("rustup").args(["target", "add", triple])).is_ok() {
                return Ok(None);
            }
            run(Command::new("micromamba")
                .args("create --yes --quiet --override-channels -c conda-forge --prefix".split(' '))
                .arg(&conda)
                .args([format!("rust={CROSS_RUST}"), format!("rust-std-{triple}={CROSS_RUST}")]))?;
        }
        Ok(Some(conda.join("bin/rustc")))
    }
}

fn is_missing(program: &std::ffi::OsStr) -> bool {
    Command::new(program).arg("--version").output().is_err()
}

fn install_debian_packages() -> Result<()> {
    run(Command::new("apt-get").arg("update"))?;
    run(Command::new("apt-get").args(["install", "--yes", "--no-install-recommends"]).args([
        "gcc-aarch64-linux-gnu",
        "libc6-dev-arm64-cross",
        "qemu-user",
    ]))
    .map(drop)
}

//! `oxccl build-torch`, and what `oxccl doctor` says of PyTorch. Both ask the Python package.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::exit::SUCCESS;

/// Compiles the adapter for the installed PyTorch ahead of its first use.
///
/// It is kept beside the Python package, or in the user's cache if that folder is read-only. Run
/// this where there is a C++ compiler, and the environment needs none from then on.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  pip install torch . && oxccl build-torch")]
pub struct BuildTorch {}

impl BuildTorch {
    pub fn run(&self) -> Result<u8> {
        let absent = || format!("{} has no oxccl package", python().display());
        println!("{}", ask("install")?.with_context(absent)?);
        Ok(SUCCESS)
    }
}

/// PyTorch's version, and whether the backend is ready for it.
pub fn report() -> Result<String> {
    Ok(ask("report")?.unwrap_or_else(|| format!("{} has no oxccl package", python().display())))
}

/// The interpreter that this is a script of, or else the first on the path.
fn python() -> OsString {
    let is_python = |program: &OsString| {
        Path::new(program)
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"python"))
    };
    std::env::args_os().next().filter(is_python).unwrap_or("python3".into())
}

/// The package's answer to `request`, unless there is no Python or no package.
fn ask(request: &str) -> Result<Option<String>> {
    // With `-c`, the first folder on Python's path is the working one.
    const SCRIPT: &str = "import sys; sys.path[:] = filter(None, sys.path)
import importlib.util, runpy
if importlib.util.find_spec('oxccl_torch'): runpy.run_module('oxccl._torch', run_name='__main__')";
    let Ok(output) = Command::new(python()).args(["-W", "ignore", "-c", SCRIPT, request]).output()
    else {
        return Ok(None);
    };
    let [answer, complaint] =
        [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(answer.lines().last().map(Into::into))
}

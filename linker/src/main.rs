//! The command that the Makefile and `build.sh` run.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use oxccl_build::{Target, kernel, package, sdk};

const USAGE: &str = "\
usage: oxccl-build kernel TARGET DESTINATION [PACKAGE]
       oxccl-build sdk RUNTIME_SO DESTINATION
       oxccl-build drop-in TARGET OPERATORS_A FOLDER
       oxccl-build ascend DESTINATION
       oxccl-build cargo TARGET SUBCOMMAND [ARGUMENT]...
TARGET is aarch64 or host.";

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match run(&Vec::from_iter(arguments.iter().map(String::as_str))) {
        Some(Ok(())) => ExitCode::SUCCESS,
        Some(Err(error)) => {
            eprintln!("oxccl-build: {error:#}");
            ExitCode::FAILURE
        }
        None => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}

/// `None` if the arguments fit no line of the usage.
fn run(arguments: &[&str]) -> Option<Result<()>> {
    Some(match *arguments {
        ["kernel", on, to] => kernel::build(target(on)?, path(to)?, kernel::BUILT_IN).map(drop),
        ["kernel", on, to, package] => kernel::build(target(on)?, path(to)?, package).map(drop),
        ["sdk", runtime, to] => sdk::assemble(path(runtime)?, path(to)?),
        ["drop-in", on, archive, to] => {
            package::link_drop_in(target(on)?, path(archive)?, path(to)?)
        }
        ["ascend", to] => package::build(path(to)?),
        ["cargo", on, subcommand, ref rest @ ..] => {
            target(on)?.cargo(subcommand).and_then(|mut cargo| Err(cargo.args(rest).exec().into()))
        }
        _ => return None,
    })
}

fn target(name: &str) -> Option<Target> {
    match name {
        "aarch64" => Some(Target::Aarch64),
        "host" => Some(Target::Host),
        _ => None,
    }
}

fn path(text: &str) -> Option<&Path> {
    (!text.is_empty()).then(|| Path::new(text))
}

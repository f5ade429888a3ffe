//! The `oxccl` command, as a library.
//!
//! A crate with templates of its own registers them and then calls [`main`]. Its program is then
//! the `oxccl` command, in which those templates can be verified, explained and timed by name.

mod bench;
mod doctor;
mod exit;
mod explain;
mod inspect;
mod log;
pub mod npu;
mod options;
mod progress;
mod pytorch;
mod run;
mod simulate;
mod verify;

use std::process::ExitCode;

use clap::Parser;

/// Starts ranks, and times, verifies and explains their collectives.
#[derive(Debug, Parser)]
#[command(name = "oxccl", version, args_override_self = true)]
#[command(after_help = "Examples:
  oxccl doctor
  oxccl bench all_reduce -n 4
  oxccl run -n 4 -- ./train

Exit status:
  0  Success
  1  A check failed: a wrong result, a faulty algorithm or a bad setting
  2  The command line is wrong
  3  The work could not be done, as when a file is missing or a rank is lost
  `run` gives the status of the rank that failed.")]
enum Command {
    Run(run::Run),
    Bench(bench::Bench),
    Verify(verify::Verify),
    Explain(explain::Explain),
    Doctor(doctor::Doctor),
    Inspect(inspect::Inspect),
    Log(log::Log),
    BuildTorch(pytorch::BuildTorch),
}

/// Runs the subcommand that this process's arguments name.
///
/// `bench` starts its ranks by running this program again with the same arguments, so whatever
/// comes before this call runs on every rank too. It and `run` fork, so start no thread before.
pub fn main() -> ExitCode {
    main_from(std::env::args_os()).into()
}

/// As [`main`], for a script, whose `arguments` are not those of its interpreter's process.
pub fn main_from(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> u8 {
    exit::report(match Command::parse_from(arguments) {
        Command::Run(run) => run.run(),
        Command::Bench(bench) => bench.run(),
        Command::Verify(verify) => verify.run(),
        Command::Explain(explain) => explain.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Log(log) => log.run(),
        Command::BuildTorch(build) => build.run(),
    })
}

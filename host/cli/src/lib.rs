//! The `oxccl` command, as a library.
//!
//! A crate with templates of its own registers them and then calls [`main`]. Its program is then
//! the `oxccl` command, in which those templates can be verified, explained and timed by name.

mod bench;
mod explain;
mod log;
pub mod npu;
mod run;
mod simulate;
mod verify;

use std::process::ExitCode;

use clap::Parser;

/// Collective communication between the processes of a Linux host.
#[derive(Debug, Parser)]
#[command(name = "oxccl", version)]
enum Command {
    Run(run::Run),
    Bench(bench::Bench),
    Explain(explain::Explain),
    Log(log::Log),
    Verify(verify::Verify),
}

/// Parses a number of ranks.
fn ranks() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(oxccl::MAX_RANKS))
}

/// Runs the subcommand that this process's arguments name.
///
/// `bench` starts its ranks by running this program again with the same arguments, so whatever
/// comes before this call runs on every rank too.
pub fn main() -> ExitCode {
    main_from(std::env::args_os())
}

/// As [`main`], for a script, whose `arguments` are not those of its interpreter's process.
pub fn main_from(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> ExitCode {
    let outcome = match Command::parse_from(arguments) {
        Command::Run(run) => run.run(),
        Command::Bench(bench) => bench.run(),
        Command::Explain(explain) => explain.run(),
        Command::Log(log) => log.run(),
        Command::Verify(verify) => verify.run(),
    };
    outcome.unwrap_or_else(|error| {
        // Made first and written once, so that the lines of several ranks do not mix.
        let line = format!("oxccl: {error:#}\n");
        eprint!("{line}");
        ExitCode::FAILURE
    })
}

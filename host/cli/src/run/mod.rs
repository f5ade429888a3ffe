//! `oxccl run`: starts ranks, and sees that nothing of theirs outlives the job.
//!
//! A process that is killed outright cannot clean up, so there are two. The one that the user
//! started passes signals on, and its child, the *keeper*, starts and watches the ranks. Whichever
//! outlives the other kills all that is left.
//!
//! Ranks stay in the first one's process group, so that a terminal treats the job as one program.
//! A signal to that group reaches them directly, and a [`witness`] keeps it from being passed on.

mod job;
mod orphans;
mod system;
mod witness;

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::mpsc::channel;

use anyhow::{Context, Result};
use orphans::Orphans;
use rustix::process::{self, Signal, WaitOptions, WaitStatus};
pub use system::tie;

use crate::{exit, options};

/// Starts ranks of a program on this host.
///
/// Each gets OXCCL_RANK, OXCCL_SIZE and OXCCL_JOB, and rank 0 gets standard input. Signals are
/// passed on. When one rank fails the others are stopped, and its status becomes this command's
/// (128 + N for signal N). Processes that the ranks leave behind are killed.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  oxccl run -n 4 -- ./train --epochs 3
  oxccl run -n 2 -- sh -c 'echo I am rank $OXCCL_RANK of $OXCCL_SIZE'")]
pub struct Run {
    /// The number of ranks
    #[arg(short = 'n', long, value_parser = options::ranks())]
    pub ranks: u32,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

impl Run {
    pub fn run(&self) -> Result<u8> {
        let (_orphans, launcher) = (Orphans::adopt()?, process::getpid());
        // Signals are relayed through a pipe, so that the keeper can tell them from its own.
        let ((relayed, mut relay), (sender, signals)) = (io::pipe()?, channel());
        let keeper = system::fork(|| exit::report(job::keep(self, launcher, relayed)))
            .context("could not start a process")?;
        system::listen(move |signal| _ = sender.send(signal))?;
        for signal in signals {
            if signal != Signal::CHILD {
                // This fails only if the keeper has gone, and then a SIGCHLD follows.
                let _ = relay.write_all(&[signal.as_raw() as u8]);
            } else if let Some((_, ending)) = process::waitpid(Some(keeper), WaitOptions::NOHANG)? {
                return Ok(status(ending));
            }
        }
        unreachable!("signals are listened for until the process ends")
    }
}

/// A process's exit status, as a shell would give it.
fn status(ending: WaitStatus) -> u8 {
    ending.terminating_signal().map_or(ending.exit_status().unwrap_or(1), |signal| 128 + signal)
        as u8
}

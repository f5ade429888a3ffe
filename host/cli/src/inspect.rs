//! `oxccl inspect`: shows where the ranks of a running job are.

use std::io::{self, Write};

use anyhow::{Context, Result};

use crate::exit::SUCCESS;

/// Shows the last calls of a running job's ranks, and what each waits for.
///
/// It asks one rank, which reports on all ranks of each of its communicators, on any host. The job
/// needs no setting for this, and goes on.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  pgrep -n train | xargs oxccl inspect")]
pub struct Inspect {
    /// The id of a rank's process, of this user and on this host
    process: u32,
}

impl Inspect {
    pub fn run(&self) -> Result<u8> {
        let records = oxccl::flight_records(self.process)
            .with_context(|| format!("could not inspect process {}", self.process))?;
        let text = if records.is_empty() { "It has no communicator now." } else { &records };
        writeln!(io::stdout(), "{text}")?;
        Ok(SUCCESS)
    }
}

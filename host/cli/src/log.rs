//! `oxccl log`: decodes what the AICPU kernel logged.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use oxccl::ascend::Decoder;

use crate::exit::SUCCESS;

/// Decodes the kernel's entries in a device's log.
///
/// The kernel logs numbers, and its binary holds the words. Each `oxccl-log:` and the digits after
/// it are replaced by what they say. All other text passes through.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  grep -rh oxccl-log: ~/ascend/log | oxccl log target/aicpu/liboxccl_aicpu_kernel.so")]
pub struct Log {
    /// The kernel binary that wrote the entries
    kernel: PathBuf,
    /// The log [default: standard input]
    file: Option<PathBuf>,
}

impl Log {
    pub fn run(&self) -> Result<u8> {
        let unreadable = |path: &PathBuf| format!("could not read {}", path.display());
        let decoder = Decoder::open(&self.kernel).with_context(|| unreadable(&self.kernel))?;
        let input: Box<dyn BufRead> = match &self.file {
            Some(path) => {
                Box::new(BufReader::new(File::open(path).with_context(|| unreadable(path))?))
            }
            None => Box::new(io::stdin().lock()),
        };
        for line in input.split(b'\n') {
            writeln!(io::stdout(), "{}", decoder.expand(&String::from_utf8_lossy(&line?)))?;
        }
        Ok(SUCCESS)
    }
}

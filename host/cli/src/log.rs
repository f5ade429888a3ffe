//! `oxccl log`: decodes what the AICPU kernel logged.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use oxccl_hccl::ascend::Decoder;
use oxccl_shared::KernelLog;

use crate::exit::SUCCESS;

/// A longer line is decoded in pieces.
const PIECE_BYTES: usize = 1 << 16;

/// More than a mark and the digits of a whole log.
const ENTRIES_BYTES: usize = KernelLog::MARK.len() + 2 * size_of::<KernelLog>();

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
        each_piece(input, |text| io::stdout().write_all(decoder.expand(text).as_bytes()))?;
        Ok(SUCCESS)
    }
}

/// Gives `take` each line of `input`, or a long one in pieces that divide no entry or character.
fn each_piece(
    mut input: impl BufRead,
    mut take: impl FnMut(&str) -> io::Result<()>,
) -> io::Result<()> {
    let mut text = Vec::new();
    loop {
        (&mut input).take((PIECE_BYTES - text.len()) as u64).read_until(b'\n', &mut text)?;
        match text.last() {
            None => return Ok(()),
            Some(b'\n') => {}
            Some(_) if text.len() < PIECE_BYTES => text.push(b'\n'),
            Some(_) => {
                let rest = text.split_off(safe_end(&text));
                take(&String::from_utf8_lossy(&std::mem::replace(&mut text, rest)))?;
                continue;
            }
        }
        take(&String::from_utf8_lossy(&text))?;
        text.clear();
    }
}

/// Where a full piece can end: at its last mark, if the digits of that may go on, or else before
/// what may be the start of a mark or a character.
fn safe_end(text: &[u8]) -> usize {
    let (mark, end) = (KernelLog::MARK.as_bytes(), text.len() - KernelLog::MARK.len());
    let last_mark = (end - ENTRIES_BYTES..=end).rev().find(|&at| text[at..].starts_with(mark));
    let is_within_character = |at: usize| text[at] & 0xc0 == 0x80;
    last_mark.or_else(|| (end - 3..=end).rev().find(|&at| !is_within_character(at))).unwrap_or(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_comes_in_pieces_with_every_entry_whole() {
        let entry = format!("{}{}", KernelLog::MARK, "5a".repeat(4088));
        for start in (0..entry.len() + 40).filter(|start| start % 500 < 20 || *start > 8170) {
            let line = "x".repeat(PIECE_BYTES - start) + &entry + &"€".repeat(PIECE_BYTES);
            let mut pieces = Vec::new();
            let keep = |piece: &str| {
                pieces.push(piece.to_owned());
                Ok(())
            };
            each_piece(line.as_bytes(), keep).unwrap();
            assert!(pieces.iter().all(|piece| piece.len() <= PIECE_BYTES));
            assert!(pieces.iter().any(|piece| piece.contains(&entry)), "{start}");
            assert!(pieces.concat() == line + "\n", "{start}");
        }
    }

    #[test]
    fn an_endless_line_is_passed_on_as_it_comes() {
        let full = |_: &str| Err(io::ErrorKind::StorageFull.into());
        let error = each_piece(BufReader::new(io::repeat(b'x')), full).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }
}

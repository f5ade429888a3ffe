//! From a path to text, in bounded time and memory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use super::RankTableErrorKind::{Syntax, Unreadable};
use super::{MAX_FILE_BYTES, RankTableError, Result};

/// Lends the file's text to `parse`, so that UTF-8 is never copied.
pub(super) fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let bytes = bytes(path).map_err(|error| {
        let expected = format!("a readable regular file of at most {} MiB", MAX_FILE_BYTES >> 20);
        RankTableError::new(Unreadable, "", &error.to_string(), expected)
    })?;
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..])
    else {
        let reason = format!("the file is not valid {}", encoding.name());
        return Err(RankTableError::new(Syntax, "", &reason, "UTF-8, or UTF-16 with a BOM"));
    };
    parse(&text)
}

fn bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Asked before opening, because opening a FIFO waits for a writer.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let size = metadata.len();
    if size > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("the file has {size} bytes")));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    // The file may be growing.
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

//! From a path to text, in bounded time and memory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::Encoding;

use super::RankTableErrorKind::{Syntax, Unreadable};
use super::{MAX_FILE_BYTES, RankTableError, Result};

/// The file's text, with spaces in place of its comments and trailing commas.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = bytes(path).map_err(|error| {
        let expected = format!("a readable regular file of at most {} MiB", MAX_FILE_BYTES >> 20);
        RankTableError::new(Unreadable, "", &error.to_string(), expected)
    })?;
    if let Some((encoding, mark)) = Encoding::for_bom(&bytes) {
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
        bytes = text.ok_or_else(|| undecodable(encoding.name()))?.into_owned().into();
    }
    json_strip_comments::strip_slice(&mut bytes).map_err(|_| {
        RankTableError::new(Syntax, "", "a / outside a string starts no comment", "// or /*")
    })?;
    String::from_utf8(bytes).map_err(|_| undecodable("UTF-8"))
}

fn undecodable(encoding: &str) -> RankTableError {
    let reason = format!("the file is not valid {encoding}");
    RankTableError::new(Syntax, "", &reason, "UTF-8, or UTF-16 with a BOM")
}

fn bytes(path: &Path) -> io::Result<Vec<u8>> {
    // The file's type is checked before it is opened, because opening a FIFO waits for a writer.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let size = metadata.len();
    if size > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("the file has {size} bytes")));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    // The file may be growing, so the read has a limit too.
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

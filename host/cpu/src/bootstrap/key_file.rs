//! The secret that a user's ranks share by default: a file in the configuration folder.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use uuid::Uuid;

use crate::os::{check_file_size, standard_streams};

const MAX_BYTES: u64 = 4 << 10;

/// The key file's path, by the XDG base directory specification, which ignores relative paths.
fn path() -> Option<PathBuf> {
    let absolute = |path: Option<PathBuf>| path.filter(|path| path.is_absolute());
    let folder = absolute(std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from))
        .or_else(|| Some(absolute(std::env::home_dir())?.join(".config")))?;
    Some(folder.join("oxccl/key"))
}

/// What to tell a user about ranks that have no secret in common.
pub(super) fn advice() -> String {
    let file = path().map(|path| format!(", or give all hosts one copy of {path:?}"));
    format!("set OXCCL_SECRET to the same text on all ranks{}", file.unwrap_or_default())
}

/// The file's text. The first use makes the file.
pub(super) fn load() -> io::Result<String> {
    let path = path().ok_or_else(|| io::Error::other("there is no home folder for a key file"))?;
    load_from(&path).map_err(|error| io::Error::new(error.kind(), format!("{path:?}: {error}")))
}

fn load_from(path: &Path) -> io::Result<String> {
    match read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(path).and_then(|()| read(path)),
        outcome => outcome,
    }
}

fn read(path: &Path) -> io::Result<String> {
    // Asked before opening, because opening a FIFO waits for a writer.
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is not a file of at most {MAX_BYTES} bytes")));
    } else if metadata.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it; `chmod 600` it"));
    }
    let mut text = String::new();
    File::open(path)?.take(MAX_BYTES).read_to_string(&mut text)?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(io::Error::other("it is empty; remove it")),
        key => Ok(key.into()),
    }
}

/// The file appears whole or not at all, so of many ranks that start at once, one writes the key
/// that all then read.
fn create(path: &Path) -> io::Result<()> {
    let key = format!("{}{}\n", Uuid::new_v4().simple(), Uuid::new_v4().simple());
    check_file_size(key.len())?;
    let folder = path.parent().ok_or(ErrorKind::NotFound)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A temporary file has the mode 0600.
    let mut file = standard_streams::guarded(|| NamedTempFile::new_in(folder))?;
    file.write_all(key.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

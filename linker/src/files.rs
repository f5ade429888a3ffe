//! Puts files in place. Each is made anew, so a program that is running keeps the old one.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// Makes the folder of `path`, removes any file at `path`, and calls `make`.
fn replace(path: &Path, make: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
    let attempt = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        if path.symlink_metadata().is_ok() {
            fs::remove_file(path)?;
        }
        make()
    };
    attempt().with_context(|| format!("cannot make {}", path.display()))
}

/// Prepares `path` for another program to write.
pub fn clear(path: &Path) -> Result<()> {
    replace(path, || Ok(()))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    replace(path, || fs::write(path, text))
}

pub fn symlink(path: &Path, original: &str) -> Result<()> {
    replace(path, || std::os::unix::fs::symlink(original, path))
}

/// Copies a file, or a folder with all that it holds.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let metadata = from.metadata().with_context(|| format!("cannot read {}", from.display()))?;
    if !metadata.is_dir() {
        return replace(to, || fs::copy(from, to).map(drop));
    }
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(name))
    })
}

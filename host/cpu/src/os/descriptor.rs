//! Descriptors that a forked child does not keep.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};

use super::{Generation, process, standard_streams};

/// An owned descriptor that is closed in a forked child, where a copy of a socket would hide this
/// process's death from its peers.
#[derive(Debug)]
pub(crate) struct Descriptor {
    /// `None` only as it is dropped.
    file: Option<OwnedFd>,
    generation: Generation,
    is_server: bool,
}

impl Descriptor {
    /// Owns what `open` returns. No fork comes in between, so `open` must not block.
    pub fn new(open: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> io::Result<Self> {
        let mut process = process::lock();
        let file = standard_streams::above(open)?;
        process.descriptors.push(file.as_raw_fd());
        Ok(Self { file: Some(file), generation: Generation::current(), is_server: false })
    }

    /// Has the socket shut down when it is dropped. A child has a copy from its start until its
    /// `exec`, which would otherwise go on taking clients, and keep a port taken.
    pub fn into_server(mut self) -> Self {
        self.is_server = true;
        self
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_ref().expect("it is open until it is dropped").as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let Some(file) = self.file.take() else { return };
        if !self.generation.is_current() {
            // The fork has closed it, and its number may be in other use.
            return std::mem::forget(file);
        } else if self.is_server {
            let _ = shutdown(&file, Shutdown::Both);
        }
        // It is closed under the lock, so that no child gets a copy that is not in the list.
        let mut process = process::lock();
        process.descriptors.retain(|&raw| raw != file.as_raw_fd());
        drop(file);
    }
}

/// Tries to `bind` a Unix socket for up to `patience`, for as long as the socket that has its name
/// `is_shut`. Such a socket is only a starting child's copy, which will close and free the name.
pub(crate) fn take_over<T>(
    patience: Duration,
    bind: impl Fn() -> io::Result<T>,
    is_shut: impl Fn() -> bool,
) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match bind() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && is_shut() => {
                if start.elapsed() > patience {
                    return Err(error);
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            outcome => return outcome,
        }
    }
}

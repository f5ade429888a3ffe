//! Descriptors that a forked child does not keep.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};

use super::process::{self, Generation};
use super::standard_streams;

/// An owned descriptor that is closed in a forked child, where a copy of a socket would hide this
/// process's death from its peers.
#[derive(Debug)]
pub(crate) struct Descriptor {
    raw: RawFd,
    generation: Generation,
    is_server: bool,
}

impl Descriptor {
    /// Owns what `open` returns. No fork comes in between, so `open` must not block.
    pub fn new(open: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> io::Result<Self> {
        let mut process = process::lock();
        let raw = standard_streams::above(open)?.into_raw_fd();
        process.descriptors.push(raw);
        Ok(Self { raw, generation: Generation::current(), is_server: false })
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
        // SAFETY: it is open until `drop`. A child makes no calls on what its parent opened.
        unsafe { BorrowedFd::borrow_raw(self.raw) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.generation.is_current() {
            if self.is_server {
                let _ = shutdown(&*self, Shutdown::Both);
            }
            let mut process = process::lock();
            process.descriptors.retain(|&raw| raw != self.raw);
            // SAFETY: this is its only owner.
            unsafe { rustix::io::close(self.raw) };
        }
    }
}

/// Tries to `bind` a Unix socket for up to `patience`, while the one that has its name `is_shut`.
/// Only a child's copy of that is left, and the name goes with it.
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

//! Keeps the library's descriptors away from 0, 1 and 2.
//!
//! A daemon may have closed those. The system would then give one to a memory file or a socket of
//! ours, and the program's next `puts` would write there.

use std::iter::from_fn;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Result, fcntl_dupfd_cloexec};

const FIRST_OWN: RawFd = 3;

/// Runs `open`, which must not block, with a placeholder in each of descriptors 0 to 2 that is
/// closed. A placeholder can be neither read nor written, so it acts as a closed descriptor does.
pub fn guarded<T>(open: impl FnOnce() -> T) -> T {
    let placeholder = || rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    let _taken: Vec<OwnedFd> =
        from_fn(placeholder).take_while(|taken| taken.as_raw_fd() < FIRST_OWN).collect();
    open()
}

/// Renumbers `descriptor` if it is below 3 all the same, as when another thread has just
/// let go of its placeholder.
pub(super) fn lifted(descriptor: OwnedFd) -> Result<OwnedFd> {
    match descriptor.as_raw_fd() {
        FIRST_OWN.. => Ok(descriptor),
        _ => fcntl_dupfd_cloexec(descriptor, FIRST_OWN),
    }
}

/// What `open` gives, with a number above 2.
pub(super) fn above(open: impl FnOnce() -> Result<OwnedFd>) -> Result<OwnedFd> {
    guarded(open).and_then(lifted)
}

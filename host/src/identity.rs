//! How a rank's errors say whose they are.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Error, ErrorKind};

/// The rank and communicator that errors name.
#[derive(Debug)]
pub(crate) struct Identity {
    rank: u32,
    label: String,
    /// Whether a caller has been given a failure, so that closing need not repeat it.
    has_reported: AtomicBool,
}

impl Identity {
    pub fn new(rank: u32, name: &str) -> Self {
        Self { rank, label: format!("rank {rank} of {name:?}"), has_reported: false.into() }
    }

    /// The error that tells a caller why `operation` was not begun.
    #[cold]
    pub fn refused(&self, operation: impl Display, error: Error) -> Error {
        error.within(format_args!("{}: {operation}", self.label))
    }

    /// The error that tells a caller of `failure`.
    #[cold]
    pub fn failed(&self, failure: &Error) -> Error {
        self.has_reported.fetch_or(failure.kind() != ErrorKind::Cancelled, Relaxed);
        if matches!(failure.kind(), ErrorKind::PeerLost | ErrorKind::Aborted | ErrorKind::System)
            && failure.culprit() != Some(self.rank)
        {
            crate::env::tell_launcher();
        }
        failure.within(&self.label)
    }

    /// Runs `check` as the rank closes, unless a call has reported a failure already. The rank's
    /// own abort is no news to it.
    pub fn check_unreported(&self, check: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        match if self.has_reported.load(Relaxed) { Ok(()) } else { check() } {
            Err(error)
                if (error.kind(), error.culprit()) != (ErrorKind::Aborted, Some(self.rank)) =>
            {
                Err(self.failed(&error))
            }
            _ => Ok(()),
        }
    }
}

//! Looking at a communicator, and ending it, from any thread.

use std::sync::{Arc, Weak};

use oxccl_plan::{Error, ErrorKind};

use super::{Roster, registry};
use crate::os::Generation;

/// A handle on one rank of a communicator, for threads other than the one that makes its calls.
///
/// It takes no lock that a call holds, and does not keep the communicator alive.
#[derive(Clone, Debug)]
pub struct Monitor {
    roster: Weak<Roster>,
    generation: Generation,
}

impl Monitor {
    /// A monitor of the rank of `roster`, whose communicator is from now on called `name`.
    pub(crate) fn new(roster: &Arc<Roster>, generation: Generation, name: &str) -> Self {
        let monitor = Self { roster: Arc::downgrade(roster), generation };
        if roster.name.set(name.into()).is_ok() {
            registry::register(monitor.clone());
        }
        monitor
    }

    /// Whether the communicator exists, and belongs to this process.
    pub(super) fn is_live(&self) -> bool {
        self.generation.is_current() && self.roster.strong_count() > 0
    }

    pub(super) fn visit<T>(&self, action: impl FnOnce(&Roster) -> T) -> Option<T> {
        self.is_live().then(|| self.roster.upgrade())?.as_deref().map(action)
    }

    /// Fails the communicator on every rank, with `reason` as the cause. This rank's calls in
    /// progress end promptly, and so do those of its peers that need it.
    ///
    /// It does nothing if this rank has already failed or left, or in a forked child.
    pub fn abort(&self, reason: &str) {
        self.visit(|roster| {
            let (rank, reason) = (roster.rank, reason.escape_debug());
            let message = format!("rank {rank} aborted the communicator: {reason}");
            roster.fail(&Error::new(ErrorKind::Aborted, rank, message));
        });
    }

    /// As [`abort`](Self::abort), with a cause of any kind.
    #[doc(hidden)]
    pub fn fail(&self, fault: &Error) {
        self.visit(|roster| roster.fail(fault));
    }

    /// Tells the other ranks that this one is about to leave because of `cause`, such as "an
    /// exception". Their receives from any rank then fail, as they would for its death.
    #[doc(hidden)]
    pub fn note_crash(&self, cause: &str) {
        self.visit(|roster| roster.note_crash(cause));
    }

    /// A table of the ranks' last calls, which of them had reached each, and what each waits for.
    /// A timeout's error ends with the same table.
    ///
    /// Ranks on other hosts get 0.3 s to answer. Gives nothing once the communicator
    /// is gone, or in a forked child.
    pub fn flight_record(&self) -> Option<String> {
        self.visit(|roster| {
            let (rank, name) = (roster.rank, roster.name.get()?);
            Some(format!("rank {rank} of {name:?}:\n{}", roster.flight_record()))
        })?
    }
}

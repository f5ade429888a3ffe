//! Looking at a communicator, and ending it, from any thread.

use std::sync::{Arc, Weak};

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;

use super::relatives::{self, Relative};
use super::roster::Roster;
use crate::bootstrap::Membership;
use crate::os::Generation;
use crate::transport::shm::Segment;
use crate::transport::tcp::TcpConnector;

/// A handle on one rank of a communicator, for threads other than the one that makes its calls.
///
/// It takes no lock that a call holds, and does not keep the communicator alive.
#[derive(Clone, Debug)]
pub struct Monitor {
    pub(super) segment: Weak<Segment>,
    relay: Option<Weak<TcpConnector>>,
    rank: Rank,
    master: Rank,
    pub(super) relative: Arc<Relative>,
    pub(super) generation: Generation,
}

impl Membership {
    /// A monitor of this rank, in the communicator that is from now on called `name`.
    pub fn monitor(&self, name: &str) -> Monitor {
        let monitor = Monitor {
            segment: Arc::downgrade(&self.segment),
            relay: self.relay.as_ref().map(Arc::downgrade),
            rank: self.rank,
            master: self.placing().master(),
            relative: Arc::clone(&self.relative),
            generation: self.generation,
        };
        if self.relative.name.set(name.into()).is_ok() {
            relatives::enrol(monitor.clone());
        }
        monitor
    }

    #[inline(always)]
    pub(crate) fn roster(&self) -> Roster<'_> {
        let (relay, master) = (self.relay.as_deref(), self.placing().master());
        Roster { segment: &self.segment, relay, relative: &self.relative, rank: self.rank, master }
    }
}

impl Monitor {
    pub(super) fn visit<T>(&self, action: impl FnOnce(Roster<'_>) -> T) -> Option<T> {
        let segment = self.segment.upgrade().filter(|_| self.generation.is_current())?;
        let relay = self.relay.as_ref().and_then(Weak::upgrade);
        let (relative, rank, master) = (&*self.relative, self.rank, self.master);
        Some(action(Roster { segment: &segment, relay: relay.as_deref(), relative, rank, master }))
    }

    /// Fails the communicator on every rank, with `reason` as the cause. This rank's calls in
    /// progress end promptly, and so do those of its peers that need it.
    ///
    /// It does nothing if this rank has already failed or left, or in a forked child.
    pub fn abort(&self, reason: &str) {
        let (rank, reason) = (self.rank, reason.escape_debug());
        let message = format!("rank {rank} aborted the communicator: {reason}");
        self.fail(&Error::new(ErrorKind::Aborted, rank, message));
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
        let (rank, name) = (self.rank, self.relative.name.get()?);
        self.visit(|roster| format!("rank {rank} of {name:?}:\n{}", roster.flight_record()))
    }
}

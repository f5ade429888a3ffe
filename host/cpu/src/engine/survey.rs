//! What a pass over the calls in progress finds.

use std::time::Instant;

use oxccl_shared::{Operation, Rank};

use crate::launch::Stop;

/// A call in progress, as an error names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subject {
    Collective(Operation, u64),
    Send { peer: Rank, tag: u32 },
    Receive { peer: Rank, tag: u32 },
    ReceiveAny { tag: u32 },
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Collective(operation, sequence) => write!(f, "{operation} (call {sequence})"),
            Self::Send { peer, tag } => write!(f, "send to rank {peer} (tag {tag})"),
            Self::Receive { peer, tag } => write!(f, "receive from rank {peer} (tag {tag})"),
            Self::ReceiveAny { tag } => write!(f, "receive from any rank (tag {tag})"),
        }
    }
}

/// When a call was first seen to be blocked, unless it has moved since.
pub(super) type Stall = Option<Instant>;

/// A call that cannot go on, and the peer that it waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Blocked {
    pub subject: Subject,
    pub peer: Rank,
    pub since: Stall,
}

/// What one pass over the calls in progress found.
#[derive(Debug, Default)]
pub(super) struct Survey {
    /// The time, if this pass times stalls. Most read no clock.
    pub now: Option<Instant>,
    pub advanced: bool,
    pub blocked: Vec<Blocked>,
    /// A call that can never go on.
    pub stopped: Option<(Subject, Stop)>,
}

impl Survey {
    /// Notes how an attempt at `subject` ended, and says whether that finished it.
    pub fn note(
        &mut self,
        subject: Subject,
        stall: &mut Stall,
        moved: bool,
        outcome: Result<(), Stop>,
    ) -> bool {
        if moved || outcome.is_ok() {
            (self.advanced, *stall) = (true, None);
        }
        match outcome {
            Ok(()) => return true,
            Err(Stop::Spent) => {}
            Err(Stop::Blocked(peer)) => {
                *stall = stall.or(self.now);
                self.blocked.push(Blocked { subject, peer: peer as Rank, since: *stall });
            }
            Err(stop) => _ = self.stopped.get_or_insert((subject, stop)),
        }
        false
    }
}

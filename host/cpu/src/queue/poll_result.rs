//! What a pass over the calls in progress finds.

use std::time::{Duration, Instant};

use oxccl_plan::{CheckedCall, Order};
use oxccl_shared::{Operation, Rank};

use crate::health::{Awaited, Flow, Tag};
use crate::transport::Stop;

/// A call in progress, as an error names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subject {
    Collective(Operation, u64),
    Send { peer: Rank, tag: u32 },
    Receive { peer: Rank, tag: Tag },
    ReceiveAny { tag: Tag },
}

impl Subject {
    /// The subject of a call that has not begun. A collective has no number until then.
    pub fn of(call: &CheckedCall) -> Self {
        let (peer, tag) = (call.root, Tag::Only(call.tag));
        match call.operation {
            Operation::Send => Self::Send { peer, tag: call.tag },
            Operation::Receive if peer == CheckedCall::ANY_SOURCE => Self::ReceiveAny { tag },
            Operation::Receive => Self::Receive { peer, tag },
            operation => Self::Collective(operation, 0),
        }
    }

    pub fn is_collective(self) -> bool {
        self.order() == Order::Collectives
    }

    pub fn order(self) -> Order {
        match self {
            Self::Collective(..) => Order::Collectives,
            Self::Send { peer, .. } => Order::Sends(peer),
            Self::Receive { peer, .. } => Order::Receives(peer),
            Self::ReceiveAny { .. } => Order::Wildcards,
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Collective(operation, sequence) => write!(f, "{operation} (call {sequence})"),
            Self::Send { peer, tag } => write!(f, "send to rank {peer} (tag {tag})"),
            Self::Receive { peer, tag } => write!(f, "receive from rank {peer} ({tag})"),
            Self::ReceiveAny { tag } => write!(f, "receive from any rank ({tag})"),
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
    /// The tag of a message that is in the way of a receive, and that there is no room to hold.
    pub obstacle: Option<u32>,
}

impl Blocked {
    /// What other ranks are told of it.
    pub fn awaited(&self) -> Awaited {
        let (flow, peer, tag) = match self.subject {
            Subject::Collective(..) => (Flow::Collectives, self.peer, Tag::Any),
            Subject::Send { tag, .. } => (Flow::Outbound, self.peer, Tag::Only(tag)),
            Subject::Receive { tag, .. } => (Flow::Inbound, self.peer, tag),
            Subject::ReceiveAny { tag } => (Flow::Inbound, Awaited::ANY, tag),
        };
        Awaited { flow, peer, tag }
    }

    pub fn stalled(&self, now: Instant) -> Duration {
        self.since.map_or(Duration::ZERO, |since| now - since)
    }
}

/// What one pass over the calls in progress found.
#[derive(Debug, Default)]
pub(super) struct PollResult {
    /// The time, if this pass times stalls. Most passes read no clock.
    pub now: Option<Instant>,
    pub advanced: bool,
    pub blocked: Vec<Blocked>,
    /// A call that can never go on.
    pub stopped: Option<(Subject, Stop)>,
}

impl PollResult {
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
            Err(Stop::Blocked(peer)) => self.note_blocked(subject, peer as Rank, stall, None),
            Err(stop) => _ = self.stopped.get_or_insert((subject, stop)),
        }
        false
    }

    pub fn note_blocked(
        &mut self,
        subject: Subject,
        peer: Rank,
        stall: &mut Stall,
        obstacle: Option<u32>,
    ) {
        *stall = stall.or(self.now);
        self.blocked.push(Blocked { subject, peer, since: *stall, obstacle });
    }

    /// Whether the queue of `call` is still blocked, and has not moved since `call` was noted.
    pub fn is_still_blocked(&self, call: Blocked) -> bool {
        let state = |call: &Blocked| (call.subject.order(), call.peer, call.since);
        self.blocked.iter().any(|other| state(other) == state(&call))
    }
}

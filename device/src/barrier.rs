//! Barriers between neighbouring ranks.

use oxccl_shared::Rank;

use crate::fabric::{Fabric, Lane, Notify, Payload, Progress, Signal};
use crate::tasks::{Flow, Tasks, resume};

/// An exchange of notifies that orders a rank with its neighbours, and with no one else.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Barrier {
    /// With the peer at the other end of one channel.
    Channel(Rank),
    /// Around a ring: "ready" travels backwards, then "done" forwards.
    Ring {
        /// The rank that sends to this one.
        previous: Rank,
        /// The rank that this one sends to.
        next: Rank,
    },
    /// One notify, passed forwards around a ring.
    Pass {
        /// The rank that sends to this one.
        previous: Rank,
        /// The rank that this one sends to.
        next: Rank,
        /// The notify to pass.
        notify: Notify,
    },
    /// As [`Ring`](Self::Ring), then "done" is acknowledged. A rank at the edge of a tree lacks a
    /// side.
    Acknowledged {
        /// The rank that sends to this one.
        from: Option<Rank>,
        /// The rank that this one sends to.
        to: Option<Rank>,
    },
}

impl Barrier {
    /// Gives the barrier's tasks to `lane`. `at` is 0 at first, and says where to resume after
    /// `Pending`.
    pub fn run(self, fabric: &mut impl Fabric, lane: Lane, at: &mut u32) -> Progress {
        resume(fabric, at, |tasks| self.give(tasks, lane))
    }

    pub(crate) fn give(self, tasks: &mut Tasks<'_, impl Fabric>, lane: Lane) -> Flow {
        // Each form is a few notifies passed one way or the other: (notify, record to, wait for).
        let ring =
            |from, to| [(Notify::Ack, from, to), (Notify::Data, to, from), (Notify::Fin, from, to)];
        let (passes, count) = match self {
            Self::Channel(peer) => (ring(Some(peer), Some(peer)), 2),
            Self::Ring { previous, next } => (ring(Some(previous), Some(next)), 2),
            Self::Pass { previous, next, notify } => ([(notify, Some(next), Some(previous)); 3], 1),
            Self::Acknowledged { from, to } => (ring(from, to), 3),
        };
        passes.into_iter().take(count).try_for_each(|(notify, to, from)| {
            let signal = |peer| Signal::Channel { peer, rail: 0, notify, count: 0 };
            to.map_or(Ok(()), |to| tasks.record(lane, signal(to), Payload::None))?;
            from.map_or(Ok(()), |from| tasks.wait(lane, signal(from)))
        })
    }
}

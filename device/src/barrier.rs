//! Barriers between neighbouring ranks, and the fork and join of a rank's lanes.
//!
//! Each takes a position, 0 at first, from which it resumes after `Pending`.

use oxccl_shared::Rank;

use crate::fabric::{Fabric, Lane, Notify, Payload, Progress, Signal, resume};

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
    /// Gives the barrier's tasks to `lane`.
    pub fn run(self, fabric: &mut impl Fabric, lane: Lane, at: &mut u32) -> Progress {
        // Each form is a few notifies passed one way or the other: (notify, record to, wait for).
        let ring =
            |from, to| [(Notify::Ack, from, to), (Notify::Data, to, from), (Notify::Fin, from, to)];
        let (passes, count) = match self {
            Self::Channel(peer) => (ring(Some(peer), Some(peer)), 2),
            Self::Ring { previous, next } => (ring(Some(previous), Some(next)), 2),
            Self::Pass { previous, next, notify } => ([(notify, Some(next), Some(previous)); 3], 1),
            Self::Acknowledged { from, to } => (ring(from, to), 3),
        };
        let tasks = passes.into_iter().take(count).flat_map(|(notify, to, from)| {
            [(to, true), (from, false)].into_iter().filter_map(move |(peer, records)| {
                Some((Signal::Channel { peer: peer?, rail: 0, notify, count: 0 }, records))
            })
        });
        resume(tasks, at, |(signal, records)| {
            if records {
                fabric.record(lane, signal, Payload::None)
            } else {
                fabric.wait(lane, signal)
            }
        })
    }
}

/// `lane`'s part in starting the side lanes, out of `lanes`, after the main one's earlier tasks.
pub fn fork(fabric: &mut impl Fabric, lane: Lane, lanes: u32, at: &mut u32) -> Progress {
    let start = |owner| Signal::Lane { owner, index: 0 };
    if lane == 0 {
        resume(1..lanes, at, |side| fabric.record(0, start(side), Payload::None))
    } else {
        fabric.wait(lane, start(lane))
    }
}

/// `lane`'s part in holding the main lane until the side lanes have finished.
pub fn join(fabric: &mut impl Fabric, lane: Lane, lanes: u32, at: &mut u32) -> Progress {
    let end = |side: Lane| Signal::Lane { owner: 0, index: side - 1 };
    if lane == 0 {
        resume(1..lanes, at, |side| fabric.wait(0, end(side)))
    } else {
        fabric.record(lane, end(lane), Payload::None)
    }
}

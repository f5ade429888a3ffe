//! A CPU's channels: each way, a queue of headers, which the receiver takes and frees in order.
//!
//! A TCP frame has left its sender, at the latest, when its receiver has freed it. So for finding
//! deadlocks, a TCP connection is such a queue too.

use oxccl_device::fabric::Notify;
use oxccl_plan::Staging;
use oxccl_shared::Rank;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Lanes, Readiness};
use crate::record::Recording;
use crate::task::TaskId;

#[derive(Debug, Default)]
struct HeaderQueue {
    /// For each header, the task that posted it or, once it is free, the task that freed it.
    headers: SmallVec<[TaskId; 4]>,
    taken: usize,
    freed: usize,
    /// The header last posted for each bank.
    banks: [Option<usize>; 2],
}

impl HeaderQueue {
    fn free(&mut self, lanes: &mut Lanes, at: TaskId, sender: Rank) {
        if self.freed < self.taken {
            self.headers[self.freed] = at;
            self.freed += 1;
            lanes.wake(main(sender));
        }
    }
}

fn main(rank: Rank) -> TaskId {
    TaskId { rank: rank as u16, ..TaskId::default() }
}

/// By sender and receiver.
#[derive(Debug, Default)]
pub(super) struct Headers(FxHashMap<(Rank, Rank), HeaderQueue>);

impl Headers {
    pub fn post(
        &mut self,
        recording: &Recording,
        lanes: &mut Lanes,
        at: TaskId,
        peer: Rank,
        notify: Notify,
    ) -> Readiness {
        let queue = self.0.entry((at.rank(), peer)).or_default();
        if queue.headers.len() - queue.freed >= Staging::RING_SLOTS as usize
            && !recording.cluster.is_tcp(at.rank(), peer)
        {
            return Readiness::Blocked;
        }
        if let Notify::Offer(bank) | Notify::Reply(bank) = notify {
            queue.banks[bank as usize & 1] = Some(queue.headers.len());
        }
        queue.headers.push(at);
        lanes.wake(main(peer));
        Readiness::FREE
    }

    pub fn take(&mut self, lanes: &mut Lanes, at: TaskId, peer: Rank) -> Readiness {
        let queue = self.0.entry((peer, at.rank())).or_default();
        let Some(&post) = queue.headers.get(queue.taken) else { return Readiness::Blocked };
        queue.free(lanes, at, peer);
        queue.taken += 1;
        Readiness::Runs { cause: Some(post), cleared: None }
    }

    pub fn free(&mut self, lanes: &mut Lanes, at: TaskId, peer: Rank) -> Readiness {
        self.0.entry((peer, at.rank())).or_default().free(lanes, at, peer);
        Readiness::FREE
    }

    pub fn reclaim(&mut self, at: TaskId, peer: Rank, bank: u8) -> Readiness {
        let queue = self.0.entry((at.rank(), peer)).or_default();
        match queue.banks[usize::from(bank)] {
            Some(header) if header >= queue.freed => Readiness::Blocked,
            header => {
                Readiness::Runs { cause: header.map(|header| queue.headers[header]), cleared: None }
            }
        }
    }

    pub fn settle(&mut self, at: TaskId, peer: Rank, headers: u32) -> Readiness {
        let queue = self.0.entry((at.rank(), peer)).or_default();
        match queue.headers[..queue.freed].get(headers as usize - 1) {
            Some(&freer) => Readiness::Runs { cause: Some(freer), cleared: None },
            None => Readiness::Blocked,
        }
    }

    /// The posts that no wait has taken.
    pub fn posted(&self) -> impl Iterator<Item = TaskId> {
        self.0.values().flat_map(|queue| queue.headers[queue.taken..].iter().copied())
    }
}

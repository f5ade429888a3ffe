//! Whether this rank's core shares a cache with its peers'.
//!
//! That decides how data is best offered. The system cannot say: threads move, and so do a virtual
//! machine's cores. So each rank writes a *beacon* at every call that is not inline, and now and
//! then times the load of a peer's. Nothing but speed depends on the verdict, and ranks need not
//! agree on it.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oxccl_shared::Rank;

use crate::bootstrap::Membership;

/// A beacon's load takes some 30 ns within a shared cache, and 100 ns or more from another.
const NEAR: Duration = Duration::from_nanos(65);

/// A probe costs under a hundredth of the time that this many bytes take to move.
const BYTES_A_PROBE: usize = 192 << 10;

/// The verdict changes when this many more probes have gone against it than for it.
const DOUBT: u32 = 3;

#[derive(Debug)]
pub(crate) struct Proximity {
    pub is_near: bool,
    doubt: u32,
    calls: u32,
    /// The bytes moved since the last probe.
    bytes: usize,
    /// The other ranks of this host, each with its beacon as last read, and the next to probe.
    peers: Box<[(Rank, u32)]>,
    next: usize,
}

impl Proximity {
    pub fn new(membership: &Membership) -> Self {
        let (hosts, rank) = (membership.mapping().hosts(), membership.rank);
        let is_peer = |&peer: &Rank| peer != rank && hosts[peer as usize] == hosts[rank as usize];
        let peers = (0..membership.size()).filter(is_peer).map(|peer| (peer, 0)).collect();
        Self { is_near: false, doubt: 0, calls: 0, bytes: 0, peers, next: 0 }
    }

    /// Notes the start of a call on buffers of `bytes`.
    #[inline(always)]
    pub fn observe(&mut self, membership: &Membership, bytes: usize) {
        self.calls = self.calls.wrapping_add(1);
        membership.own().beacon().store(self.calls, Relaxed);
        self.bytes += bytes;
        if self.bytes >= BYTES_A_PROBE {
            self.probe(membership);
        }
    }

    #[inline(never)]
    fn probe(&mut self, membership: &Membership) {
        self.bytes = 0;
        self.next = if self.next + 1 < self.peers.len() { self.next + 1 } else { 0 };
        let Some((peer, last)) = self.peers.get_mut(self.next) else { return };
        let beacon = membership.segment.control.status(*peer).beacon();
        let time = || {
            let start = Instant::now();
            (black_box(beacon.load(Relaxed)), start.elapsed())
        };
        // The clock's own code must be in cache. The second load then shows what the clock costs.
        black_box(Instant::now());
        let ((calls, first), (_, second)) = (time(), time());
        // A beacon that has not been written since is still in this core's own cache.
        if std::mem::replace(last, calls) == calls {
            return;
        }
        let agrees = (first.saturating_sub(second) < NEAR) == self.is_near;
        self.doubt = if agrees { self.doubt.saturating_sub(1) } else { self.doubt + 1 };
        if self.doubt == DOUBT {
            (self.is_near, self.doubt) = (!self.is_near, 0);
        }
    }
}

//! Whether the ranks' cores share a cache.
//!
//! That decides whether a reduction is quicker read in place or through staging. The system cannot
//! say: threads move, and so do a virtual machine's cores. So after some large calls rank 0 times
//! the load of a line that a peer wrote during the call, and publishes its verdict. Nothing but
//! speed depends on it, and ranks need not see it change at the same call.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::Membership;

/// Between what such a load takes within a cache, some 30 ns, and from another, 100 ns or more.
const NEAR: Duration = Duration::from_nanos(65);

/// Beside a call this long, a probe at every few costs under a hundredth.
pub(super) const PROBED_BYTES: usize = 64 << 10;
const CALLS_A_PROBE: u32 = 2;

/// The verdict changes when this many more probes have gone against it than for it.
const DOUBT: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Proximity {
    calls: u32,
    doubt: u32,
}

impl Proximity {
    /// Called at the end of a large collective on library memory.
    #[inline(never)]
    pub fn observe(&mut self, membership: &Membership) {
        self.calls = self.calls.wrapping_add(1);
        let others = membership.size() - 1;
        if membership.rank != 0 || others == 0 || !self.calls.is_multiple_of(CALLS_A_PROBE) {
            return;
        }
        let peer = membership.segment.member(1 + self.calls / CALLS_A_PROBE % others);
        let time = || {
            let start = Instant::now();
            black_box(peer.started());
            start.elapsed()
        };
        // The clock's own code must be in cache. The second load then shows what the clock costs.
        black_box(Instant::now());
        let is_near = time().saturating_sub(time()) < NEAR;
        let verdict = &membership.segment.board().is_near;
        self.doubt = if is_near == verdict.load(Relaxed) {
            self.doubt.saturating_sub(1)
        } else {
            self.doubt + 1
        };
        if self.doubt == DOUBT {
            verdict.store(is_near, Relaxed);
            self.doubt = 0;
        }
    }
}

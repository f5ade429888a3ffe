//! How much of a stream the program is waiting for.
//!
//! A send or receive times out only once something waits for it, and reports the loss of its peer
//! only once something has asked about it. Otherwise it may stand for as long as the job lasts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The positions in a stream up to which its tasks are awaited, and polled. They only grow, since a
/// wait with no time limit is never given up.
#[derive(Debug, Default)]
pub(crate) struct Demand {
    awaited: AtomicU64,
    watched: AtomicU64,
}

impl Demand {
    /// Notes that the tasks before `position` are polled. With `has_no_limit` they are awaited too.
    pub fn raise(&self, position: u64, has_no_limit: bool) {
        self.watched.fetch_max(position, Relaxed);
        if has_no_limit {
            self.awaited.fetch_max(position, Relaxed);
        }
    }

    pub fn is_awaited(&self, position: u64) -> bool {
        position < self.awaited.load(Relaxed)
    }

    pub fn is_watched(&self, position: u64) -> bool {
        position < self.watched.load(Relaxed)
    }
}

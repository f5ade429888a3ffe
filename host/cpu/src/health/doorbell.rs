//! How a sleeping rank is woken.
//!
//! A sleeper arms its doorbell, looks once more for what it awaits, and sleeps. Whoever publishes
//! something rings the doorbell if it is armed. The publisher has no fence between its store and
//! that look, since one would cost as much as a small call. So a ring can be missed, and every
//! sleep has a time limit: a miss delays the sleeper and never strands it.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

use super::sync::{self, AtomicU32, fence};

#[derive(Debug, zerocopy::FromZeros)]
#[repr(C, align(128))]
pub(crate) struct Doorbell(AtomicU32);

impl Doorbell {
    /// Asks to be woken, and says whether the doorbell was unarmed.
    pub fn arm(&self) -> bool {
        let was_unarmed = self.0.swap(1, Relaxed) == 0;
        fence(SeqCst);
        was_unarmed
    }

    /// Whether a sleeper has asked to be woken, and has not been.
    pub fn is_armed(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Sleeps for at most `nap`, unless the doorbell has rung since it was armed.
    pub fn sleep(&self, nap: Duration) {
        sync::wait(&self.0, 1, nap);
    }

    /// Wakes the sleepers, and says whether there may have been any.
    #[inline(always)]
    pub fn ring(&self) -> bool {
        self.0.load(Relaxed) != 0 && self.wake()
    }

    #[cold]
    fn wake(&self) -> bool {
        if self.0.swap(0, Release) != 0 {
            sync::wake(&self.0);
        }
        true
    }
}

//! How a sleeping rank is woken.
//!
//! A sleeper arms its bell, looks once more for what it awaits, and sleeps. Whoever publishes
//! something rings the bell if it is armed. The publisher has no fence between its store and that
//! look, since one would cost as much as a small call. So a ring can be missed, and every sleep has
//! a time limit: a miss delays the sleeper and never strands it.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

use rustix::thread::futex;

#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct Bell(AtomicU32);

impl Bell {
    /// Asks to be woken, and says whether that is new.
    pub fn arm(&self) -> bool {
        let was_silent = self.0.swap(1, SeqCst) == 0;
        fence(SeqCst);
        was_silent
    }

    /// Sleeps for at most `nap`, unless the bell has rung since it was armed.
    pub fn sleep(&self, nap: Duration) {
        // Every outcome means "look again".
        let _ = futex::wait(&self.0, futex::Flags::empty(), 1, nap.try_into().ok().as_ref());
    }

    /// Wakes the sleepers, and says whether there may have been any.
    #[inline(always)]
    pub fn ring(&self) -> bool {
        self.0.load(Relaxed) != 0 && self.wake()
    }

    #[cold]
    fn wake(&self) -> bool {
        if self.0.swap(0, Release) != 0 {
            let _ = futex::wake(&self.0, futex::Flags::empty(), i32::MAX as u32);
        }
        true
    }
}

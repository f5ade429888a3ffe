//! What the lock-free protocols are made of. This crate's own tests get forms that a model checker
//! can watch, so that it checks the code that ships.

#[cfg(not(test))]
pub(crate) use self::real::*;
#[cfg(test)]
pub(crate) use crate::model::memory::*;

pub(crate) mod real {
    pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
    pub use std::thread::sleep;
    use std::time::Duration;

    use rustix::thread::futex;

    /// Sleeps for at most `nap` while `word` is `value`. Every outcome means "look again".
    pub fn wait(word: &AtomicU32, value: u32, nap: Duration) {
        let _ = futex::wait(word, futex::Flags::empty(), value, nap.try_into().ok().as_ref());
    }

    /// Wakes all that wait on `word`.
    pub fn wake(word: &AtomicU32) {
        let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
    }

    /// Marks a plain read of shared memory.
    #[cfg(not(test))]
    #[inline(always)]
    pub fn reads(_start: *const u8, _bytes: usize) {}

    /// Marks a plain write.
    #[cfg(not(test))]
    #[inline(always)]
    pub fn writes(_start: *const u8, _bytes: usize) {}
}

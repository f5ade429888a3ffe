//! The atomics and futexes of the lock-free protocols. This crate's own tests get forms that a
//! model checker can watch, so that it checks the code that ships.

#[cfg(not(test))]
pub(crate) use self::real::*;
#[cfg(test)]
pub(crate) use crate::model::memory::*;

#[cfg(not(test))]
mod real {
    pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
    pub use std::thread::sleep;

    pub use crate::os::futex::{wait, wake};

    /// Marks a plain read of shared memory.
    #[inline(always)]
    pub fn reads(_start: *const u8, _bytes: usize) {}

    /// Marks a plain write of shared memory.
    #[inline(always)]
    pub fn writes(_start: *const u8, _bytes: usize) {}
}

//! Sleeping on a word that another process can change.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

/// Sleeps for at most `nap` while `word` is `value`. It may return early.
pub fn wait(word: &AtomicU32, value: u32, nap: Duration) {
    let _ = futex::wait(word, Flags::empty(), value, nap.try_into().ok().as_ref());
}

/// Wakes all that wait on `word`.
pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}

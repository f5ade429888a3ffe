//! What the lock-free protocols are made of.

pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};
pub(super) use std::thread::sleep;

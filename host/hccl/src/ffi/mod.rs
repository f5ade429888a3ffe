//! The boundary between C and Rust, for every C library of oxccl's.
//!
//! A library declares its functions with [`exports`]. Their pointer parameters have types that only
//! a C caller can make, so their bodies are safe code. A body returns a `Result`, and [`guard`]
//! turns an error or a panic into a [`report`] and the value that C expects.

mod export;
#[cfg(feature = "ascend")]
mod library;
mod pointer;
pub mod report;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use export::{CReturn, HcclResult, aclError, guard, int32_t};
#[cfg(feature = "ascend")]
pub use library::{Library, RTLD_LAZY, RTLD_NOW};
pub use pointer::{Array, HcclComm, In, InOut, Out, OutArray, Str, aclrtStream};

pub use crate::exports;
#[cfg(feature = "ascend")]
pub use crate::functions;

/// Locks `mutex`, even if it is poisoned: a panic fails only the C call that it happened in.
#[inline(always)]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

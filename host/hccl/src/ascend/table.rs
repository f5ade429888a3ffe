//! Finds what this library keeps for each of HCOMM's communicators.
//!
//! A2 and A3 tell nobody when a communicator is destroyed, and may give its handle to the next. So
//! each communicator carries its key in an engine context, which dies with it. A device's dead
//! entries are removed when it gets a new communicator.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use oxccl_plan::Result;

use super::communicator::CommState;
use super::fallback::{FallbackReason, Unlaunched};
use super::hcomm::Comm;
use crate::ffi::lock;

pub(super) type Shared = Arc<Mutex<CommState>>;

#[derive(Debug)]
struct CommEntry {
    device: i32,
    /// The communicator's handle, as a number, since the communicator may have been destroyed.
    address: usize,
    name: CString,
    /// Its state, or why the kernel runs none of its calls.
    state: Result<Shared, FallbackReason>,
}

/// The communicators that have made a call, by key.
#[derive(Debug, Default)]
pub(super) struct CommTable(Mutex<HashMap<u64, CommEntry>>);

impl CommTable {
    pub fn find(&self, comm: Comm) -> Option<Result<Shared, FallbackReason>> {
        let key = comm.key()?;
        lock(&self.0).get(&key).map(|row| row.state.clone())
    }

    /// Keeps what `make` gives for `comm`, which is called `name` on this thread's `device`.
    pub fn add(
        &self,
        comm: Comm,
        device: i32,
        name: &CStr,
        make: impl FnOnce() -> Result<CommState, Unlaunched>,
    ) -> Result<Result<Shared, FallbackReason>> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        self.sweep(device, comm);
        let state = match make() {
            Ok(state) => Ok(Arc::new(Mutex::new(state))),
            Err(Unlaunched::Fallback(reason)) => Err(reason),
            Err(Unlaunched::Error(error)) => return Err(error),
        };
        let (key, address) = (KEYS.fetch_add(1, Relaxed), comm.handle.address());
        comm.set_key(key)?;
        lock(&self.0)
            .insert(key, CommEntry { device, address, name: name.into(), state: state.clone() });
        Ok(state)
    }

    /// Drops the destroyed communicators of this thread's `device`, as it gets the `new` one.
    ///
    /// Another thread may destroy a communicator at any moment, so HCOMM is given only its name. A
    /// dead one whose name and handle have both been given out again waits for a later sweep.
    fn sweep(&self, device: i32, new: Comm) {
        let is_alive = |row: &CommEntry| {
            let mut found = 0;
            row.address != new.handle.address()
                && new
                    .hcomm
                    .HcclCommGetHandleWithName(row.name.as_c_str().into(), &mut found)
                    .is_ok()
                && found == row.address
        };
        lock(&self.0).retain(|_, row| row.device != device || is_alive(row));
    }
}

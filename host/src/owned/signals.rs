//! What an interpreter's binding needs of a queue, since it must look at signals while it waits.
//!
//! Each wait here runs `check` after every `slice` of time, and an error from that ends it.

use std::time::Duration;

use super::OwnedQueue;
use crate::{Error, Result};

impl OwnedQueue {
    /// Fails the communicator on every rank, and waits until no call holds its buffers.
    pub fn abort(&self, reason: &str) {
        self.monitor().abort(reason);
        while self.drain(Duration::from_millis(200)).is_ok_and(|is_drained| !is_drained) {}
    }

    /// Leaves the communicator. If it `drains`, it first finishes its collectives however long they
    /// take, and then [closes](Self::close). Otherwise it abandons its calls.
    pub fn shut_down<E: From<Error>>(
        &self,
        drains: bool,
        slice: Duration,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let mut checked = Ok(());
        while drains && checked.is_ok() && !self.drain(slice).unwrap_or(true) {
            checked = check();
        }
        if !drains || checked.is_err() {
            self.leave();
        }
        checked.and(self.close_in_slices(slice, check))
    }

    /// `check` for a blocking call. Its error aborts the communicator, so that nothing is written
    /// once the call has returned.
    pub(crate) fn aborting<E>(
        &self,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> impl FnMut() -> Result<(), E> {
        move || check().inspect_err(|_| self.abort("a blocking call was interrupted"))
    }
}

//! What an interpreter's binding needs of a queue, since it must look at signals while it waits.
//!
//! Each wait here runs `check` after every `slice` of time, and an error from that ends it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use oxccl_cpu::Ticket;
use oxccl_plan::BorrowedCall;

use super::OwnedQueue;
use crate::{Error, Result};

const INTERRUPTED: &str = "a blocking call was interrupted";

impl OwnedQueue {
    /// Fails the communicator on every rank, and waits until no call holds its buffers.
    pub fn abort(&self, reason: &str) {
        self.monitor().abort(reason);
        while self.drain(Duration::from_millis(200)).is_ok_and(|is_drained| !is_drained) {}
    }

    /// Works until every collective so far has ended, so that the caller can touch their buffers.
    pub fn wait_for_collectives<E: From<Error>>(
        &self,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        self.requests.wait_for_collectives(slice, self.aborting(check))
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
        if checked.is_err() {
            self.leave_at_once();
        } else if !drains {
            checked = self.leave_in_slices(slice, &mut check);
        }
        checked.and(self.close_in_slices(slice, check))
    }

    /// Runs `call`, which may have `started`, to its end. If `check` fails or panics, an abort ends it.
    #[inline(always)]
    pub(crate) fn run<E: From<Error>>(
        &self,
        call: &BorrowedCall<'_>,
        started: Option<Ticket>,
        slice: Duration,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let mut interruption = None;
        let outcome = self.requests.run(call, started, slice, || {
            if interruption.is_none() {
                interruption = match catch_unwind(AssertUnwindSafe(&mut check)) {
                    Ok(Ok(())) => return,
                    checked => Some(checked),
                };
                self.monitor().abort(INTERRUPTED);
            }
        });
        match interruption {
            None => outcome.map_err(|error| self.identity.failed(&error).into()),
            Some(checked) => checked.unwrap_or_else(|panic| resume_unwind(panic)),
        }
    }

    /// `check` for a blocking call. Its error aborts the communicator, so that nothing is written
    /// once the call has returned.
    pub fn aborting<E>(
        &self,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> impl FnMut() -> Result<(), E> {
        move || check().inspect_err(|_| self.abort(INTERRUPTED))
    }
}

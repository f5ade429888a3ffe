//! Receiving from whichever rank sends first.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use oxccl_shared::Rank;

use crate::lease::Lease;
use crate::raw::{Call, Ticket};
use crate::{Communicator, Element, Operation, Result};

impl Communicator {
    /// Fills `buffer` with a message that has this `tag`, from any rank, and returns that rank.
    ///
    /// Each sender's messages arrive in order, and no sender starves. A queued receive that names
    /// the sender comes first. The call fails if any rank dies, or once all others have left.
    pub fn receive_any<T: Element>(&mut self, buffer: &mut [T], tag: u32) -> Result<usize> {
        let (lease, mut source) = (Lease::one(Operation::Receive, buffer).tag(tag), 0);
        // SAFETY: the buffer and `source` are borrowed until the call has ended, below.
        if let Some(ticket) = unsafe { self.start_from_any(lease.call(), (&mut source).into()) }? {
            let outcome = self.runtime.engine().and_then(|engine| engine.wait(ticket));
            outcome.map_err(|fault| self.identity.failed(&fault))?;
        }
        Ok(source as usize)
    }

    /// # Safety
    ///
    /// As [`start`](Self::start), with `source` as one more output.
    unsafe fn start_from_any(
        &mut self,
        call: &Call<'_>,
        source: NonNull<Rank>,
    ) -> Result<Option<Ticket>> {
        let call = Call { operation: Operation::Receive, root: self.rank(), ..*call };
        let refused = |error| self.identity.refused(call.operation, error);
        let (checked, _) = self.validator.check(&call).map_err(refused)?;
        let engine = self.runtime.engine();
        // SAFETY: the call has been validated, and the rest is the caller's promise.
        let started = engine.and_then(|engine| unsafe { engine.start_from_any(&checked, source) });
        started.map_err(|fault| self.identity.failed(&fault))
    }
}

//! Hands callers' buffers to calls, and gives them back.
//!
//! Each interface has its own reason why a buffer outlives its call: the call blocks, its queue has
//! a scope, or it owns the buffer. Here that reason becomes a [`BorrowedCall`].

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use oxccl_plan::validate::Validator;
use oxccl_plan::{BorrowedCall, CheckedCall};

use crate::identity::Identity;
use crate::owned::{Hooks, Owned};
use crate::raw::{Buffers, Call, NONE, Ticket};
use crate::typed::TypedCall;
use crate::{
    Communicator, DataType, Element, Error, Operation, OwnedQueue, OwnedRequest, Queue, Request,
    Result,
};

/// [`Validator::borrow`], with an error that names the rank and the operation.
///
/// # Safety
///
/// As that.
#[inline(always)]
unsafe fn borrow<'b>(
    validator: &'b mut Validator,
    identity: &Identity,
    call: &Call<'_>,
) -> Result<BorrowedCall<'b>> {
    let operation = call.operation;
    // SAFETY: as above.
    unsafe { validator.borrow(call) }.map_err(|error| identity.refused(operation, error))
}

/// A receive of nothing from `peer`, or from any rank. It names the sender in a query.
pub(crate) fn empty_receive(
    validator: &Validator,
    identity: &Identity,
    peer: Option<usize>,
) -> Result<BorrowedCall<'static>> {
    let call = Call::new(Operation::Receive, DataType::Uint8, Buffers::One(NONE));
    let (call, mut validator) = (Call { root: peer.unwrap_or(0), ..call }, validator.clone());
    // SAFETY: the call has no buffer.
    let mut call = unsafe { borrow(&mut validator, identity, &call) }?.to_queued();
    if peer.is_none() {
        call.set_source(CheckedCall::ANY_SOURCE);
    }
    Ok(call)
}

impl Communicator {
    /// Runs a call that is described at run time.
    ///
    /// # Safety
    ///
    /// Until this returns, the input is valid for reads, the output for reads and writes, and
    /// nothing else writes the one or touches the other.
    #[inline(always)]
    pub unsafe fn call(&mut self, call: &Call<'_>) -> Result<()> {
        if matches!(call.operation, Operation::Send | Operation::Receive)
            && call.root == self.validator.rank
        {
            let complaint =
                format_args!("is this rank, which cannot wait for itself; queue both ends instead");
            return Err(self.identity.refused(call.operation, Error::invalid("peer", complaint)));
        }
        // SAFETY: the call ends before this returns.
        let call = unsafe { borrow(&mut self.validator, &self.identity, call) }?;
        let outcome = self.engine.get().and_then(|engine| engine.run(&call));
        outcome.map_err(|error| self.identity.failed(&error))
    }

    /// As [`start`](Self::start), for a call that has yet to be checked.
    ///
    /// # Safety
    ///
    /// As [`call`](Self::call), until the call has ended or the communicator is dropped.
    #[inline(always)]
    pub unsafe fn start_raw(
        &mut self,
        call: &Call<'_>,
        is_awaited: bool,
    ) -> Result<Option<Ticket>> {
        // SAFETY: as above.
        let call = unsafe { borrow(&mut self.validator, &self.identity, call) }?;
        let started = self.engine.get().and_then(|engine| engine.start(&call, is_awaited));
        started.map_err(|error| self.identity.failed(&error))
    }

    #[inline(always)]
    pub(crate) fn launch<T>(&mut self, call: TypedCall<'_, '_, T>) -> Result<()> {
        // SAFETY: `call` borrows the buffers until this returns.
        unsafe { self.call(call.raw()) }
    }

    /// Fills `buffer` with a message that has this `tag`, from any rank, and returns that rank.
    ///
    /// Each sender's messages arrive in order, and no sender starves. A queued receive that names
    /// the sender comes first. The call fails if any rank dies, or once all others have left.
    pub fn receive_any<T: Element>(&mut self, buffer: &mut [T], tag: u32) -> Result<usize> {
        let call = TypedCall::one(Operation::Receive, buffer).tag(tag);
        // SAFETY: the call ends before this returns.
        let mut call = unsafe { borrow(&mut self.validator, &self.identity, call.raw()) }?;
        call.set_source(CheckedCall::ANY_SOURCE);
        let source = self.engine.get().and_then(|engine| engine.receive_any(&call));
        source.map(|source| source as usize).map_err(|error| self.identity.failed(&error))
    }
}

impl<'env> Queue<'env> {
    /// Queues a call that is described at run time. Its request has no buffer to give back.
    ///
    /// # Safety
    ///
    /// As [`Communicator::call`], until the call or the queue has ended.
    pub unsafe fn call(&self, call: &Call<'_>) -> Result<Request<'_, 'env, u8>> {
        let mut validator = self.validator.borrow_mut();
        // SAFETY: as above.
        self.submit(&unsafe { borrow(&mut validator, self.identity, call) }?, &mut [])
    }

    // Inlined, so that validation sees a constant operation.
    #[inline(always)]
    pub(crate) fn launch<T>(&self, call: TypedCall<'env, '_, T>) -> Result<Request<'_, 'env, T>> {
        let mut validator = self.validator.borrow_mut();
        // SAFETY: `call` borrows the buffers for `'env`, and the queue ends its calls before that.
        self.submit(&unsafe { borrow(&mut validator, self.identity, call.raw()) }?, call.output())
    }
}

impl<'env, T> Request<'_, 'env, T> {
    /// Waits for the call, and gives back the buffer that it wrote: an empty one if there is none.
    pub fn wait(self) -> Result<&'env mut [T]> {
        // SAFETY: the output is borrowed for `'env`, its call has ended, and the request is used up.
        self.finish().map(|output| unsafe { &mut *output })
    }
}

/// Invariant, so that buffers are borrowed for all of `'a` and not some shorter part.
type Borrow<'a> = PhantomData<Cell<&'a ()>>;

/// The communicator's operations, for [`OwnedQueue::submit`]. Each only describes its call.
#[derive(Debug)]
pub struct Prepare<'a>(&'a OwnedQueue, Borrow<'a>);

/// A call that [`Prepare`] has described.
#[derive(Debug)]
#[must_use]
pub struct Prepared<'a>(BorrowedCall<'static>, Borrow<'a>);

impl<'a> Prepare<'a> {
    /// As [`Communicator::receive_any`]. The request's [`source`](OwnedRequest::source) gives the
    /// sender.
    pub fn receive_any<T: Element>(self, buffer: &'a mut [T], tag: u32) -> Result<Prepared<'a>> {
        let mut prepared = self.launch(TypedCall::one(Operation::Receive, buffer).tag(tag))?;
        prepared.0.set_source(CheckedCall::ANY_SOURCE);
        Ok(prepared)
    }

    pub(crate) fn launch<T>(self, call: TypedCall<'a, '_, T>) -> Result<Prepared<'a>> {
        // SAFETY: only `submit` starts the call. There nothing lives for `'a` but the buffers that
        // the call owns, and what is `'static`.
        Ok(Prepared(unsafe { self.0.borrow(call.raw()) }?, self.1))
    }
}

impl OwnedQueue {
    /// Checks `call` without the queue's lock.
    ///
    /// # Safety
    ///
    /// As [`Validator::borrow`].
    pub(crate) unsafe fn borrow(&self, call: &Call<'_>) -> Result<BorrowedCall<'static>> {
        let (operation, mut validator) = (call.operation, Validator::new(self.rank(), self.size()));
        // SAFETY: as above.
        let mut call = unsafe { borrow(&mut validator, &self.identity, call) }?;
        self.validator.adopt(&mut call).map_err(|error| self.identity.refused(operation, error))?;
        Ok(call.to_queued())
    }

    /// As [`run`](Self::run), for a call that has yet to be checked.
    pub(crate) fn launch<T, E: From<Error>>(
        &self,
        call: TypedCall<'_, '_, T>,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        // SAFETY: `call` borrows the buffers until this returns, and by then the call has ended.
        self.run(&unsafe { self.borrow(call.raw()) }?, None, slice, check)
    }

    /// Makes the call that `prepare` describes on `buffers`, and does a bounded amount of it.
    pub fn submit<B: Send + 'static>(
        &self,
        buffers: B,
        prepare: impl for<'a> FnOnce(Prepare<'a>, &'a mut B) -> Result<Prepared<'a>>,
    ) -> Result<OwnedRequest<B>> {
        let owned = Owned::new(buffers, Hooks::NONE);
        let prepare = |buffers: &mut B| prepare(Prepare(self, PhantomData), buffers).map(|it| it.0);
        self.start(&owned.with(prepare)?, owned, Duration::ZERO)
    }
}

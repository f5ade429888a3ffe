//! Calls that go on while their caller does something else.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::time::Duration;

use oxccl_cpu::{Stream, Ticket};

use crate::communicator::Identity;
use crate::lease::Lease;
use crate::raw::Call;
use crate::validate::Validator;
use crate::{Error, ErrorKind, Result};

/// The calls of one [`Communicator::queue`](crate::Communicator::queue).
///
/// It has the communicator's operations. Each checks its arguments, does a bounded amount of work
/// and returns a [`Request`]. Collectives run in the order queued. Sends and receives run beside
/// them and beside each other. A call waits only if 16,384 others are unfinished, until one of
/// those ends.
///
/// ```
/// # use oxccl::ReduceOp;
/// # let mut world = oxccl::Communicator::local(1)?.remove(0);
/// let mut gradients = vec![0.5f32; 1000];
/// let norm = world.queue(|queue| {
///     let request = queue.all_reduce_in_place(&mut gradients, ReduceOp::Sum)?;
///     // Other work goes here.
///     Ok(request.wait()?.iter().sum::<f32>())
/// })?;
/// # assert_eq!(norm, 500.0);
/// # Ok::<(), oxccl::Error>(())
/// ```
///
/// A buffer must outlive the queue, whatever becomes of its request:
///
/// ```compile_fail,E0597
/// # let mut world = oxccl::Communicator::local(1).unwrap().remove(0);
/// world.queue(|queue| {
///     let mut short_lived = [0u8; 4];
///     queue.broadcast(&mut short_lived, 0)?;
///     Ok(())
/// });
/// ```
#[derive(Debug)]
pub struct Queue<'env> {
    stream: Stream<'env>,
    validator: RefCell<&'env mut Validator>,
    identity: &'env Identity,
    /// Invariant, so that buffers are borrowed for all of `'env` and not some shorter part.
    buffers: PhantomData<Cell<&'env ()>>,
}

impl<'env> Queue<'env> {
    pub(crate) fn new(
        stream: Stream<'env>,
        validator: &'env mut Validator,
        identity: &'env Identity,
    ) -> Self {
        Self { stream, validator: RefCell::new(validator), identity, buffers: PhantomData }
    }

    /// Ends the calls of a body that failed with `error`. Its peers may be waiting for calls that
    /// it never made, so they cannot be waited for in earnest.
    #[cold]
    pub(crate) fn wind_down(&self, error: Error) -> Error {
        match self.stream.wind_down(Duration::from_secs(1)) {
            Err(fault) if error.kind() == ErrorKind::InvalidArgument => {
                self.identity.failed(&fault).within(format_args!("{error}. After that"))
            }
            _ => error,
        }
    }

    /// Waits for every call queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.synchronize().map_err(|fault| self.identity.failed(&fault))
    }

    /// Queues a call that is described at run time. Its request has no buffer to give back.
    ///
    /// # Safety
    ///
    /// As [`Communicator::call`](crate::Communicator::call), until the call or the queue has ended.
    pub unsafe fn call(&self, call: &Call<'_>) -> Result<Request<'_, 'env, u8>> {
        // SAFETY: the caller's promise, and an empty slice needs no memory.
        unsafe { self.submit(call, &mut []) }
    }

    pub(crate) fn launch<T>(&self, lease: Lease<'env, '_, T>) -> Result<Request<'_, 'env, T>> {
        // SAFETY: the lease borrows the buffers for `'env`, and the queue ends its calls before
        // that.
        unsafe { self.submit(lease.call(), lease.output()) }
    }

    /// # Safety
    ///
    /// As [`call`](Self::call). Once the call has ended, `output` is the request's alone for
    /// `'env`.
    unsafe fn submit<T>(&self, call: &Call<'_>, output: *mut [T]) -> Result<Request<'_, 'env, T>> {
        let mut validator = self.validator.borrow_mut();
        let (checked, blocks) =
            validator.check(call).map_err(|error| self.identity.refused(call.operation, error))?;
        // SAFETY: the call has been validated, and the rest is the caller's promise.
        let ticket = unsafe { self.stream.submit(&checked, blocks) }
            .map_err(|fault| self.identity.failed(&fault))?;
        Ok(Request { queue: self, ticket, output, is_cancelled: false.into() })
    }
}

/// A queued call. Dropping it does not stop the call, which ends with its queue at the latest.
#[derive(Debug)]
pub struct Request<'queue, 'env, T> {
    queue: &'queue Queue<'env>,
    /// None if the call finished at once.
    ticket: Option<Ticket>,
    output: *mut [T],
    is_cancelled: Cell<bool>,
}

impl<'env, T> Request<'_, 'env, T> {
    /// Gives `ended` if the call finished at once, and otherwise what `action` makes of it.
    fn ask<R>(&self, ended: R, action: impl FnOnce(Ticket) -> Result<R, Error>) -> Result<R> {
        let outcome = match self.is_cancelled.get() {
            true => Err(Error::cancelled("receive")),
            false => self.ticket.map_or(Ok(ended), action),
        };
        outcome.map_err(|fault| self.queue.identity.failed(&fault))
    }

    /// Does a bounded amount of work, and says whether the call has finished. This is no wait, so a
    /// send or receive can be tested for ever without timing out.
    pub fn test(&self) -> Result<bool> {
        self.ask(true, |ticket| self.queue.stream.test(ticket))
    }

    /// Gives this call a timeout of its own, longer or shorter than the communicator's.
    pub fn set_timeout(&self, timeout: Duration) {
        self.ticket.into_iter().for_each(|ticket| self.queue.stream.set_timeout(ticket, timeout));
    }

    /// Takes back a receive that no message has matched, and says whether it did. The request then
    /// fails with [`ErrorKind::Cancelled`], and its queue does not. Any other call goes on.
    pub fn cancel(&self) -> bool {
        let is_cancelled = self.ticket.is_some_and(|ticket| self.queue.stream.cancel(ticket));
        self.is_cancelled.set(self.is_cancelled.get() || is_cancelled);
        is_cancelled
    }

    /// Waits for the call, and gives back the buffer that it wrote: an empty one if there is none.
    pub fn wait(self) -> Result<&'env mut [T]> {
        self.ask((), |ticket| self.queue.stream.wait(ticket))?;
        // SAFETY: the call has ended, and the request is used up.
        Ok(unsafe { &mut *self.output })
    }
}

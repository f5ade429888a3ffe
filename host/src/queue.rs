//! Calls that go on while their caller does something else: the request queue, within a scope.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::time::Duration;

use oxccl_cpu::{Callers, EngineCell, RequestQueue, Ticket};
use oxccl_plan::BorrowedCall;
use oxccl_plan::validate::Validator;

use crate::identity::Identity;
use crate::{Communicator, Error, ErrorKind, Result};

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
    requests: &'env RequestQueue,
    /// Where the engine goes back to when the scope ends.
    engine: &'env mut EngineCell,
    pub(crate) validator: RefCell<&'env mut Validator>,
    pub(crate) identity: &'env Identity,
    /// Invariant, so that buffers are borrowed for all of `'env` and not some shorter part.
    buffers: PhantomData<Cell<&'env ()>>,
}

impl<'env> Queue<'env> {
    pub(crate) fn new(communicator: &'env mut Communicator) -> Self {
        let Communicator { queue, engine, validator, identity, .. } = communicator;
        queue.open(engine, Callers::OneThread);
        Self {
            requests: queue,
            engine,
            validator: validator.into(),
            identity,
            buffers: PhantomData,
        }
    }

    /// Ends the calls of a body that failed with `error`. Its peers may be waiting for calls that
    /// it never made, so they get only a second.
    #[cold]
    pub(crate) fn wind_down(&self, error: Error) -> Error {
        match self.requests.wind_down(Duration::from_secs(1)) {
            Err(failure) if error.kind() == ErrorKind::InvalidArgument => {
                self.identity.failed(&failure).within(format_args!("{error}. After that"))
            }
            _ => error,
        }
    }

    /// Waits for every call queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.requests.wait(None).map_err(|error| self.identity.failed(&error))
    }

    pub(crate) fn submit<T>(
        &self,
        call: &BorrowedCall<'_>,
        output: *mut [T],
    ) -> Result<Request<'_, 'env, T>> {
        let ticket = self.requests.submit(call, None, Duration::ZERO);
        let ticket = ticket.map_err(|error| self.identity.failed(&error))?;
        Ok(Request { queue: self, ticket, output, is_cancelled: false.into() })
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        self.requests.give_back(self.engine);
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

impl<T> Request<'_, '_, T> {
    /// Gives `ended` if the call finished at once, and otherwise what `action` makes of it.
    fn ask<R>(&self, ended: R, action: impl FnOnce(Ticket) -> Result<R>) -> Result<R> {
        let outcome = match self.is_cancelled.get() {
            true => Err(Error::cancelled("receive")),
            false => self.ticket.map_or(Ok(ended), action),
        };
        outcome.map_err(|error| self.queue.identity.failed(&error))
    }

    /// Does a bounded amount of work, and says whether the call has finished. This is no wait, so a
    /// send or receive can be tested for ever without timing out.
    pub fn test(&self) -> Result<bool> {
        self.ask(true, |ticket| Ok(self.queue.requests.poll(ticket)?.transpose()?.is_some()))
    }

    /// Gives this call a timeout of its own, longer or shorter than the communicator's.
    pub fn set_timeout(&self, timeout: Duration) {
        self.ticket.inspect(|&ticket| self.queue.requests.set_timeout(ticket, timeout));
    }

    /// Takes back a receive that no message has matched, and says whether it did. The request then
    /// fails with [`ErrorKind::Cancelled`], and its queue does not. Any other call goes on.
    pub fn cancel(&self) -> bool {
        let is_cancelled = self.ticket.is_some_and(|ticket| self.queue.requests.cancel(ticket));
        self.is_cancelled.set(self.is_cancelled.get() || is_cancelled);
        is_cancelled
    }

    /// Waits for the call, and returns its output.
    pub(crate) fn finish(self) -> Result<*mut [T]> {
        self.ask((), |ticket| self.queue.requests.wait(Some(ticket))).map(|()| self.output)
    }
}

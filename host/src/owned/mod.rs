//! Queued calls that own their buffers, and so need no scope: the request queue, for any thread.

mod request;
mod signals;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use oxccl_cpu::{Callers, Completion, Engine, RequestQueue, Ticket};
use oxccl_plan::BorrowedCall;
use oxccl_plan::validate::Validator;

pub use self::request::OwnedRequest;
pub(crate) use self::request::{Hooks, Owned};
use crate::identity::Identity;
use crate::{Communicator, Error, ErrorKind, Monitor, Result};

/// A communicator whose calls own their buffers and go on in the background. Any thread can make
/// calls, wait for them or abort them. Collectives run in the order in which they were made. A
/// call waits only if 16,384 others are unfinished, until one of those ends.
///
/// ```
/// use oxccl::{OwnedQueue, ReduceOp};
///
/// # let world = oxccl::Communicator::local(1)?.remove(0);
/// let queue = OwnedQueue::new(world);
/// let request = queue.submit(vec![0.5f32; 1000], |call, gradients| {
///     call.all_reduce_in_place(gradients, ReduceOp::Sum)
/// })?;
/// request.then(|gradients| println!("{}", gradients.unwrap()[0]));
/// # Ok::<(), oxccl::Error>(())
/// ```
///
/// A call can borrow only from what it owns:
///
/// ```compile_fail,E0597
/// # let queue = oxccl::OwnedQueue::new(oxccl::Communicator::local(1).unwrap().remove(0));
/// let mut short_lived = [0u8; 4];
/// queue.submit((), |call, ()| call.broadcast(&mut short_lived, 0));
/// ```
///
/// Dropping the queue [leaves](Self::leave) the communicator.
#[derive(Debug)]
pub struct OwnedQueue {
    pub(crate) requests: RequestQueue,
    /// Its engine is in `requests`. `None` once the rank has left.
    communicator: Mutex<Option<Communicator>>,
    pub(crate) validator: Validator,
    pub(crate) identity: Arc<Identity>,
    monitor: Monitor,
}

impl OwnedQueue {
    /// Takes charge of `communicator`.
    pub fn new(mut communicator: Communicator) -> Self {
        communicator.queue.open(&mut communicator.engine, Callers::AnyThread);
        Self {
            requests: communicator.queue.clone(),
            validator: communicator.validator.clone(),
            identity: Arc::clone(&communicator.identity),
            monitor: communicator.monitor(),
            communicator: Mutex::new(Some(communicator)),
        }
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.validator.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.validator.size
    }

    /// Starts `call`, whose buffers `owned` keeps, and works on it for at most `patience`.
    pub(crate) fn start<B: Send + 'static>(
        &self,
        call: &BorrowedCall<'_>,
        owned: Arc<Owned<B>>,
        patience: Duration,
    ) -> Result<OwnedRequest<B>> {
        let completion: Arc<dyn Completion> = owned.clone();
        self.request(owned, self.requests.submit(call, Some(completion), patience))
    }

    /// The request of the call that `owned` completes, whose submission gave `ticket`.
    #[inline(always)]
    pub(crate) fn request<B>(
        &self,
        owned: Arc<Owned<B>>,
        ticket: Result<Option<Ticket>>,
    ) -> Result<OwnedRequest<B>> {
        let ticket = ticket.map_err(|error| self.identity.failed(&error))?;
        let (requests, identity) = (self.requests.clone(), Arc::clone(&self.identity));
        Ok(OwnedRequest { requests, identity, owned, ticket })
    }

    /// Whether the next call may have to wait for room. This does no work, and takes no lock.
    pub fn may_be_full(&self) -> bool {
        self.requests.may_be_full()
    }

    /// Works until there is room for another call, and runs `check` after each `slice` of time. An
    /// error from that ends the wait.
    pub fn wait_for_room<E: From<Error>>(
        &self,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        self.requests.wait_for_room(slice, check)
    }

    /// Works until every collective has ended, and every message too unless `patience` runs out.
    /// Returns false if it runs out while a collective is unfinished.
    pub fn drain(&self, patience: Duration) -> Result<bool> {
        self.requests.drain(patience)
    }

    /// As [`Communicator::set_timeout`], and returns the timeout that it replaces.
    pub fn set_timeout(&self, timeout: Duration) -> Result<Duration> {
        self.with_communicator(|communicator| {
            let before = communicator.config.settings.timeout();
            communicator.set_timeout(timeout);
            Ok(before)
        })
    }

    /// As [`Communicator::split`]. Other threads' use of the queue waits for it.
    pub fn split(&self, color: u32, key: i64) -> Result<Communicator> {
        self.with_communicator(|communicator| communicator.split(color, key))
    }

    /// Gives the communicator its engine back while `action` runs.
    fn with_communicator<T>(
        &self,
        action: impl FnOnce(&mut Communicator) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.requests.with_engine_cell(|engine| {
            let mut communicator = self.communicator();
            let communicator = communicator.as_mut().expect("it goes after the engine");
            std::mem::swap(engine, &mut communicator.engine);
            let outcome = catch_unwind(AssertUnwindSafe(|| action(communicator)));
            std::mem::swap(engine, &mut communicator.engine);
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        });
        outcome.map_err(|error| self.identity.failed(&error))?
    }

    fn communicator(&self) -> MutexGuard<'_, Option<Communicator>> {
        self.communicator.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As [`Communicator::monitor`]: what aborts the calls on every rank, or lists them.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Leaves the communicator. Unfinished and later calls fail, and touch their buffers no more.
    /// Calls that this rank had finished still succeed for the others, so if a short send has
    /// returned from behind a long one, this first waits for the sends as [`close`](Self::close) does.
    pub fn leave(&self) {
        let _ = self.leave_in_slices(Duration::MAX, || Ok::<_, Error>(()));
    }

    /// As [`leave`](Self::leave), for a caller that must run `check` after each `slice` of time.
    /// After an error from that, it leaves at once.
    pub fn leave_in_slices<E: From<Error>>(
        &self,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let flushed = self.requests.owes_messages().then(|| self.requests.flush(slice, check));
        self.leave_at_once();
        flushed.transpose().map(drop)
    }

    /// Whether [`leave`](Self::leave) would wait for sends.
    pub fn owes_messages(&self) -> bool {
        self.requests.owes_messages()
    }

    /// As [`leave`](Self::leave), but it waits for no send, so that a short one may be lost.
    pub fn leave_at_once(&self) {
        // In a forked child there is nothing to leave, and the lock may never be free.
        if self.requests.close().is_ok() {
            drop(self.communicator().take());
        }
    }

    /// Finishes the queued calls, [leaves](Self::leave), and then waits for the callbacks to have
    /// run, unless it is one. As [`Communicator::close`] does, it reports a failure that no call or
    /// request has.
    ///
    /// A send fails if it makes no progress for 75 s, or for its timeout if that is shorter. Other
    /// calls get a second, so [`drain`](Self::drain) first if a collective may need longer. To give
    /// up a collective is an error, and to give up a receive is not.
    pub fn close(&self) -> Result<()> {
        self.close_in_slices(Duration::MAX, || Ok(()))
    }

    /// As [`close`](Self::close), for a caller that must run `check` after each `slice` of time.
    /// After an error from that, it leaves at once.
    pub fn close_in_slices<E: From<Error>>(
        &self,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        // A queue that is closed, or the parent's of this process, has nothing to report.
        let last_calls = || self.requests.with_engine(Engine::check_last_calls).unwrap_or(Ok(()));
        let outcome = self.requests.flush(slice, check).and_then(|is_flushed| {
            self.identity.check_unreported(last_calls)?;
            let message = "this rank closed with a collective unfinished".into();
            let unfinished = Error::new(ErrorKind::Aborted, self.rank() as u32, message);
            if is_flushed { Ok(()) } else { Err(self.identity.failed(&unfinished).into()) }
        });
        self.leave_at_once();
        self.requests.join_callbacks();
        outcome
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        self.leave();
    }
}

//! Queued calls that own their buffers, and so need no scope.

#![allow(unsafe_code)]

mod callbacks;
mod calls;
mod prepare;
mod request;
mod wait;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oxccl_cpu::{Driver, Work};

use self::calls::Calls;
pub use self::prepare::{Prepare, Prepared};
pub(crate) use self::request::Hooks;
pub use self::request::OwnedRequest;
use self::request::Slot;
use self::wait::{Timer, Wait};
use crate::communicator::Identity;
use crate::raw::Submission;
use crate::{Communicator, Error, ErrorKind, Monitor, Operation, Result};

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
    shared: Arc<Shared>,
    /// Whether the last call made left no room for another.
    was_full: AtomicBool,
    monitor: Monitor,
    rank: usize,
    size: usize,
}

/// What a queue shares with its requests.
#[derive(Debug)]
struct Shared {
    driver: Driver<Calls>,
    identity: Arc<Identity>,
}

impl Shared {
    /// Drives the calls until `outcome` gives one.
    fn until<T>(&self, mut outcome: impl FnMut(&mut Calls) -> Option<T>) -> Result<T> {
        let found = self.driver.wait(|calls| Some((outcome(calls)?, calls.take_ended())));
        // The ended calls' buffers are dropped here, where their destructors hold up nobody.
        found.map(|(found, _ended)| found)
    }

    /// Runs `action` once, with the calls to itself.
    fn visit<T>(&self, action: impl FnOnce(&mut Calls) -> T) -> Result<T> {
        let mut action = Some(action);
        self.until(|calls| Some(action.take()?(calls)))
    }
}

impl OwnedQueue {
    /// Takes charge of `communicator`.
    pub fn new(communicator: Communicator) -> Self {
        let (monitor, rank, size) =
            (communicator.monitor(), communicator.rank(), communicator.size());
        let identity = Arc::clone(&communicator.identity);
        let shared = Arc::new(Shared { driver: Driver::new(Calls::new(communicator)), identity });
        Self { shared, was_full: AtomicBool::new(false), monitor, rank, size }
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Makes the call that `prepare` describes on `buffers`, and does a bounded amount of it.
    pub fn submit<B: Send + 'static>(
        &self,
        buffers: B,
        prepare: impl for<'a> FnOnce(Prepare<'a>, &'a mut B) -> Result<Prepared<'a>>,
    ) -> Result<OwnedRequest<B>> {
        let slot = Slot::new(buffers, Hooks::NONE);
        let prepared = slot.with(|buffers| Ok::<_, Error>(prepare(Prepare::new(), buffers)?.0))?;
        // SAFETY: the call borrows from the slot alone, which keeps the buffers until it has ended.
        unsafe { self.start(&prepared.submission(), slot, Duration::ZERO) }
    }

    /// Makes a call that is described at run time, and works on it until it has ended or `patience`
    /// has run out. If it succeeds, `finish` runs before anyone is told so, on any thread, and must
    /// not use the queue.
    ///
    /// # Safety
    ///
    /// As [`Communicator::call`], for as long as `owner` lives, wherever it is moved.
    pub unsafe fn call<B: Send + 'static>(
        &self,
        submission: &Submission<'_>,
        owner: B,
        finish: fn(&mut B),
        patience: Duration,
    ) -> Result<OwnedRequest<B>> {
        // SAFETY: the caller's promise.
        unsafe { self.call_with(submission, owner, Hooks { finish, ..Hooks::NONE }, patience) }
    }

    /// # Safety
    ///
    /// As [`call`](Self::call).
    pub(crate) unsafe fn call_with<B: Send + 'static>(
        &self,
        submission: &Submission<'_>,
        owner: B,
        hooks: Hooks<B>,
        patience: Duration,
    ) -> Result<OwnedRequest<B>> {
        // SAFETY: the caller's promise.
        unsafe { self.start(submission, Slot::new(owner, hooks), patience) }
    }

    pub(crate) fn refused(&self, operation: Operation, error: Error) -> Error {
        self.shared.identity.refused(operation, error)
    }

    /// # Safety
    ///
    /// As [`call`](Self::call), with `slot` as the owner.
    unsafe fn start<B: Send + 'static>(
        &self,
        submission: &Submission<'_>,
        slot: Arc<Slot<B>>,
        patience: Duration,
    ) -> Result<OwnedRequest<B>> {
        let (mut started, mut timer) = (None, Timer::new(patience));
        let mut wait = Wait::new(None, Duration::MAX);
        // One visit for both, so that a caller that waits never wakes the background thread.
        let ticket = self.shared.until(|calls| {
            let has_room = started.is_none() && !calls.is_full();
            if started.is_none() && wait.step(calls, has_room) {
                // SAFETY: the caller's promise.
                let ticket = started.insert(unsafe { calls.start(submission, &slot) });
                wait = Wait::new(ticket.as_ref().ok().copied().flatten(), Duration::MAX);
                self.was_full.store(calls.is_full(), Relaxed);
            }
            started.take_if(|started| {
                wait.step(calls, started.is_err() || slot.has_ended() || timer.is_late())
            })
        })??;
        Ok(OwnedRequest::new(Arc::clone(&self.shared), slot, ticket))
    }

    /// Whether the next call may have to wait for room. This does no work, and takes no lock.
    pub fn may_be_full(&self) -> bool {
        self.was_full.load(Relaxed)
    }

    /// Works until there is room for another call, and runs `check` after each `slice` of time. An
    /// error from that ends the wait.
    pub fn wait_for_room<E: From<Error>>(
        &self,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let wait = Wait::new(None, Duration::MAX);
        self.shared.wait_in_slices(wait, slice, |calls| !calls.is_full(), check)
    }

    /// Works until every collective has ended, and every message too unless `patience` runs out.
    /// Returns false if it runs out while a collective is unfinished.
    pub fn drain(&self, patience: Duration) -> Result<bool> {
        let (mut wait, mut timer) = (Wait::new(None, patience), Timer::new(patience));
        self.shared.until(|calls| {
            let has_collectives = calls.engine().is_some_and(|engine| engine.has_collectives());
            let is_done = !calls.is_busy();
            // A caller that will give its messages up does not care if their peers have gone.
            let is_over = match patience {
                Duration::MAX => wait.step(calls, is_done),
                _ => is_done || timer.is_late(),
            };
            is_over.then_some(!has_collectives)
        })
    }

    /// As [`Communicator::set_timeout`], and returns the timeout that it replaces.
    pub fn set_timeout(&self, timeout: Duration) -> Result<Duration> {
        self.shared.visit(|calls| {
            let communicator = calls.communicator()?;
            let before = communicator.config.settings.timeout();
            communicator.set_timeout(timeout);
            Ok(before)
        })?
    }

    /// As [`Communicator::split`]. Other threads' use of the queue waits for it.
    pub fn split(&self, color: u32, key: i64) -> Result<Communicator> {
        self.shared.visit(|calls| {
            let child = calls.communicator()?.split(color, key);
            calls.reap();
            child
        })?
    }

    /// As [`Communicator::monitor`]: what aborts the calls on every rank, or lists them.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Leaves the communicator. Unfinished and later calls fail, and touch their buffers no more.
    /// Calls that this rank had finished still succeed for the others.
    pub fn leave(&self) {
        // In a forked child there is nothing to leave.
        let _ = self.shared.visit(|calls| calls.close(ErrorKind::Aborted, "this rank has left"));
    }

    /// [Leaves](Self::leave), and then waits for the callbacks to have run, unless it is one. As
    /// [`Communicator::close`] does, it reports an earlier failure that no call or request has.
    pub fn close(&self) -> Result<()> {
        let check = |calls: &mut Calls| {
            let outcome = calls.communicator().map(Communicator::check_unreported);
            calls.reap();
            outcome
        };
        // A queue that is closed, or the parent's of this process, has nothing to report.
        let outcome = self.shared.visit(check).flatten().unwrap_or(Ok(()));
        self.leave();
        callbacks::join(&self.shared);
        outcome
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        self.leave();
    }
}

//! One call of an owned queue.

use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use oxccl_cpu::{Completion, Engine, Interest, Ticket};
use oxccl_shared::Rank;

use super::wait::Wait;
use super::{Shared, callbacks};
use crate::{Error, Result};

/// What is done to a call's buffers just before it reads them, and as it succeeds.
pub(crate) struct Hooks<B> {
    pub prepare: fn(&mut B),
    pub finish: fn(&mut B),
}

impl<B> Hooks<B> {
    pub const NONE: Self = Self { prepare: |_| (), finish: |_| () };
}

/// What a call shares with its request.
pub(super) struct Slot<B> {
    /// Left alone while the call runs, which points into them.
    buffers: Mutex<Option<B>>,
    hooks: Hooks<B>,
    /// The sender, for a receive from any rank.
    source: AtomicU32,
    outcome: OnceLock<Result<(), Error>>,
}

impl<B> Slot<B> {
    pub fn new(buffers: B, hooks: Hooks<B>) -> Arc<Self> {
        let (buffers, source) = (Mutex::new(Some(buffers)), AtomicU32::new(Rank::MAX));
        Arc::new(Self { buffers, hooks, source, outcome: OnceLock::new() })
    }

    fn lock(&self) -> MutexGuard<'_, Option<B>> {
        self.buffers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `action` on the buffers, before the call starts or as it ends.
    pub fn with<T>(&self, action: impl FnOnce(&mut B) -> T) -> T {
        action(self.lock().as_mut().expect("only a call that has ended gives up its buffers"))
    }

    pub fn source(&self) -> NonNull<Rank> {
        NonNull::from(&self.source).cast()
    }

    pub fn has_ended(&self) -> bool {
        self.outcome.get().is_some()
    }
}

impl<B: Send> Completion for Slot<B> {
    fn prepare(&self) {
        self.with(self.hooks.prepare);
    }

    fn complete(&self, outcome: Result<(), &Error>) {
        self.outcome
            .get_or_init(|| outcome.map(|()| self.with(self.hooks.finish)).map_err(Error::clone));
    }
}

impl<B> fmt::Debug for Slot<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").field("outcome", &self.outcome.get()).finish_non_exhaustive()
    }
}

/// A call on an [`OwnedQueue`](crate::OwnedQueue). Dropping it does not stop the call.
#[derive(Debug)]
pub struct OwnedRequest<B> {
    shared: Arc<Shared>,
    slot: Arc<Slot<B>>,
    /// `None` if the call ended as it was made.
    ticket: Option<Ticket>,
}

impl<B: Send + 'static> OwnedRequest<B> {
    pub(super) fn new(shared: Arc<Shared>, slot: Arc<Slot<B>>, ticket: Option<Ticket>) -> Self {
        Self { shared, slot, ticket }
    }

    /// Runs `action` on the call, unless that has ended.
    fn with_engine<T>(&self, action: impl FnOnce(&mut Engine, Ticket) -> T) -> Result<Option<T>> {
        let Some(ticket) = self.ticket.filter(|_| !self.has_ended()) else { return Ok(None) };
        self.shared.visit(|calls| calls.with_engine(|engine| action(engine, ticket)))
    }

    /// Gives this call a timeout of its own, longer or shorter than the communicator's.
    pub fn set_timeout(&self, timeout: Duration) {
        // In a forked child no wait can begin.
        let _ = self.with_engine(|engine, ticket| engine.set_call_timeout(ticket, timeout));
    }

    /// Takes back a receive that no message has matched, and says whether it did. The request then
    /// fails with [`Cancelled`](crate::ErrorKind::Cancelled), and its queue does not. Any other call
    /// goes on.
    pub fn cancel(&self) -> bool {
        matches!(self.with_engine(Engine::cancel), Ok(Some(true)))
    }

    /// How the call ended, if it is known to have. This does no work.
    pub fn outcome(&self) -> Option<Result<()>> {
        let outcome = self.slot.outcome.get()?.as_ref();
        Some(outcome.copied().map_err(|fault| self.shared.identity.failed(fault)))
    }

    /// Whether the call is known to have ended, well or badly. This does no work, and leaves a
    /// failure to be reported.
    pub fn has_ended(&self) -> bool {
        self.slot.has_ended()
    }

    /// Does a bounded amount of work, and then is as [`has_ended`](Self::has_ended). It fails only
    /// in a forked child.
    pub fn poll(&self) -> Result<bool> {
        self.with_engine(|engine, ticket| {
            engine.note_interest(ticket, Interest::Poll);
            engine.inspect()
        })?;
        Ok(self.has_ended())
    }

    /// Does a bounded amount of work, and says whether the call has finished.
    pub fn test(&self) -> Result<bool> {
        self.poll()?;
        Ok(self.outcome().transpose()?.is_some())
    }

    /// Works until the call has ended or `patience` has run out, which takes up to a tenth of a
    /// second more to notice. Says whether the call has finished.
    ///
    /// A send or receive does not time out in such a wait, unless `patience` is [`Duration::MAX`].
    /// Nor does a collective if `patience` is longer than its timeout.
    pub fn wait_for(&self, patience: Duration) -> Result<bool> {
        self.wait_in_slices(patience, Duration::MAX, || Ok(()))
    }

    /// As [`wait_for`](Self::wait_for), for a caller that must run `check` after each `slice` of
    /// time. An error from that ends the wait.
    pub fn wait_in_slices<E: From<Error>>(
        &self,
        patience: Duration,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<bool, E> {
        if !self.has_ended() {
            let wait = Wait::new(self.ticket, patience);
            self.shared.wait_in_slices(wait, slice, |_| self.has_ended(), check)?;
        }
        Ok(self.outcome().transpose()?.is_some())
    }

    /// Waits for the call, and gives back its buffers.
    pub fn wait(self) -> Result<B> {
        self.wait_for(Duration::MAX)?;
        Ok(self
            .slot
            .lock()
            .take()
            .expect("only this takes the buffers, and it uses the request up"))
    }

    /// The rank that a finished receive from any rank took its message from.
    pub fn source(&self) -> Option<usize> {
        self.slot.outcome.get()?.as_ref().ok()?;
        Some(self.slot.source.load(Relaxed))
            .filter(|&rank| rank != Rank::MAX)
            .map(|rank| rank as usize)
    }

    /// Runs `callback` once the call has ended: here and now if it already has, and otherwise on a
    /// thread of the queue's, which meanwhile works on the call.
    ///
    /// A callback may make calls, and wait for any call or any other callback. Callbacks run one at
    /// a time, in the order in which their calls end, but none holds up the next for more than
    /// 50 ms. One that a callback has added is not held up at all.
    pub fn on_end(&self, callback: impl FnOnce() + Send + 'static) {
        match self.ticket.filter(|_| !self.has_ended()) {
            Some(ticket) => callbacks::add(&self.shared, ticket, Box::new(callback)),
            None => callback(),
        }
    }

    /// As [`on_end`](Self::on_end), for a callback that takes what [`wait`](Self::wait) gives.
    pub fn then(self, callback: impl FnOnce(Result<B>) + Send + 'static) {
        let watcher = Self::new(Arc::clone(&self.shared), Arc::clone(&self.slot), self.ticket);
        watcher.on_end(move || callback(self.wait()));
    }
}

//! One call of an owned queue.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use oxccl_cpu::{Completion, Interest, RequestQueue, Ticket};
use oxccl_shared::Rank;

use crate::identity::Identity;
use crate::{Error, ErrorKind, Result};

/// What is done to a call's buffers just before it reads them, and as it succeeds.
pub(crate) struct Hooks<B> {
    pub prepare: fn(&mut B),
    pub finish: fn(&mut B),
}

impl<B> Hooks<B> {
    pub const NONE: Self = Self { prepare: |_| (), finish: |_| () };
}

/// The buffers that a call owns, and how it ended. The call and its request share them.
pub(crate) struct Owned<B> {
    /// Left alone while the call runs, which points into them.
    buffers: Mutex<Option<B>>,
    hooks: Hooks<B>,
    /// The sender, for a receive from any rank.
    source: OnceLock<Rank>,
    outcome: OnceLock<Result<(), Error>>,
}

impl<B> Owned<B> {
    pub fn new(buffers: B, hooks: Hooks<B>) -> Arc<Self> {
        let buffers = Mutex::new(Some(buffers));
        Arc::new(Self { buffers, hooks, source: OnceLock::new(), outcome: OnceLock::new() })
    }

    fn lock(&self) -> MutexGuard<'_, Option<B>> {
        self.buffers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `action` on the buffers, before the call starts or as it ends.
    pub fn with<T>(&self, action: impl FnOnce(&mut B) -> T) -> T {
        action(self.lock().as_mut().expect("only a call that has ended gives up its buffers"))
    }
}

impl<B: Send> Completion for Owned<B> {
    fn prepare(&self) {
        self.with(self.hooks.prepare);
    }

    fn note_source(&self, source: Rank) {
        let _ = self.source.set(source);
    }

    fn complete(&self, outcome: Result<(), &Error>) {
        self.outcome
            .get_or_init(|| outcome.map(|()| self.with(self.hooks.finish)).map_err(Error::clone));
    }
}

impl<B> fmt::Debug for Owned<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owned").field("outcome", &self.outcome.get()).finish_non_exhaustive()
    }
}

/// A call on an [`OwnedQueue`](crate::OwnedQueue). Dropping it does not stop the call.
#[derive(Debug)]
pub struct OwnedRequest<B> {
    pub(super) requests: RequestQueue,
    pub(super) identity: Arc<Identity>,
    pub(super) owned: Arc<Owned<B>>,
    /// `None` if the call ended as it was made.
    pub(super) ticket: Option<Ticket>,
}

impl<B: Send + 'static> OwnedRequest<B> {
    /// The call's ticket, unless it has ended.
    fn unfinished(&self) -> Option<Ticket> {
        self.ticket.filter(|_| !self.has_ended())
    }

    /// Gives this call a timeout of its own, longer or shorter than the communicator's.
    pub fn set_timeout(&self, timeout: Duration) {
        self.unfinished().inspect(|&ticket| self.requests.set_timeout(ticket, timeout));
    }

    /// Lets a send or receive time out from now on, as it can in a wait. This is for a caller that
    /// will wait where the queue cannot see it, as for what a callback does.
    pub fn mark_awaited(&self) {
        let Some(ticket) = self.unfinished() else { return };
        let _ = self.requests.with_engine(|engine| engine.note_interest(ticket, Interest::Wait));
    }

    /// Takes back a receive that no message has matched, and says whether it did. The request then
    /// fails with [`Cancelled`](crate::ErrorKind::Cancelled), and its queue does not. Any other call
    /// goes on.
    pub fn cancel(&self) -> bool {
        self.unfinished().is_some_and(|ticket| self.requests.cancel(ticket))
    }

    /// How the call ended, if it is known to have. This does no work.
    pub fn outcome(&self) -> Option<Result<()>> {
        let outcome = self.owned.outcome.get()?.as_ref();
        Some(outcome.copied().map_err(|error| self.identity.failed(error)))
    }

    /// Whether the call is known to have ended, well or badly. This does no work, and leaves a
    /// failure to be reported.
    pub fn has_ended(&self) -> bool {
        self.owned.outcome.get().is_some()
    }

    /// The kind of error that the call is known to have ended with. This too leaves it to be reported.
    pub fn error_kind(&self) -> Option<ErrorKind> {
        self.owned.outcome.get()?.as_ref().err().map(Error::kind)
    }

    /// Does a bounded amount of work, and then is as [`has_ended`](Self::has_ended). It fails only
    /// in a forked child.
    pub fn poll(&self) -> Result<bool> {
        self.unfinished().map(|ticket| self.requests.poll(ticket)).transpose()?;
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
        if let Some(ticket) = self.unfinished() {
            self.requests.wait_in_slices(ticket, patience, slice, check)?;
        }
        Ok(self.outcome().transpose()?.is_some())
    }

    /// Waits for the call, and gives back its buffers.
    pub fn wait(self) -> Result<B> {
        self.wait_for(Duration::MAX)?;
        Ok(self
            .owned
            .lock()
            .take()
            .expect("only this takes the buffers, and it uses the request up"))
    }

    /// The rank that a finished receive from any rank took its message from.
    pub fn source(&self) -> Option<usize> {
        self.owned.outcome.get()?.as_ref().ok()?;
        self.owned.source.get().map(|&rank| rank as usize)
    }

    /// Runs `callback` once the call has ended: here and now if it already has, and otherwise on a
    /// thread of the queue's, which meanwhile works on the call.
    ///
    /// A callback may make calls, and wait for any call or any other callback. Callbacks run one at
    /// a time, in the order in which their calls end, but none holds up the next for more than
    /// 50 ms. One that a callback has added is not held up at all.
    pub fn on_end(&self, callback: impl FnOnce() + Send + 'static) {
        match self.unfinished() {
            Some(ticket) => self.requests.add_callback(ticket, Box::new(callback)),
            None => callback(),
        }
    }

    /// As [`on_end`](Self::on_end), for a callback that takes what [`wait`](Self::wait) gives.
    pub fn then(self, callback: impl FnOnce(Result<B>) + Send + 'static) {
        let watcher = Self {
            requests: self.requests.clone(),
            identity: self.identity.clone(),
            owned: self.owned.clone(),
            ..self
        };
        watcher.on_end(move || callback(self.wait()));
    }
}

//! A call on a stream.
//!
//! Once the call has begun, its communicator's engine has its order, its ticket and its outcome.
//! Until then it is the stream's: it may be behind a copy, an event or another communicator's call,
//! and its communicator may still be joining, and so have no engine.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use oxccl::raw::{BorrowedCall, Call, Interest, Ticket};
use oxccl::{Operation, Status};
use oxccl_hccl::ffi::{lock, report};
use oxccl_hccl::operators::check::spill;
use oxccl_plan::Result;
use oxccl_plan::validate::Validator;

use super::Comm;

/// How long a communicator that is being destroyed waits for a message that has not begun to come.
const GRACE: Duration = Duration::from_secs(5);

/// A validated call with its own copy of its count arrays.
pub(crate) type OwnedCall = BorrowedCall<'static>;

#[derive(Debug)]
enum Progress {
    /// With its turn among the communicator's calls of the same order.
    Waiting(OwnedCall, u64),
    Running(Ticket, Operation),
    Ended(Result<()>),
}

/// A call on a stream. Its communicator is not destroyed until this has been dropped.
#[derive(Debug)]
pub(crate) struct QueuedCall {
    pub comm: &'static Comm,
    progress: Progress,
}

impl Comm {
    /// Validates `call`, to be started later.
    ///
    /// # Safety
    ///
    /// The call's buffers stay valid until it has ended, and so do those of any clone of it.
    #[inline(never)]
    pub unsafe fn validate(&self, call: &Call<'_>) -> Result<OwnedCall> {
        let mut validator = Validator::new(self.rank() as usize, self.size() as usize);
        // SAFETY: the caller's promise.
        Ok(unsafe { validator.borrow(call) }?.to_queued())
    }

    /// Starts `call` now if no other has to go first. Returns what is left to queue, if anything.
    ///
    /// # Safety
    ///
    /// The call's buffers stay valid until it has ended.
    #[inline(always)]
    pub unsafe fn begin(&'static self, call: Call<'_>) -> Result<Option<QueuedCall>> {
        if self.queued.load(Acquire) == 0
            && let Some(communicator) = self.open(&mut self.state.lock())?
        {
            // SAFETY: the caller's promise.
            let ticket = unsafe { communicator.start_raw(&call, true) }?;
            return Ok(ticket.map(|ticket| self.queue(Progress::Running(ticket, call.operation))));
        }
        // SAFETY: the caller's promise.
        Ok(Some(self.defer(unsafe { self.validate(&spill(call)) }?)))
    }

    /// Gives `call` the next turn in its order. Its stream starts it.
    pub fn defer(&'static self, call: OwnedCall) -> QueuedCall {
        let mut turns = lock(&self.turns);
        let waiting = turns.entry(call.order()).or_default();
        waiting.end += 1;
        self.queue(Progress::Waiting(call, waiting.end - 1))
    }

    fn queue(&'static self, progress: Progress) -> QueuedCall {
        self.queued.fetch_add(1, Relaxed);
        QueuedCall { comm: self, progress }
    }
}

impl QueuedCall {
    /// Hands the call to the engine if its turn has come, and says whether it has begun or ended.
    pub fn start(&mut self) -> bool {
        let Progress::Waiting(call, turn) = &self.progress else { return true };
        let (comm, state) = (self.comm, &mut *self.comm.state.lock());
        if let Some(failure) = &state.failure {
            self.progress = Progress::Ended(Err(failure.clone()));
            return true;
        }
        let Some(open) = comm.open(state).transpose() else { return false };
        match lock(&comm.turns).get_mut(&call.order()) {
            Some(waiting) if waiting.start == *turn => waiting.start += 1,
            _ => return false,
        }
        self.progress = match open.and_then(|open| open.start(call.clone(), false)) {
            Ok(Some(ticket)) => Progress::Running(ticket, call.operation),
            Ok(None) => Progress::Ended(Ok(())),
            Err(error) => Progress::Ended(Err(comm.fail(state, error))),
        };
        true
    }

    /// Fails its communicator on every rank, so that the call ends without its peers.
    pub fn abort(&self, reason: &str) {
        let state = &mut *self.comm.state.lock();
        if let Ok(Some(open)) = self.comm.open(state) {
            open.monitor().abort(reason);
        }
        self.comm.fail(state, report::error(Status::Runtime, format_args!("EI0007: {reason}")));
    }

    /// Has a send or receive that has started report the loss of its peer.
    pub fn watch(&self) {
        if let Progress::Running(ticket, Operation::Send | Operation::Receive) = self.progress {
            drop(self.comm.visit(|open| open.outcome(ticket, Some(Interest::Callback))));
        }
    }

    /// How the call ended, if it has. A send or receive can time out once it `is_awaited`.
    pub fn outcome(&self, is_awaited: bool) -> Option<Result<()>> {
        let (ticket, operation) = match self.progress {
            Progress::Waiting(..) => return None,
            Progress::Ended(ref outcome) => return Some(outcome.clone()),
            Progress::Running(ticket, operation) => (ticket, operation),
        };
        let (comm, state) = (self.comm, &mut *self.comm.state.lock());
        let is_late = state.is_closing
            && operation == Operation::Receive
            && state.unmatched_since.get_or_insert_with(Instant::now).elapsed() > GRACE;
        // A late receive that cannot be cancelled has begun, so it ends or times out as a send does.
        let is_awaited = is_awaited || is_late || state.is_closing && operation == Operation::Send;
        let watched = comm.is_polled.load(Relaxed).then_some(Interest::Callback);
        let outcome = match comm.open(state).transpose()? {
            Ok(open) => {
                if is_late && open.cancel(ticket) {
                    let text =
                        "EI0007: a receive had no message when its communicator was destroyed";
                    return Some(Err(report::error(Status::Unavailable, text)));
                }
                open.outcome(ticket, is_awaited.then_some(Interest::Wait).or(watched))?
            }
            Err(error) => Err(error),
        };
        state.unmatched_since = None;
        Some(outcome.map_err(|error| comm.fail(state, error)))
    }
}

impl Drop for QueuedCall {
    fn drop(&mut self) {
        self.comm.queued.fetch_sub(1, Release);
    }
}

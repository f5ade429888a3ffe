//! The request queue: an engine that callers share with each other and with a background thread.
//!
//! The engine keeps the calls' order, tickets, limit and completions. This adds the lock, and the
//! ways to wait. `oxccl`'s scoped and owned queues are views of it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oxccl_plan::{BorrowedCall, Error, ErrorKind};

use super::callbacks::Callbacks;
use super::driver::{Driver, Work};
use super::wait::{Stopwatch, Wait};
use super::{Completion, Engine, Idle, Interest, MessageQuery, Patience, Pause, Ticket};

/// How long a queue that closes gives its collectives and receives, which peers may never match.
const GRACE: Duration = Duration::from_secs(1);

/// How long a send may go without progress as its queue closes: enough for an outage of 30 s.
const SEND_GRACE: Duration = Duration::from_secs(75);

/// Holds an engine, or is empty while another cell has it.
#[derive(Debug, Default)]
pub struct EngineCell(Option<Box<Engine>>);

impl From<Engine> for EngineCell {
    fn from(engine: Engine) -> Self {
        Self(Some(Box::new(engine)))
    }
}

impl EngineCell {
    /// The engine. The owner of a cell finds it empty or unusable only in a forked child.
    #[inline(always)]
    pub fn get(&mut self) -> Result<&mut Engine, Error> {
        self.0.as_deref_mut().filter(|engine| !engine.is_forked()).ok_or_else(Error::forked)
    }
}

/// Which threads make a queue's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Callers {
    /// One, so that no call can be made while it waits.
    OneThread,
    /// Any.
    #[default]
    AnyThread,
}

/// What the lock of a [`RequestQueue`] guards.
#[derive(Debug, Default)]
pub(super) struct State {
    engine: EngineCell,
    callers: Callers,
    /// Once the queue is closed, the error of later calls.
    closed: Option<Error>,
    /// Completions, kept until a caller can drop their buffers without holding the lock.
    ended: Vec<Arc<dyn Completion>>,
    pub callbacks: Callbacks,
}

impl State {
    #[inline(always)]
    pub fn engine(&mut self) -> Result<&mut Engine, Error> {
        self.engine
            .0
            .as_deref_mut()
            .ok_or_else(|| self.closed.clone().unwrap_or_else(Error::forked))
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_some()
    }

    /// The patience of a wait that only the call's end or its timeout ends.
    pub fn unlimited(&self) -> Patience {
        match self.callers {
            Callers::OneThread => Patience::Exclusive,
            Callers::AnyThread => Patience::Unlimited,
        }
    }

    /// Whether `test` holds of the engine. A closed queue has none.
    fn is(&self, test: impl FnOnce(&Engine) -> bool) -> bool {
        self.engine.0.as_deref().is_some_and(test)
    }

    /// Collects the calls that have ended, and says whether there were any.
    #[inline(always)]
    fn reap(&mut self) -> bool {
        let has_ended = |engine: &&mut Box<Engine>| !engine.pending.completed.is_empty();
        let Some(engine) = self.engine.0.as_mut().filter(has_ended) else { return false };
        for (ticket, completion) in engine.pending.completed.drain(..) {
            self.callbacks.make_due(ticket);
            self.ended.push(completion);
        }
        // Another thread may have gone to sleep waiting for one of them.
        engine.wake();
        true
    }

    /// Leaves the communicator, and fails the unfinished calls.
    fn close(&mut self) {
        self.reap();
        self.wake();
        let Some(mut engine) = self.engine.0.take() else { return };
        let (rank, unfinished) = (engine.rank(), engine.pending.detach_all());
        // The rank leaves before its callers get their buffers back, so no peer still reads one.
        drop(engine);
        let message = "the communicator is closed: this rank has left".into();
        let error = Error::new(ErrorKind::Aborted, rank, message);
        for (ticket, completion) in unfinished {
            completion.complete(Err(&error));
            self.callbacks.make_due(ticket);
            self.ended.push(completion);
        }
        self.closed = Some(error);
        self.callbacks.wake_all();
    }
}

impl Work for State {
    fn is_busy(&self) -> bool {
        self.is(Engine::is_busy)
    }

    fn drive(&mut self, idle: &mut Idle) -> Pause {
        let pause = self.engine.0.as_mut().map_or(Pause::NONE, |engine| engine.drive(idle));
        if self.reap() { Pause::NONE } else { pause }
    }

    fn wake(&self) {
        self.engine.0.iter().for_each(|engine| engine.wake());
    }

    fn abandon(&mut self, error: &io::Error) {
        if let Some(engine) = &mut self.engine.0 {
            engine.abandon(ErrorKind::System, &format!("no thread could be started: {error}"));
        }
        self.reap();
    }
}

#[derive(Debug)]
struct Shared {
    driver: Driver<State>,
    /// Whether the last call made left no room for another.
    was_full: AtomicBool,
}

/// A handle on one communicator's queued calls. Whoever waits does their work, and a background
/// thread does it if nobody waits. Every method fails, or does nothing, in a forked child.
#[derive(Clone, Debug)]
pub struct RequestQueue(Arc<Shared>);

impl Default for RequestQueue {
    fn default() -> Self {
        Self(Arc::new(Shared { driver: Driver::new(State::default()), was_full: false.into() }))
    }
}

impl RequestQueue {
    /// Drives the calls until `outcome` gives one.
    pub(super) fn until<T>(
        &self,
        mut outcome: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T, Error> {
        let found = self.0.driver.wait(|state| {
            let found = outcome(state);
            state.reap();
            Some((found?, std::mem::take(&mut state.ended)))
        });
        // The ended calls' buffers are dropped here, where their destructors hold up nobody.
        found.map(|(found, _ended)| found)
    }

    /// Runs `action` once, with the lock held.
    pub(super) fn visit<T>(&self, action: impl FnOnce(&mut State) -> T) -> Result<T, Error> {
        let mut action = Some(action);
        self.until(|state| Some(action.take()?(state)))
    }

    /// Takes the engine from `cell`, and leaves that empty.
    pub fn open(&self, cell: &mut EngineCell, callers: Callers) {
        let _ = self.0.driver.visit(|state| {
            std::mem::swap(&mut state.engine, cell);
            state.callers = callers;
        });
    }

    /// Puts the engine back in `cell`. Unfinished calls are given up, which fails the communicator.
    pub fn give_back(&self, cell: &mut EngineCell) {
        let _ = self.0.driver.visit(|state| {
            let engine = state.engine.0.iter_mut();
            engine.for_each(|one| one.abandon(ErrorKind::PeerLost, "their queue was dropped"));
            // The thread may be asleep on this engine's doorbell, which nothing would ring later.
            state.wake();
            std::mem::swap(&mut state.engine, cell);
        });
    }

    /// Leaves the communicator at once. Unfinished and later calls fail.
    pub fn close(&self) -> Result<(), Error> {
        self.visit(State::close)
    }

    /// Whether a short send has returned from behind a long one, and has yet to be delivered.
    pub fn owes_messages(&self) -> bool {
        let owes = |one: &mut Engine| one.mailbox.as_ref().is_some_and(|it| it.holds_copies());
        self.with_engine(owes).unwrap_or(false)
    }

    /// Runs `action` on the engine, unless the queue is closed.
    pub fn with_engine<T>(&self, action: impl FnOnce(&mut Engine) -> T) -> Result<T, Error> {
        self.visit(|state| state.engine().map(action))?
    }

    /// As [`with_engine`](Self::with_engine), for an `action` that takes the engine out for a while.
    pub fn with_engine_cell<T>(
        &self,
        action: impl FnOnce(&mut EngineCell) -> T,
    ) -> Result<T, Error> {
        self.visit(|state| state.closed.clone().map_or_else(|| Ok(action(&mut state.engine)), Err))?
    }

    /// Waits for room, starts `call`, and works on it until it has ended or `patience` has run out.
    /// Gives a ticket unless it ended at once.
    pub fn submit(
        &self,
        call: &BorrowedCall<'_>,
        mut completion: Option<Arc<dyn Completion>>,
        patience: Duration,
    ) -> Result<Option<Ticket>, Error> {
        self.submit_by(|engine| engine.submit(call, completion.take()), patience)
    }

    /// As [`submit`](Self::submit), for a `query` and the empty `receive` that names its sender.
    pub fn submit_query(
        &self,
        receive: &BorrowedCall<'_>,
        query: &MessageQuery,
        completion: Arc<dyn Completion>,
        patience: Duration,
    ) -> Result<Option<Ticket>, Error> {
        let mut completion = Some(completion);
        self.submit_by(|engine| engine.enqueue(receive, Some(query), completion.take()), patience)
    }

    #[inline(always)]
    fn submit_by(
        &self,
        mut start: impl FnMut(&mut Engine) -> Result<Option<Ticket>, Error>,
        patience: Duration,
    ) -> Result<Option<Ticket>, Error> {
        let (mut started, mut timer) = (None, Stopwatch::new(patience));
        let mut wait = Wait::new(None, Duration::MAX);
        // One visit for both, so that a caller that waits never wakes the background thread.
        self.until(|state| {
            if started.is_none() && wait.step(state, !state.is(Engine::is_full)) {
                let ticket = state.engine().and_then(&mut start);
                self.0.was_full.store(state.is(Engine::is_full), Relaxed);
                started = Some(ticket);
            }
            started.take_if(|started| {
                let Ok(Some(ticket)) = *started else { return true };
                wait.ticket = Some(ticket);
                let has_ended = !state.is(|engine| engine.outcome(ticket).is_none());
                wait.step(state, has_ended || timer.is_late())
            })
        })?
    }

    /// Gives `call` a few microseconds, unless another call is unfinished or another thread has the
    /// queue. If that gives a ticket, the caller passes it to [`run`](Self::run) at once.
    #[inline(always)]
    pub fn try_start(&self, call: &BorrowedCall<'_>) -> Option<Result<Option<Ticket>, Error>> {
        self.0.driver.try_begin(|state| {
            // Ended calls' buffers are let go only in a wait.
            let is_idle = |one: &&mut Engine| one.pending.is_empty() && state.ended.is_empty();
            Some(state.engine.0.as_deref_mut().filter(is_idle)?.start(call, true))
        })
    }

    /// Runs `call` to its end, and runs `interlude` after each `slice` of time. Unless the call has
    /// `started`, it first waits for room. A call that need not wait reads no clock.
    #[inline(always)]
    pub fn run(
        &self,
        call: &BorrowedCall<'_>,
        started: Option<Ticket>,
        slice: Duration,
        mut interlude: impl FnMut(),
    ) -> Result<(), Error> {
        let mut wait = Wait::new(started, Duration::MAX);
        let mut step = |state: &mut State| {
            if wait.ticket.is_none() && wait.step(state, !state.is(Engine::is_full)) {
                match state.engine().and_then(|engine| engine.start(call, true)) {
                    Ok(ticket @ Some(_)) => wait.ticket = ticket,
                    ended => return Some(ended.map(drop)),
                }
            }
            let ticket = wait.ticket?;
            let outcome = state.engine().map(|engine| engine.outcome(ticket)).transpose();
            wait.step(state, outcome.is_some());
            outcome.map(Result::flatten)
        };
        loop {
            let mut timer = Stopwatch::new(slice);
            let look = |state: &mut State| {
                step(state).map(Some).or_else(|| timer.is_late().then_some(None))
            };
            match self.until(look)? {
                Some(outcome) => return outcome,
                None => interlude(),
            }
        }
    }

    /// Whether the next call may have to wait for room. This takes no lock.
    pub fn may_be_full(&self) -> bool {
        self.0.was_full.load(Relaxed)
    }

    /// Does a bounded amount of work, and says how the call of `ticket` ended, if it has.
    pub fn poll(&self, ticket: Ticket) -> Result<Option<Result<(), Error>>, Error> {
        let poll = |engine: &mut Engine| {
            if engine.outcome(ticket).is_none() {
                engine.note_interest(ticket, Interest::Poll);
                engine.inspect();
            }
            engine.outcome(ticket)
        };
        self.visit(|state| state.engine().map_or_else(|closed| Some(Err(closed)), poll))
    }

    /// Gives the call of `ticket` a timeout of its own, in place of the communicator's.
    pub fn set_timeout(&self, ticket: Ticket, timeout: Duration) {
        let _ = self.with_engine(|engine| engine.set_call_timeout(ticket, timeout));
    }

    /// As [`Engine::cancel`].
    pub fn cancel(&self, ticket: Ticket) -> bool {
        self.with_engine(|engine| engine.cancel(ticket)).unwrap_or(false)
    }

    /// Works until the call of `ticket` has ended, or with `None` until all have.
    pub fn wait(&self, ticket: Option<Ticket>) -> Result<(), Error> {
        self.wait_with(ticket, |_| ())
    }

    /// As [`wait`](Self::wait), and runs `prelude` before each look at the calls.
    fn wait_with(
        &self,
        ticket: Option<Ticket>,
        mut prelude: impl FnMut(&mut Engine),
    ) -> Result<(), Error> {
        let mut wait = Wait::new(ticket, Duration::MAX);
        self.until(|state| {
            let outcome = state.engine().map(|engine| {
                prelude(engine);
                ticket.map_or_else(|| engine.outcome_of_all(), |ticket| engine.outcome(ticket))
            });
            let outcome = outcome.transpose().map(Result::flatten);
            wait.step(state, outcome.is_some());
            outcome
        })?
    }

    /// For a caller that will queue no more of what it had planned: withdraws the receives that
    /// have not begun, and gives the other calls `grace` to end before it gives them up.
    pub fn wind_down(&self, grace: Duration) -> Result<(), Error> {
        let mut timer = Stopwatch::new(grace);
        self.with_engine(Engine::cancel_receives)?;
        self.wait_with(None, |engine| {
            if timer.is_late() {
                engine.abandon(ErrorKind::PeerLost, "their queue ended in an error");
            }
        })
    }

    /// Works until the call of `ticket` has ended or `patience` has run out, and runs `check` after
    /// each `slice` of time. An error from that ends the wait.
    pub fn wait_in_slices<E: From<Error>>(
        &self,
        ticket: Ticket,
        patience: Duration,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let is_unfinished = |engine: &Engine| engine.outcome(ticket).is_none();
        self.work_while(is_unfinished, Some(Wait::new(Some(ticket), patience)), slice, check)
    }

    /// As [`wait_in_slices`](Self::wait_in_slices), until there is room for another call.
    pub fn wait_for_room<E: From<Error>>(
        &self,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        self.work_while(Engine::is_full, Some(Wait::new(None, Duration::MAX)), slice, check)
    }

    /// As [`wait_in_slices`](Self::wait_in_slices), until every collective has ended.
    pub fn wait_for_collectives<E: From<Error>>(
        &self,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        self.work_while(Engine::has_collectives, None, slice, check)
    }

    /// Works until every call has ended or `patience` has run out, and says whether every
    /// collective has ended. Messages can time out meanwhile only if `patience` has no limit.
    pub fn drain(&self, patience: Duration) -> Result<bool, Error> {
        let wait = (patience == Duration::MAX).then(|| Wait::new(None, patience));
        let mut timer = Stopwatch::new(patience);
        let is_busy = |engine: &Engine| engine.is_busy() && !timer.is_late();
        self.work_while(is_busy, wait, Duration::MAX, || Ok::<_, Error>(()))?;
        self.visit(|state| !state.is(Engine::has_collectives))
    }

    /// As [`wait_in_slices`](Self::wait_in_slices), for a queue that is about to close: until the
    /// sends have ended, and the other calls have had their grace. Says whether every collective has
    /// ended.
    pub fn flush<E: From<Error>>(
        &self,
        slice: Duration,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<bool, E> {
        if self.with_engine(|_| ()).is_err() {
            return Ok(true);
        }
        let mut grace = Stopwatch::new(GRACE);
        let is_busy = |one: &Engine| one.is_busy() && !grace.is_late();
        self.work_while(is_busy, None, slice, &mut check)?;
        let sends = self.with_engine(|engine| engine.limit_sends(SEND_GRACE)).unwrap_or_default();
        for send in sends {
            self.wait_in_slices(send, Duration::MAX, slice, &mut check)?;
        }
        Ok(self.drain(Duration::ZERO)?)
    }

    /// Works while `condition` holds and `wait` is not over. Without a `wait`, the engine is not
    /// told that anybody waits, so no send or receive times out.
    fn work_while<E: From<Error>>(
        &self,
        mut condition: impl FnMut(&Engine) -> bool,
        mut wait: Option<Wait>,
        slice: Duration,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let mut step = |state: &mut State, is_done| {
            wait.as_mut().map_or(is_done, |wait| wait.step(state, is_done))
        };
        loop {
            let mut timer = Stopwatch::new(slice);
            let is_over = self.until(|state| {
                let is_over = step(state, !state.is(&mut condition));
                (is_over || timer.is_late()).then_some(is_over)
            })?;
            if is_over {
                return Ok(());
            } else if let Err(error) = check() {
                self.visit(|state| step(state, true))?;
                return Err(error);
            }
        }
    }
}

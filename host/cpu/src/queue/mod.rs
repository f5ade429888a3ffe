//! One rank's calls in progress. Nothing here blocks: whoever holds the engine drives it.

#![allow(unsafe_code)]

mod by_tag;
mod callbacks;
mod collectives;
mod diagnosis;
mod driver;
mod inbound;
mod last_calls;
mod mailbox;
mod message_copy;
mod outbound;
mod pending;
mod poll_result;
mod query;
mod shared;
mod unexpected;
mod wait;
mod waiters;
mod waiting;
mod watchdog;

use std::sync::Arc;
use std::time::{Duration, Instant};

use collectives::Collectives;
pub use driver::{Driver, Work};
use mailbox::Mailbox;
use oxccl_plan::{BorrowedCall, Menu, Order, Tactic};
use oxccl_shared::Rank;
use pending::Pending;
pub use pending::{Completion, Ticket};
use poll_result::{Blocked, PollResult, Stall, Subject};
pub use query::{MessageInfo, MessageQuery};
pub use shared::{Callers, EngineCell, RequestQueue};
pub use waiters::Interest;
use waiters::{Patience, Waiter};
pub use waiting::{Idle, Pause};
use watchdog::{Verdict, Watchdog};

use crate::exec::ExecContext;
use crate::health::{Presence, Tag};
use crate::transport::{Effort, Stop};
use crate::{CheckedCall, Error, ErrorKind, Membership, Planner};

/// Queued calls that may be unfinished at once, and messages that may wait for their receives.
const MAX_PENDING: usize = 16384;

/// What a queued call may do at once: some microseconds of work, or one longer move.
const QUEUED_BYTES: usize = 256 << 10;

/// One rank's calls in progress. They advance only while it is driven.
#[derive(Debug)]
pub struct Engine {
    collectives: Collectives,
    /// Made by the first message.
    mailbox: Option<Mailbox>,
    pending: Pending,
    poll_result: PollResult,
    watchdog: Watchdog,
    /// Attempts at progress, ever.
    attempts: u32,
    /// The coming waits that are expected to be long.
    long_waits: u8,
    /// Whether ranks outnumber cores, so that the peer awaited may need this one.
    is_crowded: bool,
    /// Why nothing more can be done.
    failure: Option<Error>,
    context: ExecContext,
}

// SAFETY: its pointers are to the segment, which it owns a share of, and to buffers that their
// callers have handed over until the call ends. Neither belongs to a thread.
unsafe impl Send for Engine {}

impl Engine {
    /// The engine of a rank that has joined. `is_crowded` says whether ranks outnumber cores.
    pub fn new(
        membership: Membership,
        planner: Box<dyn Planner>,
        timeout: Duration,
        is_crowded: bool,
    ) -> Self {
        let context = ExecContext::new(membership, planner);
        Self {
            collectives: Collectives::new(&context),
            mailbox: None,
            pending: Pending::new(),
            poll_result: PollResult { blocked: Vec::with_capacity(16), ..PollResult::default() },
            watchdog: Watchdog::new(timeout),
            attempts: 0,
            long_waits: 0,
            is_crowded,
            failure: None,
            context,
        }
    }

    /// This rank's place in its communicator.
    pub fn membership(&self) -> &Membership {
        &self.context.membership
    }

    fn rank(&self) -> Rank {
        self.membership().rank
    }

    /// Whether this process is a fork of the engine's.
    #[inline(always)]
    fn is_forked(&self) -> bool {
        !self.membership().generation.is_current()
    }

    /// Changes how long calls may go without progress.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.watchdog.timeout = timeout;
    }

    /// Replaces the planner, and drops the collectives' cached plans. It is not
    /// [busy](Self::is_busy).
    pub fn set_planner(&mut self, planner: Box<dyn Planner>) {
        self.context.set_planner(planner);
        self.collectives.forget();
    }

    /// The tactics for `call`, and the one that it would take, if it is long enough to have any.
    pub fn tactics(&self, call: &CheckedCall) -> Option<(Menu, Tactic)> {
        self.context.tactics(call)
    }

    /// Has calls like `call` take `tactic`, or with `None` the fastest again. It is not
    /// [busy](Self::is_busy).
    pub fn pin(&mut self, call: &CheckedCall, tactic: Option<Tactic>) {
        self.context.pin(call, tactic);
    }

    /// Whether any call is unfinished and may yet finish.
    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty() && self.failure.is_none()
    }

    /// Whether [`MAX_PENDING`] calls are unfinished, so that the next must wait for one to end.
    fn is_full(&self) -> bool {
        self.pending.len() >= MAX_PENDING && self.failure.is_none()
    }

    /// Whether any collective is unfinished and may yet finish.
    fn has_collectives(&self) -> bool {
        self.collectives.is_busy() && self.failure.is_none()
    }

    /// Runs `call` to its end on this thread.
    #[inline(always)]
    pub fn run(&mut self, call: &BorrowedCall<'_>) -> Result<(), Error> {
        self.attempt(call, usize::MAX, true)?.map_or(Ok(()), |ticket| self.wait(ticket))
    }

    /// As [`run`](Self::run), for a receive from any rank. Returns that rank.
    pub fn receive_any(&mut self, call: &BorrowedCall<'_>) -> Result<Rank, Error> {
        self.run(call).map(|()| self.pending.last_source)
    }

    /// Begins or queues `call`, and does a bounded amount of work. Gives a ticket unless that was
    /// enough to finish it. A message waits briefly for its peer only if it `is_awaited`: the
    /// caller will start nothing else until it has ended.
    #[inline(always)]
    pub fn start(
        &mut self,
        call: &BorrowedCall<'_>,
        is_awaited: bool,
    ) -> Result<Option<Ticket>, Error> {
        self.attempt(call, QUEUED_BYTES, is_awaited)
    }

    /// As [`start`](Self::start). Unless the call is refused, `completion` is told of its end.
    fn submit(
        &mut self,
        call: &BorrowedCall<'_>,
        completion: Option<Arc<dyn Completion>>,
    ) -> Result<Option<Ticket>, Error> {
        let Some(completion) = completion else { return self.start(call, false) };
        if call.order() == Order::Wildcards || (!call.is_message() && self.has_collectives()) {
            return self.enqueue(call, None, Some(completion));
        }
        completion.prepare();
        let started = self.start(call, false)?;
        match (started, &self.failure) {
            (None, _) => completion.complete(Ok(())),
            (Some(_), Some(failure)) => completion.complete(Err(failure)),
            (Some(ticket), None) => self.pending.attach(ticket, completion),
        }
        Ok(started)
    }

    /// Works on `call` for at most `bytes`, if no other is ahead of it, and otherwise queues it.
    // Inlined into each operation, this function would spill registers on the short path.
    #[inline(never)]
    fn attempt(
        &mut self,
        call: &BorrowedCall<'_>,
        bytes: usize,
        is_awaited: bool,
    ) -> Result<Option<Ticket>, Error> {
        if !self.pending.is_empty() || self.failure.is_some() {
            return self.enqueue(call, None, None);
        }
        let effort = Effort { spins: waiting::spins(self.is_crowded), bytes };
        if call.is_message() {
            let spins = if is_awaited { effort.spins } else { 0 };
            return self.attempt_message(call, Effort { spins, ..effort });
        }
        let outcome = self.collectives.run(&mut self.context, call, effort);
        Ok(outcome.err().map(|stop| self.adopt(call, stop)))
    }

    /// The part of `attempt` for a send or receive, when no other call is unfinished.
    #[inline(never)]
    fn attempt_message(
        &mut self,
        call: &BorrowedCall<'_>,
        effort: Effort,
    ) -> Result<Option<Ticket>, Error> {
        let is_well = self.membership().own().presence() == Presence::Joined;
        let mailbox =
            self.mailbox.as_mut().filter(|_| is_well && call.root != CheckedCall::ANY_SOURCE);
        match mailbox.and_then(|mailbox| mailbox.run(&mut self.context, call, effort)) {
            Some(outcome) => {
                self.membership().own().note_message(call);
                Ok(outcome.err().map(|stop| self.adopt(call, stop)))
            }
            None => self.enqueue(call, None, None),
        }
    }

    /// Gives a ticket to the call that `attempt` could not finish at once.
    #[inline(never)]
    fn adopt(&mut self, call: &BorrowedCall<'_>, stop: Stop) -> Ticket {
        let mut subject = Subject::of(call);
        let ticket = self.pending.issue(subject);
        match &mut self.mailbox {
            Some(mailbox) if call.is_message() => mailbox.adopt(&self.context, ticket, call),
            _ => subject = self.collectives.adopt(ticket),
        }

        if !matches!(stop, Stop::Blocked(_) | Stop::Spent) {
            self.stop(subject, stop);
        }
        ticket
    }

    /// With a `query`, `call` is an empty receive that only names the sender.
    #[inline(never)]
    fn enqueue(
        &mut self,
        call: &BorrowedCall<'_>,
        query: Option<&MessageQuery>,
        completion: Option<Arc<dyn Completion>>,
    ) -> Result<Option<Ticket>, Error> {
        if let Some(fault) = self.membership().roster().own_failure() {
            self.fail(call.operation, fault);
        }
        if let Some(cause) = &self.failure {
            return Err(diagnosis::refusal(call.operation, cause));
        }

        let subject = query.map_or_else(|| Subject::of(call), |query| query.subject(call));
        let ticket = self.pending.issue(subject);
        completion.into_iter().for_each(|completion| self.pending.attach(ticket, completion));
        if call.is_message() {
            let membership = &self.context.membership;
            if query.is_none() {
                membership.own().note_message(call);
            }
            let mailbox = self.mailbox.get_or_insert_with(|| Mailbox::new(membership.size()));
            let Self { context, pending, poll_result, .. } = self;
            pending.prepare(ticket);
            mailbox.submit(context, ticket, call, query, pending, poll_result);
        } else {
            self.collectives.submit(ticket, call);
        }
        self.poll(0);
        Ok(Some(ticket).filter(|&ticket| self.pending.contains(ticket)))
    }

    /// How the call of `ticket` ended, if it has.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), Error>> {
        if self.pending.contains(ticket) { self.failure.clone().map(Err) } else { Some(Ok(())) }
    }

    /// How the calls so far ended, if all have.
    fn outcome_of_all(&self) -> Option<Result<(), Error>> {
        if self.pending.is_empty() { Some(Ok(())) } else { self.failure.clone().map(Err) }
    }

    /// Drives all calls until that of `ticket` has ended.
    #[inline(never)]
    fn wait(&mut self, ticket: Ticket) -> Result<(), Error> {
        self.begin_wait(Some(ticket), Patience::Exclusive);
        let mut idle = Idle::default();
        loop {
            match self.outcome(ticket) {
                Some(outcome) => return outcome,
                None => self.drive(&mut idle).take(),
            }
        }
    }

    /// Does a little of every call in progress, and says whether any advanced.
    fn poll(&mut self, spins: u32) -> bool {
        if self.failure.is_some() {
            return false;
        }
        let effort = Effort { spins, bytes: QUEUED_BYTES };
        let poll_result = &mut self.poll_result;
        poll_result.advanced = false;
        poll_result.blocked.clear();
        self.collectives.poll(&mut self.context, effort, &mut self.pending, poll_result);
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.poll(&mut self.context, effort, &mut self.pending, poll_result);
        }
        if let Some((subject, stop)) = poll_result.stopped.take() {
            self.stop(subject, stop);
            return true;
        }
        if poll_result.advanced {
            self.context.membership.own().stop_waiting();
        }
        poll_result.advanced
    }

    /// Does a little of every call in progress, and looks into those that are blocked. Says whether
    /// anything changed.
    pub fn inspect(&mut self) -> bool {
        let now = Instant::now();
        self.poll_result.now = Some(now);
        let advanced = self.poll(0);
        self.poll_result.now = None;
        let blocked = if self.failure.is_none() { &self.poll_result.blocked[..] } else { &[] };
        let (roster, collective) = (self.context.membership.roster(), self.collectives.active);
        let Some(Verdict { call, waiter, fault }) =
            self.watchdog.examine(roster, blocked, &mut self.pending, collective, now)
        else {
            return advanced;
        };
        // A peer may have done its part after the first look, and only then gone.
        self.poll(0);
        let is_stalled = |waiter| self.pending.waiters.is_stalled(waiter);
        if waiter.map_or_else(|| self.poll_result.is_still_blocked(call), is_stalled) {
            self.fail(call.subject, fault);
        }
        true
    }

    /// The fault, if `peer` has gone without finishing `work`. The other ranks are told at once,
    /// before this one does anything that they could blame it for.
    pub fn lost(&self, peer: Rank, work: &str) -> Option<Error> {
        let roster = self.membership().roster();
        diagnosis::lost(roster, peer, work, true).inspect(|fault| roster.fail(fault))
    }

    /// Fails the communicator because `work` outside its calls has, and returns the first cause.
    pub fn give_up(&mut self, work: &str, fault: Error) -> Error {
        self.fail(work, fault.clone());
        self.failure.clone().unwrap_or(fault)
    }

    #[cold]
    fn stop(&mut self, subject: Subject, stop: Stop) {
        self.fail(subject, diagnosis::explain(self.context.membership.roster(), subject, stop));
    }

    /// Gives up every unfinished call. None of their buffers is touched again.
    #[cold]
    fn fail(&mut self, subject: impl std::fmt::Display, fault: Error) {
        if self.failure.is_some() {
            return;
        }
        let failure = diagnosis::give_up(self.membership().roster(), subject, fault);
        self.pending.fail_all(self.failure.insert(failure));
        self.context.unmap_peers();
    }

    /// Gives up every unfinished call, because `reason`.
    fn abandon(&mut self, kind: ErrorKind, reason: &str) {
        if self.is_busy() {
            let rank = self.context.membership.rank;
            self.fail(
                "a queued call",
                Error::new(kind, rank, format!("rank {rank} gave up its calls: {reason}")),
            );
        }
    }
}

impl Drop for Engine {
    /// Leaves, and gives what this rank has sent to other hosts time to get there.
    fn drop(&mut self) {
        let membership = self.membership();
        if !membership.generation.is_current() {
            return;
        } else if std::thread::panicking() {
            membership.roster().note_crash("a panic");
        }
        // First, so that peers know why their connections end.
        membership.roster().withdraw(Presence::Left);
        if membership.own().presence() == Presence::Left {
            self.context.linger(self.watchdog.timeout);
        }
    }
}

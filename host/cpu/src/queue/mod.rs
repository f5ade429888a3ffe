//! One rank's calls in progress. Nothing here blocks: whoever holds the engine drives it.

#![allow(unsafe_code)]

mod by_tag;
mod collectives;
mod diagnosis;
mod inbound;
mod last_calls;
mod mailbox;
mod outbound;
mod pending;
mod poll_result;
mod requests;
mod unexpected;
mod waiters;
mod waiting;
mod watchdog;

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use collectives::Collectives;
use mailbox::Mailbox;
use oxccl_shared::{Block, Rank};
use pending::Pending;
pub use pending::{Completion, Request, Ticket};
use poll_result::{Blocked, PollResult, Stall, Subject};
pub use waiters::{Interest, Patience, Waiter};
pub use waiting::{Idle, Pause};
use watchdog::{Verdict, Watchdog};

use crate::exec::ExecContext;
use crate::health::Presence;
use crate::transport::{Effort, Stop};
use crate::{CheckedCall, Error, ErrorKind, Membership, Planner};

/// Queued calls that may be unfinished at once, and messages that may wait for their receives.
pub const MAX_PENDING: usize = 16384;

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
    /// Last, because the fields above point into its segment.
    context: ExecContext,
}

// SAFETY: its pointers are to the segment, which it owns a share of, and to buffers that their
// owners have lent until the call ends. Neither belongs to a thread.
unsafe impl Send for Engine {}

impl Engine {
    pub(crate) fn new(
        membership: Membership,
        planner: Box<dyn Planner>,
        timeout: Duration,
        is_crowded: bool,
    ) -> Self {
        let context = ExecContext::new(membership, planner);
        Self {
            // SAFETY: the engine makes one, and owns the membership.
            collectives: unsafe { Collectives::new(&context.membership) },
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

    fn membership(&self) -> &Membership {
        &self.context.membership
    }

    /// Changes how long calls may go without progress.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.watchdog.timeout = timeout;
    }

    /// Replaces the planner, and drops the collectives' cached plans. It is not
    /// [busy](Self::is_busy).
    pub fn set_planner(&mut self, planner: Box<dyn Planner>) {
        self.context.planner = planner;
        self.collectives.forget();
    }

    /// Whether any call is unfinished and may yet finish.
    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty() && self.failure.is_none()
    }

    /// Runs `call` to its end on this thread.
    ///
    /// # Safety
    ///
    /// As [`Runtime::run`](crate::Runtime::run).
    #[inline(always)]
    pub(crate) unsafe fn run(&mut self, call: &CheckedCall, blocks: &[Block]) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.attempt(call, blocks, usize::MAX, true) }?
            .map_or(Ok(()), |ticket| self.wait(ticket))
    }

    /// Begins or queues `call`, and does a bounded amount of work. Gives a ticket unless that was
    /// enough to finish it. A message waits briefly for its peer only if it `is_awaited`: the
    /// caller will start nothing else until it has ended.
    ///
    /// # Safety
    ///
    /// As [`Runtime::run`](crate::Runtime::run), until the call has ended or the engine is dropped.
    #[inline(always)]
    pub unsafe fn start(
        &mut self,
        call: &CheckedCall,
        blocks: &[Block],
        is_awaited: bool,
    ) -> Result<Option<Ticket>, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.attempt(call, blocks, QUEUED_BYTES, is_awaited) }
    }

    /// As [`start`](Self::start), for a receive that ignores its peer and takes the first message
    /// with its tag from any rank. That rank is written to `source` before the call ends.
    ///
    /// # Safety
    ///
    /// As [`start`](Self::start), with `source` as one more output.
    pub unsafe fn start_from_any(
        &mut self,
        call: &CheckedCall,
        source: NonNull<Rank>,
    ) -> Result<Option<Ticket>, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(call, &[], Some(source)) }
    }

    /// # Safety
    ///
    /// As [`start`](Self::start).
    // One copy serves every entry. Inlined into each, it outgrows the registers.
    #[inline(never)]
    unsafe fn attempt(
        &mut self,
        call: &CheckedCall,
        blocks: &[Block],
        bytes: usize,
        is_awaited: bool,
    ) -> Result<Option<Ticket>, Error> {
        if !self.pending.is_empty() || self.failure.is_some() {
            // SAFETY: the caller's promise.
            return unsafe { self.enqueue(call, blocks, None) };
        }
        let effort = Effort { spins: waiting::spins(self.is_crowded), bytes };
        if call.is_message() {
            let spins = if is_awaited { effort.spins } else { 0 };
            // SAFETY: the caller's promise, and no other call is unfinished.
            return unsafe { self.attempt_message(call, Effort { spins, ..effort }) };
        }
        // SAFETY: the caller's promise, and no other call is unfinished.
        Ok(unsafe { self.collectives.run(&mut self.context, call, blocks, effort) }
            .err()
            .map(|stop| self.adopt(call, stop)))
    }

    /// # Safety
    ///
    /// As [`start`](Self::start). No other call is unfinished.
    #[inline(never)]
    unsafe fn attempt_message(
        &mut self,
        call: &CheckedCall,
        effort: Effort,
    ) -> Result<Option<Ticket>, Error> {
        let is_well = self.membership().own().presence() == Presence::Joined;
        let mailbox = self.mailbox.as_mut().filter(|_| is_well);
        // SAFETY: the caller's promise.
        match mailbox.and_then(|mailbox| unsafe { mailbox.run(&mut self.context, call, effort) }) {
            Some(outcome) => {
                self.membership().own().note_message(call);
                Ok(outcome.err().map(|stop| self.adopt(call, stop)))
            }
            // SAFETY: the caller's promise.
            None => unsafe { self.enqueue(call, &[], None) },
        }
    }

    /// Gives a ticket to the call that `attempt` could not finish at once.
    #[inline(never)]
    fn adopt(&mut self, call: &CheckedCall, stop: Stop) -> Ticket {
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

    /// # Safety
    ///
    /// As [`start`](Self::start).
    #[inline(never)]
    unsafe fn enqueue(
        &mut self,
        call: &CheckedCall,
        blocks: &[Block],
        any_source: Option<NonNull<Rank>>,
    ) -> Result<Option<Ticket>, Error> {
        if let Some(fault) = self.membership().roster().own_failure() {
            self.fail(call.operation, fault);
        }
        if let Some(cause) = &self.failure {
            return Err(diagnosis::refusal(call.operation, cause));
        }

        let subject =
            any_source.map_or(Subject::of(call), |_| Subject::ReceiveAny { tag: call.tag });
        let ticket = self.pending.issue(subject);
        // SAFETY: the caller's promise. The engine makes one mailbox, and owns the membership.
        unsafe {
            if call.is_message() {
                self.membership().own().note_message(call);
                let mailbox =
                    self.mailbox.get_or_insert_with(|| Mailbox::new(&self.context.membership));
                let (pending, poll_result) = (&mut self.pending, &mut self.poll_result);
                mailbox.submit(&self.context, ticket, call, any_source, pending, poll_result);
            } else {
                self.collectives.submit(ticket, call, blocks);
            }
        }
        self.poll(0);
        Ok(Some(ticket).filter(|&ticket| self.pending.contains(ticket)))
    }

    /// How the call of `ticket` ended, if it has.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), Error>> {
        if self.pending.contains(ticket) { self.failure.clone().map(Err) } else { Some(Ok(())) }
    }

    /// How the calls so far ended, if all have.
    pub(crate) fn outcome_of_all(&self) -> Option<Result<(), Error>> {
        if self.pending.is_empty() { Some(Ok(())) } else { self.failure.clone().map(Err) }
    }

    /// Drives all calls until that of `ticket` has ended.
    #[inline(never)]
    pub fn wait(&mut self, ticket: Ticket) -> Result<(), Error> {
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
        self.context.borrowed.clear();
    }

    /// Gives up every unfinished call, because `reason`.
    pub(crate) fn abandon(&mut self, kind: ErrorKind, reason: &str) {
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
            let (start, messages) =
                (Instant::now(), self.mailbox.iter().map(|one| &one.transports));
            for transports in messages.chain([&self.collectives.transports]) {
                transports.linger(start, self.watchdog.timeout);
            }
        }
    }
}

//! One rank's calls in progress. Nothing here blocks: whoever holds the engine drives it.

#![allow(unsafe_code)]

mod collectives;
mod diagnosis;
mod mailbox;
mod proximity;
mod waiting;

use std::time::Duration;

use collectives::Collectives;
use diagnosis::Watchdog;
use mailbox::Mailbox;
use oxccl_shared::{Block, Operation, Rank};
use slotmap::SlotMap;
pub(crate) use waiting::Idle;

use crate::launch::{Borrowed, Effort, Node, Stop};
use crate::shm::Presence;
use crate::{Call, Fault, FaultKind, Membership, Planner};

/// Queued calls that may be unfinished at once, and messages that may wait for their receives.
pub const MAX_PENDING: usize = 16384;

/// What a queued call may do at once: one move, or a few small ones.
const QUEUED_BYTES: usize = 32 << 10;

slotmap::new_key_type! {
    /// Names a queued call.
    pub struct Ticket;
}

/// The tickets of unfinished calls.
type Pending = SlotMap<Ticket, ()>;

/// A call in progress, as an error names it.
#[derive(Clone, Copy, Debug)]
enum Subject {
    Collective(Operation, u64),
    Send { peer: Rank, tag: u32 },
    Receive { peer: Rank, tag: u32 },
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Collective(operation, sequence) => write!(f, "{operation} (call {sequence})"),
            Self::Send { peer, tag } => write!(f, "send to rank {peer} (tag {tag})"),
            Self::Receive { peer, tag } => write!(f, "receive from rank {peer} (tag {tag})"),
        }
    }
}

/// What one pass over the calls in progress found.
#[derive(Debug, Default)]
struct Survey {
    advanced: bool,
    /// Each call that cannot go on, and the peer that it waits for.
    blocked: Vec<(Subject, Rank)>,
    /// A call that never can.
    stopped: Option<(Subject, Stop)>,
}

impl Survey {
    /// Notes how an attempt at `subject` ended, and says whether that finished it.
    fn note(&mut self, subject: Subject, moved: bool, outcome: Result<(), Stop>) -> bool {
        self.advanced |= moved || outcome.is_ok();
        match outcome {
            Ok(()) => return true,
            Err(Stop::Spent) => {}
            Err(Stop::Blocked(peer)) => self.blocked.push((subject, peer)),
            Err(stop) => _ = self.stopped.get_or_insert((subject, stop)),
        }
        false
    }
}

#[derive(Debug)]
pub(crate) struct Engine {
    collectives: Collectives,
    /// Made by the first message.
    mailbox: Option<Mailbox>,
    pending: Pending,
    survey: Survey,
    watchdog: Watchdog,
    /// Whether ranks outnumber cores, so that the peer awaited may need this one.
    is_crowded: bool,
    /// Why nothing more can be done.
    failure: Option<Box<Fault>>,
    /// Last, because the fields above point into its segment.
    node: Node,
}

// SAFETY: its pointers are to the segment, which it owns a share of, and to buffers that their
// owners have lent until the call ends. Neither belongs to a thread.
unsafe impl Send for Engine {}

impl Engine {
    pub fn new(
        membership: Membership,
        planner: Box<dyn Planner>,
        timeout: Duration,
        is_crowded: bool,
    ) -> Self {
        let borrowed = Borrowed::new(membership.size());
        let node = Node { membership, planner, borrowed, woke_peer: false };
        Self {
            // SAFETY: the engine makes one, and owns the membership.
            collectives: unsafe { Collectives::new(&node.membership) },
            mailbox: None,
            pending: Pending::with_capacity_and_key(16),
            survey: Survey { blocked: Vec::with_capacity(16), ..Survey::default() },
            watchdog: Watchdog::new(timeout),
            is_crowded,
            failure: None,
            node,
        }
    }

    pub fn membership(&self) -> &Membership {
        &self.node.membership
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.watchdog = Watchdog::new(timeout);
    }

    /// Whether any call is unfinished and may yet finish.
    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty() && self.failure.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= MAX_PENDING && self.failure.is_none()
    }

    /// Runs `call` to its end on this thread.
    ///
    /// # Safety
    ///
    /// As [`Runtime::run`](crate::Runtime::run). No other call is unfinished.
    #[inline(always)]
    pub unsafe fn run(&mut self, call: &Call, blocks: &[Block]) -> Result<(), Box<Fault>> {
        let ticket = if call.is_message() || self.failure.is_some() {
            // SAFETY: the caller's promise.
            unsafe { self.submit(call, blocks) }?
        } else {
            let effort = Effort { spins: waiting::spins(self.is_crowded), bytes: usize::MAX };
            // SAFETY: the caller's promise.
            match unsafe { self.collectives.run(&mut self.node, call, blocks, effort) } {
                Ok(()) => return Ok(()),
                Err(stop) => self.adopt(stop),
            }
        };
        self.wait(ticket)
    }

    /// Gives a ticket to the collective that `run` could not finish at once.
    #[inline(never)]
    fn adopt(&mut self, stop: Stop) -> Ticket {
        let ticket = self.pending.insert(());
        let subject = self.collectives.adopt(ticket);
        self.watchdog.reset();
        if !matches!(stop, Stop::Blocked(_) | Stop::Spent) {
            self.stop(subject, stop);
        }
        ticket
    }

    /// Queues `call`, and does a little of it.
    ///
    /// # Safety
    ///
    /// As [`Stream::submit`](crate::Stream::submit).
    pub unsafe fn submit(&mut self, call: &Call, blocks: &[Block]) -> Result<Ticket, Box<Fault>> {
        if let Some(cause) = &self.failure {
            let message = format!("{} is refused, because {}", call.operation, cause.message);
            return Err(Fault::new(cause.kind, cause.rank, message));
        }
        if self.pending.is_empty() {
            self.watchdog.reset();
        }
        let ticket = self.pending.insert(());
        // SAFETY: the caller's promise. The engine makes one mailbox, and owns the membership.
        unsafe {
            if call.is_message() {
                let mailbox =
                    self.mailbox.get_or_insert_with(|| Mailbox::new(&self.node.membership));
                mailbox.submit(ticket, call, &mut self.pending, &mut self.survey);
            } else {
                self.collectives.submit(ticket, call, blocks);
            }
        }
        self.poll(0);
        Ok(ticket)
    }

    /// How the call of `ticket` ended, if it has.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), Box<Fault>>> {
        if self.pending.contains_key(ticket) { self.failure.clone().map(Err) } else { Some(Ok(())) }
    }

    /// Drives all calls until that of `ticket` has ended.
    #[inline(never)]
    pub fn wait(&mut self, ticket: Ticket) -> Result<(), Box<Fault>> {
        self.drive_while(|engine| engine.outcome(ticket).is_none());
        self.outcome(ticket).unwrap_or(Ok(()))
    }

    /// Drives all calls until none is left.
    pub fn wait_all(&mut self) -> Result<(), Box<Fault>> {
        self.drive_while(Self::is_busy);
        self.failure.clone().filter(|_| !self.pending.is_empty()).map_or(Ok(()), Err)
    }

    /// Does a little of every call in progress, and says whether any advanced.
    fn poll(&mut self, spins: u32) -> bool {
        if self.failure.is_some() {
            return false;
        }
        let effort = Effort { spins, bytes: QUEUED_BYTES };
        let survey = &mut self.survey;
        survey.advanced = false;
        survey.blocked.clear();
        self.collectives.poll(&mut self.node, effort, &mut self.pending, survey);
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.poll(&mut self.node, effort, &mut self.pending, survey);
        }
        if let Some((subject, stop)) = survey.stopped.take() {
            self.stop(subject, stop);
            return true;
        }
        if survey.advanced {
            self.watchdog.reset();
        }
        survey.advanced
    }

    /// As `poll`, and if nothing advances, looks for the reason.
    pub fn inspect(&mut self) -> bool {
        if self.poll(0) {
            return true;
        }
        let Some((subject, fault)) =
            self.watchdog.examine(&self.node.membership, &self.survey.blocked)
        else {
            return false;
        };
        // A peer may have done its part after the first look, and only then gone.
        if !self.poll(0) {
            self.fail(subject, fault);
        }
        true
    }

    #[cold]
    fn stop(&mut self, subject: Subject, stop: Stop) {
        self.fail(subject, diagnosis::explain(&self.node.membership, subject, stop));
    }

    /// Gives up every unfinished call. None of their buffers is touched again.
    #[cold]
    fn fail(&mut self, subject: impl std::fmt::Display, fault: Box<Fault>) {
        if self.failure.is_some() {
            return;
        }
        let membership = &self.node.membership;
        let board = membership.segment.board();
        board.report(&fault, membership.own().finished() + 1);
        membership.withdraw(Presence::Failed);
        // What this rank saw may only be an effect of the first failure.
        let cause = board.fault().unwrap_or(fault);
        self.failure = Some(Fault::new(
            cause.kind,
            cause.rank,
            format!("{subject} failed: {}", cause.message),
        ));
    }

    /// Gives up every unfinished call, because `reason`.
    pub fn abandon(&mut self, kind: FaultKind, reason: &str) {
        if self.is_busy() {
            let rank = self.node.membership.rank;
            self.fail(
                "a queued call",
                Fault::new(kind, rank, format!("rank {rank} gave up its calls: {reason}")),
            );
        }
    }
}

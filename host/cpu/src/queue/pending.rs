//! The unfinished calls: their tickets, and who is told when each ends.

use std::fmt::Debug;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use oxccl_plan::Order;
use oxccl_shared::Rank;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use super::waiters::Waiters;
use super::{Interest, Subject, Tag};
use crate::Error;

/// Names a queued call. It is one word, so that a call's result returns in registers.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Ticket(NonZeroU64);

impl Ticket {
    fn new(key: DefaultKey) -> Self {
        // A live key's version is odd, so the word is never 0.
        Self(NonZeroU64::new(key.data().as_ffi()).unwrap_or(NonZeroU64::MAX))
    }

    fn key(self) -> DefaultKey {
        KeyData::from_ffi(self.0.get()).into()
    }
}

/// The work that goes with a queued call. It runs on whichever thread drives the engine.
pub trait Completion: Debug + Send + Sync {
    /// Runs just before the call first reads its input. For a collective, every earlier one has
    /// completed by then.
    fn prepare(&self);

    /// Tells a receive from any rank whose message it has matched.
    fn note_source(&self, source: Rank);

    /// Runs once, when the engine touches the call's buffers no more.
    fn complete(&self, outcome: Result<(), &Error>);
}

/// A call that has a [`Completion`].
pub(super) type Completing = (Ticket, Arc<dyn Completion>);

/// An unfinished call.
#[derive(Debug)]
pub(super) struct PendingCall {
    pub subject: Subject,
    /// Calls are numbered from 1, in the order in which they were made.
    pub order: u64,
    /// Its own timeout, and what waits with longer limits have added to that.
    pub timeout: Option<Duration>,
    pub extension: Duration,
    pub interest: Option<Interest>,
    completion: Option<Arc<dyn Completion>>,
}

#[derive(Debug)]
pub(super) struct Pending {
    calls: SlotMap<DefaultKey, PendingCall>,
    issued: u64,
    /// The sender that a receive from any rank matched last.
    pub last_source: Rank,
    pub waiters: Waiters,
    /// Whether a send or receive has had a timeout of its own since no call was unfinished.
    pub has_timed_messages: bool,
    /// In the order in which they ended. Their owner drops them, since they may own buffers whose
    /// destructors must not run under its lock.
    pub completed: Vec<Completing>,
}

impl Pending {
    pub fn new() -> Self {
        Self {
            calls: SlotMap::with_capacity(16),
            issued: 0,
            last_source: 0,
            waiters: Waiters::new(),
            has_timed_messages: false,
            completed: Vec::new(),
        }
    }

    pub fn issue(&mut self, subject: Subject) -> Ticket {
        self.issued += 1;
        self.has_timed_messages &= !self.is_empty();
        if matches!(subject.order(), Order::Receives(_) | Order::Wildcards) {
            self.waiters.note_receive();
        }
        Ticket::new(self.calls.insert(PendingCall {
            subject,
            order: self.issued,
            timeout: None,
            extension: Duration::ZERO,
            interest: None,
            completion: None,
        }))
    }

    pub fn get(&self, ticket: Ticket) -> Option<&PendingCall> {
        self.calls.get(ticket.key())
    }

    pub fn entry(&mut self, ticket: Ticket) -> Option<&mut PendingCall> {
        self.calls.get_mut(ticket.key())
    }

    pub fn entries(&self) -> impl Iterator<Item = (Ticket, &PendingCall)> {
        self.calls.iter().map(|(key, entry)| (Ticket::new(key), entry))
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut PendingCall> {
        self.calls.values_mut()
    }

    /// The number of the unfinished call of `ticket`.
    pub fn order(&self, ticket: Ticket) -> u64 {
        self.calls[ticket.key()].order
    }

    /// The receive from any rank of `ticket` has matched a message from `peer`.
    pub fn note_source(&mut self, ticket: Ticket, peer: Rank, tag: u32) {
        let entry = &mut self.calls[ticket.key()];
        (entry.subject, self.last_source) = (Subject::Receive { peer, tag: Tag::Only(tag) }, peer);
        entry.completion.iter().for_each(|completion| completion.note_source(peer));
    }

    pub fn set_timeout(&mut self, ticket: Ticket, timeout: Duration) {
        if let Some(entry) = self.calls.get_mut(ticket.key()) {
            entry.timeout = Some(timeout);
            self.has_timed_messages |= !entry.subject.is_collective();
        }
    }

    /// Gives the unfinished call of `ticket` its completion.
    pub fn attach(&mut self, ticket: Ticket, completion: Arc<dyn Completion>) {
        self.calls[ticket.key()].completion = Some(completion);
    }

    /// The call of `ticket` is about to begin.
    pub fn prepare(&self, ticket: Ticket) {
        if let Some(PendingCall { completion: Some(completion), .. }) = self.get(ticket) {
            completion.prepare();
        }
    }

    /// The unfinished call of `ticket` has moved.
    pub fn note_progress(&mut self, ticket: Ticket) {
        self.waiters.note_progress(self.order(ticket));
    }

    /// Whether the program may be unable to go on until a message from `peer` has come.
    pub fn is_blocked_on(&self, peer: Rank) -> bool {
        let is_from_peer = |entry: &PendingCall| {
            [Order::Receives(peer), Order::Wildcards].contains(&entry.subject.order())
        };
        let mut waits = self.waiters.waits.iter().filter(|wait| wait.is_blocking);
        waits
            .any(|wait| wait.ticket.is_none_or(|ticket| self.get(ticket).is_some_and(is_from_peer)))
    }

    /// The call of `ticket` has succeeded.
    pub fn remove(&mut self, ticket: Ticket) {
        self.end(ticket, Ok(()));
    }

    /// Ends the call of `ticket` alone.
    pub fn end(&mut self, ticket: Ticket, outcome: Result<(), &Error>) {
        let Some(PendingCall { order, completion, .. }) = self.calls.remove(ticket.key()) else {
            return;
        };
        self.waiters.note_end(ticket);
        self.waiters.note_progress(order);
        if let Some(completion) = completion {
            completion.complete(outcome);
            self.completed.push((ticket, completion));
        }
    }

    /// Completes every unfinished call with `fault`. Their tickets stay, which marks them as failed.
    pub fn fail_all(&mut self, fault: &Error) {
        for (ticket, completion) in self.detach_all() {
            completion.complete(Err(fault));
            self.completed.push((ticket, completion));
        }
    }

    /// Takes the completions of the unfinished calls.
    pub fn detach_all(&mut self) -> Vec<Completing> {
        let calls = self.calls.iter_mut();
        calls.filter_map(|(key, call)| Some((Ticket::new(key), call.completion.take()?))).collect()
    }

    pub fn contains(&self, ticket: Ticket) -> bool {
        self.calls.contains_key(ticket.key())
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }
}

//! Who is waiting for which call.
//!
//! A send or receive may stand for as long as a job lasts. So it times out only while a caller waits
//! for it, and the loss of its peer fails the communicator only once a caller looks at it. A
//! collective holds up the other ranks, so it counts as awaited from its start.

use std::time::Duration;

use super::{Engine, Stall, Subject, Ticket};
use crate::Error;

/// How a caller waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Patience {
    /// Until the call ends or times out, and no other thread can make a call meanwhile.
    Exclusive,
    /// Until the call ends or times out.
    Unlimited,
    /// For this long at most, after which the call goes on. The caller keeps the time.
    Limited(Duration),
}

/// Names a wait that has begun.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Waiter(u64);

/// How a caller has asked for a call's end.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Interest {
    /// A poll. It counts until the call's peer has been checked once.
    Poll,
    /// A callback. It counts until the call ends.
    Callback,
    /// A wait until the call ends, in which it can time out too.
    Wait,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    pub waiter: Waiter,
    /// `None` for a wait for all calls.
    pub ticket: Option<Ticket>,
    /// The calls numbered up to this may be ahead of the one awaited, so their progress counts as
    /// its own. That of later calls does not, or steady traffic could put its timeout off for ever.
    order: u64,
    pub patience: Patience,
    pub stall: Stall,
    /// Whether it has no limit and no receive has been posted since it began, so that the program
    /// may be unable to post another until it ends.
    pub is_blocking: bool,
}

/// The waits in progress: about one for each thread.
#[derive(Debug)]
pub(super) struct Waiters {
    pub waits: Vec<Wait>,
    begun: u64,
}

impl Waiters {
    pub fn new() -> Self {
        Self { waits: Vec::with_capacity(4), begun: 0 }
    }

    /// The call numbered `order` has moved.
    pub fn note_progress(&mut self, order: u64) {
        self.waits.iter_mut().filter(|wait| order <= wait.order).for_each(|wait| wait.stall = None);
    }

    pub fn note_end(&mut self, ticket: Ticket) {
        self.waits.retain(|wait| wait.ticket != Some(ticket));
    }

    pub fn note_receive(&mut self) {
        self.waits.iter_mut().for_each(|wait| wait.is_blocking = false);
    }

    /// Whether the wait goes on, and has seen no progress since it was last timed.
    pub fn is_stalled(&self, waiter: Waiter) -> bool {
        self.waits.iter().any(|wait| wait.waiter == waiter && wait.stall.is_some())
    }
}

impl Engine {
    /// Notes that a caller waits for the call of `ticket`, or with `None` for all calls. The wait
    /// lasts until [`end_wait`](Self::end_wait), or until that one call has ended.
    pub(super) fn begin_wait(&mut self, ticket: Option<Ticket>, patience: Patience) -> Waiter {
        let (pending, timeout) = (&mut self.pending, self.watchdog.timeout);
        pending.waiters.begun += 1;
        let (waiter, mut order) = (Waiter(pending.waiters.begun), u64::MAX);
        if let Some(ticket) = ticket {
            let Some(entry) = pending.entry(ticket) else { return waiter };
            if let Patience::Limited(limit) = patience {
                // The wait may end before the peer is checked.
                entry.interest = entry.interest.max(Some(Interest::Poll));
                if entry.subject.is_collective() && limit > entry.timeout.unwrap_or(timeout) {
                    entry.extension = entry.extension.saturating_add(limit);
                }
            }
            order = entry.order;
        }
        let is_blocking = !matches!(patience, Patience::Limited(_));
        let wait = Wait { waiter, ticket, order, patience, stall: None, is_blocking };
        pending.waiters.waits.push(wait);
        waiter
    }

    /// Notes that the caller has stopped waiting.
    pub(super) fn end_wait(&mut self, waiter: Waiter) {
        self.pending.waiters.waits.retain(|wait| wait.waiter != waiter);
    }

    /// Has the call of `ticket` fail if its peer has gone, and with [`Interest::Wait`] time out.
    pub fn note_interest(&mut self, ticket: Ticket, interest: Interest) {
        if interest != Interest::Wait {
            let entry = self.pending.entry(ticket).into_iter();
            entry.for_each(|entry| entry.interest = entry.interest.max(Some(interest)));
        } else if self.pending.waiters.waits.iter().all(|wait| wait.ticket != Some(ticket)) {
            self.begin_wait(Some(ticket), Patience::Unlimited);
        }
    }

    /// Shortens the timeout of every unfinished send to at most `limit`, and lists those sends.
    pub(super) fn limit_sends(&mut self, limit: Duration) -> Vec<Ticket> {
        let entries = self.pending.entries();
        let sends = entries.filter(|(_, entry)| matches!(entry.subject, Subject::Send { .. }));
        let timeouts: Vec<_> = sends.map(|(ticket, entry)| (ticket, entry.timeout)).collect();
        for &(ticket, own) in &timeouts {
            self.set_call_timeout(ticket, own.unwrap_or(self.watchdog.timeout).min(limit));
        }
        timeouts.into_iter().map(|(ticket, _)| ticket).collect()
    }

    /// Gives the call of `ticket` a timeout of its own, in place of the communicator's.
    pub(super) fn set_call_timeout(&mut self, ticket: Ticket, timeout: Duration) {
        self.pending.set_timeout(ticket, timeout);
        // A thread may be asleep until the old one.
        self.wake();
    }

    /// Ends the receive of `ticket` as if it had never been made, unless a message has matched it.
    /// Says whether it did. The ticket's [`outcome`](Self::outcome) then means nothing.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let (Some(entry), Some(mailbox)) = (self.pending.entry(ticket), &mut self.mailbox) else {
            return false;
        };
        let subject: Subject = entry.subject;
        let is_withdrawn = self.failure.is_none() && mailbox.withdraw(subject, entry.order);
        if is_withdrawn {
            self.pending.end(ticket, Err(&Error::cancelled(subject)));
        }
        is_withdrawn
    }

    /// [Cancels](Self::cancel) every receive that it can.
    pub(super) fn cancel_receives(&mut self) {
        let tickets: Vec<Ticket> = self.pending.entries().map(|(ticket, _)| ticket).collect();
        tickets.into_iter().for_each(|ticket| _ = self.cancel(ticket));
    }
}

//! Times the blocked calls that a caller waits for or polls, and finds those that can never finish.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use oxccl_plan::{Error, ErrorKind};

use super::diagnosis::{hopeless, timed_out};
use super::pending::PendingCall;
use super::unexpected::backlog_is_full;
use super::waiters::Wait;
use super::{Blocked, Interest, Patience, Pending, Subject, Ticket, Waiter};
use crate::health::Roster;

/// Asking the system whether a peer lives costs microseconds, so a wait does it only this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// A wait asks peers on other hosts for reports ever less often, but at least this often.
const LONGEST_ASK_INTERVAL: Duration = Duration::from_secs(1);

/// A blocked call that a caller waits for, polls or has a callback on.
#[derive(Clone, Copy, Debug)]
struct Watched {
    /// The call at the head of its queue, but with the subject of the call that is watched.
    call: Blocked,
    /// When the call last moved and its timeout, if it can time out.
    clock: Option<(Instant, Duration)>,
    /// The wait that keeps that clock, unless the call keeps its own.
    wait: Option<Wait>,
}

/// A call that cannot finish.
#[derive(Debug)]
pub(super) struct Verdict {
    pub call: Blocked,
    /// The wait that has timed out, if that is the reason.
    pub waiter: Option<Waiter>,
    pub fault: Error,
}

#[derive(Debug)]
pub(super) struct Watchdog {
    /// The timeout of calls that have none of their own.
    pub timeout: Duration,
    probed: Instant,
    asked: Instant,
    watched: Vec<Watched>,
}

impl Watched {
    fn is_awaited(&self) -> bool {
        self.wait.is_some() || self.call.subject.is_collective()
    }

    fn remaining(&self, now: Instant) -> Duration {
        self.clock.map_or(Duration::MAX, |(since, timeout)| timeout.saturating_sub(now - since))
    }

    /// Whether this is a receive behind a message that there is no room to hold, while no thread
    /// can post the receive that would take that message.
    fn is_stuck(&self) -> bool {
        self.call.obstacle.is_some()
            && matches!(self.call.subject, Subject::Receive { .. })
            && self.wait.is_some_and(|wait| wait.patience == Patience::Exclusive)
    }
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        let (probed, watched) = (Instant::now(), Vec::with_capacity(16));
        Self { timeout, probed, asked: probed, watched }
    }

    /// How long until the first of the calls that were last examined times out.
    pub fn remaining(&self) -> Duration {
        let now = Instant::now();
        self.watched.iter().map(|one| one.remaining(now)).min().unwrap_or(Duration::MAX)
    }

    /// Whether it is time to ask the system again whether peers live. The caller then does.
    pub fn take_turn_to_probe(&mut self, now: Instant) -> bool {
        let is_due = now - self.probed >= PROBE_INTERVAL;
        if is_due {
            self.probed = now;
        }
        is_due
    }

    /// The first of the `blocked` calls that can never finish, and why. `collective` is the ticket
    /// of the collective that has begun.
    pub fn examine(
        &mut self,
        roster: &Roster,
        blocked: &[Blocked],
        pending: &mut Pending,
        collective: Option<Ticket>,
        now: Instant,
    ) -> Option<Verdict> {
        self.watched.clear();
        // A peer's abort ends this rank's messages here. It ends a collective only if that peer had
        // not finished it, which `hopeless` finds.
        let aborted = blocked.iter().find_map(|&call| {
            let abort =
                || roster.control.failure().filter(|fault| fault.kind() == ErrorKind::Aborted);
            let fault =
                roster.own_failure().or_else(|| abort().filter(|_| !call.subject.is_collective()));
            Some(Verdict { call, waiter: None, fault: fault? })
        });
        if aborted.is_some() || blocked.is_empty() {
            return aborted;
        }
        self.watch_awaited(blocked, pending, collective, now);
        let awaited = self.watched.iter().filter(|one| one.is_awaited());
        match awaited.min_by_key(|one| one.call.since) {
            Some(oldest) => roster.own().heartbeat(oldest.call.awaited()),
            None => roster.own().stop_waiting(),
        }
        let is_over = |one: &&Watched| one.remaining(now).is_zero() || one.is_stuck();
        let late = self.watched.iter().find(is_over).copied();
        let stalls = blocked.iter().map(|call| call.stalled(now));
        let shortest = stalls.filter(|&stalled| stalled >= PROBE_INTERVAL).min();
        let probes = late.is_some() || shortest.is_some() && self.take_turn_to_probe(now);
        if probes {
            self.watch_polled(blocked, pending);
            if now - self.asked >= LONGEST_ASK_INTERVAL.min(shortest.unwrap_or_default() / 2) {
                self.asked = now;
                // Asking any rank of another host also widens the watch for deaths there.
                let remote = roster.peers().find(|&peer| roster.may_answer(peer));
                let peers = blocked.iter().map(|call| call.peer).chain(remote);
                peers.for_each(|peer| roster.request_report(peer));
            }
        }
        let hopeless = self.watched.iter().find_map(|&Watched { call, .. }| {
            let (stalled, is_late) =
                (call.stalled(now), late.is_some_and(|late| late.call == call));
            let probes = is_late || probes && stalled >= PROBE_INTERVAL;
            let fault = hopeless(roster, call, probes, stalled, is_late)?;
            Some(Verdict { call, waiter: None, fault })
        });
        hopeless.or_else(|| {
            let Watched { call, clock, wait } = late?;
            let fault = match call.obstacle {
                Some(tag) => backlog_is_full(roster.rank, tag),
                None => timed_out(roster, call, clock?.1),
            };
            Some(Verdict { call, waiter: wait.map(|wait| wait.waiter), fault })
        })
    }

    /// Lists the collective that has begun, and the calls that callers are waiting for.
    fn watch_awaited(
        &mut self,
        blocked: &[Blocked],
        pending: &mut Pending,
        collective: Option<Ticket>,
        now: Instant,
    ) {
        pending.waiters.waits.iter_mut().for_each(|wait| wait.stall = wait.stall.or(Some(now)));
        let (usual, pending) = (self.timeout, &*pending);
        let timeout =
            |entry: &PendingCall| entry.timeout.unwrap_or(usual).saturating_add(entry.extension);
        let first_of = |subject: Subject| {
            blocked.iter().find(|call| call.subject.order() == subject.order()).copied()
        };
        if let Some(entry) = collective.and_then(|ticket| pending.get(ticket))
            && let Some(call) = first_of(entry.subject)
        {
            let clock = call.since.map(|since| (since, timeout(entry)));
            self.watched.push(Watched { call, clock, wait: None });
        }
        for &wait in &pending.waiters.waits {
            // A wait for all calls leaves the timing to a collective, for as long as there is one.
            let is_timed = !matches!(wait.patience, Patience::Limited(_))
                && (wait.ticket.is_some() || collective.is_none());
            let watch = |call: Blocked, timeout: Duration| {
                let clock = wait.stall.filter(|_| is_timed).map(|since| (since, timeout));
                Watched { call, clock, wait: Some(wait) }
            };
            let watch_entry = |entry: &PendingCall| match entry.subject {
                // A collective that is queued behind another is timed only if it has its own
                // timeout.
                Subject::Collective(..) => {
                    let call = entry.timeout.and(first_of(entry.subject))?;
                    Some(watch(call, timeout(entry)))
                }
                subject => Some(watch(Blocked { subject, ..first_of(subject)? }, timeout(entry))),
            };
            match wait.ticket {
                Some(ticket) if wait.ticket != collective => {
                    self.watched.extend(pending.get(ticket).and_then(watch_entry))
                }
                Some(_) => {}
                None if pending.has_timed_messages => {
                    self.watched.extend(pending.entries().filter_map(|(_, one)| watch_entry(one)))
                }
                None => {
                    let messages = blocked.iter().filter(|call| !call.subject.is_collective());
                    self.watched.extend(messages.map(|&call| watch(call, usual)));
                }
            }
        }
    }

    /// Adds the queues with a call that has a callback, or has been polled since the last time.
    fn watch_polled(&mut self, blocked: &[Blocked], pending: &mut Pending) {
        let mut queues = BTreeMap::new();
        for entry in pending.entries_mut().filter(|entry| !entry.subject.is_collective()) {
            queues.extend(entry.interest.map(|_| (entry.subject.order(), entry.subject)));
            entry.interest.take_if(|interest| *interest == Interest::Poll);
        }
        self.watched.extend(blocked.iter().filter_map(|&call| {
            let subject = *queues.get(&call.subject.order())?;
            Some(Watched { call: Blocked { subject, ..call }, clock: None, wait: None })
        }));
    }
}

//! How a rank waits: it spins briefly, then yields its core, then sleeps until its doorbell rings.
//!
//! Steps are counted, not timed, so a short wait reads no clock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oxccl_shared::Rank;

use super::{Blocked, Engine, Subject};

use crate::health::ControlBlock;

/// Looks at a header in one go: a few microseconds.
const SPINS: u32 = 200;

/// Yields before a rank sleeps: about what one sleep and wake would cost.
const YIELDS: u32 = 28;

/// The same, for a peer on another host, where each look is a system call too.
const REMOTE_YIELDS: u32 = 6;

/// The same, when the peer is known to be on its way: about a millisecond.
const PATIENT_YIELDS: u32 = 2000;

/// On a busy host each yield gives away a time slice, and no death is noticed until they end.
const LONGEST_PATIENCE: Duration = Duration::from_millis(20);

/// Nothing shows whether a peer on another host is on its way. After a sleep this short, it is
/// taken to be until the next sleep.
const BRISK: Duration = Duration::from_micros(500);

/// While some calls advance nobody sleeps, but others may still be blocked for good.
const ATTEMPTS_AN_INSPECTION: u32 = 251;

/// The first sleep bounds the delay of a missed ring. The longest bounds that of a peer's death.
const FIRST_NAP: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// Sleeps that go without the first nap, once one has outlasted it. Its timer would add to the cost
/// of a wait that is long every time.
const LONG_WAITS: u8 = 15;

/// With more ranks than cores the peer may need this very core, and spinning only delays it.
#[inline(always)]
pub(super) fn spins(is_crowded: bool) -> u32 {
    if is_crowded { 0 } else { SPINS }
}

/// The sleeps of a wait that no doorbell ends: each an eighth longer than the last.
const FIRST_BLIND_NAP: Duration = Duration::from_micros(50);
const LONGEST_BLIND_NAP: Duration = Duration::from_millis(4);

/// How long a driver has gone without progress. It starts again as the default.
#[derive(Debug, Default)]
pub struct Idle {
    yields: u32,
    nap: Duration,
    /// When it began to be patient.
    patient: Option<Instant>,
    /// When it first slept, if there are other hosts.
    dozed: Option<Instant>,
}

impl Idle {
    /// The next pause of a wait for something that rings no doorbell.
    pub fn blind(&mut self) -> Pause {
        self.yields = self.yields.saturating_add(1);
        if self.yields <= YIELDS {
            return Pause(Rest::Yield);
        }
        self.nap = (self.nap + self.nap / 8).clamp(FIRST_BLIND_NAP, LONGEST_BLIND_NAP);
        Pause(Rest::Nap(self.nap))
    }
}

/// What a driver does before its next attempt. It borrows nothing, so no lock need be held for it.
#[derive(Debug)]
#[must_use]
pub struct Pause(Rest);

#[derive(Debug)]
enum Rest {
    None,
    Yield,
    Nap(Duration),
    Doorbell(ControlBlock, Rank, Duration),
}

impl Pause {
    /// The pause after progress.
    pub const NONE: Self = Self(Rest::None);

    /// Whether the next attempt can follow at once.
    pub fn is_none(&self) -> bool {
        matches!(self.0, Rest::None)
    }

    /// Pauses.
    pub fn take(self) {
        match self.0 {
            Rest::None => {}
            Rest::Yield => std::thread::yield_now(),
            Rest::Nap(nap) => std::thread::sleep(nap),
            Rest::Doorbell(control, rank, nap) => control.status(rank).doorbell.sleep(nap),
        }
    }
}

impl Engine {
    /// Makes one attempt at progress.
    pub fn drive(&mut self, idle: &mut Idle) -> Pause {
        self.attempts = self.attempts.wrapping_add(1);
        let is_tired = idle.yields >= self.yields()
            && (idle.yields >= PATIENT_YIELDS || !self.is_peer_coming());
        let advanced = if is_tired {
            // Armed before the last look, so that whatever comes after it rings.
            let is_new = self.membership().own().doorbell.arm();
            idle.nap =
                if is_new { FIRST_NAP } else { (idle.nap * 8).clamp(FIRST_NAP, LONGEST_NAP) };
            self.inspect()
        } else if self.attempts.is_multiple_of(ATTEMPTS_AN_INSPECTION) && self.poll_result.advanced
        {
            self.inspect()
        } else {
            // Spinning on one call would hold up the others.
            let is_first_try = idle.yields == 0 && self.poll_result.blocked.len() <= 1;
            self.poll(if is_first_try { spins(self.is_crowded) } else { 0 })
        };
        if advanced {
            if idle.dozed.is_some_and(|dozed| dozed.elapsed() < BRISK) {
                self.membership().own().expects_peer().store(true, Relaxed);
            }
            *idle = Idle::default();
            Pause::NONE
        } else if is_tired {
            idle.yields = PATIENT_YIELDS;
            self.membership().own().expects_peer().store(false, Relaxed);
            idle.dozed = idle
                .dozed
                .or_else(|| self.membership().roster().has_several_hosts().then(Instant::now));
            if idle.nap > FIRST_NAP && self.long_waits == 0 {
                self.long_waits = LONG_WAITS;
            } else if idle.nap == FIRST_NAP && self.long_waits > 0 {
                // The first sleep only covers a doorbell that rang as it was armed. One more look
                // after a yield covers that too.
                self.long_waits -= 1;
                return Pause(Rest::Yield);
            }
            let (membership, nap) = (self.membership(), idle.nap.min(self.watchdog.remaining()));
            Pause(Rest::Doorbell(membership.segment.control.clone(), membership.rank, nap))
        } else {
            idle.yields += 1;
            if idle.yields > YIELDS
                && idle.patient.get_or_insert_with(Instant::now).elapsed() > LONGEST_PATIENCE
            {
                idle.yields = PATIENT_YIELDS;
            }
            Pause(Rest::Yield)
        }
    }

    fn yields(&self) -> u32 {
        let roster = self.membership().roster();
        let is_remote = self.poll_result.blocked.iter().any(|call| roster.is_remote(call.peer));
        if is_remote { REMOTE_YIELDS } else { YIELDS }
    }

    /// Whether a peer awaited is at work on the same call, or waking up. To sleep then would cost
    /// it a wake in turn, and two ranks can go on waking each other call after call.
    fn is_peer_coming(&self) -> bool {
        self.membership().own().expects_peer().load(Relaxed)
            || self.poll_result.blocked.iter().any(|&Blocked { subject, peer, .. }| match subject {
                Subject::Collective(_, sequence) => {
                    self.membership().segment.control.status(peer).started() >= sequence
                }
                _ => false,
            })
    }

    /// Ends the pause of any thread that drives this engine.
    pub(super) fn wake(&self) {
        self.membership().own().doorbell.ring();
    }
}

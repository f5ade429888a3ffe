//! How a rank waits: it spins briefly, then yields its core, then sleeps until its bell rings.
//!
//! Steps are counted, not timed, so a short wait reads no clock.

use std::time::Duration;

use super::{Engine, Subject};
use crate::shm::Member;

/// Looks at a flag in one go: a few microseconds.
const SPINS: u32 = 200;

/// Yields before a rank sleeps: about what one sleep and wake would cost.
const YIELDS: u32 = 28;

/// The same, when the peer is known to be on its way: about a millisecond.
const PATIENT_YIELDS: u32 = 2000;

/// The first sleep bounds the delay of a missed ring. The longest bounds that of a peer's death.
const FIRST_NAP: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// With more ranks than cores the peer may need this very core, and spinning only delays it.
#[inline(always)]
pub(super) fn spins(is_crowded: bool) -> u32 {
    if is_crowded { 0 } else { SPINS }
}

/// How long a driver has gone without progress.
#[derive(Debug, Default)]
pub(crate) struct Idle {
    yields: u32,
    nap: Duration,
}

/// What a driver does before its next attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pause {
    None,
    Yield,
    Sleep(Duration),
}

impl Pause {
    pub fn take(self, own: &Member) {
        match self {
            Self::None => {}
            Self::Yield => std::thread::yield_now(),
            Self::Sleep(nap) => own.bell.sleep(nap),
        }
    }
}

impl Engine {
    /// Makes one attempt at progress.
    pub fn drive(&mut self, idle: &mut Idle) -> Pause {
        let is_tired =
            idle.yields >= YIELDS && (idle.yields >= PATIENT_YIELDS || !self.is_peer_coming());
        let advanced = if is_tired {
            // Armed before the last look, so that whatever comes after it rings.
            let is_new = self.membership().own().bell.arm();
            idle.nap =
                if is_new { FIRST_NAP } else { (idle.nap * 8).clamp(FIRST_NAP, LONGEST_NAP) };
            self.inspect()
        } else {
            // Spinning on one call would hold up the others.
            let is_first_try = idle.yields == 0 && self.survey.blocked.len() <= 1;
            self.poll(if is_first_try { spins(self.is_crowded) } else { 0 })
        };
        if advanced {
            *idle = Idle::default();
            Pause::None
        } else if is_tired {
            (idle.yields, self.node.woke_peer) = (PATIENT_YIELDS, false);
            Pause::Sleep(idle.nap.min(self.watchdog.remaining()))
        } else {
            idle.yields += 1;
            Pause::Yield
        }
    }

    /// Whether a peer awaited is at work on the same call, or waking up. To sleep then would cost it
    /// a wake in turn, and two ranks can go on waking each other call after call.
    fn is_peer_coming(&self) -> bool {
        self.node.woke_peer
            || self.survey.blocked.iter().any(|&(subject, peer)| match subject {
                Subject::Collective(_, sequence) => {
                    self.membership().segment.member(peer).started() >= sequence
                }
                Subject::Send { .. } | Subject::Receive { .. } => false,
            })
    }

    /// Drives on this thread for as long as `condition` holds.
    pub fn drive_while(&mut self, condition: impl Fn(&Self) -> bool) {
        let mut idle = Idle::default();
        while condition(self) {
            self.drive(&mut idle).take(self.membership().own());
        }
    }
}

//! Works out why a call cannot finish, and which rank is at fault.

use std::time::{Duration, Instant};

use oxccl_shared::Rank;

use super::{Blocked, Subject};
use crate::call::Claim;
use crate::fault::name_ranks;
use crate::launch::{Stop, Surprise};
use crate::os::is_listening;
use crate::shm::Presence;
use crate::{Fault, FaultKind, Membership};

/// Asking the system whether a peer lives costs microseconds, so a wait does it only this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// Earlier calls that a waiting rank compares, beside the one that it waits in.
const CALLS_COMPARED: u64 = 3;

/// Before a timeout names anyone, the ranks that are only waiting get this long to show it.
const ROLL_CALL: [Duration; 10] = [Duration::from_millis(5); 10];

/// Looks into blocked calls.
#[derive(Debug)]
pub(super) struct Watchdog {
    timeout: Duration,
    probed: Instant,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, probed: Instant::now() }
    }

    /// How long until the first of the `blocked` calls times out.
    pub fn remaining(&self, blocked: &[Blocked]) -> Duration {
        let oldest = blocked.iter().filter_map(|call| call.since).min();
        oldest.map_or(self.timeout, |since| self.timeout.saturating_sub(since.elapsed()))
    }

    /// The first of the `blocked` calls that has no hope, and why.
    pub fn examine(
        &mut self,
        membership: &Membership,
        blocked: &[Blocked],
        now: Instant,
    ) -> Option<(Blocked, Box<Fault>)> {
        let oldest = *blocked.iter().min_by_key(|call| call.since)?;
        membership.own().beat();
        let waited = now - oldest.since?;
        let is_late = waited >= self.timeout;
        let probes = is_late || waited.min(now - self.probed) >= PROBE_INTERVAL;
        if probes {
            self.probed = now;
        }
        let hopeless = blocked.iter().find_map(|&call| {
            let fault = match call.subject {
                Subject::Collective(_, sequence) => {
                    hopeless_collective(membership, sequence, probes)
                }
                _ => lost(membership, call.peer, "its part in the message", probes),
            };
            Some((call, fault?))
        });
        hopeless.or_else(|| is_late.then(|| (oldest, timed_out(membership, oldest, self.timeout))))
    }
}

fn peers(membership: &Membership) -> impl Iterator<Item = Rank> {
    (0..membership.size()).filter(|&peer| peer != membership.rank)
}

fn hopeless_collective(membership: &Membership, sequence: u64, probes: bool) -> Option<Box<Fault>> {
    let segment = &membership.segment;
    if segment.board().is_failed(sequence) {
        return segment.board().fault();
    }
    let recent = sequence.saturating_sub(CALLS_COMPARED)..=sequence;
    peers(membership).find_map(|peer| disagreement(membership, peer, recent.clone())).or_else(
        || {
            let is_behind = |peer: &Rank| segment.member(*peer).finished() < sequence;
            // Checked again once it is known to be gone, since it may have finished in between.
            peers(membership).filter(is_behind).find_map(|peer| {
                lost(membership, peer, format_args!("call {sequence}"), probes)
                    .filter(|_| is_behind(&peer))
            })
        },
    )
}

/// The first of `calls` on which this rank and `peer` differ.
fn disagreement(
    membership: &Membership,
    peer: Rank,
    mut calls: impl Iterator<Item = u64>,
) -> Option<Box<Fault>> {
    calls.find_map(|sequence| {
        let claim = |rank| {
            let (signature, count) = membership.segment.member(rank).call(sequence)?;
            Some(Claim { rank, signature, count })
        };
        claim(membership.rank)?.compare(claim(peer)?, || format!("call {sequence}"))
    })
}

/// The fault, if `peer` is gone and so will never finish `work`.
pub(super) fn lost(
    membership: &Membership,
    peer: Rank,
    work: impl std::fmt::Display,
    probes: bool,
) -> Option<Box<Fault>> {
    let member = membership.segment.member(peer);
    let fate = match member.presence() {
        Presence::Failed => "gave up",
        Presence::Left => "left the communicator",
        _ if probes && !is_listening(member.endpoint()) => "exited or was killed",
        _ => return None,
    };
    Some(Fault::new(
        FaultKind::PeerLost,
        peer,
        format!("rank {peer} {fate} before it finished {work}"),
    ))
}

/// The rank awaited may itself be waiting. So this blames those that never came, or else those that
/// came and have stopped.
fn timed_out(membership: &Membership, call: Blocked, timeout: Duration) -> Box<Fault> {
    let blame = |culprit, reason: String| {
        let message = format!("rank {} timed out after {timeout:?}{reason}", membership.rank);
        Fault::new(FaultKind::Timeout, culprit, message)
    };
    if let Subject::Collective(_, sequence) = call.subject {
        let started = |peer| membership.segment.member(peer).started();
        let absent: Vec<Rank> =
            peers(membership).filter(|&peer| started(peer) < sequence).collect();
        if let Some(&last) = absent.iter().min_by_key(|&&peer| started(peer)) {
            return blame(
                last,
                format!(": {} had not reached call {sequence}", name_ranks(&absent)),
            );
        }
        if let silent @ &[first, ..] = &roll_call(membership, sequence)[..] {
            return blame(
                first,
                format!(": {} stopped within call {sequence}", name_ranks(silent)),
            );
        }
    }
    blame(call.peer, format!(" waiting for rank {}", call.peer))
}

/// The peers that have not finished call `sequence`, and do not look at it when they are woken.
fn roll_call(membership: &Membership, sequence: u64) -> Vec<Rank> {
    let segment = &membership.segment;
    let mut silent: Vec<_> =
        peers(membership).map(|peer| (peer, segment.member(peer).beats())).collect();
    for pause in ROLL_CALL {
        segment.ring_all();
        std::thread::sleep(pause);
        // Others may be calling the roll too.
        membership.own().beat();
    }
    silent.retain(|&(peer, beats)| {
        segment.member(peer).beats() == beats && segment.member(peer).finished() < sequence
    });
    silent.into_iter().map(|(peer, _)| peer).collect()
}

/// The fault behind a launch that stopped for good.
pub(super) fn explain(membership: &Membership, subject: Subject, stop: Stop) -> Box<Fault> {
    let Surprise { peer, expected, found } = match stop {
        Stop::Failed(fault) => return fault,
        Stop::Unexpected(surprise) => *surprise,
        Stop::Spent | Stop::Blocked(_) => {
            return Fault::system(membership.rank, "go on", "no cause");
        }
    };
    let ours =
        Claim { rank: membership.rank, signature: expected.signature, count: expected.count };
    let theirs = Claim { rank: peer, signature: found.signature, count: found.count };
    let fault = match subject {
        Subject::Collective(_, sequence) if found.label == expected.label => {
            ours.compare(theirs, || format!("call {sequence}"))
        }
        // The flag is of another call, so the two parted at or before the earlier of them.
        Subject::Collective(_, sequence) => {
            disagreement(membership, peer, sequence.saturating_sub(64)..=sequence)
        }
        _ => ours.compare(theirs, || format!("the message with tag {}", found.label)),
    };
    fault.unwrap_or_else(|| {
        let message = format!(
            "ranks are out of step: rank {} is at call {}, and rank {peer} sent data for call {}",
            ours.rank, expected.label, found.label
        );
        Fault::new(FaultKind::Mismatch, peer, message)
    })
}

//! Works out why a call cannot finish, and which rank is at fault.

use std::fmt::Display;
use std::time::Duration;

use oxccl_plan::error::name_ranks;
use oxccl_plan::{Claim, Error, ErrorKind};
use oxccl_shared::{Operation, Rank};

use super::{Blocked, Subject};
use crate::health::{HISTORY, Presence, Roster};
use crate::transport::{Stop, WrongHeader};

/// The news that a rank on another host has gone can overtake its last data by up to this.
const IN_FLIGHT: Duration = Duration::from_millis(500);

/// Earlier calls that a waiting rank compares, beside the one that it waits in.
const CALLS_COMPARED: u64 = 3;

/// Why `call` can never go on, if that is so. It has not moved for `stalled`. If it `is_late`, its
/// timeout is over, and data that may still be on its way no longer counts.
pub(super) fn hopeless(
    roster: &Roster,
    call: Blocked,
    probes: bool,
    stalled: Duration,
    is_late: bool,
) -> Option<Error> {
    let is_drained = is_late || stalled >= IN_FLIGHT;

    // Whether a peer that has gone can send no more. A connection's end shows that for certain.
    let is_spent =
        |peer| roster.has_ended(peer, call.awaited().flow, stalled).unwrap_or(is_drained);
    let gone = |peer| {
        let is_certain = is_spent(peer) || !roster.is_remote(peer);
        is_certain.then(|| lost(roster, peer, "its part in the message", probes))?
    };
    let Subject::Collective(_, sequence) = call.subject else {
        // A message that is crossing may outlive another call's failure.
        let failure = roster.control.failure().filter(|_| is_drained);
        return failure.or_else(|| match call.subject {
            // A rank that has died may have been the sender. One that has left was not.
            Subject::ReceiveAny { .. } => {
                let dead =
                    roster.peers().filter(|&peer| roster.has_died(peer, probes)).find_map(gone);
                dead.or_else(|| roster.peers().try_fold(None, |_, peer| gone(peer).map(Some))?)
            }
            _ => gone(call.peer),
        });
    };
    let recent = sequence.saturating_sub(CALLS_COMPARED)..=sequence;
    let is_behind = |peer: Rank| match roster.status(peer) {
        // A dead peer's mirror may be out of date, so it counts as behind only if this rank waits
        // for its data, or no rank can have finished.
        status if status.presence() == Presence::Dead && peer == call.peer => is_spent(peer),
        status if status.presence() == Presence::Dead => {
            is_drained && is_unfinished_by_all(roster, call.peer, sequence)
        }
        status => status.finished() < sequence,
    };
    (roster.control.failure_of(sequence))
        .or_else(|| roster.peers().find_map(|peer| disagreement(roster, peer, recent.clone())))
        .or_else(|| {
            // A peer is checked again once it is known to be gone, since it may have finished
            // first.
            let gone = roster.peers().filter(|&peer| is_behind(peer)).filter_map(|peer| {
                let fault = lost(roster, peer, format_args!("call {sequence}"), probes)?;
                is_behind(peer).then_some((peer, fault))
            });
            // A rank that names a root cause went because of another's failure, so it comes last.
            gone.min_by_key(|&(peer, _)| roster.root_cause(peer).is_some()).map(|(_, fault)| fault)
        })
}

/// Whether no rank can have finished collective `sequence`, because all need `awaited`, which has
/// not begun it.
fn is_unfinished_by_all(roster: &Roster, awaited: Rank, sequence: u64) -> bool {
    let needs_all = roster.needs_all(sequence) == Some(true);
    let status = roster.status(awaited);
    let is_absent = || status.presence() == Presence::Joined && status.started() < sequence;
    needs_all && is_absent() && roster.refresh([awaited]).is_empty() && is_absent()
}

/// The first of `calls` on which this rank and `peer` differ.
pub(super) fn disagreement(
    roster: &Roster,
    peer: Rank,
    mut calls: impl Iterator<Item = u64>,
) -> Option<Error> {
    calls.find_map(|sequence| {
        let claim = |rank| {
            let (signature, count) = roster.status(rank).call(sequence)?;
            Some(Claim { rank, signature, count })
        };
        claim(roster.rank)?.compare(claim(peer)?, || format!("call {sequence}"))
    })
}

/// The error, if `peer` is gone and so will never finish `work`.
pub(super) fn lost(roster: &Roster, peer: Rank, work: impl Display, probes: bool) -> Option<Error> {
    let fate = roster.fate(peer, probes)?;
    let peer = roster.culprit(peer);
    let evidence = roster.silence(peer).map(|silence| format!(": {silence}")).unwrap_or_default();
    let message = format!("rank {peer} {fate} before it finished {work}{evidence}");
    Some(Error::new(ErrorKind::PeerLost, peer, message))
}

/// The error of a `call` that has timed out. The rank that it waits for may itself be waiting, so
/// this blames the ranks that never reached the call, or else those that stopped within it, or else
/// the rank at the end of the chain of waits.
pub(super) fn timed_out(roster: &Roster, call: Blocked, timeout: Duration) -> Error {
    let blame = |culprit, reason: String| {
        let message = format!("rank {} timed out after {timeout:?}{reason}", roster.rank);
        Error::new(ErrorKind::Timeout, culprit, message)
    };
    if let Subject::ReceiveAny { .. } = call.subject {
        return blame(roster.rank, " waiting for any rank".into());
    }
    let mute = roster.refresh(roster.peers());
    let (in_calls, mut silent): (Vec<Rank>, Vec<Rank>) = roster.peers().partition(|peer| {
        let status = roster.status(*peer);
        !mute.contains(peer) && (status.wait().is_some() || status.started() > status.finished())
    });
    // This rank gives heartbeats meanwhile, since other ranks may have timed out too.
    silent.extend(roster.without_heartbeat(in_calls, || roster.own().heartbeat(call.awaited())));
    let Subject::Collective(_, sequence) = call.subject else {
        let (culprit, chain) = follow_waits(roster, call.peer, &silent);
        return blame(culprit, format!(" waiting for rank {}{chain}", call.peer));
    };
    let started = |peer| roster.status(peer).started();
    let unfinished = |peers: &[Rank]| -> Vec<Rank> {
        peers.iter().copied().filter(|&peer| roster.status(peer).finished() < sequence).collect()
    };
    if let mute @ &[first, ..] = &unfinished(&mute)[..] {
        let mute = name_ranks(mute);
        return blame(first, format!(": {mute} had stopped, or could not be reached"));
    }
    let absent: Vec<Rank> = roster.peers().filter(|&peer| started(peer) < sequence).collect();
    if let Some(&last) = absent.iter().min_by_key(|&&peer| (!silent.contains(&peer), started(peer)))
    {
        let (culprit, chain) = follow_waits(roster, last, &silent);
        let chain =
            if chain.is_empty() { chain } else { format!(", held up by rank {last}{chain}") };
        let absent = name_ranks(&absent);
        return blame(culprit, format!(": {absent} had not reached call {sequence}{chain}"));
    }
    match &unfinished(&silent)[..] {
        stopped @ &[first, ..] => {
            blame(first, format!(": {} stopped within call {sequence}", name_ranks(stopped)))
        }
        [] => blame(call.peer, format!(" waiting for rank {}", call.peer)),
    }
}

/// Goes from `first` to the rank that it waits for, and so on, until one is `silent` or the waits
/// form a circle. Returns the last rank, and the chain in words.
fn follow_waits(roster: &Roster, first: Rank, silent: &[Rank]) -> (Rank, String) {
    const SHOWN: usize = 8;
    let (mut chain, mut last) = (vec![roster.rank, first], first);
    let mut ending = "";
    while let Some(wait) = roster.status(last).wait().filter(|_| !silent.contains(&last))
        && wait.peer < roster.size()
    {
        let is_circle = chain.contains(&wait.peer);
        chain.push(wait.peer);
        if is_circle {
            ending = ": a deadlock";
            break;
        }
        last = wait.peer;
    }
    let cut = if chain.len() > 2 + SHOWN { ", and so on" } else { "" };
    let steps = chain.iter().skip(2).take(SHOWN);
    let steps: String = steps.map(|rank| format!(", which waits for rank {rank}")).collect();
    (last, format!("{steps}{cut}{ending}"))
}

/// Tells the other ranks that this one gives up, and returns the error of `subject`.
pub(super) fn give_up(roster: &Roster, subject: impl Display, fault: Error) -> Error {
    roster.fail(&fault);
    // What this rank saw may only be an effect of the first failure.
    let cause = roster.control.failure().unwrap_or(fault);
    let mut message = format!("{subject} failed: {}", cause.message());
    if cause.kind() == ErrorKind::Timeout {
        message = format!("{message}\n{}", roster.flight_record());
    }
    cause.reworded(message)
}

/// The error of a call that is made after the failure `cause`.
#[cold]
pub(super) fn refusal(operation: Operation, cause: &Error) -> Error {
    let reason = cause.message().lines().next().unwrap_or_default();
    cause.reworded(format!("{operation} is refused, because {reason}"))
}

/// The error of a call that has stopped for good.
pub(super) fn explain(roster: &Roster, subject: Subject, stop: Stop) -> Error {
    let WrongHeader { peer, expected, found } = match stop {
        Stop::Failed(fault) => return fault,
        Stop::Unexpected(wrong) => *wrong,
        Stop::Spent | Stop::Blocked(_) => {
            return Error::system(roster.rank, "go on", "no cause");
        }
    };
    let ours = Claim { rank: roster.rank, signature: expected.signature, count: expected.count };
    let theirs = Claim { rank: peer, signature: found.signature, count: found.count };
    let fault = match subject {
        Subject::Collective(_, sequence) if found.label == expected.label => {
            ours.compare(theirs, || format!("call {sequence}"))
        }
        // The header has another history, so the two ranks disagreed about an earlier call.
        Subject::Collective(_, sequence) => {
            roster.refresh([peer]);
            disagreement(roster, peer, sequence.saturating_sub(HISTORY)..=sequence)
        }
        _ => ours.compare(theirs, || format!("the message with tag {}", found.label)),
    };
    fault.unwrap_or_else(|| {
        let message = format!(
            "ranks are out of step: rank {peer} sent rank {} data for another call than {subject}",
            ours.rank
        );
        Error::new(ErrorKind::Mismatch, peer, message)
    })
}

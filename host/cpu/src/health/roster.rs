//! What one rank can learn of the others, on this host or not, and how it tells them that it stops.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::{Operation, Rank};

use super::mirror::RemoteStatus;
use super::{ControlPlane, Fate, Flow, Presence, Recipients, StatusTable, registry};
use crate::os::is_listening;

/// How long a rank that is asked something gets to answer, and how often the asker looks.
const PATIENCE: Duration = Duration::from_millis(300);
const LOOK: Duration = Duration::from_millis(5);

/// What errors say of a rank whose process has ended.
pub(crate) const DIED: &str = "exited or was killed";

/// A rank's [`StatusTable`], with the means to refresh it and to publish this rank's own status.
#[derive(Debug)]
pub(crate) struct Roster {
    table: Arc<StatusTable>,
    /// `None` if all ranks are on this host.
    control_plane: Option<Arc<dyn ControlPlane>>,
    /// The rank that ran the bootstrap's master.
    master: Rank,
    /// The communicator's name, once it has one.
    pub(super) name: OnceLock<Box<str>>,
    /// Threads that withdraw or fail at once all wait for the one that tells the other ranks.
    last_report: Once,
    root_cause_spread: Once,
}

impl Deref for Roster {
    type Target = StatusTable;

    #[inline(always)]
    fn deref(&self) -> &StatusTable {
        &self.table
    }
}

impl Roster {
    pub fn new(
        table: Arc<StatusTable>,
        control_plane: Option<Arc<dyn ControlPlane>>,
        master: Rank,
    ) -> Self {
        let (name, last_report, root_cause_spread) = (OnceLock::new(), Once::new(), Once::new());
        Self { table, control_plane, master, name, last_report, root_cause_spread }
    }

    pub fn size(&self) -> u32 {
        self.control.size()
    }

    pub fn has_several_hosts(&self) -> bool {
        self.control_plane.is_some()
    }

    /// All ranks but this one.
    pub fn peers(&self) -> impl Iterator<Item = Rank> {
        (0..self.size()).filter(|&peer| peer != self.rank)
    }

    /// How `peer` ended, if it has. With `probes` it also asks the system whether the process of a
    /// peer on this host lives, which costs microseconds.
    pub fn fate(&self, peer: Rank, probes: bool) -> Option<&'static str> {
        let status = self.status(peer);
        match status.presence() {
            Presence::Failed => Some("gave up"),
            Presence::Left => Some("left the communicator"),
            Presence::Dead if self.has_vanished(peer) => Some("vanished from the network"),
            Presence::Dead => Some(DIED),
            _ if probes && !self.is_remote(peer) && !is_listening(status.endpoint()) => {
                // The peer may have failed or left between the two looks.
                self.fate(peer, false).or(Some(DIED))
            }
            _ => None,
        }
    }

    /// Whether `peer` is known to have gone without leaving, or to have left because of an error.
    /// `probes` is as in [`fate`](Self::fate).
    pub fn has_died(&self, peer: Rank, probes: bool) -> bool {
        match (self.status(peer).presence(), self.mirror(peer)) {
            (Presence::Left, _) => self.root_cause(peer).is_some(),
            // Not every rank is told that a remote peer has left, so its absence proves nothing.
            (presence, Some(mirror)) => presence == Presence::Dead && mirror.fate.get().is_some(),
            (_, None) => self.fate(peer, probes) == Some(DIED),
        }
    }

    fn has_vanished(&self, peer: Rank) -> bool {
        self.mirror(peer).is_some_and(|mirror| mirror.fate.get() == Some(&Fate::Vanished))
    }

    /// Where `peer` is and how long it has been silent, if its host has vanished.
    pub fn silence(&self, peer: Rank) -> Option<String> {
        let plane = self.control_plane.as_ref().filter(|_| self.has_vanished(peer))?;
        Some(format!("nothing came from {} for {:?}", plane.address(peer), plane.host_timeout()))
    }

    /// The rank to blame for the death of `peer`. A master that dies as it lets the ranks go fails
    /// the join of some, which then exit before their first call.
    pub fn culprit(&self, peer: Rank) -> Rank {
        let is_dead =
            |rank| self.status(rank).started() == 0 && self.fate(rank, true) == Some(DIED);
        if peer == self.master || self.rank == self.master || !is_dead(peer) {
            return peer;
        }
        self.refresh([self.master]);
        if is_dead(self.master) { self.master } else { peer }
    }

    /// Tells the other ranks that this one will do no more, and waits until they have been told.
    pub fn withdraw(&self, presence: Presence) {
        self.table.withdraw(presence);
        self.last_report.call_once(|| {
            let has_failed = self.own().presence() == Presence::Failed;
            let is_news = has_failed && !self.was_told.load(Relaxed);
            let audience = if is_news { Recipients::All } else { Recipients::Neighbours };
            self.send_report(audience, Instant::now());
        });
    }

    fn send_report(&self, audience: Recipients, began: Instant) {
        self.control_plane.iter().for_each(|plane| plane.send_report(audience, began));
    }

    /// Gives up because of `error`, which all ranks report if it is the first.
    pub fn fail(&self, error: &Error) {
        if self.own().presence() == Presence::Joined {
            self.report_failure(self.trace(error).as_ref().unwrap_or(error));
        }
        self.withdraw(Presence::Failed);
        if self.own().presence() == Presence::Failed {
            let (name, first) = (self.name.get().map(|name| &**name), self.control.failure());
            let cause = first.as_ref().unwrap_or(error);
            let spread = || registry::spread_root_cause(&self.rank_map, self.rank, name, cause);
            self.root_cause_spread.call_once(spread);
        }
    }

    /// Tells the others why this rank may be about to go, unless it has given a cause already. The
    /// wait for that to go out is timed from `began`.
    pub(super) fn publish_root_cause(&self, cause: &Error, began: Instant) {
        if self.own().presence() == Presence::Joined && self.own().root_cause().is_none() {
            self.own().set_root_cause(Some(cause));
            self.send_report(Recipients::Wide, began);
        }
    }

    /// Tells the others that this rank is about to leave because of `cause`, such as "a panic".
    pub fn note_crash(&self, cause: &str) {
        let cause = Error::new(ErrorKind::PeerLost, self.rank, cause.into());
        self.publish_root_cause(&cause, Instant::now());
    }

    /// `error` with its root cause, if it blames a rank that went because of a failure elsewhere.
    fn trace(&self, error: &Error) -> Option<Error> {
        let is_going = matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Aborted);
        let rank = error.culprit().filter(|&rank| is_going && rank < self.size())?;
        let cause = self.root_cause(rank)?;
        let message = format!("{error}, after {cause}");
        Some(match cause.culprit().filter(|&first| first < self.size()) {
            Some(first) => Error::new(cause.kind(), first, message),
            None => Error::new(error.kind(), rank, message),
        })
    }

    /// As [`RankStatus::root_cause`]. A mirror may miss the calls that `rank` has made since, but
    /// if this rank has finished one that needs all ranks, then `rank` has carried on.
    pub fn root_cause(&self, rank: Rank) -> Option<Error> {
        let mut later = self.status(rank).started().saturating_add(1)..=self.own().finished();
        let has_carried_on = later.any(|sequence| self.needs_all(sequence).unwrap_or(true));
        self.status(rank).root_cause().filter(|_| !has_carried_on)
    }

    /// Whether no rank can finish collective `sequence` before all have begun it, if it is known.
    pub fn needs_all(&self, sequence: u64) -> Option<bool> {
        let (signature, count) = self.own().call(sequence)?;
        let operation = signature.operation()?;
        let is_even_exchange = !operation.shape().rooted && !operation.shape().is_uneven();
        Some(operation == Operation::Barrier || is_even_exchange && count > 0)
    }

    /// The cause, if this rank has given up. Its engine learns of an abort in this way.
    #[inline(always)]
    pub fn own_failure(&self) -> Option<Error> {
        (self.own().presence() == Presence::Failed).then(|| {
            let unexplained = || format!("rank {} aborted the communicator", self.rank);
            (self.control.failure())
                .unwrap_or_else(|| Error::new(ErrorKind::Aborted, self.rank, unexplained()))
        })
    }

    /// Whether the connection of `flow` to `peer`, which has gone, can bring no more data. `None`
    /// if there has been no such connection. One whose last packets were lost never ends, so it
    /// counts as ended once it has `stalled` for the host timeout.
    pub fn has_ended(&self, peer: Rank, flow: Flow, stalled: Duration) -> Option<bool> {
        if self.has_vanished(peer) || stalled >= self.control_plane.as_ref()?.host_timeout() {
            return Some(true);
        }
        self.mirror(peer)?.has_ended(flow)
    }

    /// Asks `peer` for a report, if it [may answer](StatusTable::may_answer).
    pub fn request_report(&self, peer: Rank) {
        let planes = self.control_plane.iter().filter(|_| self.may_answer(peer));
        planes.for_each(|plane| plane.request_report(peer));
    }

    /// Brings the mirrors among `peers` up to date, and returns those that do not answer.
    pub fn refresh(&self, peers: impl IntoIterator<Item = Rank>) -> Vec<Rank> {
        let remote = peers.into_iter().filter(|&peer| self.may_answer(peer));
        self.probe(
            remote.collect(),
            |peer| self.mirror(peer).map_or(0, RemoteStatus::reports),
            || (),
        )
    }

    /// Wakes `peers`, which are in blocked calls, and returns those that give no heartbeat.
    /// `meanwhile` is called between looks.
    pub fn without_heartbeat(&self, peers: Vec<Rank>, meanwhile: impl Fn()) -> Vec<Rank> {
        let wake = || {
            meanwhile();
            self.control.ring_all();
        };
        self.probe(peers, |peer| self.status(peer).heartbeats(), wake)
    }

    /// Those of `peers` that have not gone, and whose `counter` stays as it is although they are
    /// asked for reports. `prompt` is called before each request.
    fn probe(
        &self,
        peers: Vec<Rank>,
        counter: impl Fn(Rank) -> u64,
        prompt: impl Fn(),
    ) -> Vec<Rank> {
        // Naps are added up, since a pause of the whole host says nothing about the peers.
        let (mut silent, mut waited) = (peers, Duration::ZERO);
        let before: Vec<u64> = (0..self.size()).map(&counter).collect();
        while !silent.is_empty() && waited < PATIENCE {
            prompt();
            silent.iter().for_each(|&peer| self.request_report(peer));
            let nap = LOOK.max(waited / 4);
            std::thread::sleep(nap);
            waited += nap;
            silent.retain(|&peer| {
                counter(peer) == before[peer as usize] && self.fate(peer, false).is_none()
            });
        }
        silent
    }
}

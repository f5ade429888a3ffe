//! One rank's view of all the others, on this host or not.

use std::time::{Duration, Instant};

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::{Operation, Rank};

use super::control_block::ControlBlock;
use super::relatives::Relative;
use super::status::{Presence, RankStatus};
use crate::os::is_listening;
use crate::transport::shm::Segment;
use crate::transport::tcp::{Audience, Fate, Flow, TcpConnector};

/// How long a rank that is asked something gets to answer, and how often the asker looks.
const PATIENCE: Duration = Duration::from_millis(300);
const LOOK: Duration = Duration::from_millis(5);

pub(crate) const DIED: &str = "exited or was killed";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Roster<'a> {
    pub(crate) segment: &'a Segment,
    pub(crate) relay: Option<&'a TcpConnector>,
    pub(crate) relative: &'a Relative,
    pub rank: Rank,
    pub(crate) master: Rank,
}

impl<'a> Roster<'a> {
    pub fn size(self) -> u32 {
        self.segment.size()
    }

    pub fn control(self) -> &'a ControlBlock {
        self.segment.control()
    }

    #[inline(always)]
    pub fn status(self, rank: Rank) -> &'a RankStatus {
        self.relay.and_then(|relay| relay.mirror(rank)).unwrap_or_else(|| self.segment.status(rank))
    }

    #[inline(always)]
    pub fn own(self) -> &'a RankStatus {
        self.segment.status(self.rank)
    }

    pub fn peers(self) -> impl Iterator<Item = Rank> {
        (0..self.size()).filter(move |&peer| peer != self.rank)
    }

    /// How `peer` ended, if it has. Only if it `probes` does this ask the system about a local one.
    pub fn fate(self, peer: Rank, probes: bool) -> Option<&'static str> {
        let member = self.status(peer);
        match member.presence() {
            Presence::Failed => Some("gave up"),
            Presence::Left => Some("left the communicator"),
            Presence::Dead if self.has_vanished(peer) => Some("vanished from the network"),
            Presence::Dead => Some(DIED),
            _ if probes && !member.is_mirror() && !is_listening(member.endpoint()) => {
                // It may have said more between the two looks.
                self.fate(peer, false).or(Some(DIED))
            }
            _ => None,
        }
    }

    /// Whether `peer` is known to have gone without leaving, or to have left because of an error.
    /// `probes` is as in [`fate`](Self::fate).
    pub fn has_died(self, peer: Rank, probes: bool) -> bool {
        match self.relay.filter(|relay| relay.is_remote(peer)) {
            _ if self.status(peer).presence() == Presence::Left => self.root_cause(peer).is_some(),
            // Not every rank is told that it has left, so its absence alone proves nothing.
            Some(relay) => {
                self.status(peer).presence() == Presence::Dead && relay.fate(peer).is_some()
            }
            None => self.fate(peer, probes) == Some(DIED),
        }
    }

    fn has_vanished(self, peer: Rank) -> bool {
        self.relay.is_some_and(|relay| relay.fate(peer) == Some(Fate::Vanished))
    }

    /// The evidence, if the host of `peer` has vanished.
    pub fn silence(self, peer: Rank) -> Option<String> {
        let relay = self.relay.filter(|_| self.has_vanished(peer))?;
        Some(format!("nothing came from {} for {:?}", relay.address(peer), relay.host_timeout))
    }

    /// The rank to blame for the death of `peer`. A master that dies as it lets the ranks go fails
    /// the join of some, which then exit before their first call.
    pub fn culprit(self, peer: Rank) -> Rank {
        let is_dead =
            |rank| self.status(rank).started() == 0 && self.fate(rank, true) == Some(DIED);
        if peer == self.master || self.rank == self.master || !is_dead(peer) {
            return peer;
        }
        self.refresh([self.master]);
        if is_dead(self.master) { self.master } else { peer }
    }

    /// Tells the other ranks that this one will do no more. Whichever thread does so, none returns
    /// before they have been told.
    pub fn withdraw(self, presence: Presence) {
        if self.own().withdraw(presence) {
            self.segment.ring_all();
        }
        self.relay.inspect(|relay| relay.take_leave());
    }

    /// Gives up because of `fault`, which all ranks report if it is the first.
    pub fn fail(self, fault: &Error) {
        if self.own().presence() == Presence::Joined {
            let traced = self.trace(fault);
            self.control().report(traced.as_ref().unwrap_or(fault), self.own().finished() + 1);
        }
        self.withdraw(Presence::Failed);
        if self.own().presence() == Presence::Failed {
            self.relative.root_cause(self.control().fault().as_ref().unwrap_or(fault));
        }
    }

    /// Tells the others why this rank may be about to go. The farewell for that `began` then.
    pub(crate) fn publish_root_cause(self, root_cause: &Error, began: Instant) {
        if self.own().presence() == Presence::Joined && self.own().publish_root_cause(root_cause) {
            self.relay.inspect(|relay| relay.tell(Audience::Wide, began));
        }
    }

    /// Tells the others that this rank is about to leave because of `cause`, such as "a panic".
    pub fn note_crash(self, cause: &str) {
        self.publish_root_cause(
            &Error::new(ErrorKind::PeerLost, self.rank, cause.into()),
            Instant::now(),
        );
    }

    /// What lies behind `fault`, if that is only a rank's going after a failure elsewhere.
    fn trace(self, fault: &Error) -> Option<Error> {
        let is_going = matches!(fault.kind(), ErrorKind::PeerLost | ErrorKind::Aborted);
        let rank = fault.culprit().filter(|&rank| is_going && rank < self.size())?;
        let root_cause = self.root_cause(rank)?;
        let message = format!("{}, after {}", fault.message(), root_cause.message());
        Some(match root_cause.culprit().filter(|&first| first < self.size()) {
            Some(first) => Error::new(root_cause.kind(), first, message),
            None => Error::new(fault.kind(), rank, message),
        })
    }

    /// As [`RankStatus::root_cause`]. A mirror may not know of the calls that its rank has made since, but
    /// this rank does if it needed them.
    pub fn root_cause(self, rank: Rank) -> Option<Error> {
        let mut later = self.status(rank).started().saturating_add(1)..=self.own().finished();
        let has_carried_on = later.any(|sequence| self.needs_all(sequence).unwrap_or(true));
        self.status(rank).root_cause().filter(|_| !has_carried_on)
    }

    /// Whether no rank can finish collective `sequence` before all have begun it, if it is known.
    pub fn needs_all(self, sequence: u64) -> Option<bool> {
        use Operation::{AllGather, AllReduce, AllToAll, Barrier, ReduceScatter};
        let (signature, count) = self.own().call(sequence)?;
        Some(match signature.operation()? {
            AllGather | AllReduce | AllToAll | ReduceScatter => count > 0,
            operation => operation == Barrier,
        })
    }

    /// The cause, if this rank has given up. Its engine learns of an abort in this way.
    #[inline(always)]
    pub fn own_failure(self) -> Option<Error> {
        (self.own().presence() == Presence::Failed).then(|| {
            let unexplained = || format!("rank {} aborted the communicator", self.rank);
            (self.control().fault())
                .unwrap_or_else(|| Error::new(ErrorKind::Aborted, self.rank, unexplained()))
        })
    }

    /// Whether the `line` to `peer`, which has gone, can bring no more, if that is known. It has
    /// brought nothing for `stalled`. A connection whose last packets were lost never ends.
    pub fn has_ended(self, peer: Rank, line: Flow, stalled: Duration) -> Option<bool> {
        let relay = self.relay?;
        if self.has_vanished(peer) || stalled >= relay.host_timeout {
            return Some(true);
        }
        relay.has_ended(peer, line)
    }

    /// Has a bulletin sent from `peer`, if it is on another host and may still have news.
    pub fn ask(self, peer: Rank) {
        if let Some(relay) = self.relay.filter(|_| self.may_answer(peer)) {
            relay.ask(peer);
        }
    }

    pub fn may_answer(self, peer: Rank) -> bool {
        self.status(peer).is_mirror() && self.status(peer).presence() == Presence::Joined
    }

    /// Brings the mirrors among `peers` up to date, and returns those that do not answer.
    pub fn refresh(self, peers: impl IntoIterator<Item = Rank>) -> Vec<Rank> {
        let mirrors = peers.into_iter().filter(|&peer| self.may_answer(peer));
        let bulletins = |peer| self.status(peer).bulletins().into();
        self.canvass(mirrors, bulletins, |silent| silent.iter().for_each(|&peer| self.ask(peer)))
    }

    /// Those of `peers` that do not look at a blocked call when they are woken. `meanwhile` is
    /// called between looks.
    pub fn roll_call(self, peers: Vec<Rank>, meanwhile: impl Fn()) -> Vec<Rank> {
        self.canvass(
            peers.into_iter(),
            |peer| self.status(peer).beats(),
            |silent| {
                meanwhile();
                self.segment.ring_all();
                silent.iter().for_each(|&peer| self.ask(peer));
            },
        )
    }

    /// Those of `peers` that stay, and whose `sign` of life does not change however often they are
    /// prompted.
    fn canvass(
        self,
        peers: impl Iterator<Item = Rank>,
        sign: impl Fn(Rank) -> u64,
        prompt: impl Fn(&[Rank]),
    ) -> Vec<Rank> {
        // Naps are added up, since a pause of the whole host says nothing about the peers.
        let (mut silent, mut waited): (Vec<Rank>, _) = (peers.collect(), Duration::ZERO);
        let before: Vec<u64> = (0..self.size()).map(&sign).collect();
        while !silent.is_empty() && waited < PATIENCE {
            prompt(&silent);
            let nap = LOOK.max(waited / 4);
            std::thread::sleep(nap);
            waited += nap;
            silent.retain(|&peer| {
                sign(peer) == before[peer as usize] && self.fate(peer, false).is_none()
            });
        }
        silent
    }
}

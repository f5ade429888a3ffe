//! How a rank learns that a rank on another host has gone.
//!
//! From the start each rank keeps control connections to the next ranks of other hosts. When a
//! process dies its system closes them, and the ranks that see that pass the news on to all.
//!
//! A host that vanishes closes nothing, so control connections carry TCP's keep-alive probes. The
//! peer's kernel answers those, and so a rank that is stopped or busy is never taken for dead.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use rustix::net::sockopt;

use super::event_loop::{EventLoop, Timer};
use super::protocol::ControlMessage;
use super::socket;
use crate::health::Fate;
use crate::os::connection::Connection;

/// How often a host is probed, and its connections looked at, within the host timeout.
const CHECKS: u32 = 15;

/// How many ranks each rank watches. As many watch it, on average.
const WATCHED: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Liveness {
    pub timeout: Duration,
    /// The ranks of other hosts, from the next rank round to the one before.
    ring: Vec<Rank>,
    /// For each rank that has been dialed in vain, the checks since. They are counted and not
    /// timed, since a pause of this process says nothing about the peer.
    unanswered: BTreeMap<Rank, u32>,
    /// For each rank whose connections are silent, the last trial dial and when that was made.
    trials: BTreeMap<Rank, (Connection, Instant)>,
    /// When a trial dial last got through.
    reached: BTreeMap<Rank, Instant>,
    /// The ranks that have said that they are closing.
    closing: BTreeSet<Rank>,
}

impl Liveness {
    /// `timeout` is how long a host may be silent before it is given up.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, ..Self::default() }
    }

    /// Has the system probe an idle connection, and end it after the host timeout.
    pub fn keep_alive(&self, socket: impl AsFd) {
        let seconds = self.timeout.as_secs() as u32;
        let interval = (seconds / CHECKS).max(1);
        let pause = Duration::from_secs(interval.into());
        // A connection without probes is still judged by the questions that a waiting rank asks.
        let _ = sockopt::set_tcp_keepidle(&socket, pause)
            .and_then(|()| sockopt::set_tcp_keepintvl(&socket, pause))
            .and_then(|()| sockopt::set_tcp_keepcnt(&socket, seconds.div_ceil(interval) - 1))
            .and_then(|()| sockopt::set_socket_keepalive(&socket, true));
    }

    pub fn note_dial(&mut self, peer: Rank) {
        self.unanswered.entry(peer).or_insert(0);
    }

    /// Stops counting dials to `peer`, because it has answered or they failed through no fault of
    /// its.
    pub fn forget_dials(&mut self, peer: Rank) {
        self.unanswered.remove(&peer);
    }

    pub fn note_closing(&mut self, peer: Rank) {
        self.closing.insert(peer);
    }
}

impl EventLoop {
    /// Starts to watch the first of `ring`. Only the first call counts, which is made for the
    /// communicator of the whole job.
    pub fn watch(&mut self, ring: impl Iterator<Item = Rank>) {
        if self.liveness.ring.is_empty() {
            self.liveness.ring.extend(ring);
            self.check_hosts();
        }
    }

    /// Gives up the hosts that have been silent for too long, and dials again where none answered.
    pub fn check_hosts(&mut self) {
        let mut silences = BTreeMap::new();
        for (peer, connection) in self.controls().filter(|(_, one)| one.peer_address().is_some()) {
            let silence = socket::silence(connection);
            silences
                .entry(peer)
                .and_modify(|least| *least = silence.min(*least))
                .or_insert(silence);
        }
        for (peer, (trial, made)) in std::mem::take(&mut self.liveness.trials) {
            self.liveness.reached.extend(trial.peer_address().map(|_| (peer, made)));
        }
        for (peer, silence) in silences {
            self.liveness.forget_dials(peer);
            let reached = self.liveness.reached.get(&peer);
            if reached.map_or(silence, |at| silence.min(at.elapsed())) >= self.liveness.timeout {
                self.lose(peer, Fate::Vanished);
            } else if silence >= self.liveness.timeout / CHECKS {
                // TCP retries ever more rarely, and could miss the gap between two outages.
                let trial = Connection::dial(&self.address(peer)).ok();
                self.liveness.trials.extend(trial.map(|trial| (peer, (trial, Instant::now()))));
            }
        }
        for (peer, checks) in std::mem::take(&mut self.liveness.unanswered) {
            if checks >= CHECKS {
                // Other ranks may still be able to reach it, so they are not told.
                self.mark_gone(peer, Fate::Vanished);
            } else if !self.communicators.is_gone(peer) {
                self.liveness.unanswered.insert(peer, checks + 1);
                self.reach(peer);
            }
        }
        // Living ranks take the place of those that have gone, so that news still goes round.
        let living =
            self.liveness.ring.iter().copied().filter(|&peer| !self.communicators.is_gone(peer));
        for peer in living.take(WATCHED).collect::<Vec<_>>() {
            self.reach(peer);
        }
        self.set_timer(self.liveness.timeout / CHECKS, Timer::CheckHosts);
    }

    /// Notes that `peer` has gone, and passes that on if it is news and was not orderly.
    pub fn lose(&mut self, peer: Rank, fate: Fate) {
        let fate = if self.liveness.closing.contains(&peer) { Fate::Closed } else { fate };
        if self.mark_gone(peer, fate) && fate != Fate::Closed {
            self.tell_all(&ControlMessage::Lost(peer, fate));
        }
    }

    /// Another rank has lost `peer`. Silence may be the fault of the link between those two, so
    /// a rank that has its own connection to `peer` goes by that.
    pub fn hear_of_loss(&mut self, peer: Rank, fate: Fate) {
        let is_watched =
            self.controls().any(|(rank, one)| rank == peer && one.peer_address().is_some());
        if fate != Fate::Vanished || !is_watched {
            self.lose(peer, fate);
        }
    }

    /// Notes that `peer` has gone, and says whether that is news.
    fn mark_gone(&mut self, peer: Rank, fate: Fate) -> bool {
        self.liveness.forget_dials(peer);
        if fate == Fate::Vanished {
            self.disconnect(peer);
        }
        self.communicators.set_gone(peer, fate)
    }
}

//! How the ranks of one host find each other.
//!
//! The lowest of them, the *leader*, makes the segment, and hands it to whoever asks for it by the
//! communicator's id. Each rank then claims its place on the board. Ranks may start in any order,
//! and a failure that one finds is published for all.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use uuid::Uuid;

use crate::fault::name_ranks;
use crate::os::{self, Query, Server};
use crate::shm::{Presence, Segment};
use crate::{ErrorKind, Fault};

const FIRST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// How long a leader or master stays after a mismatch, so that ranks that come later learn of it
/// too.
pub(crate) const LINGER: Duration = Duration::from_secs(1);

/// The fault, if a rank that has not come is known to be gone.
pub type Watch<'a> = &'a dyn Fn(Rank) -> Option<Box<Fault>>;

struct Meeting<'a> {
    watch: Watch<'a>,
    id: Uuid,
    rank: Rank,
    size: u32,
    /// The ranks of this host, in order.
    near: &'a [Rank],
    leader: Rank,
    timeout: Duration,
    began: Instant,
}

/// Returns the segment once each rank that is `near` has its place in it.
pub(crate) fn meet(
    id: Uuid,
    rank: Rank,
    size: u32,
    near: &[Rank],
    timeout: Duration,
    watch: Watch<'_>,
) -> Result<Segment, Box<Fault>> {
    // Pretend hosts share one namespace of ids.
    let (leader, began) = (near[0], Instant::now());
    let id = Uuid::new_v5(&id, &leader.to_le_bytes());
    let meeting = Meeting { watch, id, rank, size, near, leader, timeout, began };
    if rank == leader { meeting.host() } else { meeting.attend() }
}

impl Meeting<'_> {
    fn host(&self) -> Result<Segment, Box<Fault>> {
        let (segment, file) =
            Segment::create(self.size).map_err(|e| self.system("create shared memory", e))?;
        segment.board().draw_id();
        let server =
            Server::bind_here(self.id, self.timeout).map_err(|error| match error.kind() {
                io::ErrorKind::AddrInUse => duplicate(self.rank),
                _ => self.system("listen for the other ranks", error),
            })?;
        self.claim(&segment)?;
        let serve = |patience| {
            server.accept(Some(patience)).map(|request| server.answer(&request, file.as_fd()))
        };
        let mut last_request = Instant::now();
        loop {
            match self.check(&segment) {
                Ok(true) => break,
                Ok(false) => {
                    last_request =
                        serve(nap(last_request)).map_or(last_request, |()| Instant::now())
                }
                Err(fault) => {
                    let start = Instant::now();
                    while fault.kind == ErrorKind::Mismatch && start.elapsed() < LINGER {
                        serve(LONGEST_NAP);
                    }
                    return Err(fault);
                }
            }
        }
        // Closed first, so that the id is free for reuse by the time any rank returns.
        drop(server);
        segment.board().is_complete.store(true, Release);
        segment.ring_all();
        Ok(segment)
    }

    fn attend(&self) -> Result<Segment, Box<Fault>> {
        let segment = self.fetch()?;
        self.claim(&segment)?;
        let bell = &segment.member(self.rank).bell;
        loop {
            bell.arm();
            // Read before the flag: the leader may set that and exit at once.
            let is_host_alive = os::is_listening(segment.member(self.leader).endpoint());
            if segment.board().is_complete.load(Acquire) {
                return Ok(segment);
            }
            self.check(&segment)?;
            if !is_host_alive {
                return Err(fail(&segment, self.leader_lost()));
            }
            bell.sleep(nap(self.began));
        }
    }

    fn fetch(&self) -> Result<Segment, Box<Fault>> {
        let system =
            |error| self.system(&format!("get shared memory from rank {}", self.leader), error);
        let mut query = Query::new(self.id, self.rank).map_err(system)?;
        loop {
            let is_host_gone = query.was_sent() && !os::is_listening(self.id);
            if let Some(file) = query.poll(nap(self.began)).map_err(system)? {
                return Segment::open(file).map_err(system);
            } else if is_host_gone {
                return Err(self.leader_lost());
            } else if let Some(fault) = (self.watch)(self.leader) {
                return Err(fault);
            } else if self.began.elapsed() > self.timeout {
                return Err(late(&[self.leader], self.timeout));
            }
        }
    }

    fn claim(&self, segment: &Segment) -> Result<(), Box<Fault>> {
        segment.board().add_cores();
        let fault = match os::endpoint() {
            Err(error) => self.system("start its control thread", error),
            _ if segment.size() != self.size => Fault::mismatch(
                "the communicator",
                "size",
                (self.leader, segment.size()),
                (self.rank, self.size),
            ),
            Ok(endpoint) if segment.member(self.rank).claim(endpoint) => return Ok(()),
            Ok(_) => duplicate(self.rank),
        };
        Err(fail(segment, fault))
    }

    /// Whether all ranks have their places. Fails if one has failed, or time is up.
    fn check(&self, segment: &Segment) -> Result<bool, Box<Fault>> {
        if let Some(fault) = segment.board().fault() {
            return Err(fault);
        }
        let is_missing = |&rank: &Rank| {
            matches!(segment.member(rank).presence(), Presence::Absent | Presence::Joining)
        };
        let mut missing: Vec<Rank> = self.near.iter().copied().filter(is_missing).collect();
        if missing.is_empty() && self.rank == self.leader {
            return Ok(true);
        }
        // Looked at again, since a rank that has joined is free to leave whatever it is watched by.
        if let Some(fault) =
            missing.iter().find_map(|rank| (self.watch)(*rank).filter(|_| is_missing(rank)))
        {
            return Err(fail(segment, fault));
        }
        if self.began.elapsed() <= self.timeout {
            return Ok(false);
        }
        if missing.is_empty() {
            missing.push(self.leader);
        }
        Err(fail(segment, late(&missing, self.timeout)))
    }

    fn system(&self, attempt: &str, error: io::Error) -> Box<Fault> {
        Fault::system(self.rank, attempt, error)
    }

    fn leader_lost(&self) -> Box<Fault> {
        let message = format!("rank {} stopped taking ranks before all had joined", self.leader);
        Fault::new(ErrorKind::PeerLost, self.leader, message)
    }
}

pub(crate) fn duplicate(rank: Rank) -> Box<Fault> {
    Fault::new(ErrorKind::Mismatch, rank, format!("two ranks claim to be rank {rank}"))
}

pub(crate) fn late(missing: &[Rank], timeout: Duration) -> Box<Fault> {
    let message = format!("{} did not join within {timeout:?}", name_ranks(missing));
    Fault::new(ErrorKind::Timeout, missing[0], message)
}

/// How long to sleep between looks: a small part of the time waited so far.
fn nap(since: Instant) -> Duration {
    (since.elapsed() / 8).clamp(FIRST_NAP, LONGEST_NAP)
}

/// Publishes `fault`, and returns the first one published.
fn fail(segment: &Segment, fault: Box<Fault>) -> Box<Fault> {
    segment.board().report(&fault, 1);
    segment.ring_all();
    segment.board().fault().unwrap_or(fault)
}

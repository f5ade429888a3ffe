//! How the ranks of one host find each other.
//!
//! Rank 0 makes the segment, and hands it to whoever asks for it by the communicator's id. Each
//! rank then claims its place on the board. Ranks may start in any order, and a failure that one
//! finds is published for all.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use uuid::Uuid;

use crate::fault::name_ranks;
use crate::os::{self, Query, Server};
use crate::shm::{Presence, Segment};
use crate::{Fault, FaultKind};

const FIRST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// How long rank 0 stays after a mismatch, so that ranks that come later learn of it too.
const LINGER: Duration = Duration::from_secs(1);

/// The fault, if a rank that has not come is known to be gone.
pub type Watch<'a> = &'a dyn Fn(Rank) -> Option<Box<Fault>>;

struct Meeting<'a> {
    watch: Watch<'a>,
    id: Uuid,
    rank: Rank,
    size: u32,
    timeout: Duration,
    began: Instant,
}

/// Returns the segment once every rank has its place in it.
pub(crate) fn meet(
    id: Uuid,
    rank: Rank,
    size: u32,
    timeout: Duration,
    watch: Watch<'_>,
) -> Result<Segment, Box<Fault>> {
    let meeting = Meeting { watch, id, rank, size, timeout, began: Instant::now() };
    if rank == 0 { meeting.host() } else { meeting.attend() }
}

impl Meeting<'_> {
    fn host(&self) -> Result<Segment, Box<Fault>> {
        let (segment, file) =
            Segment::create(self.size).map_err(|e| self.system("create shared memory", e))?;
        let server = Server::bind(self.id).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => self.duplicate(),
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
                    while fault.kind == FaultKind::Mismatch && start.elapsed() < LINGER {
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
            // Read before the flag: rank 0 may set that and exit at once.
            let is_host_alive = os::is_listening(segment.member(0).endpoint());
            if segment.board().is_complete.load(Acquire) {
                return Ok(segment);
            }
            self.check(&segment)?;
            if !is_host_alive {
                return Err(fail(&segment, host_lost()));
            }
            bell.sleep(nap(self.began));
        }
    }

    fn fetch(&self) -> Result<Segment, Box<Fault>> {
        let system = |error| self.system("get shared memory from rank 0", error);
        let mut query = Query::new(self.id, self.rank).map_err(system)?;
        loop {
            let is_host_gone = query.was_sent() && !os::is_listening(self.id);
            if let Some(file) = query.poll(nap(self.began)).map_err(system)? {
                return Segment::open(file).map_err(system);
            } else if is_host_gone {
                return Err(host_lost());
            } else if let Some(fault) = (self.watch)(0) {
                return Err(fault);
            } else if self.began.elapsed() > self.timeout {
                return Err(self.late(&[0]));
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
                (0, segment.size()),
                (self.rank, self.size),
            ),
            Ok(endpoint) if segment.member(self.rank).claim(endpoint) => return Ok(()),
            Ok(_) => self.duplicate(),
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
        let mut missing: Vec<Rank> = (0..self.size).filter(is_missing).collect();
        if missing.is_empty() && self.rank == 0 {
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
            missing.push(0);
        }
        Err(fail(segment, self.late(&missing)))
    }

    fn system(&self, attempt: &str, error: io::Error) -> Box<Fault> {
        Fault::system(self.rank, attempt, error)
    }

    fn duplicate(&self) -> Box<Fault> {
        Fault::new(
            FaultKind::Mismatch,
            self.rank,
            format!("two ranks claim to be rank {}", self.rank),
        )
    }

    fn late(&self, missing: &[Rank]) -> Box<Fault> {
        let message = format!("{} did not join within {:?}", name_ranks(missing), self.timeout);
        Fault::new(FaultKind::Timeout, missing[0], message)
    }
}

/// How long to sleep between looks: a small part of the time waited so far.
fn nap(since: Instant) -> Duration {
    (since.elapsed() / 8).clamp(FIRST_NAP, LONGEST_NAP)
}

fn host_lost() -> Box<Fault> {
    Fault::new(FaultKind::PeerLost, 0, "rank 0 stopped taking ranks before all had joined".into())
}

/// Publishes `fault`, and returns the first one published.
fn fail(segment: &Segment, fault: Box<Fault>) -> Box<Fault> {
    segment.board().report(&fault, 1);
    segment.ring_all();
    segment.board().fault().unwrap_or(fault)
}

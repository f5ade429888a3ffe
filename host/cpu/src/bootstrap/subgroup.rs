//! How the ranks that a sub-communicator has on one host come to share its segment.
//!
//! They know each other, so the lowest of them is the leader, and the segment itself shows who has
//! come. They may start in any order, and a failure that one finds is published for all. Only the
//! leader looks at every rank, so that the cost is linear.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;
use uuid::Uuid;

use super::deadline::{Deadline, SLICE, is_interrupted};
use super::{LINGER, duplicate, host, interrupted};
use crate::health::Presence;
use crate::os::{self, FileServer, Query, Server};
use crate::transport::shm::Segment;

const LONGEST_NAP: Duration = Duration::from_millis(50);

/// One rank of a sub-communicator.
pub(crate) struct Subgroup<'a> {
    pub rank: Rank,
    pub size: u32,
    /// The ranks of this host, in order.
    pub near: &'a [Rank],
    /// The endpoint of the first of those, which is the leader.
    pub leader_process: Uuid,
    /// Gives an error if a rank that has not come is known to be gone.
    pub watch: &'a dyn Fn(Rank) -> Option<Error>,
}

impl Subgroup<'_> {
    /// Returns the segment of the sub-communicator `id`, once each rank that is near has its place
    /// in it.
    pub fn join(&self, id: Uuid, timeout: Duration) -> Result<Segment, Error> {
        // Pretend hosts share one namespace of names.
        let name = Uuid::new_v5(&id, &self.leader().to_le_bytes());
        let deadline = Deadline::new(timeout);
        if self.rank == self.leader() {
            self.lead(name, deadline)
        } else {
            self.follow(name, deadline)
        }
    }

    fn leader(&self) -> Rank {
        self.near[0]
    }

    fn lead(&self, name: Uuid, deadline: Deadline) -> Result<Segment, Error> {
        let server =
            Server::bind_here(name, deadline.timeout).map_err(|error| match error.kind() {
                io::ErrorKind::AddrInUse => duplicate(self.rank),
                _ => Error::system(self.rank, "listen for the other ranks", error),
            })?;
        let (segment, leader) = host::lead(server, self.rank, self.size)?;
        self.claim(&segment)?;
        if let Err(fault) = self.await_all(&segment, &leader, deadline) {
            let (fault, stay) = (fail(&segment, fault), Deadline::new(LINGER));
            while fault.kind() == ErrorKind::Mismatch && !stay.is_over() {
                leader.serve(LONGEST_NAP);
            }
            return Err(fault);
        }
        // Closed first, so that the name is free for reuse by the time any rank returns.
        drop(leader);
        segment.control.is_complete().store(true, Release);
        wake_all(&segment);
        Ok(segment)
    }

    fn await_all(
        &self,
        segment: &Segment,
        leader: &FileServer,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let is_missing = |rank: &Rank| is_missing(segment, *rank);
        let mut missing = self.near.to_vec();
        let (mut idle, mut watched) = (Deadline::new(Duration::MAX), Instant::now());
        loop {
            while missing.pop_if(|rank| !is_missing(rank)).is_some() {}
            if let Some(fault) = segment.control.failure() {
                return Err(fault);
            } else if missing.is_empty() {
                return Ok(());
            } else if watched.elapsed() >= LONGEST_NAP || deadline.is_over() {
                missing.retain(is_missing);
                // A lost rank is checked again, since it may leave the parent once it has joined
                // here.
                let lost = |rank: &Rank| (self.watch)(*rank).filter(|_| is_missing(rank));
                missing.iter().find_map(lost).map_or(Ok(()), Err)?;
                if !missing.is_empty() {
                    self.check(deadline, || missing.clone())?;
                }
                watched = Instant::now();
            }
            // A rank takes its place soon after its request, and does not wake the leader.
            if leader.serve(idle.nap(LONGEST_NAP)) {
                idle = Deadline::new(Duration::MAX);
            }
        }
    }

    fn follow(&self, name: Uuid, deadline: Deadline) -> Result<Segment, Error> {
        let segment = self.fetch(name, deadline)?;
        self.claim(&segment)?;
        let (control, doorbell) = (&segment.control, &segment.control.status(self.rank).doorbell);
        let missing = || {
            let ranks = self.near.iter().copied().filter(|&rank| is_missing(&segment, rank));
            Some(ranks.collect::<Vec<_>>())
                .filter(|all| !all.is_empty())
                .unwrap_or(vec![self.leader()])
        };
        loop {
            doorbell.arm();
            // This is read first, since the leader may mark the segment complete and exit at once.
            let is_leader_alive =
                os::is_listening(segment.control.status(self.leader()).endpoint());
            if control.is_complete().load(Acquire) {
                return Ok(segment);
            } else if let Some(fault) = control.failure() {
                return Err(fault);
            } else if !is_leader_alive {
                return Err(fail(&segment, self.leader_lost()));
            }
            self.check(deadline, missing).map_err(|fault| fail(&segment, fault))?;
            doorbell.sleep(deadline.left().min(SLICE));
        }
    }

    fn fetch(&self, name: Uuid, deadline: Deadline) -> Result<Segment, Error> {
        let attempt = format!("get shared memory from rank {}", self.leader());
        let system = |error| Error::system(self.rank, &attempt, error);
        let mut query = Query::new(name, self.rank).map_err(system)?;
        // The leader of an earlier try may not have closed yet.
        let is_given_up = |segment: &Segment| {
            let kind = segment.control.failure().map(|fault| fault.kind());
            matches!(kind, Some(ErrorKind::Timeout | ErrorKind::Aborted))
        };
        loop {
            let file = query.poll(deadline.nap(LONGEST_NAP)).map_err(system)?;
            match file.map(Segment::open).transpose().map_err(system)? {
                Some(segment) if !is_given_up(&segment) => return Ok(segment),
                _ => (self.watch)(self.leader()).map_or(Ok(()), Err)?,
            }
            if query.was_sent() && !os::is_listening(self.leader_process) && !os::is_listening(name)
            {
                return Err(self.leader_lost());
            }
            self.check(deadline, || vec![self.leader()])?;
        }
    }

    fn claim(&self, segment: &Segment) -> Result<(), Error> {
        os::endpoint()
            .map_err(|error| Error::system(self.rank, "start its control thread", error))
            .and_then(|endpoint| host::claim(segment, self.rank, self.size, endpoint))
            .map_err(|fault| fail(segment, fault))
    }

    /// Fails if this rank is to stop waiting for those that are `missing`.
    fn check(&self, deadline: Deadline, missing: impl Fn() -> Vec<Rank>) -> Result<(), Error> {
        if is_interrupted() {
            Err(interrupted(self.rank))
        } else if deadline.is_over() {
            Err(deadline.missed_by(&missing()))
        } else {
            Ok(())
        }
    }

    fn leader_lost(&self) -> Error {
        let message = format!("rank {} stopped taking ranks before all had joined", self.leader());
        Error::new(ErrorKind::PeerLost, self.leader(), message)
    }
}

fn is_missing(segment: &Segment, rank: Rank) -> bool {
    matches!(segment.control.status(rank).presence(), Presence::Absent | Presence::Joining)
}

fn wake_all(segment: &Segment) {
    // With this fence no sleeper misses the ring, so sleeps can be long.
    fence(SeqCst);
    segment.control.ring_all();
}

/// Publishes `fault`, and returns the first one published.
fn fail(segment: &Segment, fault: Error) -> Error {
    segment.control.report(&fault, 1);
    wake_all(segment);
    segment.control.failure().unwrap_or(fault)
}

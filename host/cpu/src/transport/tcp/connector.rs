//! One communicator's use of a station.

#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use oxccl_plan::Error;
use oxccl_shared::Rank;
use rustix::event::epoll::{self, EventFlags};
use uuid::Uuid;

use super::shutdown::{Audience, FAREWELL};

use super::communicators::DataSocket;
use super::event_loop::{EventLoop, Timer, Token};
use super::manager::ConnectionManager;
use super::protocol::{ControlMessage, Fate, Flow};
use crate::health::{Presence, RankStatus, Snapshot, StatusReport};
use crate::os::Descriptor;
use crate::os::connection::is_shortage;
use crate::transport::shm::Segment;

/// How long a rank that has closed a data connection gets to say why.
const EXPLANATION: Duration = Duration::from_millis(300);

/// The part that the station's thread works on.
#[derive(Debug)]
pub(super) struct StatusTable {
    segment: Arc<Segment>,
    pub rank: Rank,
    /// By rank, its number in the job.
    members: Box<[Rank]>,
    /// By rank, for those of other hosts. Each rank has its own, so that they have one writer.
    mirrors: Box<[Option<Box<RankStatus>>]>,
    /// By rank, for those that have died or vanished.
    fates: Box<[OnceLock<Fate>]>,
    /// Whether the first failure came from another host, whose rank then tells all.
    was_told: AtomicBool,
}

impl StatusTable {
    fn own(&self) -> &RankStatus {
        self.segment.status(self.rank)
    }

    fn rank_of(&self, job_rank: Rank) -> Option<usize> {
        self.members.iter().position(|&member| member == job_rank)
    }

    fn mirror_of(&self, job_rank: Rank) -> Option<&RankStatus> {
        self.mirrors[self.rank_of(job_rank)?].as_deref()
    }

    pub fn wake(&self) {
        self.own().doorbell.ring();
    }

    pub fn bulletin(&self) -> StatusReport {
        StatusReport::new(self.segment.control(), self.own())
    }

    pub fn post(&self, job_rank: Rank, bulletin: &StatusReport) {
        let (Some(mirror), board) = (self.mirror_of(job_rank), self.segment.control()) else {
            return;
        };
        let before = board.failed_at();
        bulletin.post(board, mirror);
        if board.failed_at() != before {
            self.was_told.fetch_or(mirror.presence() == Presence::Failed, Relaxed);
            self.segment.ring_all();
        }
        self.wake();
    }

    /// The log of this rank's messages to `job_rank`, if there have been any.
    pub fn send_log(&self, job_rank: Rank) -> Option<Box<Snapshot>> {
        let log = self.segment.send_log(self.rank, self.rank_of(job_rank)? as Rank).load();
        (log != Snapshot::default()).then(|| log.into())
    }

    pub fn post_send_log(&self, job_rank: Rank, log: &Snapshot) {
        if let Some(peer) = self.rank_of(job_rank).filter(|&peer| self.mirrors[peer].is_some()) {
            self.segment.send_log(peer as Rank, self.rank).store(log);
        }
    }

    pub fn set_dead(&self, job_rank: Rank) {
        self.mirror_of(job_rank).inspect(|mirror| mirror.set_dead());
        self.wake();
    }

    /// Notes that the rank's station has gone.
    pub fn set_gone(&self, job_rank: Rank, fate: Fate) {
        if let Some(rank) = self.rank_of(job_rank).filter(|_| fate != Fate::Closed) {
            self.fates[rank].get_or_init(|| fate);
        }
        self.set_dead(job_rank);
    }

    /// Gives up. The caller tells other hosts.
    pub fn fail(&self, fault: &Error) {
        self.segment.control().report(fault, self.own().finished() + 1);
        self.own().withdraw(Presence::Failed);
        self.segment.ring_all();
    }

    /// The ranks of other hosts that still take part, as the job numbers them, from the next rank
    /// round to the one before.
    pub fn remote(&self) -> impl DoubleEndedIterator<Item = Rank> {
        let size = self.members.len();
        (1..size).map(move |step| (self.rank as usize + step) % size).filter_map(|peer| {
            let mirror = self.mirrors[peer].as_ref()?;
            (mirror.presence() == Presence::Joined).then(|| self.members[peer])
        })
    }
}

/// How one rank reaches the ranks of its communicator that are on other hosts.
#[derive(Debug)]
pub(crate) struct TcpConnector {
    station: Arc<ConnectionManager>,
    id: Uuid,
    view: Arc<StatusTable>,
    /// By peer and line: 0 until the engine has the connection, then 1, and 2 once that has ended.
    stages: Box<[[AtomicU8; 3]]>,
    leave: Once,
    /// How long a host may be silent before it is given up.
    pub host_timeout: Duration,
}

impl TcpConnector {
    /// `members` gives each rank's number in the job, and `hosts` its host.
    pub fn open(
        station: Arc<ConnectionManager>,
        id: Uuid,
        segment: Arc<Segment>,
        rank: Rank,
        members: &[Rank],
        hosts: &[u32],
    ) -> Self {
        let mirror = || {
            // SAFETY: a member is all atomics, and valid as zeros.
            let mirror: Box<RankStatus> = unsafe { Box::new_zeroed().assume_init() };
            mirror.mirror();
            mirror
        };
        let mirrors =
            hosts.iter().map(|&host| (host != hosts[rank as usize]).then(mirror)).collect();
        let view = Arc::new(StatusTable {
            segment,
            rank,
            members: members.into(),
            mirrors,
            fates: hosts.iter().map(|_| OnceLock::new()).collect(),
            was_told: false.into(),
        });
        let host_timeout = station.shared.visit(|event_loop| {
            event_loop.communicators.open(id, &view);
            event_loop.watch(view.remote());
            event_loop.liveness.timeout
        });
        let stages = hosts.iter().map(|_| Default::default()).collect();
        Self { station, id, view, stages, leave: Once::new(), host_timeout }
    }

    fn visit<T>(&self, peer: Rank, action: impl FnOnce(&mut EventLoop, Rank) -> T) -> T {
        self.station.shared.visit(|event_loop| action(event_loop, self.view.members[peer as usize]))
    }

    /// The socket of a `line` to `peer`, if it has come. It is given out once. Whoever `sends`
    /// first dials, and the doorbell rings when there is news.
    pub(super) fn socket(
        &self,
        peer: Rank,
        line: Flow,
        sends: bool,
    ) -> io::Result<Option<Descriptor>> {
        let stage = &self.stages[peer as usize][line as usize];
        self.visit(peer, |event_loop, peer| {
            let address = event_loop.address(peer);
            let Some(slots) = event_loop.communicators.slots(self.id) else { return Ok(None) };
            let (slot, outcome) = match slots.remove(&(peer, line)) {
                None if !sends => return Ok(None),
                None => {
                    slots.insert((peer, line), DataSocket::Dialing);
                    event_loop.dial(peer, Some((self.id, line)), 1);
                    return Ok(None);
                }
                Some(DataSocket::Ready(socket)) => {
                    stage.store(1, Relaxed);
                    (DataSocket::Taken, Ok(Some(socket)))
                }
                Some(DataSocket::Failed(error)) => {
                    // A shortage is this rank's fault, and is known by its number.
                    let told = match error.raw_os_error().filter(|_| is_shortage(&error)) {
                        Some(number) => io::Error::from_raw_os_error(number),
                        None => io::Error::new(error.kind(), format!("{address}: {error}")),
                    };
                    (DataSocket::Failed(error), Err(told))
                }
                Some(slot) => (slot, Ok(None)),
            };
            slots.insert((peer, line), slot);
            outcome
        })
    }

    /// Whether this rank is about to sleep.
    pub(super) fn is_sleepy(&self) -> bool {
        self.view.own().doorbell.is_armed()
    }

    /// Has the doorbell rung once, when `socket` is ready for one of `events`.
    pub(super) fn watch(&self, socket: &Descriptor, events: EventFlags) {
        // If this fails, the sleep ends by its time limit.
        let _ = epoll::modify(
            &self.station.shared.poller,
            socket,
            Token::DATA.into(),
            events | EventFlags::ONESHOT,
        );
    }

    /// Notes that `peer` has closed a data connection.
    pub(super) fn hung_up(&self, peer: Rank, line: Flow) {
        self.stages[peer as usize][line as usize].store(2, Relaxed);
        self.visit(peer, |event_loop, peer| {
            event_loop.send(peer, &ControlMessage::Ask(self.id));
            event_loop.set_timer(EXPLANATION, Timer::HungUp(peer, self.id));
        });
    }

    /// Whether the `line` to `peer` has ended, if there has been one. Its end follows its last
    /// data.
    pub fn has_ended(&self, peer: Rank, line: Flow) -> Option<bool> {
        Some(self.stages[peer as usize][line as usize].load(Relaxed).checked_sub(1)? == 1)
    }

    /// How `peer` went, if it is known to have died or vanished.
    pub fn fate(&self, peer: Rank) -> Option<Fate> {
        self.view.fates[peer as usize].get().copied()
    }

    /// Where `peer` listens.
    pub fn address(&self, peer: Rank) -> SocketAddr {
        self.visit(peer, |event_loop, peer| event_loop.address(peer))
    }

    pub fn is_remote(&self, peer: Rank) -> bool {
        self.view.mirrors[peer as usize].is_some()
    }

    /// What is known of `peer`, if it is on another host.
    pub fn mirror(&self, peer: Rank) -> Option<&RankStatus> {
        self.view.mirrors[peer as usize].as_deref()
    }

    /// Sends this rank's last bulletin, once. A failure that is news goes to all.
    pub fn take_leave(&self) {
        self.leave.call_once(|| {
            let has_failed = self.view.own().presence() == Presence::Failed;
            let is_news = has_failed && !self.view.was_told.load(Relaxed);
            self.tell(if is_news { Audience::All } else { Audience::Neighbours }, Instant::now());
        });
    }

    /// Sends this rank's bulletin, and waits until it has gone out, or the farewell that `began` is
    /// over.
    pub fn tell(&self, audience: Audience, began: Instant) {
        let shared = &self.station.shared;
        let audience = shared.visit(|event_loop| event_loop.announce(self.id, audience, began));
        let is_unsent = |event_loop: &mut EventLoop| {
            audience
                .iter()
                .any(|&peer| event_loop.control(peer).is_some_and(|one| one.backlog() > 0))
        };
        let mut event_loop = shared.lock();
        event_loop.farewells += 1;
        let patience = FAREWELL.saturating_sub(began.elapsed());
        let waited = shared.progress.wait_timeout_while(event_loop, patience, is_unsent);
        waited.unwrap_or_else(PoisonError::into_inner).0.farewells -= 1;
    }

    /// Has `peer` send its bulletin here, and starts to watch the neighbours. It does not block.
    pub fn ask(&self, peer: Rank) {
        self.visit(peer, |event_loop, peer| {
            event_loop.send(peer, &ControlMessage::Ask(self.id));
            let neighbours = self.view.remote().take(Audience::Neighbours as usize);
            neighbours.for_each(|neighbour| event_loop.reach(neighbour));
        });
    }
}

impl Drop for TcpConnector {
    fn drop(&mut self) {
        if !self.station.is_inherited() {
            self.station.shared.visit(|event_loop| event_loop.communicators.close(self.id));
        }
    }
}

//! One communicator's use of a station.

#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use rustix::event::epoll::{self, EventFlags};
use uuid::Uuid;

use super::farewell::{Audience, FAREWELL};
use super::ledger::Slot;
use super::protocol::Message;
use super::switchboard::{Switchboard, Timer, Token};
use super::{Fate, Line, Station};
use crate::Error;
use crate::net::connection::is_shortage;
use crate::os::Descriptor;
use crate::shm::{Bulletin, Member, Presence, Segment, Snapshot};

/// How long a rank that has closed a data connection gets to say why.
const EXPLANATION: Duration = Duration::from_millis(300);

/// The part that the station's thread works on.
#[derive(Debug)]
pub(super) struct View {
    segment: Arc<Segment>,
    pub rank: Rank,
    /// By rank, its number in the job.
    members: Box<[Rank]>,
    /// By rank, for those of other hosts. Each rank has its own, so that they have one writer.
    mirrors: Box<[Option<Box<Member>>]>,
    /// By rank, for those that have died or vanished.
    fates: Box<[OnceLock<Fate>]>,
    /// Whether the first failure came from another host, whose rank then tells all.
    was_told: AtomicBool,
}

impl View {
    fn own(&self) -> &Member {
        self.segment.member(self.rank)
    }

    fn rank_of(&self, job_rank: Rank) -> Option<usize> {
        self.members.iter().position(|&member| member == job_rank)
    }

    fn mirror_of(&self, job_rank: Rank) -> Option<&Member> {
        self.mirrors[self.rank_of(job_rank)?].as_deref()
    }

    pub fn wake(&self) {
        self.own().bell.ring();
    }

    pub fn bulletin(&self) -> Bulletin {
        Bulletin::new(self.segment.board(), self.own())
    }

    pub fn post(&self, job_rank: Rank, bulletin: &Bulletin) {
        let (Some(mirror), board) = (self.mirror_of(job_rank), self.segment.board()) else {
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
        self.segment.board().report(fault, self.own().finished() + 1);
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
pub(crate) struct Group {
    station: Arc<Station>,
    id: Uuid,
    view: Arc<View>,
    /// By peer and line: 0 until the engine has the connection, then 1, and 2 once that has ended.
    stages: Box<[[AtomicU8; 3]]>,
    leave: Once,
    /// How long a host may be silent before it is given up.
    pub host_timeout: Duration,
}

impl Group {
    /// `members` gives each rank's number in the job, and `hosts` its host.
    pub fn open(
        station: Arc<Station>,
        id: Uuid,
        segment: Arc<Segment>,
        rank: Rank,
        members: &[Rank],
        hosts: &[u32],
    ) -> Self {
        let mirror = || {
            // SAFETY: a member is all atomics, and valid as zeros.
            let mirror: Box<Member> = unsafe { Box::new_zeroed().assume_init() };
            mirror.mirror();
            mirror
        };
        let mirrors =
            hosts.iter().map(|&host| (host != hosts[rank as usize]).then(mirror)).collect();
        let view = Arc::new(View {
            segment,
            rank,
            members: members.into(),
            mirrors,
            fates: hosts.iter().map(|_| OnceLock::new()).collect(),
            was_told: false.into(),
        });
        let host_timeout = station.shared.visit(|switchboard| {
            switchboard.ledger.open(id, &view);
            switchboard.watch(view.remote());
            switchboard.liveness.timeout
        });
        let stages = hosts.iter().map(|_| Default::default()).collect();
        Self { station, id, view, stages, leave: Once::new(), host_timeout }
    }

    fn visit<T>(&self, peer: Rank, action: impl FnOnce(&mut Switchboard, Rank) -> T) -> T {
        self.station
            .shared
            .visit(|switchboard| action(switchboard, self.view.members[peer as usize]))
    }

    /// The socket of a `line` to `peer`, if it has come. It is given out once. Whoever `sends`
    /// first dials, and the bell rings when there is news.
    pub(in crate::net) fn socket(
        &self,
        peer: Rank,
        line: Line,
        sends: bool,
    ) -> io::Result<Option<Descriptor>> {
        let stage = &self.stages[peer as usize][line as usize];
        self.visit(peer, |switchboard, peer| {
            let address = switchboard.address(peer);
            let Some(slots) = switchboard.ledger.slots(self.id) else { return Ok(None) };
            let (slot, outcome) = match slots.remove(&(peer, line)) {
                None if !sends => return Ok(None),
                None => {
                    slots.insert((peer, line), Slot::Dialing);
                    switchboard.dial(peer, Some((self.id, line)), 1);
                    return Ok(None);
                }
                Some(Slot::Ready(socket)) => {
                    stage.store(1, Relaxed);
                    (Slot::Taken, Ok(Some(socket)))
                }
                Some(Slot::Failed(error)) => {
                    // A shortage is this rank's fault, and is known by its number.
                    let told = match error.raw_os_error().filter(|_| is_shortage(&error)) {
                        Some(number) => io::Error::from_raw_os_error(number),
                        None => io::Error::new(error.kind(), format!("{address}: {error}")),
                    };
                    (Slot::Failed(error), Err(told))
                }
                Some(slot) => (slot, Ok(None)),
            };
            slots.insert((peer, line), slot);
            outcome
        })
    }

    /// Whether this rank is about to sleep.
    pub(in crate::net) fn is_sleepy(&self) -> bool {
        self.view.own().bell.is_armed()
    }

    /// Has the bell rung once, when `socket` is ready for one of `events`.
    pub(in crate::net) fn watch(&self, socket: &Descriptor, events: EventFlags) {
        // If this fails, the sleep ends by its time limit.
        let _ = epoll::modify(
            &self.station.shared.poller,
            socket,
            Token::DATA.into(),
            events | EventFlags::ONESHOT,
        );
    }

    /// Notes that `peer` has closed a data connection.
    pub(in crate::net) fn hung_up(&self, peer: Rank, line: Line) {
        self.stages[peer as usize][line as usize].store(2, Relaxed);
        self.visit(peer, |switchboard, peer| {
            switchboard.send(peer, &Message::Ask(self.id));
            switchboard.set_timer(EXPLANATION, Timer::HungUp(peer, self.id));
        });
    }

    /// Whether the `line` to `peer` has ended, if there has been one. Its end follows its last
    /// data.
    pub fn has_ended(&self, peer: Rank, line: Line) -> Option<bool> {
        Some(self.stages[peer as usize][line as usize].load(Relaxed).checked_sub(1)? == 1)
    }

    /// How `peer` went, if it is known to have died or vanished.
    pub fn fate(&self, peer: Rank) -> Option<Fate> {
        self.view.fates[peer as usize].get().copied()
    }

    /// Where `peer` listens.
    pub fn address(&self, peer: Rank) -> SocketAddr {
        self.visit(peer, |switchboard, peer| switchboard.address(peer))
    }

    pub fn is_remote(&self, peer: Rank) -> bool {
        self.view.mirrors[peer as usize].is_some()
    }

    /// What is known of `peer`, if it is on another host.
    pub fn mirror(&self, peer: Rank) -> Option<&Member> {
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
        let audience = shared.visit(|switchboard| switchboard.announce(self.id, audience, began));
        let is_unsent = |switchboard: &mut Switchboard| {
            audience
                .iter()
                .any(|&peer| switchboard.control(peer).is_some_and(|one| one.backlog() > 0))
        };
        let mut switchboard = shared.lock();
        switchboard.farewells += 1;
        let patience = FAREWELL.saturating_sub(began.elapsed());
        let waited = shared.progress.wait_timeout_while(switchboard, patience, is_unsent);
        waited.unwrap_or_else(PoisonError::into_inner).0.farewells -= 1;
    }

    /// Has `peer` send its bulletin here, and starts to watch the neighbours. It does not block.
    pub fn ask(&self, peer: Rank) {
        self.visit(peer, |switchboard, peer| {
            switchboard.send(peer, &Message::Ask(self.id));
            let neighbours = self.view.remote().take(Audience::Neighbours as usize);
            neighbours.for_each(|neighbour| switchboard.reach(neighbour));
        });
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.station.is_inherited() {
            self.station.shared.visit(|switchboard| switchboard.ledger.close(self.id));
        }
    }
}

//! The thread that ranks meet at.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use oxccl_shared::limits::MAX_RANKS;
use rustix::event::{PollFd, PollFlags};
use uuid::Uuid;

use super::protocol::{
    Failure, FromGuest, FromMaster, GUEST_BYTES, Hello, Key, Seat, Side, Welcome, is_same_user,
};
use super::{Door, Invitation, Venue};
use crate::net::connection::{self, Connection, MAX_STRANGERS};
use crate::net::{Network, address};
use crate::os::{self, Descriptor};
use crate::rendezvous::{LINGER, duplicate, late};
use crate::shm::VERSION;
use crate::{ErrorKind, Fault};

/// A master at work. Dropping it leaves it so, until all have met or their time is up.
#[derive(Debug)]
pub struct Master(pub(super) JoinHandle<Option<Box<Fault>>>);

impl Master {
    /// Starts to listen at `venue`. The first rank has `timeout` to come, and brings its own.
    pub fn open(venue: Venue<'_>, network: &Network, timeout: Duration) -> io::Result<Self> {
        let mut doors = venue.doors()?;
        let addresses: Vec<SocketAddr> = doors.iter().filter_map(|door| door.address).collect();
        if let Venue::Address(host, port) = venue
            && address::is_own_name(host, &addresses)
            && let outside = SocketAddr::new(network.own_address(None)?, port)
            && !addresses.contains(&outside)
        {
            doors.push(Door::at(outside));
        }
        // A name may also have addresses that are not this host's, or of a family that is off.
        let (mut listeners, mut complaint) = (Vec::new(), io::ErrorKind::AddrNotAvailable.into());
        for door in doors {
            let name = door.unix()?;
            let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
            let is_shut = || Connection::dial(&name).is_err_and(is_refused);
            let unix = os::take_over(timeout, || connection::listen(&name), is_shut)?;
            match door.address.map(|address| connection::listen(&address)).transpose() {
                Ok(tcp) => listeners.extend(tcp.into_iter().chain([unix])),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
                Err(error) => complaint = error,
            }
        }
        if listeners.is_empty() {
            return Err(complaint);
        }
        Self::start(listeners, Key::new(network, None), timeout)
    }

    /// Starts to listen on a free port, at the address by which this host reaches `landmark`.
    pub fn invite(
        landmark: Option<&str>,
        network: &Network,
        timeout: Duration,
    ) -> io::Result<(Self, Invitation)> {
        let address = SocketAddr::new(network.own_address(landmark)?, 0);
        let place = |error| io::Error::other(format!("{}: {error}", address.ip()));
        let tcp = connection::listen(&address).map_err(place)?;
        let address = connection::local_address(&tcp).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let unix = connection::listen(&Door::at(address).unix()?)?;
        let pass = Uuid::new_v4();
        let master = Self::start(vec![tcp, unix], Key::new(network, Some(pass)), timeout)?;
        Ok((master, Invitation { address, pass }))
    }

    fn start(listeners: Vec<Descriptor>, key: Key, timeout: Duration) -> io::Result<Self> {
        let (strangers, guests) = (VecDeque::new(), Vec::new());
        // However short the timeout, it is the first rank that says who has missed it.
        let deadline = Deadline::new(timeout.max(LINGER), timeout);
        let hall = Hall { listeners, key, strangers, guests, deadline, failure: None };
        os::spawn("oxccl-master", || hall.run()).map(Self)
    }

    /// Waits until it has told every rank how the meeting ended, and gives its failure if any.
    pub fn finish(self) -> Option<Box<Fault>> {
        self.0.join().ok()?
    }
}

#[derive(Clone, Copy)]
struct Deadline {
    set: Instant,
    patience: Duration,
    /// As the user gave it.
    timeout: Duration,
}

impl Deadline {
    fn new(patience: Duration, timeout: Duration) -> Self {
        Self { set: Instant::now(), patience, timeout }
    }

    fn left(self) -> Duration {
        self.patience.saturating_sub(self.set.elapsed())
    }
}

struct Admitted {
    connection: Connection,
    hello: Hello,
    seat: Option<Seat>,
}

struct Hall {
    /// None, once all have come.
    listeners: Vec<Descriptor>,
    key: Key,
    /// Those that have not answered their challenge, oldest first.
    strangers: VecDeque<(Connection, Uuid)>,
    guests: Vec<Admitted>,
    /// The earliest of the guests'.
    deadline: Deadline,
    failure: Option<Box<Fault>>,
}

impl Hall {
    fn run(mut self) -> Option<Box<Fault>> {
        if let Err(fault) = self.meet() {
            self.tell_all(|_| FromMaster::Failed(Failure::new(&fault)));
            // For the ranks still on their way. Its own waits for this, and is owed news of a death
            // within a second.
            let stay = match fault.kind {
                ErrorKind::Mismatch => LINGER,
                ErrorKind::PeerLost => LINGER / 2,
                _ => Duration::ZERO,
            };
            (self.deadline, self.failure) = (Deadline::new(stay, stay), Some(fault));
            self.drain();
            while !self.deadline.left().is_zero() && !self.listeners.is_empty() {
                let _ = self.turn();
            }
        }
        self.drain();
        self.failure
    }

    fn meet(&mut self) -> Result<(), Box<Fault>> {
        self.until_all(|_| true)?;
        // Before any rank returns, so that the port is free for its next communicator.
        (self.listeners, self.strangers) = Default::default();
        self.guests.sort_by_key(|guest| guest.hello.rank);
        let cards: Vec<_> = self.guests.iter().map(|guest| guest.hello.card).collect();
        let master =
            self.guests.iter().position(|guest| guest.hello.is_master).unwrap_or(0) as Rank;
        let reached =
            self.guests.iter().filter_map(|guest| connection::local_address(&guest.connection));
        let outside: Option<IpAddr> = reached.map(|at| at.ip()).find(|at| !at.is_loopback());
        let (key, token) = (self.key.clone(), Uuid::new_v4());
        self.tell_all(|hello| {
            let (proof, cards) = (key.prove(Side::Master, hello.nonce), cards.clone());
            FromMaster::Welcome(Welcome { proof, token, master, outside, cards })
        });

        self.until_all(|guest| guest.seat.is_some())?;
        let seats: Vec<Seat> = self.guests.iter().filter_map(|guest| guest.seat).collect();
        self.tell_all(|_| FromMaster::Seats(seats.clone()));
        Ok(())
    }

    /// Works until every rank has come, and `is_done`.
    fn until_all(&mut self, is_done: impl Fn(&Admitted) -> bool) -> Result<(), Box<Fault>> {
        loop {
            let mut missing =
                vec![true; self.guests.first().map_or(1, |first| first.hello.size as usize)];
            self.guests
                .iter()
                .for_each(|guest| missing[guest.hello.rank as usize] = !is_done(guest));
            let missing: Vec<Rank> =
                (0..).zip(missing).filter(|one| one.1).map(|one| one.0).collect();
            if missing.is_empty() {
                return Ok(());
            } else if self.deadline.left().is_zero() {
                return Err(late(&missing, self.deadline.timeout));
            }
            self.turn()?;
        }
    }

    /// This process's own ranks are told last, since it may exit once they know.
    fn tell_all(&mut self, message: impl Fn(&Hello) -> FromMaster) {
        let own = os::endpoint().ok();
        let mut guests: Vec<_> = self.guests.iter_mut().collect();
        guests.sort_by_key(|guest| Some(guest.hello.card.endpoint) == own);
        guests.into_iter().for_each(|guest| guest.connection.send(&message(&guest.hello)));
    }

    /// Lets the guests go, once their last messages have left.
    fn drain(&mut self) {
        let deadline = Deadline::new(LINGER, LINGER);
        for Admitted { mut connection, .. } in self.guests.drain(..) {
            while connection.backlog() > 0 && !deadline.left().is_zero() {
                connection::wait(&mut [PollFd::new(&connection, PollFlags::OUT)], deadline.left());
                connection.flush();
            }
        }
    }

    /// Waits for something to happen, and deals with it.
    fn turn(&mut self) -> Result<(), Box<Fault>> {
        let guests = self.guests.iter().map(|guest| guest.connection.interest());
        let mut sockets: Vec<_> = guests
            .chain(self.strangers.iter().map(|(connection, _)| connection.interest()))
            .chain(self.listeners.iter().map(|listener| PollFd::new(listener, PollFlags::IN)))
            .collect();
        connection::wait(&mut sockets, self.deadline.left());
        let ready: Vec<bool> = sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
        let mut ready = ready.into_iter();

        for guest in &mut self.guests {
            if ready.next() == Some(true) {
                guest.hear()?;
            }
        }
        let mut outcome = Ok(());
        for (mut connection, nonce) in std::mem::take(&mut self.strangers) {
            match if ready.next() == Some(true) {
                connection.receive(GUEST_BYTES)
            } else {
                Ok(None)
            } {
                Ok(None) => self.strangers.push_back((connection, nonce)),
                Ok(Some(FromGuest::Hello(hello))) => {
                    outcome = outcome.and(self.admit(connection, nonce, hello))
                }
                Ok(Some(_)) | Err(_) => {}
            }
        }
        outcome.and_then(|()| (0..self.listeners.len()).try_for_each(|door| self.challenge(door)))
    }

    fn challenge(&mut self, door: usize) -> Result<(), Box<Fault>> {
        match Connection::accept(&self.listeners[door]) {
            Ok(Some(mut connection)) => {
                let nonce = Uuid::new_v4();
                connection.send(&FromMaster::Challenge { version: VERSION, nonce });
                self.strangers.push_back((connection, nonce));
                self.strangers.drain(..self.strangers.len().saturating_sub(MAX_STRANGERS));
            }
            Err(error) if self.strangers.pop_front().is_none() => {
                let message = format!("the master could not accept a connection: {error}");
                return Err(Fault::new(ErrorKind::System, None, message));
            }
            Ok(None) | Err(_) => {}
        }
        Ok(())
    }

    fn admit(
        &mut self,
        mut connection: Connection,
        nonce: Uuid,
        hello: Hello,
    ) -> Result<(), Box<Fault>> {
        let is_vouched_for = match connection.peer_address() {
            Some(peer) => self.key.is_secret || !address::is_local(peer.ip()),
            None => is_same_user(&connection),
        };
        let is_valid = hello.rank < hello.size && hello.size <= MAX_RANKS;
        let refusal = match &self.failure {
            _ if !is_vouched_for => Some(FromMaster::WrongDoor),
            _ if !is_valid || !self.key.accepts(Side::Guest, nonce, &hello.proof) => {
                Some(FromMaster::Refused)
            }
            failure => failure.as_deref().map(Failure::new).map(FromMaster::Failed),
        };
        if let Some(refusal) = refusal {
            connection.send(&refusal);
            return Ok(());
        }
        if self.guests.is_empty() || hello.patience < self.deadline.left() {
            self.deadline = Deadline::new(hello.patience, hello.timeout);
        }
        let clash = self.guests.iter().find_map(|Admitted { hello: other, .. }| {
            let sizes = [other, &hello].map(|one| (one.rank, one.size));
            (other.size != hello.size)
                .then(|| Fault::mismatch("the communicator", "size", sizes[0], sizes[1]))
                .or_else(|| (other.rank == hello.rank).then(|| duplicate(hello.rank)))
        });
        self.guests.push(Admitted { connection, hello, seat: None });
        clash.map_or(Ok(()), Err)
    }
}

impl Admitted {
    fn hear(&mut self) -> Result<(), Box<Fault>> {
        self.connection.flush();
        match self.connection.receive(GUEST_BYTES) {
            Ok(None) => {}
            Ok(Some(FromGuest::Ready(seat))) => self.seat = Some(seat),
            Ok(Some(FromGuest::Failed(failure))) => return Err(failure.fault()),
            Ok(Some(FromGuest::Hello(_))) | Err(_) => {
                let rank = self.hello.rank;
                let message = format!("rank {rank} exited or was killed before all had joined");
                return Err(Fault::new(ErrorKind::PeerLost, rank, message));
            }
        }
        Ok(())
    }
}

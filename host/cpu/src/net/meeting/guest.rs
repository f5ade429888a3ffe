//! A rank's side of a meeting.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use uuid::Uuid;

use super::protocol::{
    Card, Failure, FromGuest, FromMaster, Hello, Key, MASTER_BYTES, Seat, Side, Welcome,
    is_same_user,
};
use super::{Door, Master, Venue};
use crate::monitor::Lineage;
use crate::net::connection::{self, Connection};
use crate::net::{Network, Station};
use crate::os::{self, Descriptor};
use crate::rendezvous::{self, LINGER};
use crate::shm::{Segment, VERSION};
use crate::{ErrorKind, Fault, Membership, Placing};

/// How long one of a master's addresses gets to answer, at first, before the next is tried.
const FIRST_TRY: Duration = Duration::from_secs(2);

/// Between tries, each of which may ask a name server or a store.
const FIRST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(500);

/// A rank that is about to join. `rank` is below `size`, which is within the limit.
#[derive(Debug)]
pub struct Guest<'a> {
    pub(super) rank: Rank,
    size: u32,
    pub(super) network: &'a Network,
    pub(super) timeout: Duration,
    pub(super) began: Instant,
}

/// Why one attempt to come in failed.
pub(super) enum Setback {
    /// A later one may succeed.
    Absent(io::Error),
    /// A master is there, but not this job's.
    Refused(&'static str),
    Fatal(Box<Fault>),
}

/// A guest that has been welcomed.
pub(super) struct Visit {
    connection: Connection,
    welcome: Welcome,
    door: Door,
}

impl<'a> Guest<'a> {
    /// Starts the clock.
    pub fn new(rank: Rank, size: u32, network: &'a Network, timeout: Duration) -> Self {
        Self { rank, size, network, timeout, began: Instant::now() }
    }

    /// Joins the ranks that meet at `venue`, and opens it if this one `is_master`.
    pub fn join(&self, venue: Venue<'_>, is_master: bool) -> Result<Membership, Box<Fault>> {
        let master = is_master.then(|| Master::open(venue, self.network, self.timeout)).transpose();
        let master = master.map_err(|error| match venue {
            Venue::Local(_) if error.kind() == io::ErrorKind::AddrInUse => {
                rendezvous::duplicate(self.rank)
            }
            _ => self.system(&format!("listen at {venue}"), error),
        })?;
        // An invitation is written only once its master listens.
        let is_open = is_master || venue.pass().is_some();
        self.attend(master, || {
            match self.enter(venue, is_master) {
                Err(Setback::Absent(error))
                    if is_open && error.kind() == io::ErrorKind::ConnectionRefused =>
                {
                    Err(Setback::Refused("has closed, or its process has ended"))
                }
                other => other,
            }
            .map_err(|setback| match setback {
                Setback::Refused(reason) => Setback::Fatal(Fault::new(
                    ErrorKind::Mismatch,
                    None,
                    format!("the master at {venue} {reason}"),
                )),
                other => other,
            })
        })
    }

    /// Tries to `enter` until time is up, and sees the meeting through.
    pub(super) fn attend(
        &self,
        master: Option<Master>,
        mut enter: impl FnMut() -> Result<Visit, Setback>,
    ) -> Result<Membership, Box<Fault>> {
        let visit = loop {
            let complaint = match enter() {
                Ok(visit) => break Ok(visit),
                Err(Setback::Fatal(fault)) => break Err(fault),
                Err(Setback::Absent(error)) => error.to_string(),
                Err(Setback::Refused(reason)) => format!("the one that was found {reason}"),
            };
            if self.left().is_zero() {
                let message =
                    format!("the master was not reached within {:?}: {complaint}", self.timeout);
                break Err(Fault::new(ErrorKind::Timeout, None, message));
            }
            std::thread::sleep(
                (self.began.elapsed() / 8).clamp(FIRST_NAP, LONGEST_NAP).min(self.left()),
            );
        };
        let outcome = visit.and_then(|visit| self.settle(visit));
        // A master that this rank never reached waits for others that may never come.
        if !outcome.as_ref().is_err_and(|fault| fault.kind == ErrorKind::System)
            && let Some(fault) = master.and_then(Master::finish)
            && fault.kind == ErrorKind::System
        {
            // It had no descriptor with which to tell even this rank.
            return Err(Fault::new(fault.kind, fault.rank.or(Some(self.rank)), fault.message));
        }
        outcome
    }

    pub(super) fn left(&self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    pub(super) fn system(&self, attempt: &str, error: io::Error) -> Box<Fault> {
        Fault::system(self.rank, attempt, error)
    }

    /// Tries each door once, and waits behind the first that opens until all ranks have come.
    pub(super) fn enter(&self, venue: Venue<'_>, is_master: bool) -> Result<Visit, Setback> {
        let absent = |error: io::Error| {
            Setback::Absent(io::Error::new(error.kind(), format!("{venue}: {error}")))
        };
        let endpoint = os::endpoint()
            .map_err(|e| Setback::Fatal(self.system("start its control thread", e)))?;
        let (mut connection, door, challenge) =
            self.knock(&venue.doors().map_err(absent)?).map_err(|setback| {
                if let Setback::Absent(error) = setback { absent(error) } else { setback }
            })?;
        let (key, nonce) = (Key::new(self.network, venue.pass()), Uuid::new_v4());
        let realm = [rustix::process::getuid().as_raw(), self.network.pretend_host(self.rank)];
        connection.send(&FromGuest::Hello(Hello {
            proof: key.prove(Side::Guest, challenge),
            nonce,
            rank: self.rank,
            size: self.size,
            is_master,
            card: Card { endpoint, realm },
            timeout: self.timeout,
            patience: self.left(),
        }));
        match hear(&mut connection, self.left().saturating_add(LINGER)) {
            Ok(FromMaster::Welcome(welcome))
                if key.accepts(Side::Master, nonce, &welcome.proof)
                    && welcome.cards.len() == self.size as usize
                    && welcome.master < self.size =>
            {
                Ok(Visit { connection, welcome, door })
            }
            Ok(FromMaster::Failed(failure)) => Err(Setback::Fatal(failure.fault())),
            Ok(FromMaster::WrongDoor) => {
                Err(absent(io::Error::other("it takes TCP from its own host only with a secret")))
            }
            Ok(_) => Err(Setback::Refused("belongs to another job, or has another secret")),
            // A master that has too many strangers drops some, so a second try tells.
            Err(error) => Err(match self.knock(&[door]) {
                Err(Setback::Absent(_)) if error.kind() != io::ErrorKind::TimedOut => {
                    let message =
                        format!("the master at {venue} stopped before this rank had joined");
                    Setback::Fatal(Fault::new(ErrorKind::PeerLost, None, message))
                }
                _ => absent(error),
            }),
        }
    }

    /// The first connection on which a master sends its challenge.
    fn knock(&self, doors: &[Door]) -> Result<(Connection, Door, Uuid), Setback> {
        let unix =
            doors.iter().map(|&door| (door, door.unix().and_then(|at| Connection::dial(&at))));
        let tcp = doors.iter().filter_map(|&door| Some((door, Connection::dial(&door.address?))));
        let mut complaint: Option<io::Error> = None;
        for (door, connection) in unix.chain(tcp) {
            let patience = FIRST_TRY.max(self.began.elapsed()).min(self.left().max(LINGER));
            match connection
                .and_then(|mut connection| Ok((hear(&mut connection, patience)?, connection)))
            {
                Ok((_, connection))
                    if connection::local_address(&connection).is_none()
                        && !is_same_user(&connection) =>
                {
                    return Err(Setback::Refused("belongs to another user"));
                }
                Ok((FromMaster::Challenge { version: VERSION, nonce }, connection)) => {
                    return Ok((connection, door, nonce));
                }
                Ok(_) => return Err(Setback::Refused("runs another version of oxccl")),
                Err(error) if connection::is_shortage(&error) => {
                    return Err(Setback::Fatal(self.system("open a socket", error)));
                }
                // Anything else says more than a refusal does.
                Err(error) => {
                    complaint = complaint
                        .filter(|old| old.kind() != io::ErrorKind::ConnectionRefused)
                        .or(Some(error));
                }
            }
        }
        Err(Setback::Absent(complaint.unwrap_or(io::ErrorKind::NotFound.into())))
    }

    fn settle(&self, Visit { connection, welcome, door }: Visit) -> Result<Membership, Box<Fault>> {
        let Welcome { token, master, outside, cards, .. } = welcome;
        let master_lost = |error: io::Error| {
            let kind = if error.kind() == io::ErrorKind::TimedOut {
                ErrorKind::Timeout
            } else {
                ErrorKind::PeerLost
            };
            Fault::new(kind, master, format!("the master stopped before all had joined: {error}"))
        };
        let route = connection::local_address(&connection).map(|source| source.ip());
        let own_door = door.address.map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip());
        let address =
            route.filter(|route| !route.is_loopback()).or(outside).or(route).unwrap_or(own_door);

        let connection = RefCell::new(connection);
        let watch = |_| match connection.borrow_mut().receive(MASTER_BYTES) {
            Ok(Some(FromMaster::Failed(failure))) => Some(failure.fault()),
            Ok(_) => None,
            Err(error) => Some(master_lost(error)),
        };
        let seated = self.sit(token, &cards, address, &watch);
        let mut connection = connection.into_inner();
        let (segment, seat, listener) =
            seated.inspect_err(|fault| connection.send(&FromGuest::Failed(Failure::new(fault))))?;
        connection.send(&FromGuest::Ready(seat));
        let seats =
            match hear(&mut connection, self.left().saturating_add(LINGER)).map_err(master_lost)? {
                FromMaster::Seats(seats) if seats.len() == cards.len() => seats,
                FromMaster::Failed(failure) => return Err(failure.fault()),
                _ => return Err(master_lost(io::ErrorKind::InvalidData.into())),
            };

        let addresses: Option<Vec<SocketAddr>> = seats.iter().map(|seat| seat.address).collect();
        let station = match (listener, addresses) {
            (Some(listener), Some(addresses)) => Some(
                Station::start(self.rank, token, listener, addresses)
                    .map_err(|error| self.system("start its network thread", error))?,
            ),
            (None, _) => None,
            (Some(_), None) => return Err(master_lost(io::ErrorKind::InvalidData.into())),
        };
        let processes = cards.iter().map(|card| card.endpoint).collect();
        let placing = Placing::new(
            Lineage::new(Uuid::new_v5(&token, b"job"), processes),
            seats.iter().map(|seat| (seat.leader, seat.cores.max(1))),
            master,
            station,
        );
        Ok(Membership::new(Uuid::nil(), segment.into(), self.rank, placing))
    }

    /// Shares a segment with the ranks that can, and listens if there are others.
    fn sit(
        &self,
        token: Uuid,
        cards: &[Card],
        address: IpAddr,
        watch: crate::Watch<'_>,
    ) -> Result<(Segment, Seat, Option<Descriptor>), Box<Fault>> {
        let realm = cards[self.rank as usize].realm;
        let is_near = |&rank: &Rank| {
            let card = cards[rank as usize];
            rank == self.rank || card.realm == realm && os::is_listening(card.endpoint)
        };
        let near: Vec<Rank> = (0..self.size).filter(is_near).collect();
        let listen = || {
            let chosen =
                self.network.chosen_address().map_err(|e| self.system("choose an address", e))?;
            let address = chosen.unwrap_or(address);
            connection::listen(&SocketAddr::new(address, 0))
                .map_err(|error| self.system(&format!("listen at {address}"), error))
        };
        let listener = (near.len() < cards.len()).then(listen).transpose()?;
        let segment =
            rendezvous::meet(token, self.rank, self.size, &near, self.left().max(LINGER), watch)?;
        let address = listener.as_ref().and_then(connection::local_address);
        let seat = Seat { leader: near[0], cores: segment.board().cores(), address };
        Ok((segment, seat, listener))
    }
}

fn hear(connection: &mut Connection, patience: Duration) -> io::Result<FromMaster> {
    connection.await_with(patience, |connection| connection.receive(MASTER_BYTES))
}

//! A rank's way to its master, until it is let in.

use std::io;
use std::time::Duration;

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;
use uuid::Uuid;

use super::address::Sockets;
use super::deadline::{Deadline, is_interrupted, wait_for};
use super::listeners::Listeners;
use super::master::Master;
use super::proof::{Prover, Secrets};
use super::protocol::{FromClient, FromMaster, Hello, JobDigests, MASTER_BYTES, Refusal};
use super::setup::Setup;
use super::{Address, LINGER, Membership, Network, duplicate, interrupted, key_file};
use crate::health::VERSION;
use crate::os;
use crate::os::connection::{self, Connection};

/// How long one of a master's addresses gets to answer, at first, before the next is tried.
const FIRST_TRY: Duration = Duration::from_secs(2);

/// The longest pause between tries, each of which may ask a name server or a store.
const LONGEST_NAP: Duration = Duration::from_millis(500);

/// A rank that is about to join. `rank` is below `size`, which is within the limit.
#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    pub(super) rank: Rank,
    pub(super) size: u32,
    pub(super) network: &'a Network,
    pub(super) deadline: Deadline,
}

/// Why one try to get in failed.
pub(super) enum Setback {
    /// No master answered, and a later try may succeed.
    Absent(io::Error),
    /// A master is there, but will not have this rank. The text goes on from "the master".
    Refused(String),
    Fatal(Error),
}

/// A connection on which a master has sent its challenge.
struct Challenged {
    connection: Connection,
    challenge: Uuid,
    is_own_user: bool,
}

impl<'a> Client<'a> {
    /// Starts the clock.
    pub fn new(rank: Rank, size: u32, network: &'a Network, timeout: Duration) -> Self {
        Self { rank, size, network, deadline: Deadline::new(timeout) }
    }

    /// Joins the ranks whose master is at `address`, and starts it if this one `is_master`.
    pub fn join(&self, address: Address<'_>, is_master: bool) -> Result<Membership, Error> {
        // An invitation is written only once its master listens.
        let is_open = is_master || matches!(address, Address::Invitation(_));
        let mut master = None;
        let outcome = self.retry(address.master(), || {
            // A new host's name may take a while to be known, even to itself.
            let sockets = address.sockets().map_err(|error| absent(address, error))?;
            if is_master && master.is_none() {
                master = Some(self.open(address, &sockets).map_err(Setback::Fatal)?);
            }
            let reason = match self.enter(address, &sockets, is_master) {
                Err(Setback::Absent(error))
                    if is_open && error.kind() == io::ErrorKind::ConnectionRefused =>
                {
                    "has closed, or its process has ended".into()
                }
                Err(Setback::Refused(reason)) => reason,
                other => return other,
            };
            let message = format!("the master at {address} {reason}");
            Err(Setback::Fatal(Error::new(ErrorKind::Mismatch, None, message)))
        });
        self.finish(master, outcome)
    }

    fn open(&self, address: Address<'_>, sockets: &Sockets) -> Result<Master, Error> {
        let Self { network, deadline, .. } = *self;
        Listeners::at(address, sockets, network, deadline.left())
            .and_then(|listeners| {
                Master::start(listeners, network, address, deadline.timeout, false)
            })
            .map_err(|error| match address {
                Address::Local(_) if error.kind() == io::ErrorKind::AddrInUse => {
                    duplicate(self.rank)
                }
                _ => self.system(&format!("listen at {address}"), error),
            })
    }

    /// Tries to `enter` until time is up. The `master`'s rank is given if it is known.
    pub(super) fn retry(
        &self,
        master: Option<Rank>,
        mut enter: impl FnMut() -> Result<Setup<'a>, Setback>,
    ) -> Result<Setup<'a>, Error> {
        loop {
            let complaint = match enter() {
                Ok(setup) => return Ok(setup),
                Err(_) if is_interrupted() => return Err(interrupted(self.rank)),
                Err(Setback::Fatal(fault)) => return Err(fault),
                Err(Setback::Absent(error)) => error.to_string(),
                Err(Setback::Refused(reason)) => format!("the one that was found {reason}"),
            };
            if self.deadline.is_over() {
                let timeout = self.deadline.timeout;
                let message = match master {
                    Some(rank) => format!(
                        "rank {rank} did not join within {timeout:?}, so the master was not reached"
                    ),
                    None => format!("the master was not reached within {timeout:?}: {complaint}"),
                };
                return Err(Error::new(ErrorKind::Timeout, master, message));
            }
            std::thread::sleep(self.deadline.nap(LONGEST_NAP));
        }
    }

    /// Takes a rank that has `entered` through the remaining rounds, and waits for its own `master`
    /// to end.
    pub(super) fn finish(
        &self,
        master: Option<Master>,
        entered: Result<Setup<'a>, Error>,
    ) -> Result<Membership, Error> {
        let outcome = entered.and_then(Setup::run);
        match master.and_then(|master| master.finish(outcome.as_ref().err())) {
            // The master may have had no descriptor with which to tell even this rank.
            Some(error) if error.kind() == ErrorKind::System => Err(Error::new(
                error.kind(),
                error.culprit().or(Some(self.rank)),
                error.to_string(),
            )),
            _ => outcome,
        }
    }

    pub(super) fn system(&self, attempt: &str, error: impl std::fmt::Display) -> Error {
        Error::system(self.rank, attempt, error)
    }

    /// Tries each of the `sockets` once, and waits at the first that answers until all ranks have
    /// come.
    pub(super) fn enter(
        &self,
        address: Address<'_>,
        sockets: &Sockets,
        is_master: bool,
    ) -> Result<Setup<'a>, Setback> {
        let fatal = |attempt, error| Setback::Fatal(self.system(attempt, error));
        let endpoint =
            os::endpoint().map_err(|error| fatal("start its control thread", error.to_string()))?;
        let Challenged { mut connection, challenge, is_own_user } = self.dial(address, sockets)?;
        let key = Secrets::new(self.network, address).key(is_own_user).map_err(|error| {
            let attempt = "get the secret that the ranks of other hosts and users need";
            fatal(attempt, format!("{error}; {}", key_file::advice()))
        })?;
        let hello = Hello {
            nonce: Uuid::new_v4(),
            job: JobDigests::new(self.network, address),
            rank: self.rank,
            size: self.size,
            is_master,
            endpoint,
            timeout: self.deadline.timeout,
            patience: self.deadline.left(),
        };
        let proof = key.prove(Prover::Client, challenge, &hello);
        connection.send(&FromClient::Hello(hello.clone(), proof));
        let deadline = Deadline::new(self.deadline.left().saturating_add(LINGER));
        match hear(&mut connection, deadline.left()) {
            Ok(FromMaster::Welcome(welcome))
                if key.accepts(Prover::Master, hello.nonce, &hello, &welcome.proof)
                    && welcome.master < self.size =>
            {
                let (client, master_addresses) = (Self { deadline, ..*self }, sockets.tcp.clone());
                Ok(Setup { client, connection, welcome, endpoint, master_addresses })
            }
            Ok(FromMaster::Failed(failure)) => Err(Setback::Fatal(failure)),
            Ok(FromMaster::Closing) => Err(absent(address, io::Error::other("it closed"))),
            Ok(FromMaster::Refused(refusal)) => Err(refused(refusal)),
            Ok(_) => Err(refused(Refusal::Secret)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                connection.send(&FromClient::Withdraw);
                Err(Setback::Fatal(interrupted(self.rank)))
            }
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(absent(address, error)),
            // A master that has too many strangers drops some, so a second dial tells whether it
            // is still there.
            Err(error) => Err(match self.dial(address, sockets) {
                Err(Setback::Absent(_)) => {
                    let message =
                        format!("the master at {address} stopped before this rank had joined");
                    Setback::Fatal(Error::new(ErrorKind::PeerLost, address.master(), message))
                }
                _ => absent(address, error),
            }),
        }
    }

    /// The first connection on which a master sends its challenge.
    fn dial(&self, address: Address<'_>, sockets: &Sockets) -> Result<Challenged, Setback> {
        // Another user's Unix socket could pass this rank's proof on to a master elsewhere, so such
        // a master is reached by TCP where it can be.
        let is_usable = |one: &Challenged| one.is_own_user || sockets.tcp.is_empty();
        let mut complaint = io::Error::from(io::ErrorKind::ConnectionRefused);
        let mut attempt = |dialed| match self.await_challenge(dialed) {
            Ok(challenged) => Ok(Some(challenged)),
            // Any other error tells the user more than a refused connection does.
            Err(Setback::Absent(error)) => {
                if complaint.kind() == io::ErrorKind::ConnectionRefused {
                    complaint = error;
                }
                Ok(None)
            }
            Err(setback) => Err(setback),
        };
        let mut by_tcp = None;
        // A master of this host may open between the first try of its Unix socket and that of TCP.
        for tcp in [&sockets.tcp[..], &[]] {
            for name in &sockets.unix {
                if let Some(challenged) = attempt(Connection::dial(name))?.filter(is_usable) {
                    return Ok(challenged);
                }
            }
            let mut answers = tcp.iter().filter_map(|at| attempt(Connection::dial(at)).transpose());
            match answers.next().transpose()? {
                None => break,
                challenged => by_tcp = challenged,
            }
        }
        by_tcp.ok_or_else(|| absent(address, complaint))
    }

    fn await_challenge(&self, dialed: io::Result<Connection>) -> Result<Challenged, Setback> {
        let patience = FIRST_TRY.max(self.deadline.elapsed()).min(self.deadline.left().max(LINGER));
        let heard = dialed.and_then(|mut connection| {
            let is_own_user = connection::local_address(&connection).is_none()
                && wait_for(&mut connection, patience, |one| os::is_from_own_user(&*one))?;
            Ok((hear(&mut connection, patience)?, connection, is_own_user))
        });
        match heard {
            Ok((FromMaster::Challenge { version: VERSION, nonce }, connection, is_own_user)) => {
                Ok(Challenged { connection, challenge: nonce, is_own_user })
            }
            Ok((FromMaster::Refused(refusal), ..)) => Err(refused(refusal)),
            Ok(_) => Err(Setback::Refused("runs another version of oxccl".into())),
            Err(error) if connection::is_shortage(&error) => {
                Err(Setback::Fatal(self.system("open a socket", error)))
            }
            Err(error) => Err(Setback::Absent(error)),
        }
    }
}

fn absent(address: Address<'_>, error: io::Error) -> Setback {
    Setback::Absent(io::Error::new(error.kind(), format!("{address}: {error}")))
}

fn refused(refusal: Refusal) -> Setback {
    Setback::Refused(match refusal {
        Refusal::Secret => format!("has another secret; {}", key_file::advice()),
        Refusal::Job => {
            "belongs to another job; if both are one job, give them the same OXCCL_JOB".into()
        }
        Refusal::Whitelist => "does not have this host in its HCCL_WHITELIST_FILE".into(),
    })
}

pub(super) fn hear(connection: &mut Connection, patience: Duration) -> io::Result<FromMaster> {
    wait_for(connection, patience, |connection| connection.receive(MASTER_BYTES))
}

//! What a master and its guests say to each other.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use oxccl_shared::Rank;
use rustix::net::sockopt::socket_peercred;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use uuid::Uuid;

use crate::net::Network;
use crate::net::connection::Connection;
use crate::{ErrorKind, Fault};

/// The longest message of a guest, and of a master.
pub(super) const GUEST_BYTES: usize = 2 << 10;
pub(super) const MASTER_BYTES: usize = 64 << 10;

/// The most of a fault's message that is passed on.
const FAULT_BYTES: usize = 1 << 10;

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum FromMaster {
    /// It stays first, with the version first, in every version.
    Challenge {
        version: u32,
        nonce: Uuid,
    },
    /// The guest's proof was wrong.
    Refused,
    /// The guest is on the master's host, and must come through the Unix socket.
    WrongDoor,
    Welcome(Welcome),
    /// By rank.
    Seats(Vec<Seat>),
    Failed(Failure),
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum FromGuest {
    Hello(Hello),
    Ready(Seat),
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Hello {
    pub proof: Proof,
    /// The guest's challenge to the master.
    pub nonce: Uuid,
    pub rank: Rank,
    pub size: u32,
    pub is_master: bool,
    pub card: Card,
    /// Its timeout, and how much of that is left.
    pub timeout: Duration,
    pub patience: Duration,
}

/// Two ranks share memory if their realms are the same, and each reaches the other's endpoint.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Card {
    pub endpoint: Uuid,
    /// The user, and the pretend host.
    pub realm: [u32; 2],
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Welcome {
    pub proof: Proof,
    pub token: Uuid,
    pub master: Rank,
    /// The address by which other hosts reached the master's.
    pub outside: Option<IpAddr>,
    /// By rank.
    pub cards: Vec<Card>,
}

/// Where a rank has ended up.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct Seat {
    /// The lowest rank of its host.
    pub leader: Rank,
    pub cores: u32,
    /// Where it listens, if there are other hosts.
    pub address: Option<SocketAddr>,
}

/// A [`Fault`] in transit.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Failure(u32, Option<Rank>, String);

impl Failure {
    pub fn new(Fault { kind, rank, message }: &Fault) -> Self {
        Self(*kind as u32, *rank, message[..message.floor_char_boundary(FAULT_BYTES)].into())
    }

    pub fn fault(self) -> Box<Fault> {
        Fault::new(ErrorKind::from_repr(self.0).unwrap_or(ErrorKind::System), self.1, self.2)
    }
}

pub(super) type Proof = [u8; 32];

/// Who gives a proof. Neither side's will do for the other.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Guest,
    Master,
}

/// What the ranks of a job know beforehand. It never crosses the network.
#[derive(Clone)]
pub(super) struct Key {
    mac: Hmac<Sha256>,
    /// Whether others cannot guess it.
    pub is_secret: bool,
}

impl Key {
    /// A `pass` tells jobs apart by itself, so with one the job's name does not count.
    pub fn new(network: &Network, pass: Option<Uuid>) -> Self {
        let job = pass.map_or_else(|| network.job.clone(), |pass| pass.to_string());
        let key = format!("{}:{job}{}", job.len(), network.secret);
        let mac = Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes keys of any length");
        Self { mac, is_secret: pass.is_some() || !network.secret.is_empty() }
    }

    fn digest(&self, side: Side, nonce: Uuid) -> Hmac<Sha256> {
        self.mac.clone().chain_update([side as u8]).chain_update(nonce)
    }

    pub fn prove(&self, side: Side, nonce: Uuid) -> Proof {
        self.digest(side, nonce).finalize().into_bytes().into()
    }

    pub fn accepts(&self, side: Side, nonce: Uuid, proof: &Proof) -> bool {
        self.digest(side, nonce).verify_slice(proof).is_ok()
    }
}

/// Whether the other end of a Unix connection is this user's.
pub(super) fn is_same_user(connection: &Connection) -> bool {
    socket_peercred(connection).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

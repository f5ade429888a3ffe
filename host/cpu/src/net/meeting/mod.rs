//! How ranks that may be on several hosts find each other.
//!
//! One process runs a [`Master`], and every rank, the master's own too, comes to it as a [`Guest`]:
//!
//! 1. The master sends a challenge. The guest answers it, and says who it is.
//! 2. When all have come, the master closes its doors, and sends the job's token and everyone's
//!    card.
//! 3. Each guest probes the others' endpoints, and shares a segment with those that it can reach.
//!    If that is not all of them it starts to listen.
//! 4. The master tells all where each one listens, and is not needed again.
//!
//! Guests on the master's host come through a Unix socket, so that the system vouches for their
//! user, and a job on one host sends nothing through the network.

#[cfg(test)]
mod fuzz;
mod guest;
mod invitation;
mod master;
mod protocol;
mod torch;

use std::io;
use std::net::SocketAddr;

pub use guest::Guest;
pub use invitation::{Invitation, Store};
pub use master::Master;
use rustix::net::SocketAddrUnix;
use uuid::Uuid;

use super::address;

/// Where a master is.
#[derive(Clone, Copy, Debug)]
pub enum Venue<'a> {
    /// At this host name or address, and port.
    Address(&'a str, u16),
    /// Where its invitation says.
    Invitation(&'a Invitation),
    /// On this host, under an id.
    Local(Uuid),
}

/// One way in: a name for guests on the master's host, and an address for others.
#[derive(Clone, Copy, Debug)]
struct Door {
    name: Uuid,
    address: Option<SocketAddr>,
}

impl Door {
    fn at(address: SocketAddr) -> Self {
        let name = Uuid::new_v5(&Uuid::nil(), address.to_string().as_bytes());
        Self { name, address: Some(address) }
    }

    fn unix(self) -> io::Result<SocketAddrUnix> {
        let name = format!("oxccl/master/{}", self.name.simple());
        Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
    }
}

impl Venue<'_> {
    fn doors(self) -> io::Result<Vec<Door>> {
        Ok(match self {
            Self::Address(host, port) => {
                address::resolve(host, port)?.into_iter().map(Door::at).collect()
            }
            Self::Invitation(invitation) => vec![Door::at(invitation.address)],
            Self::Local(name) => vec![Door { name, address: None }],
        })
    }

    /// A secret that comes with the venue.
    fn pass(self) -> Option<Uuid> {
        if let Self::Invitation(invitation) = self { Some(invitation.pass) } else { None }
    }
}

impl std::fmt::Display for Venue<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Address(host, port) => write!(f, "{host} port {port}"),
            Self::Invitation(Invitation { address, .. }) => {
                write!(f, "{} port {}", address.ip(), address.port())
            }
            Self::Local(_) => f.write_str("this host"),
        }
    }
}

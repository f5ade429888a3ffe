//! How ranks find each other, and form a communicator.
//!
//! There is one protocol, and several ways to find its *master*: an id on this host, an address
//! and port, an [`Invitation`], or a [`Store`] that holds one. Every rank, the master's own too,
//! connects to it as a [`Client`]:
//!
//! 1. The master sends a challenge. The client answers it, and says which rank it is.
//! 2. When all have come, the master closes its listeners, and sends the job's token.
//! 3. The ranks that can share memory elect one to make their segment. Each reports which it got.
//! 4. If there are several segments, and so several hosts, each rank starts to listen for TCP.
//! 5. The master sends everyone's host and address, and is not needed again.
//!
//! A rank sends and receives a fixed number of messages, so the job's cost is linear in its size.
//! The master's own user comes through a Unix socket, on which the system vouches for it, so a job
//! on one host needs neither a secret nor the network. Anyone else proves a secret.
//!
//! A sub-communicator inherits all that the master would tell it, so `subgroup` makes only step 3,
//! with the lowest rank of each host as its leader. The threads of `Membership::all` need only the
//! segment. Every way ends in `Membership::new`.

mod address;
mod admission;
mod client;
mod deadline;
#[cfg(test)]
mod fuzz;
mod host;
mod invitation;
mod key_file;
mod listeners;
mod master;
mod membership;
mod network;
mod proof;
mod protocol;
mod setup;
mod subgroup;
mod torch;

use std::time::Duration;

pub use address::Address;
pub use client::Client;
pub use deadline::Interrupt;
pub use invitation::{Invitation, Store};
pub use membership::{HostMapping, Membership};
pub use network::Network;
use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;

/// How long a master or leader stays after a mismatch, so that ranks that come later learn of it
/// too. It is also how long past its timeout a rank waits to be told who was late.
const LINGER: Duration = Duration::from_secs(1);

fn duplicate(rank: Rank) -> Error {
    Error::new(ErrorKind::Mismatch, rank, format!("two ranks claim to be rank {rank}"))
}

fn interrupted(rank: Rank) -> Error {
    Error::new(ErrorKind::Aborted, rank, format!("rank {rank} was interrupted as it joined"))
}

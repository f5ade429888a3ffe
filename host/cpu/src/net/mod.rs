//! Ranks on several hosts.
//!
//! - `meeting`: ranks meet at a master, find out which of them share memory, and learn where the
//!   others listen.
//! - `station`: a rank's listener and thread. It opens connections on first use, and carries the
//!   bulletins by which ranks learn of each other's calls and failures.
//! - `wire`: the frames of data on one connection, which the engine reads and writes itself.

pub(crate) mod address;
pub(crate) mod connection;
mod meeting;
#[cfg(test)]
pub(crate) mod mutation;
mod station;
mod tcp;
mod wire;

pub use address::{Interfaces, Network};
pub use meeting::{Guest, Invitation, Master, Store, Venue};
pub(crate) use station::{Audience, Fate, Group, Line, Station};
pub(crate) use wire::Wires;

//! Ranks on several hosts.
//!
//! - `address`: which addresses and ports a rank uses, and which hosts it admits.
//! - `station`: a rank's listener and thread. It opens connections on first use, and carries the
//!   bulletins by which ranks learn of each other's calls and failures.
//! - `wire`: the frames of data on one connection, which the engine reads and writes itself.

pub(crate) mod address;
pub(crate) mod connection;
#[cfg(test)]
pub(crate) mod mutation;
mod station;
mod tcp;
mod wire;

pub use address::Network;
pub(crate) use station::{Audience, Fate, Group, Line, Station};
pub(crate) use wire::Wires;

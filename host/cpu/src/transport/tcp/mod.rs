//! The transport between hosts.

mod communicators;
mod connector;
mod event_loop;
#[cfg(test)]
mod fuzz;
mod inbox;
mod linger;
mod liveness;
mod manager;
mod outbox;
mod protocol;
mod shutdown;
mod socket;
mod transport;

pub(crate) use connector::TcpConnector;
pub(crate) use manager::ConnectionManager;
pub(crate) use protocol::{Fate, Flow};
pub(crate) use shutdown::Audience;
pub(crate) use transport::Wires;

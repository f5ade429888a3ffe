//! The transport between hosts, and the control plane that runs beside any such transport.
//!
//! Each rank has one [`ConnectionManager`], a listener and a thread that all the communicators of
//! its job share. It opens two kinds of connection, each on first use:
//!
//! - A *data* connection belongs to one communicator. Once both ends have agreed on it, the manager
//!   hands it to that communicator's transport, and only wakes the rank when it is ready.
//! - A *control* connection joins two managers, and carries status reports and news of deaths.
//!
//! No data passes through a third rank, so any rank may leave at any time.

mod communicators;
mod connector;
mod event_loop;
#[cfg(test)]
mod fuzz;
mod inbox;
mod liveness;
mod manager;
mod outbox;
mod protocol;
mod shutdown;
mod socket;
mod transport;

pub(crate) use connector::TcpConnector;
pub(crate) use manager::{ConnectionManager, JobAddresses};

//! The memory that a communicator's ranks share.

mod bell;
mod board;
mod channel;
mod segment;

pub(crate) use board::{Member, Presence};
pub(crate) use channel::{Cargo, Channel, Envelope, Flag};
pub use segment::Traffic;
pub(crate) use segment::{Plane, Segment};

/// A value on cache lines of its own. Processors fetch lines in pairs, hence 128 bytes.
#[derive(Debug)]
#[repr(C, align(128))]
struct Apart<T>(T);

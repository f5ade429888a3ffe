//! The memory that a communicator's ranks share.

mod bell;
mod board;
mod bulletin;
mod channel;
mod excuse;
mod line;
mod member;
#[cfg(test)]
mod model;
mod overflow;
mod parcels;
mod segment;
mod send_log;
pub(crate) mod sync;

pub(crate) use board::Board;
pub(crate) use bulletin::Bulletin;
pub(crate) use channel::{Cargo, Channel, Envelope, Flag};
pub(crate) use member::{HISTORY, Member, Message, Presence, Wait};
pub(crate) use overflow::{Pool, Reader, SHORT_BYTES, SHORT_MESSAGES, Spilled};
pub(crate) use oxccl_plan::Traffic;
pub(crate) use parcels::{Parcel, Parcels};
pub(crate) use segment::{Plane, Segment, VERSION};
pub(crate) use send_log::{SendLog, Snapshot};

/// A value on cache lines of its own. Processors fetch lines in pairs, hence 128 bytes.
#[derive(Debug)]
#[repr(C, align(128))]
struct Apart<T>(T);

//! The transport between the ranks of one host, through a memory file that they all map.
//!
//! A header carries its payload inline, or says where the receiver can read it: in the sender's
//! staging buffer, in an eager buffer that passes to the receiver, or in the sender's library
//! memory.

mod channel;
mod eager;
mod line;
mod overflow;
mod segment;
mod transport;

pub(crate) use segment::{Plane, Segment};
pub(crate) use transport::{Overflow, ShmTransport, open_transports};

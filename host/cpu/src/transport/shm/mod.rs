//! The transport between the ranks of one host.

mod channel;
mod eager;
mod line;
mod overflow;
mod peer_arenas;
mod segment;
mod transport;

pub(crate) use channel::{ChannelHeader, ChannelPayload, Envelope};
pub(crate) use overflow::{Pool, Reader, SHORT_BYTES, SHORT_MESSAGES, Spilled};
pub(crate) use peer_arenas::PeerArenas;
pub(crate) use segment::{Plane, Segment, VERSION};
pub(crate) use transport::ShmTransport;

//! What ranks say to each other over TCP.

use oxccl_plan::CallSignature;
use oxccl_shared::Rank;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::health::{Fate, Flow, Snapshot, StatusReport};
use crate::transport::Envelope;

/// The longest first message of a connection, and the longest later one.
pub(super) const GREETING_BYTES: usize = 128;
pub(super) const MESSAGE_BYTES: usize = 4 << 10;

/// The first message of whoever dials.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Greeting {
    pub token: Uuid,
    pub from: Rank,
    pub to: Rank,
    /// For a data connection: its communicator, and what it is to the dialer.
    pub data: Option<(Uuid, Flow)>,
}

impl Flow {
    /// What this connection is to its other end.
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Collectives => Self::Collectives,
            Self::Outbound => Self::Inbound,
            Self::Inbound => Self::Outbound,
        }
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum ControlMessage {
    /// The answer to a greeting. On a data connection, frames follow it.
    Accepted,
    /// The other answer: the two have dialed each other, or the communicator is gone.
    Declined,
    /// Asks for the peer's status in a communicator.
    Ask(Uuid),
    /// A rank's status in a communicator. An answer also has the log of its messages to the asker.
    Status(Uuid, Box<StatusReport>, Option<Box<Snapshot>>),
    /// The connection ends, but its rank does not.
    Goodbye,
    /// The rank has left all its communicators, and its connections are about to end.
    Closing,
    /// A third rank has gone.
    Lost(Rank, Fate),
}

/// The start of a frame on a data connection. It is little-endian, as are the elements after it.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(super) struct FrameHeader {
    label: u64,
    signature: u64,
    count: u64,
    /// The length of the payload.
    pub bytes: u64,
}

impl FrameHeader {
    pub fn new(Envelope { label, signature, count }: Envelope, bytes: u64) -> Self {
        Self { label: label.into(), signature: signature.0, count, bytes }
    }

    /// `None` if no rank would have sent this header.
    pub fn envelope(self) -> Option<Envelope> {
        let (label, signature) = (self.label.try_into().ok()?, CallSignature(self.signature));
        Some(Envelope { label, signature, count: self.count })
    }
}

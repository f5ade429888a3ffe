//! What stations say to each other.

use oxccl_shared::Rank;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::health::Snapshot;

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

/// One of the data connections between two ranks of a communicator.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub(crate) enum Flow {
    /// Both ways, so that data carries the acknowledgements.
    Collectives,
    /// Messages have a connection each way. Data that came to a sender after its exit would reset
    /// the connection, and so lose what it had sent.
    Outbound,
    Inbound,
}

impl Flow {
    /// What it is to the other end.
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
    /// Asks for the bulletin of a communicator.
    Ask(Uuid),
    StatusReport(Uuid, Vec<u8>),
    /// Goes before the bulletin that was asked for: the log of the messages for the asker.
    SendLog(Uuid, Box<Snapshot>),
    /// The connection ends, but its station does not.
    Goodbye,
    /// The station is about to end, and its rank has left all its communicators.
    Closing,
    /// News of a third rank.
    Lost(Rank, Fate),
}

/// How a rank's station has gone.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Fate {
    /// It closed, or it was gone before this station could see how.
    Closed,
    /// Its process ended with the station open.
    Died,
    /// Its host has been silent for the host timeout.
    Vanished,
}

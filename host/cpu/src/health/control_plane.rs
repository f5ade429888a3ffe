//! How status reports travel between hosts.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use oxccl_shared::limits::MAX_RANKS;

/// Carries one rank's [`StatusReport`](super::StatusReport)s to other hosts, and keeps the mirrors
/// in its [`StatusTable`](super::StatusTable) up to date. It carries none of the user's data.
pub(crate) trait ControlPlane: Debug + Send + Sync {
    /// Asks `peer` for a report. It does not block.
    fn request_report(&self, peer: Rank);

    /// Sends this rank's report, and waits for it to go out until a short while after `began`.
    fn send_report(&self, audience: Recipients, began: Instant);

    /// How long a host may be silent before it is given up.
    fn host_timeout(&self) -> Duration;

    /// Where `peer` listens.
    fn address(&self, peer: Rank) -> SocketAddr;
}

/// How many of the nearest ranks on other hosts are sent a report, beside those to which a
/// connection is open. The rest get it if they ask in time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Recipients {
    /// The ranks that watch this one.
    Neighbours = 8,
    /// As many as all ranks can dial at once, and still have descriptors to recover with.
    Wide = 64,
    All = MAX_RANKS as isize,
}

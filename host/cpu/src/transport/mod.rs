//! How data crosses between two ranks.
//!
//! A rank has a [`Transport`] to each peer for each kind of [`Traffic`]: that of `shm` on its own
//! host, and that of `tcp` to other hosts. The interpreter is generic over the trait, so a call
//! that stays on one host is compiled for shared memory alone.
//!
//! Another way between hosts, such as RDMA, is a folder here that implements [`NetworkTransport`]
//! and [`Connector`], and a line of [`connector`].

mod buffer;
pub(crate) mod shm;
mod stop;
pub(crate) mod tcp;

pub(crate) use buffer::SendBuffer;
pub(crate) use stop::{Effort, Stop, WrongHeader, spin};

use std::fmt::Debug;
use std::sync::Arc;

use oxccl_plan::{CallSignature, CheckedCall, Traffic};
use oxccl_shared::{Capabilities, Rank};

use crate::os::ArenaOffset;

/// The longest message that counts as short.
pub(crate) const SHORT_BYTES: usize = 2 << 10;

/// Every transport has room for this many short messages that have not been received, from one rank
/// to all its peers together.
pub(crate) const SHORT_MESSAGES: usize = 1024;

/// The part of a header that says which call it belongs to. Both ends must have the same.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Envelope {
    /// A hash of the collectives before this one, or a message's tag.
    pub label: u32,
    pub signature: CallSignature,
    pub count: u64,
}

impl Envelope {
    /// The envelope of a send or a receive.
    pub fn of(call: &CheckedCall) -> Self {
        Self { label: call.tag, signature: call.signature(), count: call.count }
    }
}

/// Where the payload of a header is when that is posted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    /// It is copied into the header. With no bytes, the payload is in the staging slot that the
    /// receiver's plan names, or has been [gathered](NetworkTransport::gather).
    Inline(SendBuffer),
    /// At this address in the sender's staging buffer.
    Staged(*const u8),
    /// In the sender's library memory, where the receiver reads it.
    ZeroCopy(ArenaOffset),
}

/// A header that is to be posted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Departure {
    pub envelope: Envelope,
    pub source: Source,
    /// How far this rank has shifted its staging buffer for the call.
    pub skew: u8,
}

/// What a header that has been taken says of its payload.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arrival {
    /// Where the payload can be read, or null if it comes by [`NetworkTransport::read`].
    pub payload: *mut u8,
    /// How far the sender has shifted its staging buffer for this call.
    pub skew: u8,
    /// Whether the payload is the sender's own buffer, which it takes back if it gives up.
    pub is_zero_copy: bool,
}

/// One rank's end of a channel to one peer. Headers cross it in order.
///
/// No method blocks. Each looks up to `spins` more times for what it needs, and then gives
/// [`Stop::Blocked`]; the same call can be made again later. A transport sees to it that the rank's
/// doorbell rings when there is news.
pub(crate) trait Transport: Debug {
    /// Sends a header. It becomes the one that [`reclaim`](Self::reclaim) waits on for `bank`.
    fn post(&mut self, header: Departure, bank: Option<u8>, spins: u32) -> Result<(), Stop>;

    /// The envelope of the peer's next header, which stays the next.
    fn peek(&mut self) -> Result<Envelope, Stop>;

    /// Takes the peer's next header. It is an error if that is not the one `expected`.
    fn take(&mut self, expected: Envelope, spins: u32) -> Result<Arrival, Stop>;

    /// Tells the peer that the payload of the header last taken has been read.
    fn release(&mut self);

    /// Waits until none of the caller's memory is needed for the header last posted for `bank`.
    fn reclaim(&mut self, bank: u8, spins: u32) -> Result<(), Stop>;
}

/// A transport to another host. Its payloads follow their headers in *frames*, which are written
/// and read from front to back.
pub(crate) trait NetworkTransport: Transport {
    /// What the kernel may ask of this channel. That includes `FRAMED`.
    fn capabilities(&self) -> Capabilities;

    /// Adds `data` to the payload of the next header posted.
    fn gather(&mut self, data: SendBuffer);

    /// The next `bytes` of the payload of the header last taken.
    fn read(&mut self, bytes: usize) -> Result<&[u8], Stop>;

    /// As [`read`](Self::read), with no copy in between. After a stop it must be given the same
    /// `target` again.
    fn read_into(&mut self, target: &mut [u8]) -> Result<(), Stop>;

    /// Goes on sending the frames that have been posted. It is blocked while any is left.
    fn flush(&mut self) -> Result<(), Stop>;

    /// Whether any bytes have come or gone since this was last asked.
    fn has_moved(&mut self) -> bool;

    /// Ends the traffic, and says whether the peer's host has all that was reclaimed, or never
    /// will. It is called until it gives true or the rank's timeout is over.
    fn try_close(&mut self) -> bool;
}

/// The bank of a frame that offers no data. The kernel's own banks are 0 and 1.
pub(crate) const NO_BANK: u8 = 2;

/// Picks what carries a communicator's data between hosts. Its status reports always go by `tcp`.
///
/// `tcp` has the job's settings to pick by, and can ring the rank's doorbell for any descriptor.
/// Another transport swaps its addresses and memory keys with a peer over a channel of `tcp`, on
/// first use, and a failure to connect is then that call's [`Stop::Failed`].
pub(crate) fn connector(tcp: Arc<tcp::TcpConnector>) -> Arc<dyn Connector> {
    tcp
}

/// Makes one rank's transports to the ranks that its communicator has on other hosts.
pub(crate) trait Connector: Debug + Send + Sync {
    /// It is called for every such peer as the communicator is made, so the transport should take
    /// the system's resources only on first use.
    fn connect(self: Arc<Self>, peer: Rank, traffic: Traffic) -> Box<dyn NetworkTransport>;
}

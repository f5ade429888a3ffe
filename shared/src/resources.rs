//! The description of what a communicator owns.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::header::pin_layout;
use crate::{RecordHeader, Status};

/// One rank's lanes, channels and staging buffer. Made once, and named by every
/// [`OpParam`](crate::OpParam).
///
/// The tail holds a thread handle (`u64`) a lane, then a [`Channel`] a rank for each rail up to the
/// last in use: the usual channels, those of a second fabric, and those of messages to a lower
/// rank. Where all channels are alike and need no handles, the tail may be left out.
#[derive(Clone, Copy, Debug, Eq, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq)]
#[repr(C)]
pub struct ResourceContext {
    /// See [`ResourceContext::header`].
    pub header: RecordHeader,
    /// Where this rank's staging buffer (HCCL's CCL buffer) starts.
    pub staging: u64,
    /// The staging buffer's length, the same on all ranks.
    pub staging_bytes: u64,
    /// The most bytes that travel with a header, given [`Capabilities::INLINE`].
    pub inline_bytes: u64,
    /// In-order task queues that run side by side: HCOMM's threads.
    pub lanes: u32,
    /// What all channels of all ranks can do.
    pub capabilities: Capabilities,
}

pin_layout!(ResourceContext, size 48, align 8, {
    header @ 0, staging @ 16, staging_bytes @ 24, inline_bytes @ 32, lanes @ 40, capabilities @ 44,
});

impl ResourceContext {
    /// The header of a record with `tail_bytes` after it.
    pub const fn header(tail_bytes: u64) -> RecordHeader {
        RecordHeader { magic: u32::from_le_bytes(*b"OXRC"), version: 1, tail_bytes }
    }

    /// Starts a context with no tail: one lane, nothing inline, and a staging buffer at address 0.
    pub const fn new(staging_bytes: u64, capabilities: Capabilities) -> Self {
        let header = Self::header(0);
        Self { header, staging: 0, staging_bytes, inline_bytes: 0, lanes: 1, capabilities }
    }

    /// The same context, with its staging buffer at `address`.
    #[must_use]
    pub const fn at(self, address: u64) -> Self {
        Self { staging: address, ..self }
    }

    /// The same context, whose headers carry payloads of up to `inline_bytes`.
    #[must_use]
    pub const fn with_inline(self, inline_bytes: u64) -> Self {
        Self { inline_bytes, ..self }
    }

    /// The same context, with `lanes` that need no handles.
    #[must_use]
    pub const fn with_lanes(self, lanes: u32) -> Self {
        Self { lanes, ..self }
    }

    /// The words of the context and its tail. It gets a lane a thread, and loses any capability
    /// that one of the channels lacks. A channel with none stands for a peer with no link.
    pub fn with_tail<W: FromIterator<u64>>(self, threads: &[u64], channels: &[Channel]) -> W {
        let linked = channels.iter().map(|it| it.capabilities).filter(|it| !it.is_empty());
        let context = Self {
            header: Self::header((size_of_val(threads) + size_of_val(channels)) as u64),
            lanes: threads.len() as u32,
            capabilities: linked.fold(self.capabilities, Capabilities::intersection),
            ..self
        };
        let parts = [context.as_bytes(), threads.as_bytes(), channels.as_bytes()];
        parts.iter().flat_map(|part| part.as_chunks().0).copied().map(u64::from_ne_bytes).collect()
    }
}

/// What a channel can do, beyond copying between the staging buffers at its two ends.
#[derive(
    Clone, Copy, Debug, Default, Eq, PartialEq, FromBytes, Immutable, IntoBytes, KnownLayout,
)]
#[repr(transparent)]
pub struct Capabilities(u32);

bitflags! {
    impl Capabilities: u32 {
        /// The local end of a transfer may be any memory. RoCE lacks this.
        const ANY_LOCAL = 1;
        /// A read can reduce into its target. RoCE lacks this.
        const READ_REDUCE = 1 << 1;
        /// A move is one pass over all its operands, so a target may also be any of the sources.
        const FUSED = 1 << 2;
        /// A message's header can carry a payload, and the channel queues such headers.
        const INLINE = 1 << 3;
        /// A header can point into a mapped buffer, which the peer then reads in place.
        const DIRECT = 1 << 4;
        /// The peer's memory is out of reach, so data of any length follows its header on the wire,
        /// as a frame: TCP. Needs `FUSED`.
        const FRAMED = 1 << 5;
        /// A transfer's task only posts it, and nothing tells when a read has ended: RoCE. So data
        /// is written, and a write has ended once the peer has had the record that follows it.
        const POSTED = 1 << 6;
        /// Transfers and records share one queue, in the order in which they are given. So two
        /// lanes must not use the channel side by side: UB and RoCE.
        const ORDERED = 1 << 7;
    }
}

impl Capabilities {
    /// Those of a card's bus: HCCS or UB.
    pub const BUS: Self = Self::ANY_LOCAL.union(Self::READ_REDUCE);

    /// Those of a channel through a CPU's shared memory.
    pub const SHARED_MEMORY: Self =
        Self::BUS.union(Self::FUSED).union(Self::INLINE).union(Self::DIRECT);

    /// Those of a TCP connection between CPUs.
    pub const TCP: Self = Self::BUS.union(Self::FUSED).union(Self::FRAMED);
}

/// The connection to one peer. The entry for a rank's own number is unused.
#[derive(Clone, Copy, Debug, Eq, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq)]
#[repr(C)]
pub struct Channel {
    /// The platform's handle for the channel.
    pub handle: u64,
    /// Where the peer's staging buffer starts, as this channel addresses it.
    pub staging: u64,
    /// What the channel can do, which is the same at both ends.
    pub capabilities: Capabilities,
    /// 0.
    pub reserved: u32,
}

pin_layout!(Channel, size 24, align 8, { handle @ 0, staging @ 8, capabilities @ 16, reserved @ 20 });

impl Channel {
    /// The channel called `handle`, which reaches the peer's staging buffer at `staging`.
    pub const fn new(handle: u64, staging: u64, capabilities: Capabilities) -> Self {
        Self { handle, staging, capabilities, reserved: 0 }
    }
}

/// A [`ResourceContext`] and its tail, viewed where they lie.
#[derive(Clone, Copy, Debug)]
pub struct ResourceView<'a> {
    /// The fixed part.
    pub context: &'a ResourceContext,
    /// A thread handle a lane, or none.
    pub threads: &'a [u64],
    /// A channel a rank for each rail, or none.
    pub channels: &'a [Channel],
}

impl<'a> ResourceView<'a> {
    /// Views `bytes` without copying them.
    ///
    /// # Errors
    ///
    /// As [`ParamView::new`](crate::ParamView::new).
    pub fn new(bytes: &'a [u8]) -> Result<Self, Status> {
        let (context, tail) = ResourceContext::header(0).view::<ResourceContext>(bytes)?;
        let lanes = if tail.is_empty() { 0 } else { context.lanes as usize };
        let (threads, tail) =
            <[u64]>::ref_from_prefix_with_elems(tail, lanes).map_err(|_| Status::Parameter)?;
        let channels = <[Channel]>::ref_from_bytes(tail).map_err(|_| Status::Parameter)?;
        Ok(Self { context, threads, channels })
    }
}

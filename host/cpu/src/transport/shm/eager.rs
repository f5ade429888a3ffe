//! Staging memory that goes with its flag, and then belongs to the receiver.
//!
//! Writing to a slot must first take each line back from the core that read it last. A receiver
//! that sends its own next piece in the parcel that it has just read finds those lines in its
//! cache, and nobody waits for a release. Where data flows only one way a pair's parcels collect at
//! one end, and the other uses its slots.

use oxccl_device::arithmetic::Operands;
use oxccl_shared::Rank;

/// A pair's parcels. Each end starts with half: one for each bank.
pub(crate) const COUNT: usize = oxccl_plan::Staging::EAGER_BUFFERS;

/// One of them.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct EagerBuffer {
    index: u8,
    /// Where its data starts within the first cache line.
    skew: u8,
    /// The length of its data.
    bytes: u32,
}

/// One rank's view of the parcels that it shares with a peer.
#[derive(Debug)]
pub(crate) struct EagerBuffers {
    start: *mut u8,
    stride: usize,
    /// Those that this rank holds, the last one read on top.
    held: heapless::Vec<EagerBuffer, COUNT>,
    /// The one that is being filled for the next flag.
    pub outgoing: Option<EagerBuffer>,
    /// The one that came with the last flag, while it is read.
    pub incoming: Option<EagerBuffer>,
}

impl EagerBuffers {
    pub(crate) fn new(start: *mut u8, stride: usize, rank: Rank, peer: Rank) -> Self {
        let half = COUNT as u8 / 2;
        let first = if rank > peer { half } else { 0 };
        let held =
            (first..first + half).map(|index| EagerBuffer { index, skew: 0, bytes: 0 }).collect();
        Self { start, stride, held, outgoing: None, incoming: None }
    }

    #[inline(always)]
    pub fn address(&self, EagerBuffer { index, skew, .. }: EagerBuffer) -> *mut u8 {
        self.start.wrapping_add(usize::from(index) * self.stride + usize::from(skew))
    }

    /// Picks the parcel for the next flag, if this rank holds any. Says where to copy `source` so
    /// that the copy splits no line on either side, and whether this rank has just read most of
    /// those lines.
    #[inline(always)]
    pub fn open(&mut self, source: *const u8, bytes: usize) -> Option<(*mut u8, bool)> {
        let last = self.held.pop()?;
        let parcel = EagerBuffer {
            skew: (source.addr() % Operands::LINE) as u8,
            bytes: bytes as u32,
            ..last
        };
        self.outgoing = Some(parcel);
        Some((self.address(parcel), last.bytes > parcel.bytes / 2))
    }

    /// Keeps the parcel that has been read, if the last flag brought one.
    #[inline(always)]
    pub fn keep(&mut self) {
        self.held.extend(self.incoming.take());
    }
}

//! Eager buffers: staging memory that goes with its header, and then belongs to the receiver.
//!
//! Writing to a staging slot must first take each line back from the core that read it last. A receiver
//! that sends its own next piece in the buffer that it has just read finds those lines in its
//! cache, and nobody waits for a release. Where data flows only one way a pair's buffers collect at
//! one end, and the other uses its slots.

use oxccl_device::arithmetic::Operands;
use oxccl_shared::Rank;

/// How many a pair of ranks has. Each end starts with half: one for each bank.
pub(super) const COUNT: usize = oxccl_plan::Staging::EAGER_BUFFERS;

/// One of a pair's eager buffers.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct EagerBuffer {
    index: u8,
    /// Where its data starts within the first cache line.
    skew: u8,
    /// The length of its data.
    bytes: u32,
}

/// One rank's view of the eager buffers that it shares with a peer.
#[derive(Debug)]
pub(crate) struct EagerBuffers {
    start: *mut u8,
    stride: usize,
    /// The buffers that this rank holds, the last one read on top.
    held: heapless::Vec<EagerBuffer, COUNT>,
    /// The one that is being filled for the next header.
    pub(super) outgoing: Option<EagerBuffer>,
    /// The one that came with the last header, while it is read.
    pub(super) incoming: Option<EagerBuffer>,
}

impl EagerBuffers {
    pub(super) fn new(start: *mut u8, stride: usize, rank: Rank, peer: Rank) -> Self {
        let half = COUNT as u8 / 2;
        let first = if rank > peer { half } else { 0 };
        let held =
            (first..first + half).map(|index| EagerBuffer { index, skew: 0, bytes: 0 }).collect();
        Self { start, stride, held, outgoing: None, incoming: None }
    }

    #[inline(always)]
    pub(super) fn address(&self, EagerBuffer { index, skew, .. }: EagerBuffer) -> *mut u8 {
        self.start.wrapping_add(usize::from(index) * self.stride + usize::from(skew))
    }

    /// Picks the buffer for the next header, if this rank holds any. Says where to copy `source` so
    /// that the copy splits no line on either side, and whether this rank has just read most of
    /// those lines.
    #[inline(always)]
    pub fn open(&mut self, source: *const u8, bytes: usize) -> Option<(*mut u8, bool)> {
        let last = self.held.pop()?;
        let buffer = EagerBuffer {
            skew: (source.addr() % Operands::LINE) as u8,
            bytes: bytes as u32,
            ..last
        };
        self.outgoing = Some(buffer);
        Some((self.address(buffer), last.bytes > buffer.bytes / 2))
    }

    /// Keeps the buffer that has been read, if the last header brought one.
    #[inline(always)]
    pub(super) fn keep(&mut self) {
        self.held.extend(self.incoming.take());
    }
}

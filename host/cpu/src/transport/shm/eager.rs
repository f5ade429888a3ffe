//! Eager buffers: staging memory that goes with its header, and then belongs to the receiver.
//!
//! Writing to a staging slot must first take each line back from the core that read it last. A
//! receiver that sends its own next piece in the buffer that it has just read finds those lines in
//! its cache, and nobody waits for a release. Where data flows only one way a pair's buffers
//! collect at one end, and the other uses its slots.

use oxccl_device::arithmetic::FoldOperands;
use oxccl_plan::reuse::EagerPool;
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
    pub(super) pool: EagerPool<EagerBuffer>,
}

impl EagerBuffers {
    pub(super) fn new(start: *mut u8, stride: usize, rank: Rank, peer: Rank) -> Self {
        let pool = EagerPool::new(rank, peer, |index| EagerBuffer { index, skew: 0, bytes: 0 });
        Self { start, stride, pool }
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
        let outgoing = self.pool.open()?;
        let (last, skew) = (*outgoing, (source.addr() % FoldOperands::LINE) as u8);
        let buffer = EagerBuffer { skew, bytes: bytes as u32, ..last };
        *outgoing = buffer;
        Some((self.address(buffer), last.bytes > buffer.bytes / 2))
    }
}

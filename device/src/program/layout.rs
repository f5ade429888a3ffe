//! How a caller's buffer is divided into a block a rank.

use oxccl_shared::{Block, Rank};

use crate::slice::{Partition, Slice};

#[derive(Clone, Copy, Debug)]
pub(crate) enum SliceLayout<'a> {
    /// Every rank's block is the whole buffer, of this length.
    Whole(u64),
    /// Blocks of this length, back to back.
    Even(u64),
    /// Aligned parts, one a rank.
    Parts(Partition),
    /// Aligned parts, one for each rank that owns a NIC: those whose bit is in `nics`, out of every
    /// `devices` positions.
    Nics { parts: Partition, nics: u32, devices: u32 },
    /// The caller's blocks, and the bytes in an element.
    Listed(&'a [Block], u64),
    /// A buffer of this length that is cut into chunks first, and each chunk into blocks.
    /// Neighbouring blocks of a chunk then lie together, and move as one.
    Run(u64),
}

impl SliceLayout<'_> {
    /// The block of `rank`, which sits at `position`. The plan has checked that none of this
    /// overflows.
    #[inline]
    pub fn block(&self, rank: Rank, position: u32) -> Slice {
        match *self {
            Self::Whole(bytes) | Self::Run(bytes) => Slice { offset: 0, bytes },
            Self::Even(bytes) => Slice { offset: bytes * u64::from(rank), bytes },
            Self::Parts(parts) => parts.part(rank),
            Self::Nics { parts, nics, devices } => {
                let own = 1 << (position % devices);
                let before =
                    position / devices * nics.count_ones() + (nics & (own - 1)).count_ones();
                if nics & own == 0 { Slice::default() } else { parts.part(before) }
            }
            Self::Listed(blocks, unit) => match blocks.get(rank as usize) {
                Some(&Block { count: count @ 1.., displacement }) => {
                    Slice { offset: displacement * unit, bytes: count * unit }
                }
                _ => Slice::default(),
            },
        }
    }

    /// The length of the longest block, out of `ranks`.
    pub fn longest(&self, ranks: u32) -> u64 {
        match *self {
            Self::Whole(bytes) | Self::Even(bytes) => bytes,
            Self::Parts(parts) | Self::Nics { parts, .. } => parts.part(0).bytes,
            Self::Listed(blocks, unit) => blocks.iter().map(|b| b.count * unit).max().unwrap_or(0),
            Self::Run(bytes) => bytes.div_ceil(ranks.into()),
        }
    }
}

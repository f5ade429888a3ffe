//! What each operation asks of its buffers, and what follows from that. The host's checks and the
//! kernel's both read this table.

use strum::VariantArray;

use crate::Operation;

/// How a buffer's length follows from the call's count.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Extent {
    /// The operation has no such buffer.
    Absent,
    /// One block of `count` elements. If the call's other buffer is uneven, the count is that of
    /// this rank's block in it.
    Single,
    /// A block of `count` elements a rank, back to back.
    PerRank,
    /// A [`Block`](crate::Block) a rank.
    Uneven,
}

/// What an operation asks of one buffer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct BufferShape {
    /// Its length.
    pub extent: Extent,
    /// Whether ranks other than the root leave it out.
    pub root_only: bool,
}

impl BufferShape {
    /// The buffer's extent on a rank that is, or is not, the root.
    #[inline(always)]
    pub const fn on(self, is_root: bool) -> Extent {
        if self.root_only && !is_root { Extent::Absent } else { self.extent }
    }
}

/// What an operation asks of its arguments.
///
/// A call is in place when its buffers overlap. Then two buffers of one extent must be the same,
/// and a single block must be this rank's block of the other buffer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Shape {
    /// The buffer that is read.
    pub input: BufferShape,
    /// The buffer that is written.
    pub output: BufferShape,
    /// Whether the call names a root, or a peer.
    pub rooted: bool,
    /// Whether the call names an operator.
    pub reduces: bool,
}

impl Shape {
    /// Whether counts differ from rank to rank.
    #[inline(always)]
    pub const fn is_uneven(self) -> bool {
        matches!(self.input.extent, Extent::Uneven) || matches!(self.output.extent, Extent::Uneven)
    }
}

impl Operation {
    /// Whether it is a send or a receive.
    #[inline(always)]
    pub const fn is_message(self) -> bool {
        matches!(self, Self::Send | Self::Receive)
    }

    /// Whether it is a collective on one block, which the kernel and not the caller cuts in slices.
    pub const fn is_sliced(self) -> bool {
        let Shape { input, output, .. } = self.shape();
        !self.is_message()
            && matches!(
                (input.extent, output.extent),
                (Extent::Absent | Extent::Single, Extent::Single)
            )
    }

    /// Whether its blocks are uneven, and every rank gives the same counts for them.
    pub const fn has_shared_counts(self) -> bool {
        let Shape { input, output, .. } = self.shape();
        matches!(input.extent, Extent::Uneven) != matches!(output.extent, Extent::Uneven)
    }

    /// What this operation asks of its arguments.
    #[inline(always)]
    pub const fn shape(self) -> Shape {
        use Extent::{Absent, PerRank, Single, Uneven};
        const fn all(extent: Extent) -> BufferShape {
            BufferShape { extent, root_only: false }
        }
        const fn root(extent: Extent) -> BufferShape {
            BufferShape { extent, root_only: true }
        }
        let (input, output, rooted, reduces) = match self {
            Self::AllReduce => (all(Single), all(Single), false, true),
            Self::Reduce => (all(Single), root(Single), true, true),
            Self::Broadcast | Self::Receive => (all(Absent), all(Single), true, false),
            Self::Send => (all(Single), all(Absent), true, false),
            Self::AllGather => (all(Single), all(PerRank), false, false),
            Self::AllGatherV => (all(Single), all(Uneven), false, false),
            Self::ReduceScatter => (all(PerRank), all(Single), false, true),
            Self::ReduceScatterV => (all(Uneven), all(Single), false, true),
            Self::Scatter => (root(PerRank), all(Single), true, false),
            Self::Gather => (all(Single), root(PerRank), true, false),
            Self::AllToAll => (all(PerRank), all(PerRank), false, false),
            Self::AllToAllV => (all(Uneven), all(Uneven), false, false),
            Self::Barrier | Self::BatchSendReceive => (all(Absent), all(Absent), false, false),
        };
        Shape { input, output, rooted, reduces }
    }
}

// A call's signature has seven bits for its operation. The variants are in ascending order.
const _: () = assert!((Operation::VARIANTS[Operation::VARIANTS.len() - 1] as u32) < 128);

//! Command lists: a call's tasks in the form that is quickest to run. They hold no addresses, so a
//! cached list serves any buffers of the same shape.

use oxccl_shared::Rank;

use super::kernels::ReduceFn;

/// An offset from one of the addresses that are known only when a list is run.
#[derive(Clone, Copy, Debug)]
pub(super) struct CommandOperand {
    /// One of the numbers in [`base`].
    pub base: u32,
    pub offset: usize,
}

/// The numbers of the addresses that operands start from.
pub(super) mod base {
    use oxccl_shared::Rank;

    pub const INPUT: u32 = 0;
    pub const OUTPUT: u32 = 1;

    /// The start of `rank`'s staging buffer.
    pub const fn staging(rank: Rank) -> u32 {
        2 + 2 * rank
    }

    /// The payload of the header last taken from `peer`.
    pub const fn announced(peer: Rank) -> u32 {
        3 + 2 * peer
    }
}

/// The payload of a header that is to be posted.
#[derive(Clone, Copy, Debug)]
pub(super) enum PayloadOperand {
    /// This many bytes are copied into the header.
    Inline(CommandOperand, u32),
    /// The header says where the payload is.
    At(CommandOperand),
}

/// What a move's first target is. A call's tactic says how each kind is written.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Target {
    Staging,
    Output,
    /// A partial result, which this rank reads again at once.
    Work,
}

/// Where a command has `first`, its operands are the list's from that index on.
#[derive(Clone, Copy, Debug)]
pub(super) enum Command {
    /// Copies a source to its target, and if `is_double`, a second source to staging.
    Copy { first: u32, is_double: bool, bytes: usize, target: Target },
    /// Copies a source to an eager buffer for `peer` if this rank holds one, or else to its target.
    Pack { peer: Rank, first: u32, bytes: usize },
    /// Reduces some sources into some targets.
    Fold { kernel: ReduceFn, first: u32, sources: u32, targets: u32, bytes: usize, target: Target },
    /// `Transport::post`.
    Post { peer: Rank, bank: Option<u8>, count: u64, payload: PayloadOperand },
    /// `Transport::take`.
    Take { peer: Rank, count: u64 },
    /// `Transport::release`.
    Release { peer: Rank },
    /// `Transport::reclaim`.
    Reclaim { peer: Rank, bank: u8 },
    /// `ShmTransport::settle` for each of these peers. It comes before staging is written again.
    Settle { first: Rank, end: Rank },
    /// Moves `bytes` of a frame to or from `peer`, which is on another host.
    Frame { peer: Rank, access: FrameAccess, first: u32, bytes: usize },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum FrameAccess {
    /// Adds the operand to the next frame.
    Gather,
    /// Reads the frame's next bytes into the operand.
    ReadInto,
    /// Reads the frame's next bytes, and points the operand at them for the fold that follows.
    Read,
}

#[derive(Debug)]
pub(super) struct CommandList {
    pub commands: Vec<Command>,
    pub operands: Vec<CommandOperand>,
}

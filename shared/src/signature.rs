//! How ranks on cards find that they disagree about a call.
//!
//! A task cannot compare anything. So during a call tasks only bring some peers' signatures to this
//! rank's [`SignatureLog`], and the communicator's next launch compares them with its own.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::header::pin_layout;
use crate::limits::MAX_ITEMS;
use crate::{DataType, Operation, Rank, ReduceOp};

/// What both ends of a transfer must agree on.
#[derive(
    Clone, Copy, Debug, Default, Eq, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq,
)]
#[repr(C)]
pub struct Signature {
    /// Elements; a message's bytes; or, with the top bit set, a hash of several counts.
    pub count: u64,
    /// The root, or 0.
    pub root: u16,
    /// An [`Operation`]. Every message is a send.
    pub operation: u8,
    /// A [`DataType`].
    pub data_type: u8,
    /// A [`ReduceOp`], or 0.
    pub reduce_op: u8,
    /// A hash of the route and of the staging buffer's length.
    pub settings: [u8; 3],
}

pin_layout!(Signature, size 16, align 8, {
    count @ 0, root @ 8, operation @ 10, data_type @ 11, reduce_op @ 12, settings @ 13,
});

impl Signature {
    /// The bytes at the start of each staging buffer that signatures cross by, among `size` ranks.
    pub const fn mailbox_bytes(size: u32) -> u64 {
        (2 * size_of::<Self>() as u64 * size as u64).next_multiple_of(512)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, root, settings: [a, b, c], .. } = *self;
        let Some(operation) = Operation::from_repr(self.operation.into()) else {
            return f.write_str("no call of oxccl's");
        };
        if operation == Operation::Send {
            write!(f, "a message of {count} bytes")?;
        } else {
            let data_type = DataType::from_repr(self.data_type.into()).map_or("?", Into::into);
            match count >> 63 {
                0 => write!(f, "{operation} of {count} {data_type}")?,
                _ => write!(f, "{operation} of {data_type}, with counts that hash to {count:x}")?,
            }
        }
        if let Some(op) =
            ReduceOp::from_repr(self.reduce_op.into()).filter(|_| operation.shape().reduces)
        {
            write!(f, " by {op}")?;
        }
        if operation.shape().rooted && operation != Operation::Send {
            write!(f, " with root {root}")?;
        }
        write!(f, " (settings {a:02x}{b:02x}{c:02x})")
    }
}

/// A peer's signature, beside this rank's for the same call.
#[derive(
    Clone, Copy, Debug, Default, Eq, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq,
)]
#[repr(C)]
pub struct Comparison {
    /// What this rank passed.
    pub own: Signature,
    /// What the peer passed, once the launch's tasks have run.
    pub theirs: Signature,
    /// The peer.
    pub peer: Rank,
    /// 0.
    pub reserved: u32,
}

pin_layout!(Comparison, size 40, align 8, { own @ 0, theirs @ 16, peer @ 32, reserved @ 36 });

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { own, theirs, peer, .. } = self;
        write!(f, "EI0005: an earlier call was {own} on this rank, but {theirs} on rank {peer}")
    }
}

/// The head of a ring of 8-byte words, in which launches leave signatures for their tasks to send,
/// and [`Comparison`]s for their tasks to complete. It starts as zeros, but for its capacity.
#[derive(
    Clone, Copy, Debug, Default, Eq, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq,
)]
#[repr(C)]
pub struct SignatureLog {
    /// The words that follow this head.
    pub capacity: u64,
    /// Words that launches have ever filled.
    pub filled: u64,
    /// Words that have been compared, and so are free again.
    pub compared: u64,
    /// Not 0 once `mismatch` has been written. Every later launch then fails.
    pub has_mismatch: u64,
    /// The first comparison that failed.
    pub mismatch: Comparison,
}

pin_layout!(SignatureLog, size 72, align 8, {
    capacity @ 0, filled @ 8, compared @ 16, has_mismatch @ 24, mismatch @ 32,
});

impl SignatureLog {
    /// The most words that one launch fills, with `size` ranks and so many `items`.
    pub const fn words_of_launch(size: u32, items: usize) -> u64 {
        // Up to three comparisons a peer, and as much again for what is sent and for the ring's
        // end, which a run of signatures must not cross.
        32 * size as u64 + 8 * items as u64 + 2048
    }

    /// The log of a communicator of `size` ranks. Two launches can have run and not been compared
    /// when a third is expanded.
    pub fn new(size: u32) -> Self {
        Self { capacity: 3 * Self::words_of_launch(size, MAX_ITEMS), ..Self::default() }
    }
}

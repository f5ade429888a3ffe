//! A validated call.

use std::fmt::Debug;

use oxccl_shared::{
    Algorithm, Block, DataType, Modes, Operation, Rank, ReduceOp, ResourceContext, Status,
};

use crate::{Intent, Menu, Tactic};

/// One call whose arguments have been checked. Fields that it has no use for are 0, or their first
/// variant. An uneven call's blocks travel beside it, laid out as in an `OpParam`'s tail.
#[derive(Clone, Copy, Debug)]
pub struct CheckedCall {
    /// What it does.
    pub operation: Operation,
    /// The elements' type.
    pub data_type: DataType,
    /// The operator of a reduction.
    pub reduce_op: ReduceOp,
    /// What the caller means by those two.
    pub intent: Intent,
    /// The root, or the peer of a message.
    pub root: Rank,
    /// What a message is matched by.
    pub tag: u32,
    /// The algorithm, if the user forced one.
    pub algorithm: Option<Algorithm>,
    /// A code of [`SETTINGS_BITS`](Self::SETTINGS_BITS) for whatever else the user asked of the
    /// planner, or 0.
    pub settings: u16,
    /// Whether the two buffers overlap.
    pub in_place: bool,
    /// As [`OpParam::count`](oxccl_shared::OpParam::count).
    pub count: u64,
    /// The buffer that is read.
    pub input: *const [u8],
    /// The buffer that is written.
    pub output: *mut [u8],
}

/// Where a call's buffers are. Ranks may differ in this, so it can change only how one offers its
/// own data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// Which of them peers can map.
    pub modes: Modes,
    /// Whether the ranks' cores were last found to share a cache.
    pub is_near: bool,
}

/// Selects an algorithm for a call that is not in the plan cache.
pub trait Planner: Debug + Send {
    /// Puts the [`OpParam`](oxccl_shared::OpParam) of `call` and its tail in `record`, claiming no
    /// more buffers than are `mapped`. It takes the algorithm and chunks of a `joint` tactic, which
    /// only an operation that [is free](Self::is_free) has.
    fn write_record(
        &self,
        call: &CheckedCall,
        blocks: &[Block],
        mapped: Modes,
        joint: Option<Tactic>,
        resources: &ResourceContext,
        record: &mut Vec<u64>,
    ) -> Result<(), Status>;

    /// Whether every call of `operation` has one count on all ranks, and may take any form of the
    /// flat mesh.
    fn is_free(&self, _operation: Operation) -> bool {
        false
    }

    /// The tactics for `call`, if it has any. If the choice `is_joint`, all ranks get the same for
    /// one `placement`. If not, the tactics differ only in their stores.
    fn menu(&self, _call: &CheckedCall, _placement: Placement, _is_joint: bool) -> Option<Menu> {
        None
    }
}

/// Calls of one order run one after another, and apart from all others.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Order {
    /// All collectives.
    Collectives,
    /// The sends to one peer.
    Sends(Rank),
    /// The receives from one peer.
    Receives(Rank),
    /// The receives from any rank.
    Wildcards,
}

impl CheckedCall {
    /// The [`root`](Self::root) of a receive from any rank.
    pub const ANY_SOURCE: Rank = Rank::MAX;

    /// The width of [`settings`](Self::settings).
    pub const SETTINGS_BITS: u32 = 13;

    /// The bytes of `count` elements.
    #[inline(always)]
    pub fn block_bytes(&self) -> u64 {
        self.count * self.data_type.size()
    }

    /// The calls that it keeps its order with.
    pub fn order(&self) -> Order {
        match (self.operation, self.root) {
            (Operation::Send, peer) => Order::Sends(peer),
            (Operation::Receive, Self::ANY_SOURCE) => Order::Wildcards,
            (Operation::Receive, peer) => Order::Receives(peer),
            _ => Order::Collectives,
        }
    }

    /// Whether it is a send or a receive.
    #[inline(always)]
    pub fn is_message(&self) -> bool {
        matches!(self.operation, Operation::Send | Operation::Receive)
    }
}

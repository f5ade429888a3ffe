//! A validated call.

use std::fmt::Debug;

use oxccl_shared::{
    Algorithm, Block, DataType, Modes, Operation, Rank, ReduceOp, ResourceContext, Status,
};

use crate::Intent;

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
    /// more mapped buffers than `placement` has.
    fn write_record(
        &self,
        call: &CheckedCall,
        blocks: &[Block],
        placement: Placement,
        resources: &ResourceContext,
        record: &mut Vec<u64>,
    ) -> Result<(), Status>;
}

impl CheckedCall {
    /// The width of [`settings`](Self::settings).
    pub const SETTINGS_BITS: u32 = 13;

    /// Whether it is a send or a receive.
    #[inline(always)]
    pub fn is_message(&self) -> bool {
        matches!(self.operation, Operation::Send | Operation::Receive)
    }
}

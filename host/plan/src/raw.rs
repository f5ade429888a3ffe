//! A call as an interface describes it, before it is checked.

use std::ptr::{null_mut, slice_from_raw_parts_mut};

use crate::{Blocks, DataType, Intent, Operation, ReduceOp};

/// A buffer that a call does not have.
pub const NONE: *mut [u8] = slice_from_raw_parts_mut(null_mut(), 0);

/// A call's memory, as bytes of any alignment. The call's count follows from their lengths.
#[derive(Clone, Copy, Debug)]
pub enum Buffers {
    /// The input and the output. One that this rank has no use for is ignored. They may overlap
    /// only as the in-place form has them.
    Two(*const [u8], *mut [u8]),
    /// The one buffer of a call in place, a broadcast, a send or a receive. A send only reads it.
    One(*mut [u8]),
}

/// One call, not yet checked. Fields that its operation has no use for are ignored.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// What it does. For a batch, queue its sends and receives.
    pub operation: Operation,
    /// The elements' type.
    pub data_type: DataType,
    /// Its memory.
    pub buffers: Buffers,
    /// The operator of a reduction.
    pub op: ReduceOp,
    /// What the caller means by the type and the operator, if they do not say it all.
    pub intent: Intent,
    /// The root, or the peer of a send or receive.
    pub root: usize,
    /// What a send and its receive have in common.
    pub tag: u32,
    /// The blocks of an uneven input.
    pub input_blocks: Blocks<'a>,
    /// The blocks of an uneven output.
    pub output_blocks: Blocks<'a>,
}

impl Call<'_> {
    /// A call with its other fields at sum, 0 and no blocks.
    #[inline(always)]
    pub const fn new(operation: Operation, data_type: DataType, buffers: Buffers) -> Self {
        let (input_blocks, output_blocks) = (Blocks::packed(&[]), Blocks::packed(&[]));
        Self {
            operation,
            data_type,
            buffers,
            op: ReduceOp::Sum,
            intent: Intent::PLAIN,
            root: 0,
            tag: 0,
            input_blocks,
            output_blocks,
        }
    }
}

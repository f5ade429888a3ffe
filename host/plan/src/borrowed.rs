//! A validated call, with the promise that makes it safe to run.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Deref;

use oxccl_shared::{Block, Operation, Rank};

use crate::raw::Call;
use crate::validate::Validator;
use crate::{CheckedCall, Result};

/// A [`CheckedCall`] and its blocks, whose buffers the caller has handed over until the call has
/// ended. Holding one proves that, so the platforms run it from safe functions.
#[derive(Clone, Debug)]
pub struct BorrowedCall<'b> {
    call: CheckedCall,
    blocks: Cow<'b, [Block]>,
}

// SAFETY: the buffers belong to the call, and to no thread.
unsafe impl Send for BorrowedCall<'_> {}

impl<'b> BorrowedCall<'b> {
    /// Makes the promise.
    ///
    /// # Safety
    ///
    /// `call` and `blocks` are such as a [`Validator`] gives. This value or a clone is started only
    /// on a communicator of that validator's rank and size. From then until the call has ended or
    /// the communicator is dropped, the input is valid for reads, the output for reads and writes,
    /// and nothing else writes the one or touches the other.
    #[inline(always)]
    pub unsafe fn new(call: CheckedCall, blocks: &'b [Block]) -> Self {
        Self { call, blocks: Cow::Borrowed(blocks) }
    }

    /// An uneven call's blocks: the input's, then the output's.
    #[inline(always)]
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The same call with its own copy of the blocks, for a queue. An even call allocates nothing.
    pub fn to_queued(&self) -> BorrowedCall<'static> {
        BorrowedCall { call: self.call, blocks: Cow::Owned(self.blocks.to_vec()) }
    }

    /// This all-to-all as the uneven operation. `blocks` is room for two blocks for each rank.
    #[inline(always)]
    pub fn to_uneven<'c>(&self, blocks: &'c mut [Block]) -> BorrowedCall<'c> {
        let (count, size) = (self.count, blocks.len() / 2);
        let bytes = count * size as u64 * self.data_type.size();
        assert!(self.operation == Operation::AllToAll && bytes == self.input.len() as u64);
        let (sent, received) = blocks.split_at_mut(size);
        for (rank, (sent, received)) in (0..).zip(sent.iter_mut().zip(received)) {
            [*sent, *received] = [Block { count, displacement: rank * count }; 2];
        }
        let call = CheckedCall { operation: Operation::AllToAllV, count: 0, ..self.call };
        BorrowedCall { call, blocks: Cow::Borrowed(blocks) }
    }

    /// Has a receive take its message from `source`, which may be [`CheckedCall::ANY_SOURCE`].
    pub fn set_source(&mut self, source: Rank) {
        assert_eq!(self.call.operation, Operation::Receive);
        self.call.root = source;
    }
}

impl Deref for BorrowedCall<'_> {
    type Target = CheckedCall;

    #[inline(always)]
    fn deref(&self) -> &CheckedCall {
        &self.call
    }
}

impl Validator {
    /// Checks `call`, and makes the promise for its buffers.
    ///
    /// # Safety
    ///
    /// The buffers, and the communicator, are as [`BorrowedCall::new`] needs them.
    #[inline(always)]
    pub unsafe fn borrow(&mut self, call: &Call<'_>) -> Result<BorrowedCall<'_>> {
        let (call, blocks) = self.check(call)?;
        // SAFETY: the call has just been validated.
        Ok(unsafe { BorrowedCall::new(call, blocks) })
    }

    /// Gives a call that another validator checked the algorithm that this one's user has asked for.
    pub fn adopt(&self, call: &mut BorrowedCall<'_>) -> Result<()> {
        self.apply_override(&mut call.call)
    }
}

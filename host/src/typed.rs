//! From typed slices to a raw call.

use std::marker::PhantomData;
use std::ptr::slice_from_raw_parts_mut;

use crate::raw::{Buffers, Call, Intent, Purpose};
use crate::{Blocks, DataType, Element, Operation, ReduceOp};

/// A call, and the borrow for `'a` of the buffers that it points to.
pub(crate) struct TypedCall<'a, 'b, T> {
    call: Call<'b>,
    output: *mut [T],
    buffers: PhantomData<&'a mut [T]>,
}

#[inline(always)]
pub(crate) fn bytes<T>(elements: *const [T]) -> *mut [u8] {
    slice_from_raw_parts_mut(elements.cast::<u8>().cast_mut(), elements.len() * size_of::<T>())
}

impl<'a, T: Element> TypedCall<'a, '_, T> {
    #[inline(always)]
    pub fn two(operation: Operation, input: &'a [T], output: &'a mut [T]) -> Self {
        let output = &raw mut *output;
        Self::new(operation, Buffers::Two(bytes(input), bytes(output)), output)
    }

    #[inline(always)]
    pub fn one(operation: Operation, buffer: &'a mut [T]) -> Self {
        let buffer = &raw mut *buffer;
        Self::new(operation, Buffers::One(bytes(buffer)), buffer)
    }

    #[inline(always)]
    pub fn send(buffer: &'a [T]) -> Self {
        Self::new(Operation::Send, Buffers::One(bytes(buffer)), &mut [])
    }

    /// A broadcast of `buffer` by this rank, which is `root`.
    pub fn broadcast_from(buffer: &'a [T], root: usize) -> Self {
        Self::new(Operation::Broadcast, Buffers::One(bytes(buffer)), &mut []).root(root)
    }

    #[inline(always)]
    fn new(operation: Operation, buffers: Buffers, output: *mut [T]) -> Self {
        Self { call: Call::new(operation, T::DATA_TYPE, buffers), output, buffers: PhantomData }
    }
}

impl TypedCall<'_, '_, u8> {
    /// Says what its bytes are.
    pub fn holding(self, data_type: DataType, intent: Intent) -> Self {
        Self { call: Call { data_type, intent, ..self.call }, ..self }
    }
}

impl<'b, T> TypedCall<'_, 'b, T> {
    #[inline(always)]
    pub fn op(self, op: ReduceOp) -> Self {
        Self { call: Call { op, ..self.call }, ..self }
    }

    #[inline(always)]
    pub fn root(self, root: usize) -> Self {
        Self { call: Call { root, ..self.call }, ..self }
    }

    #[inline(always)]
    pub fn tag(self, tag: u32) -> Self {
        Self { call: Call { tag, ..self.call }, ..self }
    }

    /// Marks a call of the library's own, so that it never matches a user's.
    pub fn step_of(self, purpose: Purpose) -> Self {
        Self { call: Call { intent: purpose.into(), ..self.call }, ..self }
    }

    /// Gives both sides the same blocks. An even side ignores them.
    #[inline(always)]
    pub fn blocks(self, blocks: impl Into<Blocks<'b>>) -> Self {
        let blocks = blocks.into();
        Self { call: Call { input_blocks: blocks, output_blocks: blocks, ..self.call }, ..self }
    }

    #[inline(always)]
    pub fn output_blocks(self, blocks: impl Into<Blocks<'b>>) -> Self {
        Self { call: Call { output_blocks: blocks.into(), ..self.call }, ..self }
    }

    #[inline(always)]
    pub fn raw(&self) -> &Call<'b> {
        &self.call
    }

    /// The buffer that the call writes, which may be empty.
    pub fn output(&self) -> *mut [T] {
        self.output
    }
}

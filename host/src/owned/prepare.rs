//! Describes a typed call for an owned queue, without making it.

use std::cell::Cell;
use std::marker::PhantomData;

use crate::lease::Lease;
use crate::raw::{Call, Submission};
use crate::{Blocks, Element, Operation, Result};

/// Invariant, so that buffers are borrowed for all of `'a` and not some shorter part.
type Borrow<'a> = PhantomData<Cell<&'a ()>>;

/// The communicator's operations, for [`OwnedQueue::submit`](crate::OwnedQueue::submit). Each
/// only describes its call.
#[derive(Debug)]
pub struct Prepare<'a>(Borrow<'a>);

/// A call that [`Prepare`] has described.
#[derive(Debug)]
#[must_use]
pub struct Prepared<'a>(pub(super) Description, Borrow<'a>);

#[derive(Debug)]
pub(super) struct Description {
    call: Call<'static>,
    /// The counts and displacements of the input, then of the output.
    blocks: [(Vec<usize>, Option<Vec<usize>>); 2],
    is_from_any: bool,
}

impl<'a> Prepare<'a> {
    pub(super) fn new() -> Self {
        Self(PhantomData)
    }

    /// As [`Communicator::receive_any`](crate::Communicator::receive_any). The request's
    /// [`source`](crate::OwnedRequest::source) gives the sender.
    pub fn receive_any<T: Element>(self, buffer: &'a mut [T], tag: u32) -> Result<Prepared<'a>> {
        let Prepared(receive, borrow) =
            self.launch(Lease::one(Operation::Receive, buffer).tag(tag))?;
        Ok(Prepared(Description { is_from_any: true, ..receive }, borrow))
    }

    pub(crate) fn launch<T>(self, lease: Lease<'a, '_, T>) -> Result<Prepared<'a>> {
        let Call {
            operation, data_type, buffers, op, root, tag, input_blocks, output_blocks, ..
        } = *lease.call();
        let blocks = [input_blocks, output_blocks]
            .map(|blocks| (blocks.counts().to_vec(), blocks.displacements().map(<[_]>::to_vec)));
        let call = Call { op, root, tag, ..Call::new(operation, data_type, buffers) };
        Ok(Prepared(Description { call, blocks, is_from_any: false }, self.0))
    }
}

impl Description {
    pub fn submission(&self) -> Submission<'_> {
        let [input_blocks, output_blocks] = self.blocks.each_ref().map(|(counts, starts)| {
            starts.as_ref().map_or(Blocks::packed(counts), |starts| Blocks::placed(counts, starts))
        });
        let call = Call { input_blocks, output_blocks, ..self.call };
        if self.is_from_any { Submission::ReceiveAny(call) } else { Submission::Call(call) }
    }
}

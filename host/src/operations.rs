//! The typed operations, written once for the blocking interface and both queues.

use crate::typed::TypedCall;
use crate::{
    Blocks, Communicator, Element, Operation, Prepare, Prepared, Queue, ReduceOp, Request, Result,
};

/// Defines the operations as methods of `$owner`, which has a `launch` that takes a [`TypedCall`].
/// They borrow `self` as `$borrow`, and buffers for `$a`.
macro_rules! operations {
    (
        impl$(<$env:lifetime>)? for $owner:ty,
        [$($borrow:tt)*], $a:lifetime, $typed:ty, $untyped:ty
    ) => {
        impl$(<$env>)? $owner {
            /// Reduces all ranks' `input`, element by element, into every rank's `output`.
            pub fn all_reduce<T: Element>(
                $($borrow)* self, input: &$a [T], output: &$a mut [T], op: ReduceOp,
            ) -> Result<$typed> {
                self.launch(TypedCall::two(Operation::AllReduce, input, output).op(op))
            }

            /// Replaces every rank's `buffer` with the reduction of them all.
            pub fn all_reduce_in_place<T: Element>(
                $($borrow)* self, buffer: &$a mut [T], op: ReduceOp,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::AllReduce, buffer).op(op))
            }

            /// Reduces all ranks' `input` into the `root`'s `output`. Other ranks' `output` is left
            /// alone, and may be empty.
            pub fn reduce<T: Element>(
                $($borrow)* self, input: &$a [T], output: &$a mut [T], op: ReduceOp, root: usize,
            ) -> Result<$typed> {
                self.launch(TypedCall::two(Operation::Reduce, input, output).op(op).root(root))
            }

            /// Replaces the `root`'s `buffer` with the reduction of all ranks'. The others' are
            /// only read.
            pub fn reduce_in_place<T: Element>(
                $($borrow)* self, buffer: &$a mut [T], op: ReduceOp, root: usize,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::Reduce, buffer).op(op).root(root))
            }

            /// Copies the `root`'s `buffer` to every other rank's.
            pub fn broadcast<T: Element>(
                $($borrow)* self, buffer: &$a mut [T], root: usize,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::Broadcast, buffer).root(root))
            }

            /// Fills every rank's `output` with all ranks' `input`, in rank order.
            pub fn all_gather<T: Element>(
                $($borrow)* self, input: &$a [T], output: &$a mut [T],
            ) -> Result<$typed> {
                self.launch(TypedCall::two(Operation::AllGather, input, output))
            }

            /// An all-gather whose input is this rank's own block of `buffer`.
            pub fn all_gather_in_place<T: Element>(
                $($borrow)* self, buffer: &$a mut [T],
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::AllGather, buffer))
            }

            /// An all-gather whose inputs differ in length. `blocks` says where each goes in
            /// `output`.
            pub fn all_gather_v<'b, T: Element>(
                $($borrow)* self,
                input: &$a [T],
                output: &$a mut [T],
                blocks: impl Into<Blocks<'b>>,
            ) -> Result<$typed> {
                self.launch(TypedCall::two(Operation::AllGatherV, input, output).blocks(blocks))
            }

            /// An uneven all-gather whose input is this rank's own block of `buffer`.
            pub fn all_gather_v_in_place<'b, T: Element>(
                $($borrow)* self, buffer: &$a mut [T], blocks: impl Into<Blocks<'b>>,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::AllGatherV, buffer).blocks(blocks))
            }

            /// Reduces block `i` of all ranks' `input` into rank `i`'s `output`.
            pub fn reduce_scatter<T: Element>(
                $($borrow)* self, input: &$a [T], output: &$a mut [T], op: ReduceOp,
            ) -> Result<$typed> {
                self.launch(TypedCall::two(Operation::ReduceScatter, input, output).op(op))
            }

            /// A reduce-scatter whose output is this rank's own block of `buffer`.
            pub fn reduce_scatter_in_place<T: Element>(
                $($borrow)* self, buffer: &$a mut [T], op: ReduceOp,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::ReduceScatter, buffer).op(op))
            }

            /// A reduce-scatter whose outputs differ in length. `blocks` divides `input`.
            pub fn reduce_scatter_v<'b, T: Element>(
                $($borrow)* self,
                input: &$a [T],
                output: &$a mut [T],
                blocks: impl Into<Blocks<'b>>,
                op: ReduceOp,
            ) -> Result<$typed> {
                let call = TypedCall::two(Operation::ReduceScatterV, input, output);
                self.launch(call.blocks(blocks).op(op))
            }

            /// An uneven reduce-scatter whose output is this rank's own block of `buffer`.
            pub fn reduce_scatter_v_in_place<'b, T: Element>(
                $($borrow)* self, buffer: &$a mut [T], blocks: impl Into<Blocks<'b>>, op: ReduceOp,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::ReduceScatterV, buffer).blocks(blocks).op(op))
            }

            /// Copies block `i` of the `root`'s `input` to rank `i`'s `output`. Other ranks'
            /// `input` is ignored, and may be empty.
            pub fn scatter<T: Element>(
                $($borrow)* self, input: &$a [T], output: &$a mut [T], root: usize,
            ) -> Result<$typed> {
                self.launch(TypedCall::two(Operation::Scatter, input, output).root(root))
            }

            /// A scatter in which the `root`'s `buffer` holds every rank's block, and keeps its own
            /// where it is. Another rank's `buffer` is its one block.
            pub fn scatter_in_place<T: Element>(
                $($borrow)* self, buffer: &$a mut [T], root: usize,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::Scatter, buffer).root(root))
            }

            /// Fills the `root`'s `output` with all ranks' `input`, in rank order. Other ranks'
            /// `output` is left alone, and may be empty.
            pub fn gather<T: Element>(
                $($borrow)* self, input: &$a [T], output: &$a mut [T], root: usize,
            ) -> Result<$typed> {
                self.launch(TypedCall::two(Operation::Gather, input, output).root(root))
            }

            /// A gather in which the `root`'s `buffer` has room for every rank's block, and already
            /// holds its own. Another rank's `buffer` is its one block.
            pub fn gather_in_place<T: Element>(
                $($borrow)* self, buffer: &$a mut [T], root: usize,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::Gather, buffer).root(root))
            }

            /// Copies block `j` of rank `i`'s `input` to block `i` of rank `j`'s `output`.
            pub fn all_to_all<T: Element>(
                $($borrow)* self, input: &$a [T], output: &$a mut [T],
            ) -> Result<$typed> {
                self.launch(TypedCall::two(Operation::AllToAll, input, output))
            }

            /// An all-to-all that swaps each block of `buffer` with a peer's.
            pub fn all_to_all_in_place<T: Element>(
                $($borrow)* self, buffer: &$a mut [T],
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::AllToAll, buffer))
            }

            /// An all-to-all with a count for each pair. A rank's `input_blocks` say what it sends
            /// to each peer, and its `output_blocks` what it receives.
            pub fn all_to_all_v<'b, T: Element>(
                $($borrow)* self,
                input: &$a [T],
                input_blocks: impl Into<Blocks<'b>>,
                output: &$a mut [T],
                output_blocks: impl Into<Blocks<'b>>,
            ) -> Result<$typed> {
                let call = TypedCall::two(Operation::AllToAllV, input, output);
                self.launch(call.blocks(input_blocks).output_blocks(output_blocks))
            }

            /// An uneven all-to-all that swaps each block of `buffer` with a peer's of the same
            /// length.
            pub fn all_to_all_v_in_place<'b, T: Element>(
                $($borrow)* self, buffer: &$a mut [T], blocks: impl Into<Blocks<'b>>,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::AllToAllV, buffer).blocks(blocks))
            }

            /// Sends `buffer` to `peer`, which receives it with the same `tag`, type and length.
            /// Messages with one tag arrive in order. All but the shortest wait for their receive.
            pub fn send<T: Element>(
                $($borrow)* self, buffer: &$a [T], peer: usize, tag: u32,
            ) -> Result<$typed> {
                self.launch(TypedCall::send(buffer).root(peer).tag(tag))
            }

            /// Fills `buffer` with the oldest message from `peer` that has this `tag`.
            pub fn receive<T: Element>(
                $($borrow)* self, buffer: &$a mut [T], peer: usize, tag: u32,
            ) -> Result<$typed> {
                self.launch(TypedCall::one(Operation::Receive, buffer).root(peer).tag(tag))
            }

            /// Ends when every rank has called it.
            pub fn barrier($($borrow)* self) -> Result<$untyped> {
                self.launch(TypedCall::<u8>::one(Operation::Barrier, &mut []))
            }
        }
    };
}

operations!(impl for Communicator, [&mut], '_, (), ());
operations!(impl<'env> for Queue<'env>, [&], 'env, Request<'_, 'env, T>, Request<'_, 'env, u8>);
operations!(impl<'a> for Prepare<'a>, [], 'a, Prepared<'a>, Prepared<'a>);

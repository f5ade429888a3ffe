//! Turns the tasks that carry signatures into primitives.
//!
//! The staging buffer starts with a *mailbox*: an outbox of a signature a rank, which peers read,
//! and then an inbox of the same size, which peers write. The mailbox lies at the start so that
//! ranks whose buffers differ in length still find it.

use oxccl_shared::{Capabilities, Operation, Rank, Signature, Status};
use zerocopy::IntoBytes;

use super::{Lowering, Primitive, Queues, Way};
use crate::fabric::{Lane, Signing};
use crate::plan::Plan;
use crate::program::fingerprint;

const BYTES: u64 = size_of::<Signature>() as u64;

impl<Q: Queues> Lowering<'_, Q> {
    pub(super) fn push_signing(&mut self, lane: Lane, task: Signing) -> Result<(), Status> {
        let (view, own) = (&self.plan.view, self.plan.resources.context.staging);
        let (rank, size) = (view.param.rank, view.param.rank_size);
        let signature = *self.signature.get_or_insert_with(|| signature_of(self.plan));
        let of_count = |count| Signature { count, ..signature };
        // The offsets of the signature for rank `to`, and of one that rank `from` has pushed.
        let outbox = |to: Rank| BYTES * u64::from(to);
        let inbox = |from: Rank| BYTES * u64::from(size + from);

        let (way, target, source, count) = match task {
            // Every entry is written, or a peer in a wrong call could match an earlier call's.
            Signing::Publish => {
                let pairs = view
                    .input_blocks
                    .iter()
                    .filter(|_| view.param.operation == Operation::AllToAllV);
                let mut counts = pairs.map(|block| block.count);
                let each = (0..size).map(|_| counts.next().map_or(signature, of_count));
                (Way::Local, own, self.queues.keep(each)?, size)
            }
            Signing::PublishTo { peer, count } => {
                let kept = self.queues.keep([of_count(count)].into_iter())?;
                (Way::Local, own + outbox(peer), kept, 1)
            }
            Signing::Push { peer, rail } => {
                let channel = self.channel(peer, rail)?;
                let (target, source) = (channel.staging + inbox(rank), own + outbox(peer));
                (Way::Write(channel.handle), target, source, 1)
            }
            Signing::Fetch { peer, rail, count } => {
                let channel = self.channel(peer, rail)?;
                let target = self.queues.expect(peer, count.map_or(signature, of_count))?;
                if channel.capabilities.contains(Capabilities::POSTED) {
                    (Way::Local, target, own + inbox(peer), 1)
                } else {
                    (Way::Read(channel.handle), target, channel.staging + outbox(rank), 1)
                }
            }
        };
        let bytes = BYTES * u64::from(count);
        self.push(lane, Primitive::Transfer { way, target, source, bytes, reduction: None })
    }
}

fn signature_of(plan: &Plan<'_>) -> Signature {
    let view = &plan.view;
    let (param, shape) = (view.param, view.param.operation.shape());
    let hash = |route: &[u8]| {
        let words = route.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        let lengths = [plan.resources.context.staging_bytes, plan.chunk_bytes()];
        let [.., a, b, c, _] = fingerprint(words.chain(lengths)).to_le_bytes();
        [a, b, c]
    };
    if plan.is_batch() || param.operation.is_message() {
        let operation = Operation::Send as u8;
        return Signature { operation, settings: hash(&[]), ..Signature::default() };
    }
    let counts = view.input_blocks.iter().chain(view.output_blocks).map(|block| block.count);
    Signature {
        count: if param.operation.has_shared_counts() { fingerprint(counts) } else { param.count },
        root: if shape.rooted { param.root as u16 } else { 0 },
        operation: param.operation as u8,
        data_type: param.data_type as u8,
        reduce_op: if shape.reduces { param.reduce_op as u8 } else { 0 },
        settings: hash(param.route.as_bytes()),
    }
}

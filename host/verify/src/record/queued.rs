//! Records the primitives that the kernel queues on an Ascend chip.

use oxccl_device::fabric::{Lane, Step};
use oxccl_device::lowering::{Primitive, Queues, Way};
use oxccl_shared::chip::{self, Chip};
use oxccl_shared::limits::MAX_LANES;
use oxccl_shared::{DataType, Rank, ReduceOp, Signature, Status, rules};

use super::{Writer, operand};
use crate::task::{Space, SpaceOffset, Task, Wire};
use crate::{Case, Rule};

/// The main thread's wait for the caller's stream, and its record for it.
const HANDSHAKE_TASKS: usize = 2;

pub(super) struct Recorder<'a, 'w> {
    chip: Chip,
    /// The type and operator of the call's reductions.
    arithmetic: (DataType, ReduceOp),
    /// By thread: the tasks that this launch has queued.
    queued: [usize; MAX_LANES as usize],
    writer: &'a mut Writer<'w>,
}

impl<'a, 'w> Recorder<'a, 'w> {
    /// Records one launch of `case`.
    pub fn new(chip: Chip, case: &Case, writer: &'a mut Writer<'w>) -> Self {
        Self { chip, arithmetic: (case.data_type, case.op), queued: [HANDSHAKE_TASKS; _], writer }
    }

    fn channel(&self, handle: u64) -> (Rank, u8) {
        let size = u64::from(self.writer.cluster.size());
        ((handle % size) as Rank, (handle / size) as u8)
    }

    /// The operand at `address`: the rank's own, or in the staging buffer of `peer`.
    fn resolve(&self, peer: Option<Rank>, address: u64) -> SpaceOffset {
        let found = operand(peer.unwrap_or(self.writer.rank), self.writer.call, address);
        match (found.area, found.offset.checked_sub(self.writer.cluster.mailbox_bytes())) {
            (Space::Staging, Some(offset)) => SpaceOffset { offset, ..found },
            (Space::Staging, None) => SpaceOffset { area: Space::Mailbox, ..found },
            _ if peer.is_some() => SpaceOffset { area: Space::Nowhere, ..found },
            _ => found,
        }
    }

    fn wire(&self, handle: u64) -> Wire {
        let (peer, rail) = self.channel(handle);
        Wire::Channel { peer, rail }
    }
}

impl Queues for Recorder<'_, '_> {
    fn begin(&mut self, lane: Lane, step: Step) {
        self.writer.enter(lane, step);
    }

    fn push(&mut self, thread: u64, primitive: Primitive) -> Result<(), Status> {
        let lane = thread as u32;
        let queued = self.queued.get_mut(thread as usize).ok_or(Status::Internal)?;
        *queued += 1;
        if let Err(broken) = rules::check_queue(self.chip, *queued) {
            let action = format!("queues task {queued} of its launch, but {broken}");
            return Err(self.writer.complain(broken.into(), lane, action));
        }
        let task = match primitive {
            Primitive::ThreadRecord(owner, index) => Task::Record(Wire::Lane(owner as u8), index),
            Primitive::ThreadWait(index) => Task::Wait(Wire::Lane(lane as u8), index),
            Primitive::ChannelRecord(handle, index) => Task::Record(self.wire(handle), index),
            Primitive::ChannelWait(handle, index) => Task::Wait(self.wire(handle), index),
            Primitive::Empty | Primitive::Transfer { bytes: 0, .. } => Task::Empty,
            Primitive::Transfer { way, target, source, bytes, reduction } => {
                if reduction.is_some_and(|pair| pair != self.arithmetic) {
                    let action = format!("reduces with {reduction:?}");
                    return Err(self.writer.complain(Rule::WrongResult, lane, action));
                }
                let (peer, rail) = self.channel(way.channel().unwrap_or(0));
                let source = self.resolve(matches!(way, Way::Read(_)).then_some(peer), source);
                let target = self.resolve(matches!(way, Way::Write(_)).then_some(peer), target);
                let operands = &[target, source, target][usize::from(reduction.is_none())..];
                self.writer.push_move(lane, operands, operands.len() - 1, bytes, rail)?;
                if reduction.is_some_and(|(data_type, op)| !chip::reduces_locally(data_type, op)) {
                    self.writer.join(lane);
                }
                return Ok(());
            }
        };
        self.writer.push(lane, task)
    }

    fn keep(&mut self, all: impl ExactSizeIterator<Item = Signature>) -> Result<u64, Status> {
        Ok(self.writer.log(all, None))
    }

    fn expect(&mut self, peer: Rank, own: Signature) -> Result<u64, Status> {
        Ok(self.writer.log([own].into_iter(), Some(peer)))
    }
}

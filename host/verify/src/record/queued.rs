//! Records the primitives that the kernel queues on an Ascend chip.

use std::cell::RefCell;

use oxccl_device::fabric::{Fabric, Lane, Move, Payload, Progress, Signal, Signing, Step};
use oxccl_device::lowering::{Lowering, Primitive, Queues, Route};
use oxccl_device::{Plan, executor};
use oxccl_shared::chip::{self, Chip};
use oxccl_shared::limits::MAX_LANES;
use oxccl_shared::{OpParam, Operation, Rank, Signature, Status, Window};
use zerocopy::{IntoBytes, TryFromBytes};

use super::{Writer, address, operand};
use crate::Rule;
use crate::task::{Area, Operand, Task, Wire};

/// The main thread's wait for the caller's stream, and its record for it.
const HANDSHAKE_TASKS: usize = 2;

/// Expands `record` in as many launches as a host would make of it.
pub(super) fn launch(
    chip: Chip,
    record: &mut [u64],
    resources: &[u8],
    writer: &mut Writer<'_>,
) -> Result<(), Status> {
    let (plan, mut windows) = (Plan::new(record.as_bytes(), resources)?, Vec::new());
    if chip.waits_for_room() || plan.view().param.operation == Operation::BatchSendReceive {
        windows.push(Window::default());
    } else {
        plan.windows(|window| windows.push(window))?;
    }
    for window in windows {
        let (param, _) =
            OpParam::try_mut_from_prefix(record.as_mut_bytes()).or(Err(Status::Parameter))?;
        param.window = window;
        expand(chip, &Plan::new(record.as_bytes(), resources)?, writer)?;
    }
    Ok(())
}

fn expand(chip: Chip, plan: &Plan<'_>, writer: &mut Writer<'_>) -> Result<(), Status> {
    let (writer, param) = (RefCell::new(writer), plan.view().param);
    let room = if chip.waits_for_room() { usize::MAX } else { chip::QUEUE_DEPTH - HANDSHAKE_TASKS };
    let mut recorder = Recorder { param, size: param.rank_size, room: [room; _], writer: &writer };
    executor::expand(
        plan,
        &mut Stepped { fabric: Lowering::new(plan, &mut recorder)?, writer: &writer },
    )
}

/// The lowering, which passes no steps on to its queues.
struct Stepped<'a, 'w, F> {
    fabric: F,
    writer: &'a RefCell<&'a mut Writer<'w>>,
}

impl<F: Fabric> Fabric for Stepped<'_, '_, F> {
    fn begin(&mut self, lane: Lane, step: Step) {
        self.writer.borrow_mut().enter(lane, step);
    }

    fn transfer(&mut self, lane: Lane, task: &Move<'_>) -> Progress {
        self.fabric.transfer(lane, task)
    }

    fn record(&mut self, lane: Lane, signal: Signal, payload: Payload) -> Progress {
        self.fabric.record(lane, signal, payload)
    }

    fn wait(&mut self, lane: Lane, signal: Signal) -> Progress {
        self.fabric.wait(lane, signal)
    }

    fn sign(&mut self, lane: Lane, task: Signing) -> Progress {
        self.fabric.sign(lane, task)
    }

    fn mark(&mut self, lane: Lane) -> Progress {
        self.fabric.mark(lane)
    }
}

struct Recorder<'a, 'w> {
    param: &'a OpParam,
    size: u32,
    /// By thread: the tasks that the launch may still queue.
    room: [usize; MAX_LANES as usize],
    writer: &'a RefCell<&'a mut Writer<'w>>,
}

impl Recorder<'_, '_> {
    fn channel(&self, handle: u64) -> (Rank, u8) {
        ((handle % u64::from(self.size)) as Rank, (handle / u64::from(self.size)) as u8)
    }

    /// `operand`, with a staging buffer's mailbox told from its banks.
    fn placed(&self, operand: Operand) -> Operand {
        match operand.offset.checked_sub(Signature::mailbox_bytes(self.size)) {
            _ if operand.area != Area::Staging => operand,
            Some(offset) => Operand { offset, ..operand },
            None => Operand { area: Area::Mailbox, ..operand },
        }
    }

    /// The address of `count` signatures that nothing has used.
    fn reserve(&self, count: usize) -> Result<u64, Status> {
        let mut writer = self.writer.borrow_mut();
        let start = address(writer.rank, Area::Signatures) + writer.signature_bytes;
        writer.signature_bytes += (count * size_of::<Signature>()) as u64;
        Ok(start)
    }

    fn wire(&self, handle: u64) -> Wire {
        let (peer, rail) = self.channel(handle);
        Wire::Channel { peer, rail }
    }
}

impl Queues for Recorder<'_, '_> {
    fn push(&mut self, thread: u64, primitive: Primitive) -> Result<(), Status> {
        let (mut writer, lane) = (self.writer.borrow_mut(), thread as u32);
        let room = self.room.get_mut(thread as usize).ok_or(Status::Internal)?;
        *room = room.checked_sub(1).ok_or_else(|| {
            let action =
                "overfills its queue in one launch, which fails if a peer is a minute late";
            writer.complain(Rule::Unsupported, lane, action.into())
        })?;
        let task = match primitive {
            Primitive::ThreadRecord(owner, index) => Task::Record(Wire::Lane(owner as u8), index),
            Primitive::ThreadWait(index) => Task::Wait(Wire::Lane(lane as u8), index),
            Primitive::ChannelRecord(handle, index) => Task::Record(self.wire(handle), index),
            Primitive::ChannelWait(handle, index) => Task::Wait(self.wire(handle), index),
            Primitive::Empty | Primitive::Transfer { bytes: 0, .. } => Task::Empty,
            Primitive::Transfer { route, target, source, bytes, reduction } => {
                if reduction
                    .is_some_and(|pair| pair != (self.param.data_type, self.param.reduce_op))
                {
                    return Err(writer.complain(
                        Rule::WrongResult,
                        lane,
                        format!("reduces with {reduction:?}"),
                    ));
                }
                let near = |address| operand(writer.rank, writer.call, address);
                let far =
                    |handle, address| match operand(self.channel(handle).0, writer.call, address) {
                        staged @ Operand { area: Area::Staging, .. } => staged,
                        other => Operand { area: Area::Nowhere, ..other },
                    };
                let (source, target, handle) = match route {
                    Route::Local => (near(source), near(target), 0),
                    Route::Read(handle) => (far(handle, source), near(target), handle),
                    Route::Write(handle) => (near(source), far(handle, target), handle),
                };
                let (source, target) = (self.placed(source), self.placed(target));
                let operands = &[target, source, target][usize::from(reduction.is_none())..];
                writer.push_move(
                    lane,
                    operands,
                    operands.len() - 1,
                    bytes,
                    self.channel(handle).1,
                )?;
                if reduction.is_some_and(|(data_type, op)| !chip::reduces_locally(data_type, op)) {
                    writer.join(lane);
                }
                return Ok(());
            }
        };
        writer.push(lane, task)
    }

    fn keep(&mut self, all: impl ExactSizeIterator<Item = Signature>) -> Result<u64, Status> {
        self.reserve(all.len())
    }

    fn expect(&mut self, _: Rank, _: Signature) -> Result<u64, Status> {
        self.reserve(1)
    }
}

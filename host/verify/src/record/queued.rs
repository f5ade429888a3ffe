//! Records the primitives that the kernel queues on an Ascend chip.

use std::cell::RefCell;

use oxccl_device::fabric::{Fabric, Lane, Move, Payload, Progress, Signal, Step};
use oxccl_device::lowering::{Lowering, Primitive, Queues, Route};
use oxccl_device::{Plan, executor};
use oxccl_shared::{OpParam, Rank, Status, chip};

use super::{Writer, operand};
use crate::Rule;
use crate::task::{Area, Operand, Task, Wire};

pub(super) fn expand(plan: &Plan<'_>, size: u32, writer: &mut Writer<'_>) -> Result<(), Status> {
    let writer = RefCell::new(writer);
    let mut recorder = Recorder { param: plan.view().param, size, writer: &writer };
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

    fn mark(&mut self, lane: Lane) -> Progress {
        self.fabric.mark(lane)
    }
}

struct Recorder<'a, 'w> {
    param: &'a OpParam,
    size: u32,
    writer: &'a RefCell<&'a mut Writer<'w>>,
}

impl Recorder<'_, '_> {
    fn channel(&self, handle: u64) -> (Rank, u8) {
        ((handle % u64::from(self.size)) as Rank, (handle / u64::from(self.size)) as u8)
    }

    fn wire(&self, handle: u64) -> Wire {
        let (peer, rail) = self.channel(handle);
        Wire::Channel { peer, rail }
    }
}

impl Queues for Recorder<'_, '_> {
    fn push(&mut self, thread: u64, primitive: Primitive) -> Result<(), Status> {
        let (mut writer, lane) = (self.writer.borrow_mut(), thread as u32);
        let task = match primitive {
            Primitive::ThreadRecord(owner, index) => Task::Record(Wire::Lane(owner as u8), index),
            Primitive::ThreadWait(index) => Task::Wait(Wire::Lane(lane as u8), index),
            Primitive::ChannelRecord(handle, index) => Task::Record(self.wire(handle), index),
            Primitive::ChannelWait(handle, index) => Task::Wait(self.wire(handle), index),
            Primitive::Drain(handle) => {
                let (peer, rail) = self.channel(handle);
                Task::Drain { peer, rail }
            }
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
}

//! Records the tasks of a CPU, where a move is one pass and a channel is a queue of headers.

use std::collections::BTreeSet;
use std::task::{Poll, ready};

use oxccl_device::fabric::{
    Bank, Buffer, DONE, Fabric, Lane, Move, Notify, Payload, Place, Progress, Signal, Slot, Step,
};
use oxccl_device::{Plan, executor};
use oxccl_plan::reuse::Settlement;
use oxccl_shared::{Modes, Rank, Status};

use super::{Writer, operand};
use crate::Rule;
use crate::task::{Contents, Space, SpaceOffset, Task};

pub(super) fn expand(plan: &Plan<'_>, writer: &mut Writer<'_>) -> Result<(), Status> {
    executor::expand(
        plan,
        &mut Recorder { plan, writer, operands: Vec::new(), settlement: Settlement::default() },
    )
}

struct Recorder<'a, 'w> {
    plan: &'a Plan<'a>,
    writer: &'a mut Writer<'w>,
    operands: Vec<SpaceOffset>,
    settlement: Settlement,
}

impl Recorder<'_, '_> {
    /// The operand at `place`. Slots and banks lie back to back, so the checks would miss a task
    /// that overruns one: it is refused here.
    fn resolve(&mut self, place: Place, bytes: u64) -> Result<SpaceOffset, Status> {
        let (param, rank, call) = (self.plan.view().param, self.writer.rank, self.writer.call);
        let (slot_bytes, bank_bytes) = (self.plan.slot_bytes(), self.plan.bank_bytes());
        let fits = |length| place.offset.checked_add(bytes).is_some_and(|end| end <= length);
        let at = |owner, area, start| SpaceOffset { owner, area, offset: start + place.offset };
        let found = match place.buffer {
            Buffer::Input => {
                fits(param.input_bytes).then(|| operand(rank, call, param.input + place.offset))
            }
            Buffer::Output => {
                fits(param.output_bytes).then(|| operand(rank, call, param.output + place.offset))
            }
            Buffer::Staging(Slot { owner, bank, number }) => {
                let start = u64::from(number) * slot_bytes;
                let exists = bank != Bank::Landing && start < bank_bytes;
                (exists && fits(slot_bytes))
                    .then(|| at(owner, Space::Staging, bank as u64 * bank_bytes + start))
            }
            Buffer::Work { owner, bank, rail } => {
                let exists = rail == 0 && (bank != Bank::Landing || owner == rank);
                (exists && fits(bank_bytes))
                    .then(|| at(owner, Space::Staging, bank as u64 * bank_bytes))
            }
            Buffer::Announced(peer) => Some(at(peer, Space::Announced, 0)),
            Buffer::Outgoing(peer) => Some(at(peer, Space::Outgoing, 0)),
            Buffer::Item(_) => None,
        };
        found.filter(|operand| operand.owner < param.rank_size).ok_or_else(|| {
            let range = place.offset..place.offset.saturating_add(bytes);
            let action = format!("names bytes {range:?} of {:?}", place.buffer);
            self.writer.complain(Rule::OutOfRange, 0, action)
        })
    }

    /// The peers whose offers have been reclaimed since the rank last settled with them.
    fn unsettled(&mut self) -> &mut BTreeSet<Rank> {
        &mut self.writer.unsettled[usize::from(self.plan.view().param.operation.is_message())]
    }

    fn channel(&mut self, lane: Lane, signal: Signal) -> Result<(Rank, Notify, u64), Status> {
        match signal {
            Signal::Channel { peer, rail: 0, notify, count }
                if lane == 0 && peer < self.plan.view().param.rank_size =>
            {
                Ok((peer, notify, count))
            }
            _ => Err(self.writer.complain(Rule::Unsupported, lane, format!("uses {signal:?}"))),
        }
    }

    fn contents(&mut self, payload: Payload) -> Result<Contents, Status> {
        let (place, bytes) = match payload {
            Payload::None => return Ok(Contents::None),
            Payload::Inline(place, bytes) => (place, Some(bytes)),
            Payload::At(place) => (place, None),
        };
        let modes = self.plan.view().param.modes;
        let is_private = match place.buffer {
            Buffer::Input => !modes.contains(Modes::INPUT_MAPPED),
            Buffer::Output => !modes.contains(Modes::OUTPUT_MAPPED),
            _ => false,
        };
        let operand = self.resolve(place, bytes.unwrap_or(0))?;
        let operand = self.writer.list(0, &[operand])?;
        match bytes.map(u16::try_from) {
            Some(Ok(bytes)) => Ok(Contents::Inline { operand, bytes }),
            None if !is_private => Ok(Contents::At { operand }),
            _ => {
                let action = format!("offers {payload:?}, which no peer can read");
                Err(self.writer.complain(Rule::Unsupported, 0, action))
            }
        }
    }
}

impl Fabric for Recorder<'_, '_> {
    fn begin(&mut self, lane: Lane, step: Step) {
        self.writer.enter(lane, step);
    }

    fn transfer(&mut self, lane: Lane, task: &Move<'_>) -> Progress {
        let param = self.plan.view().param;
        let is_ours = task.sources.len() == 1
            || (task.data_type, task.reduce_op) == (param.data_type, param.reduce_op);
        if !is_ours || task.sources.is_empty() || task.targets.is_empty() || task.bytes == 0 {
            let action = format!("gives {task:?}");
            return Poll::Ready(Err(self.writer.complain(Rule::Unsupported, lane, action)));
        }
        if let Some(peers) = self.settlement.due(param, task) {
            self.settlement.is_settled = true;
            for peer in Vec::from_iter(self.unsettled().extract_if(peers, |_| true)) {
                self.writer.push(lane, Task::Settle { peer, headers: 0 })?;
            }
        }
        self.operands.clear();
        for &place in task.sources.iter().chain(task.targets) {
            let operand = self.resolve(place, task.bytes)?;
            self.operands.push(operand);
        }
        Poll::Ready(self.writer.push_move(lane, &self.operands, task.sources.len(), task.bytes, 0))
    }

    fn pack(&mut self, lane: Lane, task: &Move<'_>, reader: Rank) -> Progress {
        ready!(self.transfer(lane, task))?;
        if task.bytes <= self.writer.cluster.eager_bytes {
            self.writer.pack(reader);
        }
        DONE
    }

    fn record(&mut self, lane: Lane, signal: Signal, payload: Payload) -> Progress {
        let task = match self.channel(lane, signal)? {
            (peer, Notify::Release(_) | Notify::Return(_), _) => Task::Free { peer },
            (peer, notify, count) => {
                Task::Post { peer, notify, count, contents: self.contents(payload)? }
            }
        };
        Poll::Ready(self.writer.push(lane, task))
    }

    fn wait(&mut self, lane: Lane, signal: Signal) -> Progress {
        let task = match self.channel(lane, signal)? {
            (peer, Notify::Release(bank) | Notify::Return(bank), _) => {
                if !self.writer.cluster.is_tcp(self.writer.rank, peer) {
                    self.settlement.is_settled = false;
                    self.unsettled().insert(peer);
                }
                Task::Reclaim { peer, bank: bank as u8 & 1 }
            }
            (peer, notify, count) => Task::Take { peer, notify, count },
        };
        Poll::Ready(self.writer.push(lane, task))
    }
}

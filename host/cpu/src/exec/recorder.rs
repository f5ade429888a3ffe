//! The CPU's [`Fabric`], which turns the kernel's tasks into commands.

use std::ops::Range;
use std::task::{Poll, ready};

use oxccl_device::fabric::{
    Buffer, DONE, Fabric, Lane, Move, Notify, Payload, Place, Progress, Signal,
};
use oxccl_plan::reuse::Settlement;
use oxccl_shared::{OpParam, Rank, Status};

use super::commands::{
    Command, CommandList, CommandOperand, FrameAccess, PayloadOperand, Target, base,
};
use super::interpreter::Interpreter;
use crate::transport::NO_BANK;

/// Writes a window of a list, and is pending when that is full.
#[derive(Debug)]
pub(super) struct CommandRecorder<'a> {
    list: &'a mut CommandList,
    interpreter: &'a Interpreter,
    window: Range<usize>,
    param: &'a OpParam,
    settlement: Settlement,
}

impl<'a> CommandRecorder<'a> {
    /// Records the commands of the call `param` in `window`, which starts at the list's end.
    pub fn new(
        list: &'a mut CommandList,
        window: Range<usize>,
        interpreter: &'a Interpreter,
        param: &'a OpParam,
    ) -> Self {
        Self { list, interpreter, window, param, settlement: Settlement::default() }
    }

    /// Adds the command that `make` gives, if the window has room for that and for the `before`
    /// commands that `make` itself adds.
    fn push(
        &mut self,
        before: usize,
        make: impl FnOnce(&mut Self) -> Result<Command, Status>,
    ) -> Progress {
        if self.list.commands.len() + before >= self.window.end {
            return Poll::Pending;
        }
        let command = make(self)?;
        self.list.commands.push(command);
        DONE
    }

    fn is_remote(&self, peer: Rank) -> bool {
        self.interpreter.transports.is_remote(peer)
    }

    /// The peer, if `place` is in a frame from another host.
    fn sender(&self, place: &Place) -> Option<Rank> {
        let Buffer::Announced(peer) = place.buffer else { return None };
        self.is_remote(peer).then_some(peer)
    }

    /// Waits, if `task` needs it, until no peer reads what earlier rounds staged.
    fn settle(&mut self, task: &Move<'_>) -> Progress {
        if let Some(Range { start: first, end }) = self.settlement.due(self.param, task) {
            ready!(self.push(0, |_| Ok(Command::Settle { first, end })))?;
            self.settlement.is_settled = true;
        }
        DONE
    }

    /// Adds the operands of `task` to the list, and gives the index of the first.
    fn add_operands(&mut self, task: &Move<'_>) -> Result<u32, Status> {
        let first = self.list.operands.len() as u32;
        for &place in task.sources.iter().chain(task.targets) {
            let operand = self.operand(place)?;
            self.list.operands.push(operand);
        }
        Ok(first)
    }

    fn compile(&mut self, task: &Move<'_>) -> Result<Command, Status> {
        let (first, bytes) = (self.list.operands.len() as u32, task.bytes as usize);
        // A copy to or from another host is made by the transport, so only its local end has an
        // address.
        if let (&[source], &[target]) = (task.sources, task.targets)
            && let Some((local, peer, access)) = match (self.sender(&source), target.buffer) {
                (None, Buffer::Outgoing(peer)) => Some((source, peer, FrameAccess::Gather)),
                (Some(peer), _) => Some((target, peer, FrameAccess::ReadInto)),
                (None, _) => None,
            }
        {
            let operand = self.operand(local)?;
            self.list.operands.push(operand);
            return Ok(Command::Frame { peer, access, first, bytes });
        }
        self.add_operands(task)?;
        let target = match task.targets.first().map(|target| target.buffer) {
            Some(Buffer::Output) => Target::Output,
            Some(Buffer::Staging(_)) => Target::Staging,
            _ => Target::Work,
        };
        let (sources, targets) = (task.sources.len() as u32, task.targets.len() as u32);
        if (sources, targets) != (1, 1) {
            let kernel = (self.interpreter.kernels.fold)(task.data_type, task.reduce_op)
                .ok_or(Status::NotSupported)?;
            for (first, source) in (first..).zip(task.sources) {
                let access = FrameAccess::Read;
                let read =
                    self.sender(source).map(|peer| Command::Frame { peer, access, first, bytes });
                self.list.commands.extend(read);
            }
            return Ok(Command::Fold { kernel, first, sources, targets, bytes, target });
        }
        // A copy to staging joins the copy before it, which has usually just emptied that slot.
        let may_join = target == Target::Staging && self.list.commands.len() > self.window.start;
        let joins = |last: &mut Command| {
            matches!(*last, Command::Copy { is_double: false, bytes: same, .. } if same == bytes)
                && may_join
        };
        Ok(match self.list.commands.pop_if(joins) {
            Some(Command::Copy { first, target, .. }) => {
                Command::Copy { first, is_double: true, bytes, target }
            }
            _ => Command::Copy { first, is_double: false, bytes, target },
        })
    }

    fn operand(&self, Place { buffer, offset }: Place) -> Result<CommandOperand, Status> {
        let (base, start) = match buffer {
            Buffer::Input => (base::INPUT, 0),
            Buffer::Output => (base::OUTPUT, 0),
            Buffer::Staging(slot) => {
                (base::staging(slot.owner), self.interpreter.transports.plane.slot(slot))
            }
            Buffer::Work { owner, bank, .. } => {
                (base::staging(owner), self.interpreter.transports.plane.work(owner, bank))
            }
            Buffer::Announced(peer) => (base::announced(peer), 0),
            // The mailbox launches a batch's messages one by one, as it matches their tags.
            Buffer::Item(_) | Buffer::Outgoing(_) => return Err(Status::NotSupported),
        };
        Ok(CommandOperand { base, offset: start + offset as usize })
    }
}

/// The CPU has one lane, so no notifies between lanes.
fn channel(signal: Signal) -> Result<(Rank, Notify, u64), Status> {
    match signal {
        Signal::Channel { peer, notify, count, .. } => Ok((peer, notify, count)),
        Signal::Lane { .. } => Err(Status::NotSupported),
    }
}

impl Fabric for CommandRecorder<'_> {
    fn transfer(&mut self, _: Lane, task: &Move<'_>) -> Progress {
        ready!(self.settle(task))?;
        let frames = task.sources.iter().filter(|source| self.sender(source).is_some());
        self.push(frames.count(), |recorder| recorder.compile(task))
    }

    fn pack(&mut self, lane: Lane, task: &Move<'_>, peer: Rank) -> Progress {
        let bytes = task.bytes as usize;
        if bytes > self.interpreter.transports.plane.eager_bytes {
            return self.transfer(lane, task);
        }
        ready!(self.settle(task))?;
        self.push(0, |recorder| {
            Ok(Command::Pack { peer, first: recorder.add_operands(task)?, bytes })
        })
    }

    fn record(&mut self, _: Lane, signal: Signal, payload: Payload) -> Progress {
        let (peer, notify, count) = channel(signal)?;
        let is_remote = self.is_remote(peer);
        if is_remote
            && (payload != Payload::None || matches!(notify, Notify::Reply(_) | Notify::Return(_)))
        {
            return Poll::Ready(Err(Status::NotSupported));
        }
        let bank = match notify {
            Notify::Release(_) | Notify::Return(_) => {
                return self.push(0, |_| Ok(Command::Release { peer }));
            }
            Notify::Offer(bank) | Notify::Reply(bank) => Some(bank as u8),
            Notify::Ack | Notify::Data | Notify::Fin => None,
        };
        let payload = match payload {
            Payload::None => {
                PayloadOperand::Inline(CommandOperand { base: base::INPUT, offset: 0 }, 0)
            }
            Payload::Inline(place, bytes) => {
                PayloadOperand::Inline(self.operand(place)?, bytes as u32)
            }
            Payload::At(place) => PayloadOperand::At(self.operand(place)?),
        };
        let post = Command::Post { peer, bank, count, payload };
        if bank.is_some() || !is_remote {
            return self.push(0, |_| Ok(post));
        }
        // The kernel never waits for such a frame, and a call must not end before it has left.
        self.push(1, |recorder| {
            recorder.list.commands.push(post);
            Ok(Command::Reclaim { peer, bank: NO_BANK })
        })
    }

    fn wait(&mut self, _: Lane, signal: Signal) -> Progress {
        let (peer, notify, count) = channel(signal)?;
        self.push(0, |recorder| match notify {
            Notify::Release(bank) | Notify::Return(bank) => {
                recorder.settlement.is_settled &= recorder.is_remote(peer);
                Ok(Command::Reclaim { peer, bank: bank as u8 })
            }
            _ => Ok(Command::Take { peer, count }),
        })
    }
}

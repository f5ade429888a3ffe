//! A [`Fabric`] for hardware that only queues simple tasks, as HCOMM does.
//!
//! It turns places into addresses, and a move into a copy and two-operand reductions, each short
//! enough for one task on any protocol.

mod log;
mod signatures;

use core::task::Poll;

pub use log::Signatures;
use oxccl_shared::chip::LONGEST_TASK;
use oxccl_shared::limits::MAX_BYTES;
pub use oxccl_shared::rules::Way;
use oxccl_shared::{Capabilities, Channel, DataType, Rank, ReduceOp, Signature, Status};

use crate::fabric::{
    Buffer, Fabric, Lane, Move, Payload, Place, Progress, Rail, Signal, Signing, Slot, Step,
};
use crate::plan::Plan;

/// A task that the hardware has. Threads and channels are named by their handles.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Primitive {
    /// `target = source`, or with a reduction `target = target op source`.
    Transfer {
        /// Which end, if any, is remote.
        way: Way,
        /// The address written.
        target: u64,
        /// The address read.
        source: u64,
        /// The length of each.
        bytes: u64,
        /// The type and operator, unless this is a copy.
        reduction: Option<(DataType, ReduceOp)>,
    },
    /// Sets a notify, by number, of another thread.
    ThreadRecord(u64, u32),
    /// Waits for a notify of this thread, and clears it.
    ThreadWait(u32),
    /// Sets a notify at the far end of a channel.
    ChannelRecord(u64, u32),
    /// Waits for a notify at the near end of a channel, and clears it.
    ChannelWait(u64, u32),
    /// Nothing: a node where threads fork or join.
    Empty,
}

/// The hardware's task queues.
pub trait Queues {
    /// Adds `primitive` to the queue of `thread`. It runs later, after those before it.
    fn push(&mut self, thread: u64, primitive: Primitive) -> Result<(), Status>;

    /// Keeps `signatures` side by side, until the launch's tasks have run, and gives their address.
    fn keep(&mut self, _: impl ExactSizeIterator<Item = Signature>) -> Result<u64, Status> {
        Err(Status::NotSupported)
    }

    /// The address to which a task is to bring the signature of `peer`, which should equal `own`.
    fn expect(&mut self, _peer: Rank, _own: Signature) -> Result<u64, Status> {
        Err(Status::NotSupported)
    }

    /// As [`Fabric::begin`].
    fn begin(&mut self, _lane: Lane, _step: Step) {}
}

/// The fabric of one plan over some [`Queues`]. It is always ready.
#[derive(Debug)]
pub struct Lowering<'a, Q> {
    plan: &'a Plan<'a>,
    queues: &'a mut Q,
    /// Where the first bank is in every staging buffer.
    banks: u64,
    /// The call's signature, worked out when it is first needed.
    signature: Option<Signature>,
}

impl<'a, Q: Queues> Lowering<'a, Q> {
    /// Checks that the plan's resources name every thread and channel, and claim nothing that such
    /// hardware lacks.
    pub fn new(plan: &'a Plan<'a>, queues: &'a mut Q) -> Result<Self, Status> {
        let resources = &plan.resources;
        let possible = Capabilities::ANY_LOCAL
            | Capabilities::READ_REDUCE
            | Capabilities::POSTED
            | Capabilities::ORDERED;
        let each = resources.channels.iter().map(|channel| channel.capabilities);
        if !possible.contains(each.fold(resources.context.capabilities, Capabilities::union)) {
            return Err(Status::NotSupported);
        }
        let mut staging =
            resources.channels.iter().map(|c| c.staging).chain([resources.context.staging]);
        if resources.channels.len() < plan.view.param.rank_size as usize
            || staging.any(|address| address.checked_add(MAX_BYTES).is_none())
        {
            return Err(Status::Parameter);
        }
        let banks =
            if plan.is_signed { Signature::mailbox_bytes(plan.view.param.rank_size) } else { 0 };
        Ok(Self { plan, queues, banks, signature: None })
    }

    fn thread(&self, lane: Lane) -> Result<u64, Status> {
        self.plan.resources.threads.get(lane as usize).copied().ok_or(Status::Internal)
    }

    fn channel(&self, peer: Rank, rail: Rail) -> Result<Channel, Status> {
        // A lone send or receive may name its own rank, but a card has no such channel.
        let index = u32::from(rail) * self.plan.view.param.rank_size + peer;
        let channel = self.plan.resources.channels.get(index as usize);
        channel.copied().filter(|_| peer != self.plan.view.param.rank).ok_or(Status::NotSupported)
    }

    /// The address of `place`, and the channel that reaches it if it is remote.
    fn resolve(&self, place: Place) -> Result<(u64, Option<Channel>), Status> {
        let view = &self.plan.view;
        let staging = |owner, bank, rail, offset| {
            let start = self.banks + bank as u64 * self.plan.bank_bytes() + offset;
            if owner == view.param.rank {
                return Ok((self.plan.resources.context.staging + start, None));
            }
            self.channel(owner, rail).map(|channel| (channel.staging + start, Some(channel)))
        };
        let (base, channel) = match place.buffer {
            Buffer::Input => (view.param.input, None),
            Buffer::Output => (view.param.output, None),
            Buffer::Item(item) => {
                (view.items.get(item as usize).ok_or(Status::Internal)?.address, None)
            }
            Buffer::Staging(Slot { owner, bank, number }) => {
                staging(owner, bank, 0, u64::from(number) * self.plan.slot_bytes())?
            }
            Buffer::Work { owner, bank, rail } => staging(owner, bank, rail, 0)?,
            Buffer::Announced(_) | Buffer::Outgoing(_) => return Err(Status::Internal),
        };
        Ok((base + place.offset, channel))
    }

    fn push(&mut self, lane: Lane, primitive: Primitive) -> Result<(), Status> {
        let thread = self.thread(lane)?;
        self.queues.push(thread, primitive)
    }

    fn push_transfer(
        &mut self,
        lane: Lane,
        target: Place,
        source: Place,
        task: &Move<'_>,
        reduces: bool,
    ) -> Result<(), Status> {
        let ((target, to), (source, from)) = (self.resolve(target)?, self.resolve(source)?);
        let way = match (from, to) {
            (None, None) => Way::Local,
            (Some(channel), None) => Way::Read(channel.handle),
            (None, Some(channel)) => Way::Write(channel.handle),
            (Some(_), Some(_)) => return Err(Status::Internal),
        };
        let reduction = reduces.then_some((task.data_type, task.reduce_op));
        let mut done = 0;
        while done < task.bytes {
            let (target, source) = (target + done, source + done);
            let bytes = LONGEST_TASK.min(task.bytes - done);
            self.push(lane, Primitive::Transfer { way, target, source, bytes, reduction })?;
            done += bytes;
        }
        Ok(())
    }
}

impl<Q: Queues> Fabric for Lowering<'_, Q> {
    fn transfer(&mut self, lane: Lane, task: &Move<'_>) -> Progress {
        let (&result, copies) = task.targets.split_first().ok_or(Status::Internal)?;
        for (index, &source) in task.sources.iter().enumerate().filter(|&it| it != (0, &result)) {
            self.push_transfer(lane, result, source, task, index > 0)?;
        }
        Poll::Ready(
            copies.iter().try_for_each(|&copy| self.push_transfer(lane, copy, result, task, false)),
        )
    }

    fn record(&mut self, lane: Lane, signal: Signal, _: Payload) -> Progress {
        let primitive = match signal {
            Signal::Channel { peer, rail, notify, .. } => {
                Primitive::ChannelRecord(self.channel(peer, rail)?.handle, notify.index())
            }
            Signal::Lane { owner, index } => Primitive::ThreadRecord(self.thread(owner)?, index),
        };
        Poll::Ready(self.push(lane, primitive))
    }

    fn wait(&mut self, lane: Lane, signal: Signal) -> Progress {
        let primitive = match signal {
            Signal::Channel { peer, rail, notify, .. } => {
                Primitive::ChannelWait(self.channel(peer, rail)?.handle, notify.index())
            }
            Signal::Lane { index, .. } => Primitive::ThreadWait(index),
        };
        Poll::Ready(self.push(lane, primitive))
    }

    fn sign(&mut self, lane: Lane, task: Signing) -> Progress {
        Poll::Ready(self.push_signing(lane, task))
    }

    fn mark(&mut self, lane: Lane) -> Progress {
        Poll::Ready(self.push(lane, Primitive::Empty))
    }

    fn begin(&mut self, lane: Lane, step: Step) {
        self.queues.begin(lane, step);
    }
}

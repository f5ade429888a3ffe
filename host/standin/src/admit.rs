//! Checks a primitive's handles and addresses, holds it to the [`rules`], and makes tasks of it.

use std::fmt;

use oxccl_shared::Status;
use oxccl_shared::chip::{Abilities, Chip, CommProtocol};
use oxccl_shared::rules::{self, Restriction};

use crate::memory::Regions;
use crate::rank::{Feeder, HandleKind, Rank};
use crate::report::broken;
use crate::task::{AdmittedMove, Notify, Task};
use crate::{Amount, Assumption, Card, Mistake, Primitive, Result, Violation, Way};

/// A thread that is being given a primitive.
pub(crate) struct Submission<'a> {
    pub card: &'a Card,
    pub rank: &'a Rank,
    pub thread: usize,
    pub memory: &'a Regions,
    pub default_timeout: u32,
}

impl Submission<'_> {
    /// Checks `primitive`, and adds what it becomes to `tasks`.
    pub fn admit(&self, primitive: &Primitive, tasks: &mut Vec<Task>) -> Result {
        let wait = |notify, timeout: Option<u32>| {
            let short = self.card.breaks(Assumption::LatePeer).then_some(1);
            Task::Wait(notify, short.or(timeout).unwrap_or(self.default_timeout))
        };
        match *primitive {
            Primitive::Transfer { way, target, source, amount, notify } => {
                tasks.push(Task::Transfer(self.transfer(way, target, source, amount)?));
                if let (Way::Write(handle), Some(index)) = (way, notify) {
                    self.require(handle, Abilities::WRITE_NOTIFY, "a write with a notify")?;
                    self.admit(&Primitive::ChannelRecord(handle, index), tasks)?;
                }
            }
            Primitive::ThreadRecord(handle, index) => {
                tasks.push(Task::Record(self.thread_notify(self.recipient(handle)?, index)?));
            }
            Primitive::ThreadWait(index, timeout) => {
                tasks.push(wait(self.thread_notify(self.thread, index)?, timeout));
            }
            // The far end's number of notifies is checked when the record runs.
            Primitive::ChannelRecord(handle, index) => {
                tasks.push(Task::Record(Notify::Channel(self.channel(handle)?, index)));
            }
            Primitive::ChannelWait(handle, index, timeout) => {
                let channel = self.channel(handle)?;
                let count = self.rank.near_end(channel).notifies().unwrap_or(0);
                let notify = self.within(Notify::Channel(channel, index), index, count);
                tasks.push(wait(notify.map_err(|report| report.with(Status::Internal))?, timeout));
            }
            // The stand-in keeps a channel's transfers in order with or without a fence.
            Primitive::Fence(handle) => _ = self.channel(handle)?,
            Primitive::Drain(handle) => self.drain(self.channel(handle)?)?,
            Primitive::Batch(handle, ref entries) => {
                self.require(handle, Abilities::BATCH, "a batch of transfers")?;
                for entry in entries {
                    if !matches!(
                        entry,
                        Primitive::Transfer { amount: Amount::Bytes(_), notify: None, .. }
                    ) {
                        let what = "a batch with more than reads and writes";
                        self.require(handle, Abilities::BATCH_ALL, what)?;
                    }
                    self.admit(entry, tasks)?;
                }
            }
        }
        Ok(())
    }

    fn is_hosts(&self, thread: usize) -> bool {
        self.rank.threads[thread].feed != Feeder::Kernel
    }

    fn channel(&self, handle: u64) -> Result<usize> {
        let channel = self.rank.channel(handle)?;
        if self.rank.channels[channel].key.engine.is_host() != self.is_hosts(self.thread) {
            let channel = self.rank.describe_channel(channel);
            broken!(BadArgument, "{self} uses {channel}, which is another engine's");
        }
        Ok(channel)
    }

    fn require(&self, handle: u64, ability: Abilities, what: &str) -> Result {
        let channel = self.channel(handle)?;
        let has_it = self.rank.channels[channel].abilities.contains(ability);
        if has_it { Ok(()) } else { Err(self.missing(what, channel)) }
    }

    fn missing(&self, what: &str, channel: usize) -> Violation {
        let (chip, channel) = (self.card.chip, self.rank.describe_channel(channel));
        Mistake::MissingPrimitive
            .report(format_args!("{self} asks for {what} on {channel}, which {chip} lacks"))
    }

    /// A drain does nothing on a 950's RoCE, and fails on every other channel.
    fn drain(&self, channel: usize) -> Result {
        match (self.rank.channels[channel].key.protocol, self.card.chip) {
            (CommProtocol::Roce, Chip::Ascend950) => Ok(()),
            (CommProtocol::Roce, _) => Err(self.missing("a drain", channel).with(Status::Pointer)),
            _ => Err(self.missing("a drain", channel)),
        }
    }

    /// The thread that a record to `handle` reaches.
    fn recipient(&self, handle: u64) -> Result<usize> {
        let exported = self.rank.number_of(HandleKind::Exported, handle);
        let thread = exported.map_or_else(|| self.rank.thread(handle), Ok)?;
        if exported.is_some() == (self.is_hosts(thread) == self.is_hosts(self.thread)) {
            broken!(
                BadArgument,
                "{self} records to thread {thread} by a handle that was not exported to its engine"
            );
        }
        Ok(thread)
    }

    fn thread_notify(&self, thread: usize, index: u32) -> Result<Notify> {
        self.within(Notify::Thread(thread, index), index, self.rank.threads[thread].notifies)
    }

    fn within(&self, notify: Notify, index: u32, count: u32) -> Result<Notify> {
        if index >= count {
            let notify = self.rank.describe_notify(notify);
            broken!(BadArgument, "{self} names {notify}, which has {count}");
        }
        Ok(notify)
    }

    fn transfer(
        &self,
        way: Way,
        target: usize,
        source: usize,
        amount: Amount,
    ) -> Result<AdmittedMove> {
        let (bytes, reduction) = match amount {
            Amount::Bytes(bytes) => (bytes, None),
            Amount::Elements(count, of, op) => (count.saturating_mul(of.size()), Some((of, op))),
        };
        let channel = way.channel().map(|handle| self.channel(handle)).transpose()?;
        let way = channel.map_or(Way::Local, |channel| way.over(channel));
        let mut transfer =
            AdmittedMove { way, target, source, bytes: bytes as usize, reduction, add: None };
        let (start, room) =
            (self.rank.control.staging(self.rank.number), self.rank.control.staging_bytes);
        let is_staged =
            transfer.local_ends().all(|(end, _)| start <= end.start && end.end <= start + room);
        let over = channel.map_or(Way::Local, |it| way.over(self.rank.channels[it].abilities));
        rules::check_transfer(&self.card.network, over, bytes, reduction, is_staged)
            .map_err(|restriction| self.refusal(&transfer, restriction))?;

        match way {
            Way::Write(channel) => {
                transfer.target = self.remote(channel, target, transfer.bytes)?
            }
            Way::Read(channel) => transfer.source = self.remote(channel, source, transfer.bytes)?,
            Way::Local if target != source && target.abs_diff(source) < transfer.bytes => {
                let transfer = self.rank.describe_transfer(&transfer);
                broken!(BadArgument, "{self} queues {transfer}, whose ends overlap");
            }
            Way::Local => {}
        }
        self.rank.check_reach(self.memory, &transfer)?;
        Ok(self.card.distort(transfer, is_staged))
    }

    fn refusal(&self, transfer: &AdmittedMove, restriction: Restriction) -> Violation {
        if let (Restriction::ReadReduce, Way::Read(channel)) = (restriction, transfer.way) {
            return self.missing("a read that reduces", channel);
        }
        let transfer = self.rank.describe_transfer(transfer);
        Violation::of(restriction, format_args!("{self} queues {transfer}"))
    }

    /// This process's address for the peer's `bytes` that `channel` reaches at `address`.
    fn remote(&self, channel: usize, address: usize, bytes: usize) -> Result<usize> {
        let (start, room) = (Rank::remote_address(channel), self.rank.control.staging_bytes);
        let offset = address.wrapping_sub(start);
        if offset > room || bytes > room - offset {
            let channel = self.rank.describe_channel(channel);
            broken!(
                UnreachableAddress,
                "{self} names {bytes} bytes at {address:#x} on {channel}, which reaches only the \
                 peer's HCCL buffer, {room} bytes at {start:#x}"
            );
        }
        Ok(self.rank.control.staging(self.rank.channels[channel].key.peer) + offset)
    }
}

impl Rank {
    /// Checks that the local ends of `transfer` are this rank's device memory.
    pub fn check_reach(&self, memory: &Regions, transfer: &AdmittedMove) -> Result {
        for (range, is_written) in transfer.local_ends() {
            if let Some(objection) = memory.objection(self.device, &range) {
                let end = if is_written { "target" } else { "source" };
                let transfer = self.describe_transfer(transfer);
                broken!(UnreachableAddress, "{self} has {transfer}, whose {end} {objection}");
            }
        }
        Ok(())
    }
}

impl fmt::Display for Submission<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "thread {} of {}", self.thread, self.rank)
    }
}

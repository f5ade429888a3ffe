//! The rules that a primitive must keep to become tasks.

use std::fmt;

use oxccl_shared::Status;
use oxccl_shared::chip::{self, Abilities, Chip, Protocol};

use crate::memory::Memory;
use crate::rank::{Feed, Kind, Rank};
use crate::report::broken;
use crate::task::{Notify, Task, Transfer};
use crate::{Amount, Assumption, Card, Primitive, Result, Rule, Way};

/// A thread that is being given a primitive.
pub(crate) struct Admission<'a> {
    pub card: &'a Card,
    pub rank: &'a Rank,
    pub thread: usize,
    pub memory: &'a Memory,
    pub default_timeout: u32,
}

impl Admission<'_> {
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
            // The far end's number of notifies is checked when this runs.
            Primitive::ChannelRecord(handle, index) => {
                tasks.push(Task::Record(Notify::Channel(self.channel(handle)?, index)));
            }
            Primitive::ChannelWait(handle, index, timeout) => {
                let channel = self.channel(handle)?;
                let count = self.rank.near_end(channel).notifies().unwrap_or(0);
                let notify = self.within(Notify::Channel(channel, index), index, count);
                tasks.push(wait(notify.map_err(|report| report.with(Status::Internal))?, timeout));
            }
            // A channel's transfers keep their order here anyway.
            Primitive::Fence(handle) => _ = self.channel(handle)?,
            Primitive::Drain(handle) => self.drain(self.channel(handle)?)?,
            Primitive::Batch(handle, ref entries) => {
                self.require(handle, Abilities::BATCH, "a batch of transfers")?;
                for entry in entries {
                    if !matches!(
                        entry,
                        Primitive::Transfer { amount: Amount::Bytes(_), notify: None, .. }
                    ) {
                        self.require(
                            handle,
                            Abilities::BATCH_ALL,
                            "a batch with more than reads and writes",
                        )?;
                    }
                    self.admit(entry, tasks)?;
                }
            }
        }
        Ok(())
    }

    fn is_hosts(&self, thread: usize) -> bool {
        self.rank.threads[thread].feed != Feed::Kernel
    }

    fn channel(&self, handle: u64) -> Result<usize> {
        let channel = self.rank.channel(handle)?;
        if self.rank.channels[channel].key.engine.is_host() != self.is_hosts(self.thread) {
            let channel = self.rank.describe_channel(channel);
            broken!(BadArgument, "{self} uses {channel}, which is another engine's");
        }
        Ok(channel)
    }

    fn require(&self, handle: u64, ability: Abilities, what: &str) -> Result<usize> {
        let channel = self.channel(handle)?;
        if !self.rank.channels[channel].abilities.contains(ability) {
            let (chip, channel) = (self.card.chip, self.rank.describe_channel(channel));
            broken!(MissingPrimitive, "{self} asks for {what} on {channel}, which {chip} lacks");
        }
        Ok(channel)
    }

    /// A 950 does nothing for a drain over RoCE, and every other fails.
    fn drain(&self, channel: usize) -> Result {
        let (chip, name) = (self.card.chip, self.rank.describe_channel(channel));
        let report = Rule::MissingPrimitive
            .report(format_args!("{self} asks for a drain on {name}, which {chip} lacks"));
        match (self.rank.channels[channel].key.protocol, chip) {
            (Protocol::Roce, Chip::Ascend950) => Ok(()),
            (Protocol::Roce, _) => Err(report.with(Status::Pointer)),
            _ => Err(report),
        }
    }

    /// Refuses a transfer over RoCE whose end no record or answer would tell.
    fn check_posted(&self, transfer: &Transfer, abilities: Abilities) -> Result {
        let longest = self.card.network.longest_ordered_write.unwrap_or(u64::MAX);
        let why = match transfer {
            _ if abilities.contains(Abilities::READ_AND_WRITE_REDUCE) => return Ok(()),
            Transfer { way: Way::Read(_), .. } => "nothing tells when a read has finished",
            Transfer { reduction: Some(_), .. } => {
                "the next record may arrive before its reduction"
            }
            _ if transfer.bytes as u64 > longest => {
                "the next record may pass it on another queue pair"
            }
            _ => return Ok(()),
        };
        broken!(
            UnfinishedTransfer,
            "{self} queues {}, but {why}",
            self.rank.describe_transfer(transfer)
        );
    }

    /// The thread that a record to `handle` reaches.
    fn recipient(&self, handle: u64) -> Result<usize> {
        let exported = self.rank.number_of(Kind::Exported, handle);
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
            broken!(
                BadArgument,
                "{self} names {}, which has {count}",
                self.rank.describe_notify(notify)
            );
        }
        Ok(notify)
    }

    fn transfer(&self, way: Way, target: usize, source: usize, amount: Amount) -> Result<Transfer> {
        let (bytes, reduction) = match amount {
            Amount::Bytes(bytes) => (bytes, None),
            Amount::Elements(count, of, op) => (count.saturating_mul(of.size()), Some((of, op))),
        };
        if bytes > chip::TASK_BYTES {
            broken!(
                BadArgument,
                "{self} moves {bytes} bytes in one task, which must be under 4 GiB"
            );
        }
        let bytes = bytes as usize;
        let mut transfer =
            Transfer { way: Way::Local, target, source, bytes, reduction, add: None };
        let mut abilities = Abilities::ANY_LOCAL | Abilities::READ_AND_WRITE_REDUCE;
        if let Way::Read(handle) | Way::Write(handle) = way {
            let channel = self.channel(handle)?;
            abilities = self.rank.channels[channel].abilities;
            if way == Way::Write(handle) {
                (transfer.way, transfer.target) =
                    (Way::Write(channel), self.remote(channel, target, bytes)?);
            } else {
                if reduction.is_some() {
                    self.require(handle, Abilities::READ_REDUCE, "a read that reduces")?;
                }
                (transfer.way, transfer.source) =
                    (Way::Read(channel), self.remote(channel, source, bytes)?);
            }
        } else if target != source && target.abs_diff(source) < bytes {
            broken!(
                BadArgument,
                "{self} queues {}, whose ends overlap",
                self.rank.describe_transfer(&transfer)
            );
        }
        if let Some((of, op)) = reduction.filter(|&(of, op)| !abilities.reduces(of, op)) {
            let (chip, transfer) = (self.card.chip, self.rank.describe_transfer(&transfer));
            broken!(
                MissingPrimitive,
                "{self} asks for the {op} of {of} in {transfer}, which {chip} lacks"
            );
        }

        self.rank.check_reach(self.memory, &transfer)?;
        let (start, room) =
            (self.rank.control.staging(self.rank.number), self.rank.control.staging_bytes);
        let is_outside =
            |(end, _): (std::ops::Range<usize>, _)| end.start < start || end.end > start + room;
        if !abilities.contains(Abilities::ANY_LOCAL) && transfer.local_ends().any(is_outside) {
            let transfer = self.rank.describe_transfer(&transfer);
            broken!(
                UnreachableAddress,
                "{self} queues {transfer}, whose local end must be in its own HCCL buffer"
            );
        }
        self.check_posted(&transfer, abilities)?;
        Ok(self.card.distort(transfer, !transfer.local_ends().any(is_outside)))
    }

    /// Where this process has the `bytes` that `channel` has at `address`.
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
    pub fn check_reach(&self, memory: &Memory, transfer: &Transfer) -> Result {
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

impl fmt::Display for Admission<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "thread {} of {}", self.thread, self.rank)
    }
}

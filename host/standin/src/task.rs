//! What a caller asks for, and the tasks that this becomes once it has been checked.

use std::ops::Range;

pub use oxccl_shared::rules::Way;
use oxccl_shared::{DataType, ReduceOp};

/// How much a transfer moves.
#[derive(Clone, Copy, Debug)]
pub enum Amount {
    /// Bytes to copy.
    Bytes(u64),
    /// Elements to reduce into the target.
    Elements(u64, DataType, ReduceOp),
}

/// One of HCOMM's primitives, with handles and addresses as its caller gave them. A wait has its
/// timeout in seconds, unless it takes the default.
#[derive(Clone, Debug)]
pub enum Primitive {
    /// A copy or a reduction.
    Transfer {
        /// Which end is remote.
        way: Way,
        /// The address written.
        target: usize,
        /// The address read.
        source: usize,
        /// Its length.
        amount: Amount,
        /// The peer's notify that a write then records.
        notify: Option<u32>,
    },
    /// Sets a notify of a thread.
    ThreadRecord(u64, u32),
    /// Waits for a notify of this thread.
    ThreadWait(u32, Option<u32>),
    /// Sets a notify at the far end of a channel.
    ChannelRecord(u64, u32),
    /// Waits for a notify at the near end of a channel.
    ChannelWait(u64, u32, Option<u32>),
    /// Orders a channel's transfers.
    Fence(u64),
    /// Is documented to wait for a channel's transfers, which it does on no chip.
    Drain(u64),
    /// Transfers and records on one channel.
    Batch(u64, Vec<Primitive>),
}

/// A notify of one of a rank's threads or channels, each by number. On a channel, a record sets the
/// far end's and a wait takes the near end's.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Notify {
    Thread(usize, u32),
    Channel(usize, u32),
}

/// Adds the elements of its second argument to those of its first.
pub(crate) type Add = fn(&mut [u8], &[u8]);

/// A copy or a reduction that has been admitted. Both its addresses are in this process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AdmittedMove {
    pub way: Way<usize>,
    pub target: usize,
    pub source: usize,
    pub bytes: usize,
    pub reduction: Option<(DataType, ReduceOp)>,
    /// Faulty arithmetic, in place of the reduction's own.
    pub add: Option<Add>,
}

impl AdmittedMove {
    /// The ends that are in the rank's own memory, each with whether it is written.
    pub fn local_ends(&self) -> impl Iterator<Item = (Range<usize>, bool)> + use<> {
        let ends = [
            (!matches!(self.way, Way::Write(_))).then_some((self.target, true)),
            (!matches!(self.way, Way::Read(_))).then_some((self.source, false)),
        ];
        let bytes = self.bytes;
        let ends = ends.into_iter().flatten().filter(move |_| bytes > 0);
        ends.map(move |(start, is_written)| (start..start.saturating_add(bytes), is_written))
    }

    /// Whether one of the two writes local memory that the other uses.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.local_ends().any(|(own, writes)| {
            other.local_ends().any(|(theirs, is_written)| {
                (writes || is_written) && own.start < theirs.end && theirs.start < own.end
            })
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Task {
    Transfer(AdmittedMove),
    Record(Notify),
    /// With its timeout in seconds, or 0 for none.
    Wait(Notify, u32),
}

impl Task {
    /// The channel that it uses.
    pub fn channel(&self) -> Option<usize> {
        match *self {
            Self::Transfer(AdmittedMove {
                way: Way::Read(channel) | Way::Write(channel), ..
            })
            | Self::Record(Notify::Channel(channel, _))
            | Self::Wait(Notify::Channel(channel, _), _) => Some(channel),
            _ => None,
        }
    }
}

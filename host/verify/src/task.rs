//! The tasks of every kind of cluster, in the one form that the checks read.

use std::ops::Range;

use oxccl_device::fabric::{Notify, Step};
use oxccl_shared::{Rank, Signature};
use rustc_hash::FxHashMap;

/// One task, by where it is queued.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct TaskId {
    pub rank: u16,
    pub lane: u8,
    pub call: u8,
    /// Its place in the lane.
    pub index: u32,
}

impl TaskId {
    pub fn rank(self) -> Rank {
        self.rank.into()
    }

    pub fn shares_lane(self, other: Self) -> bool {
        (self.rank, self.lane) == (other.rank, other.lane)
    }
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Space {
    Staging,
    /// One of the two memories of a call's [`Layout`](crate::Layout).
    User {
        call: u8,
        memory: u8,
    },
    /// The start of a card's staging buffer, which signatures cross by.
    Mailbox,
    /// The log in which a card's kernel keeps signatures.
    Signatures,
    /// One of the eager buffers that a CPU shares with `peer`. The owner is the rank that fills it.
    Eager {
        peer: u16,
        number: u8,
    },
    /// The data of the header last taken from the owner.
    Announced,
    /// The data of the next header to the owner.
    Outgoing,
    /// An address that the task has no right to.
    Nowhere,
}

/// Where the bytes of a move start.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct SpaceOffset {
    pub owner: Rank,
    pub area: Space,
    pub offset: u64,
}

impl Space {
    /// Whether a card's peers can reach this memory.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Staging | Self::Mailbox)
    }
}

impl SpaceOffset {
    pub fn range(self, bytes: u64) -> Range<u64> {
        self.offset..self.offset.saturating_add(bytes)
    }
}

/// Reduces its sources from left to right into each of its targets. They are the lane's operands
/// from `first` on, sources first.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Move {
    pub bytes: u64,
    pub first: u32,
    pub sources: u16,
    pub targets: u16,
}

/// The rank or lane at the other end of a one-bit notify.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Wire {
    /// The lane that waits. Any lane of its rank may record.
    Lane(u8),
    Channel {
        peer: Rank,
        rail: u8,
    },
}

/// What a header says of its data. `operand` indexes the lane's operands.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Contents {
    None,
    Inline { operand: u32, bytes: u16 },
    At { operand: u32 },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Task {
    /// The caller hands over its buffers.
    Begin,
    /// The caller takes its buffers back.
    End,
    Empty,
    /// A move, and the rail that it takes if an operand is a peer's.
    Move(Move, u8),

    // A card's one-bit notifies.
    Record(Wire, u32),
    Wait(Wire, u32),

    // A CPU's tasks. Each direction of a channel is one queue of headers.
    Post {
        peer: Rank,
        notify: Notify,
        count: u64,
        contents: Contents,
    },
    /// Waits for the next header, and frees the one before.
    Take {
        peer: Rank,
        notify: Notify,
        count: u64,
    },
    /// Frees the header last taken.
    Free {
        peer: Rank,
    },
    /// Waits until the header last posted for a bank is free.
    Reclaim {
        peer: Rank,
        bank: u8,
    },
    /// Waits until the first `headers` that were posted to the peer are free.
    Settle {
        peer: Rank,
        headers: u32,
    },
}

/// One in-order queue of tasks, over all calls.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lane {
    pub tasks: Vec<Task>,
    pub operands: Vec<SpaceOffset>,
    /// The first task of each call, up to the last call that has one.
    pub calls: Vec<u32>,
    /// The first task of each step, and of each stretch outside the steps.
    pub steps: Vec<(u32, Option<Step>)>,
}

impl Lane {
    pub fn sources(&self, task: Move) -> &[SpaceOffset] {
        &self.operands[task.first as usize..][..task.sources.into()]
    }

    pub fn targets(&self, task: Move) -> &[SpaceOffset] {
        &self.operands[task.first as usize + usize::from(task.sources)..][..task.targets.into()]
    }

    /// Whether `task` moves the call's data, and not a signature.
    pub fn moves_data(&self, task: Move) -> bool {
        !matches!(
            self.targets(task),
            [SpaceOffset { area: Space::Mailbox | Space::Signatures, .. }]
        )
    }

    pub fn step_of(&self, index: u32) -> Option<Step> {
        self.steps[..self.steps.partition_point(|&(first, _)| first <= index)].last()?.1
    }

    /// The call of task `index`.
    pub fn call_of(&self, index: u32) -> u8 {
        (self.calls.partition_point(|&first| first <= index) - 1) as u8
    }

    /// The tasks of `call`.
    pub fn tasks_of(&self, call: u8) -> Range<u32> {
        let first = |call| self.calls.get(call).copied().unwrap_or(self.tasks.len() as u32);
        first(usize::from(call))..first(usize::from(call) + 1)
    }
}

/// One step of the kernel's filling of its rank's queues.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Feed {
    /// Fills a lane up to this many tasks.
    Fill { lane: u8, tasks: u32 },
    /// Waits until a lane is empty, to do its last task in software.
    Join { lane: u8 },
}

/// One signature in a rank's log, or a run of equal ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LoggedSignature {
    /// Where it starts in the log.
    pub offset: u64,
    pub call: u8,
    pub signature: Signature,
    /// The peer whose signature a task is to bring here. `None` if the entry is for peers to take.
    pub peer: Option<Rank>,
}

/// All tasks of one rank.
#[derive(Clone, Debug, Default)]
pub(crate) struct RankTasks {
    pub lanes: Vec<Lane>,
    pub feeds: Vec<Feed>,
    pub signatures: Vec<LoggedSignature>,
    /// By task, on a CPU: the reader of each copy that may go to an eager buffer.
    pub packs: FxHashMap<u32, Rank>,
}

//! The table of rules that a kernel's tasks must keep on a card.
//!
//! The verifier holds every order of a call's tasks to these rules, and the stand-in the one order
//! that it runs. Neither states a rule of its own about a chip. The numbers are those of the rules
//! in `docs/stand-in.md`.

use core::fmt;

use crate::chip::{Abilities, Chip, FENCED_NOTIFY, LinkSettings, QUEUE_DEPTH, Release, TASK_BYTES};
use crate::{DataType, ReduceOp};

/// Which end of a transfer is remote, and over which channel: by default, its handle.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Way<C = u64> {
    /// Neither end.
    Local,
    /// The source, which is in the peer's staging buffer.
    Read(C),
    /// The target, which is in the peer's staging buffer.
    Write(C),
}

impl<C> Way<C> {
    /// The channel, unless the transfer is local.
    pub fn channel(self) -> Option<C> {
        match self {
            Self::Local => None,
            Self::Read(channel) | Self::Write(channel) => Some(channel),
        }
    }

    /// The same way, with `channel` in place of its own.
    pub fn over<D>(self, channel: D) -> Way<D> {
        match self {
            Self::Local => Way::Local,
            Self::Read(_) => Way::Read(channel),
            Self::Write(_) => Way::Write(channel),
        }
    }
}

/// A rule that a task has broken. It displays as a clause that states the rule.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Restriction {
    /// A task moves at most [`TASK_BYTES`].
    TaskLength,
    /// R22 and R23: no read reduces over RoCE.
    ReadReduce,
    /// The hardware reduces only some types, by some operators.
    Reduction(DataType, ReduceOp),
    /// R22 and R23: RoCE reaches only staging buffers, at both ends.
    LocalEnd,
    /// R19: nothing tells when a read over RoCE has finished.
    ReadEnd,
    /// R20: a record may pass a write that reduces over RoCE.
    ReduceEnd,
    /// R21: with several queue pairs, a record may pass a long write.
    QueuePairs,
    /// R16: over UB, only a record of [`FENCED_NOTIFY`] follows a transfer.
    FencedNotify,
    /// R15: a doorbell releases all earlier requests in a channel's [ring](Abilities::RING).
    SharedRing,
    /// R8: an A2 or A3 fails a kernel that has waited a minute for room in a queue.
    FullQueue,
}

impl fmt::Display for Restriction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TaskLength => "a task must be under 4 GiB",
            Self::ReadReduce => "a read cannot reduce",
            Self::Reduction(of, op) => return write!(f, "the hardware lacks the {op} of {of}"),
            Self::LocalEnd => "a rank's end of a transfer must be in its own HCCL buffer",
            Self::ReadEnd => "nothing tells when a read has finished",
            Self::ReduceEnd => "the record after a write may arrive before its reduction",
            Self::QueuePairs => "the record after a long write may pass it on another queue pair",
            Self::FencedNotify => "only notify 1 is sure to follow a transfer over UB, before 9.2",
            Self::SharedRing => "threads that share a ring must run in the order of their requests",
            Self::FullQueue => "a launch that overfills a queue fails if a peer is a minute late",
        })
    }
}

fn forbid(is_broken: bool, rule: Restriction) -> Result<(), Restriction> {
    if is_broken { Err(rule) } else { Ok(()) }
}

/// Checks one copy or reduction. `is_staged` says that its local end is in the staging buffer.
pub fn check_transfer(
    network: &LinkSettings,
    way: Way<Abilities>,
    bytes: u64,
    reduction: Option<(DataType, ReduceOp)>,
    is_staged: bool,
) -> Result<(), Restriction> {
    use Abilities as A;
    let abilities = way.channel().unwrap_or(A::ANY_LOCAL | A::READ_AND_WRITE_REDUCE);
    let (lacks, is_read) = (|ability| !abilities.contains(ability), matches!(way, Way::Read(_)));
    forbid(bytes > TASK_BYTES, Restriction::TaskLength)?;
    if let Some((of, op)) = reduction {
        forbid(is_read && lacks(A::READ_REDUCE), Restriction::ReadReduce)?;
        forbid(!abilities.reduces(of, op), Restriction::Reduction(of, op))?;
    }
    forbid(!is_staged && lacks(A::ANY_LOCAL), Restriction::LocalEnd)?;
    if lacks(A::READ_AND_WRITE_REDUCE) {
        forbid(is_read, Restriction::ReadEnd)?;
        forbid(reduction.is_some(), Restriction::ReduceEnd)?;
        let longest = network.longest_ordered_write.unwrap_or(u64::MAX);
        forbid(bytes > longest, Restriction::QueuePairs)?;
    }
    Ok(())
}

/// Checks a record of `notify` that comes straight after a transfer on the same channel.
pub fn check_fence(release: Release, channel: Abilities, notify: u32) -> Result<(), Restriction> {
    let is_ub = channel.contains(Abilities::RING | Abilities::COMPLETES);
    forbid(is_ub && notify != FENCED_NOTIFY && release < Release::V9_2, Restriction::FencedNotify)
}

/// Checks that a thread can be given `tasks` while none of them runs, however long that lasts.
pub fn check_queue(chip: Chip, tasks: usize) -> Result<(), Restriction> {
    forbid(tasks > QUEUE_DEPTH && !chip.waits_for_room(), Restriction::FullQueue)
}

//! HCOMM's notifies: one bit each.

use oxccl_shared::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Lanes, Readiness};
use crate::Rule;
use crate::finding::Checked;
use crate::record::Recording;
use crate::task::{Task, TaskId, Wire};

#[derive(Debug, Default)]
struct Bit {
    set_by: Option<TaskId>,
    cleared_by: Option<TaskId>,
    waiter: Option<TaskId>,
}

/// A notify's identity as one word, which is the quickest to hash. `wire` is as the waiting rank
/// names it.
fn key(waiter: Rank, wire: Wire, index: u32) -> u64 {
    let (kind, end) = match wire {
        Wire::Lane(lane) => (0, lane.into()),
        Wire::Channel { peer, rail } => (1 + u64::from(rail), u64::from(peer)),
    };
    u64::from(index) << 40 | kind << 32 | end << 16 | u64::from(waiter)
}

/// An earlier wait for the notify that `stuck` waits for, in a step where the peer does not record
/// it. That wait took a later step's record, and so left `stuck` without one.
pub(super) fn unmatched(recording: &Recording, stuck: TaskId) -> Option<TaskId> {
    let wait @ Task::Wait(Wire::Channel { peer, rail }, index) = recording.task(stuck) else {
        return None;
    };
    let all = |rank: Rank, task: Task| {
        let lanes = recording.lanes().filter(move |(lane, _)| lane.rank() == rank);
        lanes.flat_map(move |(lane, tasks)| {
            let found =
                tasks.tasks_of(stuck.call).filter(move |&at| tasks.tasks[at as usize] == task);
            let found = found.map(move |index| TaskId { index, call: stuck.call, ..lane });
            found.filter_map(|at| Some((tasks.step_of(at.index)?, at)))
        })
    };
    let record = Task::Record(Wire::Channel { peer: stuck.rank(), rail }, index);
    let recorded: FxHashSet<_> = all(peer, record).map(|(step, _)| step).collect();
    let unmatched = all(stuck.rank(), wait).filter(|(step, _)| !recorded.contains(step));
    unmatched.min_by_key(|&(step, _)| step).map(|(_, at)| at).filter(|&at| at != stuck)
}

#[derive(Debug, Default)]
pub(super) struct Bits(FxHashMap<u64, Bit>);

impl Bits {
    pub fn record(
        &mut self,
        recording: &Recording,
        lanes: &mut Lanes,
        at: TaskId,
        wire: Wire,
        index: u32,
    ) -> Checked<Readiness> {
        let key = match wire {
            Wire::Lane(_) => key(at.rank(), wire, index),
            Wire::Channel { peer, rail } => {
                key(peer, Wire::Channel { peer: at.rank(), rail }, index)
            }
        };
        let bit = self.0.entry(key).or_default();
        if let Some(earlier) = bit.set_by.replace(at) {
            let message = "a notify is recorded while it is set";
            return Err(recording.fail(Rule::DoubleRecord, message, &[earlier, at]));
        }
        bit.waiter.inspect(|&waiter| lanes.wake(waiter));
        Ok(Readiness::Runs { cause: None, cleared: bit.cleared_by })
    }

    pub fn wait(
        &mut self,
        recording: &Recording,
        at: TaskId,
        wire: Wire,
        index: u32,
    ) -> Checked<Readiness> {
        let bit = self.0.entry(key(at.rank(), wire, index)).or_default();
        if let Some(other) = bit.waiter.replace(at).filter(|&other| other != at) {
            let message = "two threads wait for one notify at once";
            return Err(recording.fail(Rule::DoubleRecord, message, &[other, at]));
        }
        let Some(cause) = bit.set_by.take() else { return Ok(Readiness::Blocked) };
        bit.waiter = None;
        Ok(Readiness::Runs { cause: Some(cause), cleared: bit.cleared_by.replace(at) })
    }

    /// The records that no wait has cleared.
    pub fn set(&self) -> impl Iterator<Item = TaskId> {
        self.0.values().filter_map(|bit| bit.set_by)
    }
}

//! How a finding names tasks and memory.

use std::ops::Range;

use super::Recording;
use crate::task::{Space, SpaceOffset, Task, TaskId, Wire};
use crate::{Culprit, Finding, Rule};

/// The operands of one move that a message lists.
const LISTED: usize = 3;

impl Recording {
    #[cold]
    pub(crate) fn fail(
        &self,
        rule: Rule,
        message: impl Into<String>,
        events: &[TaskId],
    ) -> Box<Finding> {
        let culprit = |&at: &TaskId| Culprit {
            rank: at.rank(),
            thread: at.lane.into(),
            call: at.call.into(),
            step: self.lane(at).step_of(at.index),
            action: self.action(at) + &self.purpose(at).unwrap_or_default(),
        };
        Box::new(Finding {
            rule,
            message: message.into(),
            culprits: events.iter().map(culprit).collect(),
        })
    }

    /// Names the bytes `range` of the memory that `operand` is in.
    pub(crate) fn bytes(
        &self,
        SpaceOffset { owner, area, .. }: SpaceOffset,
        range: Range<u64>,
    ) -> String {
        let memory = match area {
            Space::Staging => format!("rank {owner}'s staging buffer"),
            Space::User { call, memory } => {
                let name = match memory {
                    _ if self.calls[usize::from(call)].case.in_place => "buffer",
                    0 => "input",
                    _ => "output",
                };
                format!("rank {owner}'s {name}")
            }
            Space::Mailbox => format!("rank {owner}'s mailbox"),
            Space::Signatures => format!("rank {owner}'s log of signatures"),
            Space::Eager { peer, number } => {
                format!("eager buffer {number} of ranks {owner} and {peer}")
            }
            Space::Announced => format!("the offer from rank {owner}"),
            Space::Outgoing => format!("the offer to rank {owner}"),
            Space::Nowhere => "unreachable memory".into(),
        };
        format!("bytes {range:?} of {memory}")
    }

    /// What the task does.
    pub(crate) fn action(&self, at: TaskId) -> String {
        let notify = |wire, index, towards| match wire {
            Wire::Lane(lane) => format!("notify {index} of thread {lane}"),
            Wire::Channel { peer, rail: 0 } => format!("notify {index} {towards} rank {peer}"),
            Wire::Channel { peer, rail } => {
                format!("notify {index} {towards} rank {peer} on rail {rail}")
            }
        };
        match self.task(at) {
            Task::Begin => "starts the call".into(),
            Task::End => "ends the call".into(),
            Task::Empty => "does nothing".into(),
            Task::Move(task, _) => {
                let list = |operands: &[SpaceOffset]| {
                    let names = operands
                        .iter()
                        .map(|&operand| self.bytes(operand, operand.range(task.bytes)));
                    let more =
                        operands.get(LISTED).map(|_| format!("{} more", operands.len() - LISTED));
                    names.take(LISTED).chain(more).collect::<Vec<_>>().join(" and ")
                };
                let (lane, verb) =
                    (self.lane(at), if task.sources == 1 { "copies" } else { "reduces" });
                format!("{verb} {} into {}", list(lane.sources(task)), list(lane.targets(task)))
            }
            Task::Record(wire, index) => format!("records {}", notify(wire, index, "for")),
            Task::Wait(wire, index) => format!("waits for {}", notify(wire, index, "from")),
            Task::Post { peer, notify, count, .. } => {
                format!("posts {notify:?} of {count} elements to rank {peer}")
            }
            Task::Take { peer, notify, count } => {
                format!("waits for {notify:?} of {count} elements from rank {peer}")
            }
            Task::Free { peer } => format!("releases the header of rank {peer}"),
            Task::Reclaim { peer, bank } => format!("waits for rank {peer} to release bank {bank}"),
            Task::Settle { peer, headers } => {
                format!("waits for rank {peer} to release header {headers}")
            }
        }
    }

    /// Names the move that a wait holds back or a record announces, so that a finding about a
    /// notify also names some bytes.
    fn purpose(&self, at: TaskId) -> Option<String> {
        let lane = self.lane(at);
        let range = lane.tasks_of(at.call);
        let is_move = |&index: &u32| matches!(lane.tasks[index as usize], Task::Move(task, _) if lane.moves_data(task));
        let (word, index) = match self.task(at) {
            Task::Wait(..) | Task::Take { .. } | Task::Reclaim { .. } | Task::Settle { .. } => {
                ("before", (at.index..range.end).find(is_move))
            }
            Task::Record(..) | Task::Post { .. } => {
                ("after", (range.start..at.index).rfind(is_move))
            }
            _ => return None,
        };
        Some(format!(", {word} it {}", self.action(TaskId { index: index?, ..at })))
    }
}

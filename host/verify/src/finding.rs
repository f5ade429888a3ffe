//! What a check reports, and how tasks and memory are named in it.

use std::fmt;
use std::ops::Range;

use oxccl_shared::{Rank, Status};

use crate::Step;
use crate::record::Recording;
use crate::task::{Area, Event, Operand, Task, Wire};

/// A rule that calls can break.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rule {
    /// The kernel refused the call.
    Refused(Status),
    /// The calls are past what the verifier holds, or do not suit the machine.
    Unverifiable,
    /// Some wait never ends.
    Deadlock,
    /// A notify may be recorded while it is set, or cleared by the wrong wait.
    DoubleRecord,
    /// A notify is still set when its call has ended.
    LeftOver,
    /// The two ends of a channel disagree about a header or its data.
    Mismatch,
    /// A task names memory that it has no right to.
    OutOfRange,
    /// A task is one that the hardware lacks.
    Unsupported,
    /// Two tasks use the same bytes in no fixed order, and one of them writes.
    Conflict,
    /// A request on a channel with one ring may take effect before its turn.
    RingOrder,
    /// A side thread is not tied to the main one at both ends.
    LooseThread,
    /// An output is not made from the right inputs, once each.
    WrongResult,
    /// It is, but not in the promised order.
    WrongOrder,
}

/// A broken rule, and the tasks that break it.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The rule.
    pub rule: Rule,
    /// What is wrong, in a sentence.
    pub message: String,
    /// The tasks.
    pub culprits: Vec<Culprit>,
}

/// A task that has a part in a [`Finding`].
#[derive(Clone, Debug)]
pub struct Culprit {
    /// The rank that runs it.
    pub rank: Rank,
    /// Its thread there. 0 is the main one.
    pub thread: u32,
    /// Its call, counted from 0.
    pub call: u32,
    /// Its step, unless it opens or closes the call.
    pub step: Option<Step>,
    /// What it does, and to which bytes.
    pub action: String,
}

/// Boxed, so that a result is as small as its success.
pub(crate) type Checked<T = ()> = Result<T, Box<Finding>>;

impl Finding {
    pub(crate) fn new(rule: Rule, message: String) -> Box<Self> {
        Box::new(Self { rule, message, culprits: Vec::new() })
    }
}

impl std::error::Error for Finding {}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = match self.rule {
            Rule::Refused(_) => "refused",
            Rule::Unverifiable => "out of the verifier's reach",
            Rule::Deadlock => "deadlock",
            Rule::DoubleRecord => "notify used twice",
            Rule::LeftOver => "notify left over",
            Rule::Mismatch => "mismatch",
            Rule::OutOfRange => "out of range",
            Rule::Unsupported => "not supported",
            Rule::Conflict => "unordered conflict",
            Rule::RingOrder => "request out of order",
            Rule::LooseThread => "loose side thread",
            Rule::WrongResult => "wrong result",
            Rule::WrongOrder => "wrong order",
        };
        write!(f, "{rule}: {}", self.message)?;
        self.culprits.iter().try_for_each(|culprit| write!(f, "\n  {culprit}"))
    }
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}, thread {}, call {}", self.rank, self.thread, self.call)?;
        if let Some(Step { chunk, phase, step }) = self.step {
            write!(f, ", chunk {chunk}, phase {phase}, step {step}")?;
        }
        write!(f, ": {}", self.action)
    }
}

/// The operands of one move that a message lists.
const LISTED: usize = 3;

impl Recording {
    #[cold]
    pub(crate) fn fail(
        &self,
        rule: Rule,
        message: impl Into<String>,
        events: &[Event],
    ) -> Box<Finding> {
        let culprit = |&at: &Event| Culprit {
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
    pub(crate) fn bytes(&self, Operand { owner, area, .. }: Operand, range: Range<u64>) -> String {
        let memory = match area {
            Area::Staging => format!("rank {owner}'s staging buffer"),
            Area::User { call, memory } => {
                let name = match memory {
                    _ if self.calls[usize::from(call)].case.in_place => "buffer",
                    0 => "input",
                    _ => "output",
                };
                format!("rank {owner}'s {name}")
            }
            Area::Mailbox => format!("rank {owner}'s mailbox"),
            Area::Signatures => format!("rank {owner}'s log of signatures"),
            Area::Announced => format!("the offer from rank {owner}"),
            Area::Outgoing => format!("the offer to rank {owner}"),
            Area::Nowhere => "unreachable memory".into(),
        };
        format!("bytes {range:?} of {memory}")
    }

    /// What the task does.
    pub(crate) fn action(&self, at: Event) -> String {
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
                let list = |operands: &[Operand]| {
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
        }
    }

    /// The move that a wait holds back or a record announces, so that a notify has its bytes too.
    fn purpose(&self, at: Event) -> Option<String> {
        let lane = self.lane(at);
        let range = lane.tasks_of(at.call);
        let is_move = |&index: &u32| matches!(lane.tasks[index as usize], Task::Move(task, _) if lane.moves_data(task));
        let (word, index) = match self.task(at) {
            Task::Wait(..) | Task::Take { .. } | Task::Reclaim { .. } => {
                ("before", (at.index..range.end).find(is_move))
            }
            Task::Record(..) | Task::Post { .. } => {
                ("after", (range.start..at.index).rfind(is_move))
            }
            _ => return None,
        };
        Some(format!(", {word} it {}", self.action(Event { index: index?, ..at })))
    }
}

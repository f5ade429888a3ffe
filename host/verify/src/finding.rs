//! What a check reports.

use std::fmt;

use oxccl_device::fabric::Step;
use oxccl_shared::rules::Restriction;
use oxccl_shared::{Rank, Status};

/// A rule that calls can break.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rule {
    /// The kernel refused the call.
    Refused(Status),
    /// The calls are past what the verifier holds, or do not suit the cluster.
    Unverifiable,
    /// Some wait never ends.
    Deadlock,
    /// A notify may be recorded while it is set, or cleared by the wrong wait.
    DoubleRecord,
    /// A notify is still set when its call has ended.
    LeftOver,
    /// The two ends of a channel disagree about a header, its data or a signature.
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
    /// An output is made from the right inputs, but not in the promised order.
    WrongOrder,
}

impl From<Restriction> for Rule {
    fn from(restriction: Restriction) -> Self {
        use Restriction::*;
        match restriction {
            LocalEnd => Self::OutOfRange,
            FencedNotify | SharedRing => Self::RingOrder,
            TaskLength | ReadReduce | Reduction(..) | FullQueue => Self::Unsupported,
            ReadEnd | ReduceEnd | QueuePairs => Self::Unsupported,
        }
    }
}

/// What the verifier has found wrong: a broken rule, and the tasks that break it.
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

/// The finding is boxed, to keep the result small.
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

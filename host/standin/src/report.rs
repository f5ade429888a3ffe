//! The reports in which the stand-in names a broken rule.

use std::fmt::{self, Display};

use oxccl_shared::Status;
use oxccl_shared::rules::Restriction;

/// A kind of mistake. A report starts with its name.
#[derive(Clone, Copy, Debug, Eq, PartialEq, strum::Display)]
#[strum(serialize_all = "title_case")]
pub enum Mistake {
    /// A notify was recorded while it was, or might have been, still set.
    DoubleRecord,
    /// A task named memory that its thread or channel cannot reach.
    UnreachableAddress,
    /// A task touched memory that a transfer in flight still uses.
    UnfinishedTransfer,
    /// A request on a channel with one ring may take effect before its turn.
    EarlyRequest,
    /// The chip or protocol has no such primitive, type or operator.
    MissingPrimitive,
    /// A kernel used a communicator that it had not acquired.
    MissingAcquire,
    /// A kernel returned with a communicator acquired.
    MissingRelease,
    /// A kernel broke a rule of batch mode.
    BatchMode,
    /// A handle, number or length is wrong.
    BadArgument,
    /// Waits that nothing can end.
    Deadlock,
    /// A wait outlasted its own limit.
    Timeout,
    /// A rank that is waited for has gone.
    LostPeer,
    /// A kernel returned something other than 0.
    FailedKernel,
    /// The system, or a limit of the chip, refused a resource.
    NoResource,
}

/// A broken rule, with who broke it and how.
#[derive(Clone, Debug)]
pub struct Violation {
    /// What HCOMM would return.
    pub status: Status,
    /// The rule's name, then who broke it and how.
    pub text: String,
}

/// The result of anything that can break a rule.
pub type Result<T = ()> = std::result::Result<T, Violation>;

impl Mistake {
    /// Reports that this rule was broken.
    pub fn report(self, text: impl Display) -> Violation {
        let status = match self {
            Self::BadArgument => Status::Parameter,
            Self::MissingPrimitive => Status::NotSupported,
            Self::Deadlock | Self::Timeout => Status::Timeout,
            Self::LostPeer => Status::Remote,
            Self::NoResource => Status::Unavailable,
            _ => Status::Internal,
        };
        Violation { status, text: format!("stand-in: {}: {text}", self.to_string().to_lowercase()) }
    }
}

impl Violation {
    /// Reports that `action` has broken a rule of the card's.
    pub(crate) fn of(restriction: Restriction, action: impl Display) -> Self {
        use Restriction::*;
        let rule = match restriction {
            TaskLength => Mistake::BadArgument,
            ReadReduce | Reduction(..) => Mistake::MissingPrimitive,
            LocalEnd => Mistake::UnreachableAddress,
            ReadEnd | ReduceEnd | QueuePairs => Mistake::UnfinishedTransfer,
            FencedNotify | SharedRing => Mistake::EarlyRequest,
            FullQueue => Mistake::Timeout,
        };
        rule.report(format_args!("{action}, but {restriction}"))
    }

    /// The same report, with the status that a card gives for this case of its rule.
    pub(crate) fn with(self, status: Status) -> Self {
        Self { status, ..self }
    }
}

impl Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Violation {}

/// Returns a report that a [`Mistake`] was broken.
macro_rules! broken {
    ($rule:ident as $status:ident, $($text:tt)*) => {
        return Err($crate::Mistake::$rule.report(format_args!($($text)*)).with(oxccl_shared::Status::$status))
    };
    ($rule:ident, $($text:tt)*) => {
        return Err($crate::Mistake::$rule.report(format_args!($($text)*)))
    };
}
pub(crate) use broken;

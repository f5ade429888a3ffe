//! Why a communicator stopped working.

use std::fmt::Display;

use oxccl_shared::{Rank, Status};
use strum::FromRepr;

/// The kinds of error, numbered as the process group's C interface has them.
///
/// After [`InvalidArgument`](Self::InvalidArgument) or [`Cancelled`](Self::Cancelled) nothing has
/// happened, and the communicator is as it was. After any other error from a call, every later call
/// fails at once with the same cause.
#[derive(Clone, Copy, Debug, Eq, FromRepr, PartialEq)]
#[non_exhaustive]
#[repr(u32)]
pub enum ErrorKind {
    /// An argument is wrong.
    InvalidArgument = 1,
    /// Ranks disagree about a call, or about the communicator.
    Mismatch,
    /// A rank died, left or gave up before it had done its part.
    PeerLost,
    /// A wait outlasted the timeout.
    Timeout,
    /// The operating system refused something, such as memory or a descriptor.
    System,
    /// The communicator belongs to the process that this one was forked from.
    Forked,
    /// A rank called [`Monitor::abort`](crate::Monitor::abort).
    Aborted,
    /// The receive was cancelled.
    // The C interface of `ProcessGroup` gives these numbers, and 8 for a panic.
    Cancelled = 9,
}

impl ErrorKind {
    /// The nearest of HCCL's status codes.
    pub fn status(self) -> Status {
        match self {
            Self::InvalidArgument | Self::Mismatch => Status::Parameter,
            Self::PeerLost | Self::Aborted => Status::Remote,
            Self::Timeout => Status::Timeout,
            Self::System => Status::Syscall,
            Self::Forked | Self::Cancelled => Status::Unavailable,
        }
    }
}

/// A failure, in words that hold for every rank, so that all can report the first one.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Fault {
    /// What kind it is.
    pub kind: ErrorKind,
    /// The rank at fault, if one is.
    pub rank: Option<Rank>,
    /// What happened.
    pub message: String,
}

impl Fault {
    #[cold]
    pub(crate) fn new(
        kind: ErrorKind,
        rank: impl Into<Option<Rank>>,
        message: String,
    ) -> Box<Self> {
        Box::new(Self { kind, rank: rank.into(), message })
    }

    #[cold]
    pub(crate) fn system(rank: Rank, attempt: &str, error: impl Display) -> Box<Self> {
        Self::new(ErrorKind::System, rank, format!("rank {rank} could not {attempt}: {error}"))
    }

    /// A forked child used its parent's communicator.
    #[cold]
    pub fn forked() -> Box<Self> {
        let message =
            "this process is a fork of the one that owns the communicator; create a new one";
        Self::new(ErrorKind::Forked, None, message.into())
    }

    /// Two ranks gave different values for one `field` of `subject`.
    #[cold]
    pub fn mismatch(
        subject: &str,
        field: &str,
        ours: (Rank, impl Display),
        theirs: (Rank, impl Display),
    ) -> Box<Self> {
        let message = format!(
            "ranks disagree about the {field} of {subject}: rank {} has {}, rank {} has {}",
            ours.0, ours.1, theirs.0, theirs.1
        );
        Self::new(ErrorKind::Mismatch, theirs.0, message)
    }
}

/// "rank 3", or "ranks 1, 3", cut short if there are many.
pub(crate) fn name_ranks(ranks: &[Rank]) -> String {
    const SHOWN: usize = 16;
    let shown: Vec<_> = ranks.iter().take(SHOWN).map(Rank::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", shown[0]),
        ..=SHOWN => format!("ranks {}", shown.join(", ")),
        all => format!("ranks {} and {} more", shown.join(", "), all - SHOWN),
    }
}

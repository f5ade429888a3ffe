//! Why a communicator stopped working.

use std::fmt::Display;

use oxccl_shared::Rank;
use strum::FromRepr;

/// The kinds of [`Fault`].
#[derive(Clone, Copy, Debug, Eq, FromRepr, PartialEq)]
#[repr(u32)]
pub enum FaultKind {
    /// Ranks disagree about a call, or about the communicator.
    Mismatch,
    /// A rank died, left or gave up before it had done its part.
    PeerLost,
    /// A wait outlasted the timeout.
    Timeout,
    /// The operating system refused something.
    System,
    /// The communicator belongs to the parent of this process.
    Forked,
    /// A rank aborted the communicator.
    Aborted,
}

/// A failure, in words that hold for every rank, so that all can report the first one.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Fault {
    /// What kind it is.
    pub kind: FaultKind,
    /// The rank at fault, if one is.
    pub rank: Option<Rank>,
    /// What happened.
    pub message: String,
}

impl Fault {
    #[cold]
    pub(crate) fn new(
        kind: FaultKind,
        rank: impl Into<Option<Rank>>,
        message: String,
    ) -> Box<Self> {
        Box::new(Self { kind, rank: rank.into(), message })
    }

    #[cold]
    pub(crate) fn system(rank: Rank, attempt: &str, error: impl Display) -> Box<Self> {
        Self::new(FaultKind::System, rank, format!("rank {rank} could not {attempt}: {error}"))
    }

    /// A forked child used its parent's communicator.
    #[cold]
    pub fn forked() -> Box<Self> {
        let message =
            "this process is a fork of the one that owns the communicator; create a new one";
        Self::new(FaultKind::Forked, None, message.into())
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
        Self::new(FaultKind::Mismatch, theirs.0, message)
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

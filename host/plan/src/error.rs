//! The one error of every layer and interface, and its one encoding.

use std::fmt::{self, Display};

use oxccl_shared::{Rank, Status};
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, FromRepr, IntoStaticStr, VariantArray};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of error, numbered as the process group's C interface has them.
///
/// After [`InvalidArgument`](Self::InvalidArgument) or [`Cancelled`](Self::Cancelled) nothing has
/// happened, and the communicator is as it was. After any other error from a call, every later call
/// fails at once with the same cause.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
// `make headers` writes the kinds into C's `oxccl_status` and Python's `Kind`.
#[derive(EnumMessage, FromRepr, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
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
    /// A rank aborted the communicator, or this one closed it.
    Aborted,
    /// The receive was cancelled.
    // The C interface of `ProcessGroup` gives the numbers above, and 8 for a panic.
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

/// What went wrong, and who is at fault.
// One pointer, so that a call's result returns in a register.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
struct Details {
    kind: ErrorKind,
    /// A wrong argument fails only its own call, so no other rank is told of it.
    #[serde(skip)]
    argument: Option<&'static str>,
    /// What a C function returns, if that does not follow from the kind.
    #[serde(skip)]
    exact_status: Option<u32>,
    #[serde(skip)]
    detail: Detail,
    culprit: Option<Rank>,
    message: String,
}

/// What the C interfaces must know of an error, beyond its kind, to report it in HCCL's words.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum Detail {
    /// Nothing more.
    #[default]
    None,
    /// A call's input lies over its output, but not as it does in place.
    InputOverlaps,
    /// A call's output lies over its input, likewise.
    OutputOverlaps,
    /// Two blocks of an uneven buffer overlap.
    BlocksOverlap,
    /// The C parameter of this name is null.
    Null(&'static str),
    /// A C parameter is wrong.
    Parameter {
        /// Its name in the header.
        name: &'static str,
        /// What it is.
        value: String,
        /// What it may be.
        expected: String,
    },
    /// The message is the whole report, with HCCL's code for it if there is one.
    Verbatim,
    /// The status is an answer and not a mistake, so nothing is reported.
    Silent,
}

impl Error {
    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the argument that is wrong.
    pub fn argument(&self) -> Option<&'static str> {
        self.0.argument
    }

    /// The rank at fault: the one that died or was late, or one of two that disagree.
    pub fn rank(&self) -> Option<usize> {
        self.0.culprit.map(|rank| rank as usize)
    }

    /// The nearest of HCCL's status codes.
    pub fn status(&self) -> Status {
        self.0.kind.status()
    }

    /// The text that `Display` gives.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

/// For the library's own layers.
impl Error {
    /// An error that blames `culprit`. Other ranks may repeat `message`, so it names each rank by
    /// its number.
    #[cold]
    pub fn new(kind: ErrorKind, culprit: impl Into<Option<Rank>>, message: String) -> Self {
        let (argument, exact_status, detail) = Default::default();
        let culprit = culprit.into();
        Self(Box::new(Details { kind, argument, exact_status, detail, culprit, message }))
    }

    /// `argument` is wrong. `complaint` goes on from its name.
    #[cold]
    pub fn invalid(argument: &'static str, complaint: fmt::Arguments<'_>) -> Self {
        let mut error =
            Self::new(ErrorKind::InvalidArgument, None, format!("`{argument}` {complaint}"));
        error.0.argument = Some(argument);
        error
    }

    /// The operating system refused `attempt`, to `rank` if the caller is one.
    #[cold]
    pub fn system(rank: impl Into<Option<Rank>>, attempt: &str, cause: impl Display) -> Self {
        let rank = rank.into();
        let subject = rank.map(|rank| format!("rank {rank} ")).unwrap_or_default();
        Self::new(ErrorKind::System, rank, format!("{subject}could not {attempt}: {cause}"))
    }

    /// A forked child used its parent's communicator.
    #[cold]
    pub fn forked() -> Self {
        let message =
            "this process is a fork of the one that owns the communicator; create a new one";
        Self::new(ErrorKind::Forked, None, message.into())
    }

    /// `receive` was cancelled.
    #[cold]
    pub fn cancelled(receive: impl Display) -> Self {
        Self::new(ErrorKind::Cancelled, None, format!("the {receive} was cancelled"))
    }

    /// Two ranks gave different values for one `field` of `subject`.
    #[cold]
    pub fn mismatch(
        subject: &str,
        field: &str,
        ours: (Rank, impl Display),
        theirs: (Rank, impl Display),
    ) -> Self {
        let message = format!(
            "ranks disagree about the {field} of {subject}: rank {} has {}, rank {} has {}",
            ours.0, ours.1, theirs.0, theirs.1
        );
        Self::new(ErrorKind::Mismatch, theirs.0, message)
    }

    /// As [`rank`](Self::rank), in the kernel's type.
    pub fn culprit(&self) -> Option<Rank> {
        self.0.culprit
    }

    /// The status that a C function gives for this error, if it has been given one. It is an
    /// `HcclResult` or an `aclError`, as that function returns.
    pub fn exact_status(&self) -> Option<u32> {
        self.0.exact_status
    }

    /// This error, with an [`exact_status`](Self::exact_status).
    #[cold]
    pub fn with_status(mut self, status: impl Into<u32>) -> Self {
        self.0.exact_status = Some(status.into());
        self
    }

    /// What the C interfaces must know to report this error.
    pub fn detail(&self) -> &Detail {
        &self.0.detail
    }

    /// This error, with a [`detail`](Self::detail).
    #[cold]
    pub fn with_detail(mut self, detail: Detail) -> Self {
        self.0.detail = detail;
        self
    }

    /// This error, with `message` in place of its own.
    #[cold]
    pub fn reworded(&self, message: String) -> Self {
        Self(Box::new(Details { message, ..(*self.0).clone() }))
    }

    /// Says where the error happened.
    #[cold]
    pub fn within(&self, context: impl Display) -> Self {
        self.reworded(format!("{context}: {self}"))
    }

    /// This error as the failure of a related communicator, where `renumber` says that its rank is.
    #[cold]
    pub fn renumbered(&self, renumber: impl FnOnce(usize) -> Option<usize>) -> Self {
        let kind = match self.kind() {
            // `InvalidArgument` promises that the communicator still works, and this one has failed.
            ErrorKind::InvalidArgument => ErrorKind::Mismatch,
            kind => kind,
        };
        Self::new(kind, self.rank().and_then(renumber).map(|rank| rank as Rank), self.to_string())
    }

    /// The error as other ranks get it, with its message cut short to fit and zeros after it.
    pub fn encode<const BYTES: usize>(&self) -> [u8; BYTES] {
        // The most that the kind, the culprit and the message's length take.
        const FIELDS: usize = 16;
        let (message, mut bytes) = (self.message(), [0; BYTES]);
        let end = message.floor_char_boundary(const { BYTES - FIELDS });
        postcard::to_slice(&self.reworded(message[..end].into()), &mut bytes).expect("it fits");
        bytes
    }

    /// Undoes [`encode`](Self::encode). Any other bytes give some error, or `None`.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Makes an error away from the path that succeeds. Formatting takes the address of each value,
/// which would keep it in memory on that path too.
#[cold]
#[inline(never)]
pub fn out_of_line(error: impl FnOnce() -> Error) -> Error {
    error()
}

/// Returns early with an [`Error::invalid`]. A [`Detail`] may come first, before `=>`.
#[macro_export]
macro_rules! refuse {
    ($detail:expr => $argument:expr, $($complaint:tt)*) => {
        return Err($crate::error::out_of_line(move || {
            $crate::Error::invalid($argument, format_args!($($complaint)*)).with_detail($detail)
        }))
    };
    ($argument:expr, $($complaint:tt)*) => {
        return Err($crate::error::out_of_line(move || {
            $crate::Error::invalid($argument, format_args!($($complaint)*))
        }))
    };
}

/// "rank 3", or "ranks 1, 3", cut short if there are many.
pub fn name_ranks(ranks: &[Rank]) -> String {
    const SHOWN: usize = 16;
    let shown: Vec<_> = ranks.iter().take(SHOWN).map(Rank::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", shown[0]),
        ..=SHOWN => format!("ranks {}", shown.join(", ")),
        all => format!("ranks {} and {} more", shown.join(", "), all - SHOWN),
    }
}

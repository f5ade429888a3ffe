//! Errors.

use std::fmt;

use oxccl_cpu::{Fault, FaultKind};
use oxccl_shared::Status;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of [`Error`].
///
/// After [`InvalidArgument`](Self::InvalidArgument) nothing has happened, and the communicator is
/// as it was. After any other error from a call, every later call fails at once with the same
/// cause.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong. [`Error::argument`] names it.
    InvalidArgument,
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
    /// A rank called [`Monitor::abort`](crate::Monitor::abort). [`Error::rank`] says which.
    Aborted,
}

/// What went wrong, on which rank, and who is at fault.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    argument: Option<&'static str>,
    rank: Option<usize>,
    message: String,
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
        self.0.rank
    }

    /// The nearest of HCCL's status codes.
    pub fn status(&self) -> Status {
        match self.0.kind {
            ErrorKind::InvalidArgument | ErrorKind::Mismatch => Status::Parameter,
            ErrorKind::PeerLost | ErrorKind::Aborted => Status::Remote,
            ErrorKind::Timeout => Status::Timeout,
            ErrorKind::System => Status::Syscall,
            ErrorKind::Forked => Status::Unavailable,
        }
    }

    /// `argument` is wrong. `complaint` goes on from its name.
    #[cold]
    pub(crate) fn invalid(argument: &'static str, complaint: fmt::Arguments<'_>) -> Self {
        let (kind, message) = (ErrorKind::InvalidArgument, format!("`{argument}` {complaint}"));
        Self(Box::new(Details { kind, argument: Some(argument), rank: None, message }))
    }

    #[cold]
    pub(crate) fn system(message: String) -> Self {
        Self(Box::new(Details { kind: ErrorKind::System, argument: None, rank: None, message }))
    }

    #[cold]
    pub(crate) fn fault(fault: &Fault) -> Self {
        let kind = match fault.kind {
            FaultKind::Mismatch => ErrorKind::Mismatch,
            FaultKind::PeerLost => ErrorKind::PeerLost,
            FaultKind::Timeout => ErrorKind::Timeout,
            FaultKind::System => ErrorKind::System,
            FaultKind::Forked => ErrorKind::Forked,
            FaultKind::Aborted => ErrorKind::Aborted,
        };
        let (rank, message) = (fault.rank.map(|rank| rank as usize), fault.message.clone());
        Self(Box::new(Details { kind, argument: None, rank, message }))
    }

    /// This error as a fault of a related communicator, where `renumber` says that its rank is.
    #[cold]
    pub(crate) fn into_fault(self, renumber: impl FnOnce(usize) -> Option<usize>) -> Box<Fault> {
        let kind = match self.0.kind {
            ErrorKind::InvalidArgument | ErrorKind::Mismatch => FaultKind::Mismatch,
            ErrorKind::PeerLost => FaultKind::PeerLost,
            ErrorKind::Timeout => FaultKind::Timeout,
            ErrorKind::System => FaultKind::System,
            ErrorKind::Forked => FaultKind::Forked,
            ErrorKind::Aborted => FaultKind::Aborted,
        };
        let rank = self.0.rank.and_then(renumber).map(|rank| rank as u32);
        Box::new(Fault { kind, rank, message: self.0.message })
    }

    /// Says where the error happened.
    #[cold]
    pub(crate) fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Formatting takes the address of each value, which would keep it in memory on the path that
/// succeeds.
#[cold]
#[inline(never)]
pub(crate) fn out_of_line(error: impl FnOnce() -> Error) -> Error {
    error()
}

/// Returns early with an [`Error::invalid`].
macro_rules! refuse {
    ($argument:expr, $($complaint:tt)*) => {
        return Err($crate::error::out_of_line(move || {
            $crate::Error::invalid($argument, format_args!($($complaint)*))
        }))
    };
}
pub(crate) use refuse;

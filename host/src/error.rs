//! Errors.

use std::fmt;

use oxccl_cpu::{ErrorKind, Fault};
use oxccl_shared::Status;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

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
        self.0.kind.status()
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
        let (rank, message) = (fault.rank.map(|rank| rank as usize), fault.message.clone());
        Self(Box::new(Details { kind: fault.kind, argument: None, rank, message }))
    }

    /// This error as a fault of a related communicator, where `renumber` says that its rank is.
    #[cold]
    pub(crate) fn into_fault(self, renumber: impl FnOnce(usize) -> Option<usize>) -> Box<Fault> {
        let kind = match self.0.kind {
            // The communicator has failed, which this kind would deny.
            ErrorKind::InvalidArgument => ErrorKind::Mismatch,
            kind => kind,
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

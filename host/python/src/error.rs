//! From the library's errors to Python's exceptions.

use std::fmt::Display;

use oxccl::ErrorKind;
use pyo3::prelude::*;

/// Why a call from Python failed.
#[derive(Debug)]
pub enum Failure {
    Library(oxccl::Error),
    /// The binding's own complaint about an argument.
    Argument(String),
    Python(PyErr),
}

pub type Result<T> = std::result::Result<T, Failure>;

/// Returns early with a complaint about the argument `$name`.
macro_rules! refuse {
    ($name:expr, $($complaint:tt)*) => {
        return Err($crate::error::Failure::Argument(
            format!("`{}` {}", $name, format_args!($($complaint)*)),
        ))
    };
}
pub(crate) use refuse;

impl From<oxccl::Error> for Failure {
    fn from(error: oxccl::Error) -> Self {
        Self::Library(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl Failure {
    /// A complaint of the library's about an argument, which does not yet say where it arose.
    #[cold]
    pub fn argument(error: oxccl::Error) -> Self {
        Self::Argument(error.to_string())
    }

    /// Says where a complaint of the binding's arose, as the library's own errors do.
    #[cold]
    pub fn within(self, context: impl Display) -> Self {
        match self {
            Self::Argument(complaint) => Self::Argument(format!("{context}: {complaint}")),
            other => other,
        }
    }

    /// The exception that `factory` makes of a message, a kind and the rank at fault.
    #[cold]
    pub fn raise(self, factory: &Bound<'_, PyAny>) -> PyErr {
        let arguments = match self {
            Self::Library(error) => (error.to_string(), name(error.kind()), error.rank()),
            Self::Argument(message) => (message, name(ErrorKind::InvalidArgument), None),
            Self::Python(error) => return error,
        };
        factory.call1(arguments).map_or_else(|error| error, PyErr::from_value)
    }
}

/// Raises the package's own exceptions.
impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| match py.import("oxccl._errors").and_then(|m| m.getattr("error")) {
            Ok(factory) => failure.raise(&factory),
            Err(error) => error,
        })
    }
}

fn name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::InvalidArgument => "invalid_argument",
        ErrorKind::Mismatch => "mismatch",
        ErrorKind::PeerLost => "peer_lost",
        ErrorKind::Timeout => "timeout",
        ErrorKind::Forked => "forked",
        ErrorKind::Aborted => "aborted",
        ErrorKind::Cancelled => "cancelled",
        _ => "system",
    }
}

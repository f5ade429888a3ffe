//! From the library's errors to Python's exceptions.

use std::fmt::Display;

use oxccl::Error;
use pyo3::prelude::*;

/// What a call from Python raises.
#[derive(Debug)]
pub enum Exception {
    Library(Error),
    Python(PyErr),
}

pub type Result<T> = std::result::Result<T, Exception>;

/// Returns early with a complaint about the argument `$name`.
macro_rules! refuse {
    ($name:expr, $($complaint:tt)*) => {
        return Err(oxccl::Error::invalid($name, format_args!($($complaint)*)).into())
    };
}
pub(crate) use refuse;

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl Exception {
    /// Says where an error of the library's arose.
    #[cold]
    pub fn within(self, context: impl Display) -> Self {
        match self {
            Self::Library(error) => error.within(context).into(),
            python => python,
        }
    }

    /// The exception that `factory` makes of a message, a kind and the rank at fault.
    #[cold]
    pub fn raise(self, factory: &Bound<'_, PyAny>) -> PyErr {
        match self {
            Self::Library(error) => factory
                .call1((error.message(), <&str>::from(error.kind()), error.rank()))
                .map_or_else(|error| error, PyErr::from_value),
            Self::Python(error) => error,
        }
    }
}

/// Raises the package's own exceptions.
impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        Python::attach(|py| match py.import("oxccl._errors").and_then(|m| m.getattr("error")) {
            Ok(factory) => exception.raise(&factory),
            Err(error) => error,
        })
    }
}

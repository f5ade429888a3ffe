//! How an error gets from Rust, through C++, to Python with its class, kind and rank.
//!
//! Only PyTorch's own bindings can carry a Python exception through C++. So the adapter leaves its
//! failure here, and has those bindings call [`raise_torch_failure`].

use std::cell::Cell;
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use oxccl::Error;
use pyo3::prelude::*;

use crate::error::{Exception, Result};

/// Why a function failed.
#[derive(Debug)]
pub struct TorchFailure {
    exception: Exception,
    /// For C++, which has no use for a Python exception.
    pub(super) message: CString,
}

thread_local! {
    static PENDING: Cell<Option<Exception>> = const { Cell::new(None) };
}

impl TorchFailure {
    #[cold]
    pub(super) fn new(exception: Exception) -> Box<Self> {
        let message = match &exception {
            Exception::Library(error) => error.message().replace('\0', "\\0"),
            Exception::Python(_) => "the wait was interrupted".into(),
        };
        Box::new(Self { exception, message: CString::new(message).unwrap_or_default() })
    }

    /// Leaves it for this thread's next call of [`raise_torch_failure`].
    pub(super) fn make_pending(self) {
        PENDING.set(Some(self.exception));
    }
}

/// The failure of `body`, if it has one. A panic is one too, since it must not reach C++.
#[inline(always)]
pub(super) fn guard(body: impl FnOnce() -> Result<()>) -> Option<Box<TorchFailure>> {
    let panicked = |_| Err(Error::system(None, "finish the call", "oxccl panicked").into());
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked).err().map(TorchFailure::new)
}

/// Raises this thread's pending failure. `factory` makes the exception, unless Python has.
#[pyfunction]
pub fn raise_torch_failure(factory: &Bound<'_, PyAny>) -> PyResult<()> {
    PENDING.take().map_or(Ok(()), |exception| Err(exception.raise(factory)))
}

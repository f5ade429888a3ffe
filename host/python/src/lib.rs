//! The extension module of the Python package, `oxccl._native`.
//!
//! It finds the memory of Python's arrays, and hands it to an [`oxccl::OwnedQueue`]. The typed and
//! documented interface is the Python beside it, whose every operation is one `Queue.call`.

mod array;
mod call;
mod dlpack;
mod error;
mod group;
mod join;
mod memory;
mod operand;
mod queue;
mod request;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{group::Group, join::Config, memory::Memory, queue::Queue, request::Request};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Calls `function` with this thread in IEEE 754's default floating-point mode.
    #[pyfunction]
    fn in_default_float_mode<'py>(function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        oxccl_cpu::in_default_float_mode(|| function.call0())
    }

    /// Runs the `oxccl` command, and returns its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| oxccl_cli::main_from(arguments))
    }
}

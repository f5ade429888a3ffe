//! The extension module of the Python package, `oxccl._native`.
//!
//! It finds the memory of Python's arrays, and hands it to an [`oxccl::OwnedQueue`]. Other objects
//! are pickled. `_native.pyi` has the types of its classes.

mod array;
mod call;
mod communicator;
mod dlpack;
mod error;
mod group;
mod join;
mod member;
mod memory;
mod message;
mod numpy;
mod objects;
mod operand;
mod operations;
mod operator;
mod output;
mod pickle;
mod request;
mod routing;
mod torch;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        communicator::Communicator,
        group::Group,
        member::{is_normal_end, leave_all},
        memory::Memory,
        message::MessageInfo,
        objects::Objects,
        operations::{Operations, Queued},
        request::Request,
    };

    #[pymodule_export]
    use crate::torch::raise_torch_failure;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `oxccl` command, and returns its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| oxccl_cli::main_from(arguments))
    }
}

//! The edge of the library: statuses and reports, and the environment.

pub(crate) use oxccl_operators::boundary::*;
pub(crate) use oxccl_operators::environment::{bad_variable, environment, variable};

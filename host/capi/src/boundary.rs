//! The edge of the library: statuses and reports, and the environment.

use std::sync::LazyLock;

use oxccl::Status;
pub(crate) use oxccl_operators::boundary::*;

use crate::environment::{BadVariable, Environment};

/// The environment, as it was when first needed.
#[inline(always)]
pub(crate) fn environment() -> Outcome<&'static Environment> {
    static PARSED: LazyLock<Result<Environment, BadVariable>> =
        LazyLock::new(|| Environment::parse(variable));
    PARSED.as_ref().map_err(bad_variable)
}

pub(crate) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into())
}

#[cold]
pub(crate) fn bad_variable(BadVariable { name, value, expected }: &BadVariable) -> Box<Problem> {
    let value = value.escape_debug();
    Problem::new(
        Status::Parameter,
        format_args!("EI0001: value[{value}], env[{name}], expect[{expected}]"),
    )
}

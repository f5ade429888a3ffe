//! The settings of HCCL's C interface, which reads the environment once.

use std::sync::LazyLock;
use std::time::Duration;

use oxccl_plan::settings::{BadVariable, Scope, Settings};
use oxccl_plan::{Error, Result, Status};

use crate::ffi::report;

/// HCCL's default for `HCCL_EXEC_TIMEOUT`.
const TIMEOUT: Duration = Duration::from_secs(1836);

/// What the environment asked when it was first needed.
#[inline(always)]
pub fn environment() -> Result<&'static Settings> {
    static READ: LazyLock<Result<Settings, BadVariable>> = LazyLock::new(|| {
        let settings = Settings::from_env();
        settings.check(Scope::Hccl).map_err(Clone::clone)?;
        Ok(Settings { timeout: settings.timeout.or(Some(TIMEOUT)), ..settings })
    });
    READ.as_ref().map_err(bad_variable)
}

/// The EI0001 report of a variable.
#[cold]
pub fn bad_variable(BadVariable { name, value, expected, .. }: &BadVariable) -> Error {
    let value = value.escape_debug();
    report::error(
        Status::Parameter,
        format_args!("EI0001: value[{value}], env[{name}], expect[{expected}]"),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_default_timeout_is_hccls() {
        assert_eq!(super::environment().unwrap().timeout().as_secs(), 1836);
    }
}

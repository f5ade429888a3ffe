//! HCCL's environment variables: the [`Settings`] of every interface, and those of this one alone.
//!
//! Those that have no effect on a CPU host are checked all the same, so that a malformed setting
//! fails here as it would on a card.

mod card;
mod soc;
mod stand_in;
mod syntax;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

pub use card::{Card, card};
use oxccl_plan::Status;
pub use oxccl_plan::settings::{BadVariable, variable};
use oxccl_plan::settings::{Settings, Variables, number};
pub use soc::chip_named;
pub use stand_in::StandIn;
use syntax::{CHECKED_ONLY, expansion_mode};

use crate::operators::boundary::{Outcome, Problem};

/// The environment, as it was when first needed.
#[inline(always)]
pub fn environment() -> Outcome<&'static Environment> {
    static PARSED: LazyLock<Result<Environment, BadVariable>> =
        LazyLock::new(|| Environment::parse(variable));
    PARSED.as_ref().map_err(bad_variable)
}

/// The EI0001 report of a variable.
#[cold]
pub fn bad_variable(BadVariable { name, value, expected }: &BadVariable) -> Box<Problem> {
    let value = value.escape_debug();
    Problem::new(
        Status::Parameter,
        format_args!("EI0001: value[{value}], env[{name}], expect[{expected}]"),
    )
}

/// The settings that the environment gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Environment {
    /// What every interface reads.
    pub settings: Settings,
    /// Its timeout for joining, or else HCCL's default.
    pub connect_timeout: Duration,
    /// Its timeout for calls, or else HCCL's default.
    pub exec_timeout: Duration,
    /// `HCCL_ENTRY_LOG_ENABLE`.
    pub logs_entries: bool,
    /// `HCCL_OP_EXPANSION_MODE`, numbered as `HcclOpExpansionMode`.
    pub expansion_mode: Option<u32>,
    /// `HCCL_ALGO`; empty if unset.
    pub algorithm: String,
    /// `OXCCL_REDUCE_IN_TRANSIT`.
    pub reduces_in_transit: bool,
    /// `HCCL_BUFFSIZE`.
    pub buffer_mib: u32,
    /// `OXCCL_DEVICE_COUNT`.
    pub device_count: u32,
}

impl Environment {
    /// Reads every variable through `lookup`. Surrounding spaces are dropped, and empty is unset.
    pub fn parse(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, BadVariable> {
        let variables = Variables(lookup);
        let settings = Settings::parse(&variables)?;
        let environment = Self {
            connect_timeout: settings.connect_timeout.unwrap_or(Duration::from_secs(120)),
            exec_timeout: settings.exec_timeout.unwrap_or(Duration::from_secs(1836)),
            settings,
            logs_entries: variables.switch("HCCL_ENTRY_LOG_ENABLE")?.unwrap_or(false),
            expansion_mode: variables.read(
                "HCCL_OP_EXPANSION_MODE",
                "AI_CPU, AICPU_TS, AICPU_CacheDisable, AIV, HOST, HOST_TS, CCU_MS or CCU_SCHED",
                expansion_mode,
            )?,
            algorithm: variables.get("HCCL_ALGO").unwrap_or_default(),
            reduces_in_transit: variables.switch("OXCCL_REDUCE_IN_TRANSIT")?.unwrap_or(false),
            buffer_mib: variables
                .read("HCCL_BUFFSIZE", "a whole number of MiB from 1 to 4294967295", |text| {
                    number(text, 1..=u32::MAX.into())
                })?
                .map_or(200, |mib| mib as u32),
            device_count: variables
                .read("OXCCL_DEVICE_COUNT", "a whole number from 1 to 512", |text| {
                    number(text, 1..=512)
                })?
                .map_or(16, |count| count as u32),
        };
        for (name, expected, is_valid) in CHECKED_ONLY {
            variables.read(name, expected, |text| is_valid(text).then_some(()))?;
        }
        check_whitelist(&variables)?;
        Ok(environment)
    }
}

/// The file matters only when the whitelist is on. It is read when a rank joins.
fn check_whitelist(
    variables: &Variables<impl Fn(&str) -> Option<String>>,
) -> Result<(), BadVariable> {
    let name = "HCCL_WHITELIST_FILE";
    let value = variables.get(name).unwrap_or_default();
    if variables.switch("HCCL_WHITELIST_DISABLE")? == Some(false) && !Path::new(&value).is_file() {
        let expected = "the path of a file, as HCCL_WHITELIST_DISABLE is 0";
        return Err(BadVariable { name, value, expected });
    }
    Ok(())
}

//! HCCL's environment variables.
//!
//! Those that have no effect on a CPU host are checked all the same, so that a malformed setting
//! fails here as it would on a card.

mod soc;
mod stand_in;
mod syntax;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use oxccl::configurator::{Determinism, HcclAlgo};
use oxccl::select::Settings;
use oxccl::{Algorithm, Status, registry};
pub use soc::chip_named;
pub use stand_in::StandIn;
use syntax::{CHECKED_ONLY, exec_timeout, expansion_mode, number};

use crate::boundary::{Outcome, Problem};

/// The environment, as it was when first needed.
#[inline(always)]
pub fn environment() -> Outcome<&'static Environment> {
    static PARSED: LazyLock<Result<Environment, BadVariable>> =
        LazyLock::new(|| Environment::parse(variable));
    PARSED.as_ref().map_err(bad_variable)
}

/// The value of a variable of this process.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into())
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
    /// `HCCL_DETERMINISTIC`.
    pub determinism: Option<Determinism>,
    /// `HCCL_CONNECT_TIMEOUT`.
    pub connect_timeout: Duration,
    /// `HCCL_EXEC_TIMEOUT`; [`Duration::MAX`] for never.
    pub exec_timeout: Duration,
    /// `HCCL_ENTRY_LOG_ENABLE`.
    pub logs_entries: bool,
    /// `HCCL_OP_EXPANSION_MODE`, numbered as `HcclOpExpansionMode`.
    pub expansion_mode: Option<u32>,
    /// `HCCL_ALGO`; empty if unset.
    pub algorithm: String,
    /// What that asks, if it is in the documented form.
    pub hccl_algo: HcclAlgo,
    /// `OXCCL_ALGORITHM`.
    pub forced: Option<Algorithm>,
    /// `OXCCL_REDUCE_IN_TRANSIT`.
    pub reduces_in_transit: bool,
    /// `HCCL_BUFFSIZE`.
    pub buffer_mib: u32,
    /// `OXCCL_DEVICE_COUNT`.
    pub device_count: u32,
}

/// A variable that breaks its rule: the three fields of an EI0001 report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadVariable {
    /// The variable.
    pub name: &'static str,
    /// What it is.
    pub value: String,
    /// What it may be.
    pub expected: &'static str,
}

impl Environment {
    /// Reads every variable through `lookup`. Surrounding spaces are dropped, and empty is unset.
    pub fn parse(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, BadVariable> {
        let variables = Variables(lookup);
        let environment = Self {
            determinism: variables
                .read("HCCL_DETERMINISTIC", "false, true or strict", |text| text.parse().ok())?,
            connect_timeout: variables
                .read("HCCL_CONNECT_TIMEOUT", "whole seconds from 1 to 7200", |text| {
                    number(text, 1..=7200).map(Duration::from_secs)
                })?
                .unwrap_or(Duration::from_secs(120)),
            exec_timeout: variables
                .read(
                    "HCCL_EXEC_TIMEOUT",
                    "seconds up to 2147483647 with at most two decimals, or 0 for never",
                    exec_timeout,
                )?
                .unwrap_or(Duration::from_secs(1836)),
            logs_entries: variables.switch("HCCL_ENTRY_LOG_ENABLE")?.unwrap_or(false),
            expansion_mode: variables.read(
                "HCCL_OP_EXPANSION_MODE",
                "AI_CPU, AICPU_TS, AICPU_CacheDisable, AIV, HOST, HOST_TS, CCU_MS or CCU_SCHED",
                expansion_mode,
            )?,
            algorithm: variables.get("HCCL_ALGO").unwrap_or_default(),
            hccl_algo: variables.hccl_algo()?,
            forced: variables.read(
                "OXCCL_ALGORITHM",
                "the name of a template, such as ring",
                |text| registry::named(text).map(|template| template.id),
            )?,
            reduces_in_transit: variables.switch("OXCCL_REDUCE_IN_TRANSIT")?.unwrap_or(true),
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
        variables.check_whitelist()?;
        Ok(environment)
    }

    /// What is asked of a communicator's selector. Its own mode and `hcclAlgo` beat the variables.
    pub fn selection(&self, determinism: Option<Determinism>, hccl_algo: HcclAlgo) -> Settings {
        Settings {
            determinism: determinism.or(self.determinism).unwrap_or_default(),
            hccl_algo: hccl_algo.or(self.hccl_algo.clone()),
            algorithm: self.forced,
            forced: Vec::new(),
        }
    }
}

struct Variables<L>(L);

impl<L: Fn(&str) -> Option<String>> Variables<L> {
    fn get(&self, name: &str) -> Option<String> {
        (self.0)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn read<T>(
        &self,
        name: &'static str,
        expected: &'static str,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, BadVariable> {
        let convert = |value: String| convert(&value).ok_or(BadVariable { name, value, expected });
        self.get(name).map(convert).transpose()
    }

    fn switch(&self, name: &'static str) -> Result<Option<bool>, BadVariable> {
        self.read(name, "0 or 1", |text| matches!(text, "0" | "1").then_some(text == "1"))
    }

    fn hccl_algo(&self) -> Result<HcclAlgo, BadVariable> {
        let name = "HCCL_ALGO";
        let value = self.get(name).unwrap_or_default();
        // The new selector has a second grammar, which is not documented.
        let is_lenient = self.switch("HCCL_USE_NEW_SELECTOR")? == Some(true);
        match HcclAlgo::read(&value) {
            Err(_) if is_lenient => Ok(HcclAlgo::default()),
            read => read.map_err(|expected| BadVariable { name, value, expected }),
        }
    }

    /// The file matters only when the whitelist is on. With no TCP peers to admit, it is not read.
    fn check_whitelist(&self) -> Result<(), BadVariable> {
        let name = "HCCL_WHITELIST_FILE";
        let value = self.get(name).unwrap_or_default();
        if self.switch("HCCL_WHITELIST_DISABLE")? == Some(false) && !Path::new(&value).is_file() {
            let expected = "the path of a file, as HCCL_WHITELIST_DISABLE is 0";
            return Err(BadVariable { name, value, expected });
        }
        Ok(())
    }
}

//! The variables that set a communicator up, in the same way through every interface.
//!
//! `Config::new` reads them. Those by which ranks find each other are in `oxccl::env`.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::configurator::{Determinism, HcclAlgo};
use crate::{Algorithm, Error, registry, select};

/// What the environment asks of a communicator. What a program asks for itself beats it.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Settings {
    /// `HCCL_DETERMINISTIC`.
    pub determinism: Option<Determinism>,
    /// `HCCL_CONNECT_TIMEOUT`.
    pub connect_timeout: Option<Duration>,
    /// `HCCL_EXEC_TIMEOUT`; [`Duration::MAX`] for never.
    pub exec_timeout: Option<Duration>,
    /// `HCCL_ALGO`, if it is in the documented form.
    pub hccl_algo: HcclAlgo,
    /// `OXCCL_ALGORITHM`.
    pub algorithm: Option<Algorithm>,
}

impl Settings {
    /// Reads them from `variables`.
    pub fn parse(
        variables: &Variables<impl Fn(&str) -> Option<String>>,
    ) -> Result<Self, BadVariable> {
        Ok(Self {
            determinism: variables
                .read("HCCL_DETERMINISTIC", "false, true or strict", |text| text.parse().ok())?,
            connect_timeout: variables.read(
                "HCCL_CONNECT_TIMEOUT",
                "whole seconds from 1 to 7200",
                |text| number(text, 1..=7200).map(Duration::from_secs),
            )?,
            exec_timeout: variables.read(
                "HCCL_EXEC_TIMEOUT",
                "seconds up to 2147483647 with at most two decimals, or 0 for never",
                exec_timeout,
            )?,
            hccl_algo: hccl_algo(variables)?,
            algorithm: variables.read(
                "OXCCL_ALGORITHM",
                "the name of a template, such as ring",
                |text| registry::named(text).map(|template| template.id),
            )?,
        })
    }

    /// What is asked of a communicator's selector, given its own mode and `hccl_algo`.
    pub fn selection(
        &self,
        determinism: Option<Determinism>,
        hccl_algo: HcclAlgo,
    ) -> select::Settings {
        select::Settings {
            determinism: determinism.or(self.determinism).unwrap_or_default(),
            hccl_algo: hccl_algo.or(self.hccl_algo.clone()),
            algorithm: self.algorithm,
            forced: Vec::new(),
        }
    }
}

fn exec_timeout(text: &str) -> Option<Duration> {
    let (seconds, decimals) = text.split_once('.').unwrap_or((text, "0"));
    if seconds.is_empty() || !(1..=2).contains(&decimals.len()) {
        return None;
    }
    let hundredths = number(&format!("{seconds}{decimals:0<2}"), 0..=i32::MAX as u64 * 100)?;
    Some(if hundredths == 0 { Duration::MAX } else { Duration::from_millis(hundredths * 10) })
}

fn hccl_algo(
    variables: &Variables<impl Fn(&str) -> Option<String>>,
) -> Result<HcclAlgo, BadVariable> {
    let name = "HCCL_ALGO";
    let value = variables.get(name).unwrap_or_default();
    // The new selector has a second grammar, which is not documented.
    let is_lenient = variables.switch("HCCL_USE_NEW_SELECTOR")? == Some(true);
    match HcclAlgo::read(&value) {
        Err(_) if is_lenient => Ok(HcclAlgo::default()),
        read => read.map_err(|expected| BadVariable { name, value, expected }),
    }
}

/// A number in `range`, of digits alone: `parse` would also take a sign.
pub fn number(text: &str, range: RangeInclusive<u64>) -> Option<u64> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|number| is_digits && range.contains(number))
}

/// The value of a variable of this process.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into())
}

/// Variables, as a function such as [`variable`] gives them.
#[derive(Debug)]
pub struct Variables<L>(pub L);

impl<L: Fn(&str) -> Option<String>> Variables<L> {
    /// Without the spaces around it. Empty is unset.
    pub fn get(&self, name: &str) -> Option<String> {
        (self.0)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// What `convert` makes of the variable, if it is set. `expected` says what that takes.
    pub fn read<T>(
        &self,
        name: &'static str,
        expected: &'static str,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, BadVariable> {
        let convert = |value: String| convert(&value).ok_or(BadVariable { name, value, expected });
        self.get(name).map(convert).transpose()
    }

    /// A variable that is 0 or 1.
    pub fn switch(&self, name: &'static str) -> Result<Option<bool>, BadVariable> {
        self.read(name, "0 or 1", |text| matches!(text, "0" | "1").then_some(text == "1"))
    }
}

/// A variable that breaks its rule: the three fields of HCCL's EI0001 report.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct BadVariable {
    /// The variable.
    pub name: &'static str,
    /// What it is.
    pub value: String,
    /// What it may be.
    pub expected: &'static str,
}

impl From<BadVariable> for Error {
    fn from(BadVariable { name, value, expected }: BadVariable) -> Self {
        Self::invalid(name, format_args!("is {value:?}; expected {expected}"))
    }
}

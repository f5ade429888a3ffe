//! HCCL's environment variables.
//!
//! Those that have no effect on a CPU host are checked all the same, so that a malformed setting
//! fails here as it would on a card.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use oxccl::configurator::{Determinism, HcclAlgo};
use oxccl::select::Settings;
use oxccl::{Algorithm, Status, registry};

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

/// A variable's name, what it may be, and the test of that.
type Rule = (&'static str, &'static str, fn(&str) -> bool);

const CHECKED_ONLY: [Rule; 6] = [
    ("HCCL_IF_IP", "one IPv4 or IPv6 address", |text| text.parse::<IpAddr>().is_ok()),
    ("HCCL_SOCKET_IFNAME", "[^][=]name[,name...]", is_interface_list),
    ("HCCL_SOCKET_FAMILY", "AF_INET or AF_INET6", |text| matches!(text, "AF_INET" | "AF_INET6")),
    ("HCCL_IF_BASE_PORT", "a port from 1024 to 65504, the first of 32", |text| {
        number(text, 1024..=65504).is_some()
    }),
    (
        "HCCL_HOST_SOCKET_PORT_RANGE",
        "auto, or ports and ranges a-b in 1 to 65535, joined by commas and not overlapping",
        is_port_list,
    ),
    (
        "HCCL_DFS_CONFIG",
        "key:value items joined by commas, with inconsistent_check one of on, first and off",
        is_diagnosis_list,
    ),
];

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

/// Digits alone: `parse` would also take a sign.
fn number(text: &str, range: RangeInclusive<u64>) -> Option<u64> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|number| is_digits && range.contains(number))
}

fn exec_timeout(text: &str) -> Option<Duration> {
    let (seconds, decimals) = text.split_once('.').unwrap_or((text, "0"));
    if seconds.is_empty() || !(1..=2).contains(&decimals.len()) {
        return None;
    }
    let hundredths = number(&format!("{seconds}{decimals:0<2}"), 0..=i32::MAX as u64 * 100)?;
    Some(if hundredths == 0 { Duration::MAX } else { Duration::from_millis(hundredths * 10) })
}

fn expansion_mode(text: &str) -> Option<u32> {
    Some(match text {
        "AI_CPU" | "AICPU_TS" | "AICPU_CacheDisable" => 0,
        "AIV" => 1,
        "HOST" => 2,
        "HOST_TS" => 3,
        "CCU_MS" => 4,
        "CCU_SCHED" => 5,
        _ => return None,
    })
}

fn is_interface_list(text: &str) -> bool {
    let text = text.strip_prefix('^').unwrap_or(text);
    let names = text.strip_prefix('=').unwrap_or(text);
    names.split(',').all(|name| !name.trim().is_empty())
}

fn is_port_list(text: &str) -> bool {
    let port = |text: &str| number(text.trim(), 1..=65535);
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        port(first).zip(port(last)).filter(|(first, last)| first <= last)
    };
    text == "auto"
        || text.split(',').map(range).collect::<Option<Vec<_>>>().is_some_and(|mut ranges| {
            ranges.sort_unstable();
            ranges.windows(2).all(|pair| pair[0].1 < pair[1].0)
        })
}

fn is_diagnosis_list(text: &str) -> bool {
    text.to_ascii_lowercase().split(',').all(|item| {
        match item.split_once(':').map(|(key, value)| (key.trim(), value.trim())) {
            Some(("inconsistent_check", value)) => matches!(value, "on" | "first" | "off"),
            Some((key, value)) => !key.is_empty() && !value.is_empty(),
            None => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(set: &[(&str, &str)]) -> Result<Environment, BadVariable> {
        Environment::parse(|name| set.iter().find(|one| one.0 == name).map(|one| one.1.into()))
    }

    #[test]
    fn unset_and_blank_variables_give_the_defaults() {
        let defaults = Ok(Environment {
            determinism: None,
            connect_timeout: Duration::from_secs(120),
            exec_timeout: Duration::from_secs(1836),
            logs_entries: false,
            expansion_mode: None,
            algorithm: String::new(),
            hccl_algo: HcclAlgo::default(),
            forced: None,
            reduces_in_transit: true,
            buffer_mib: 200,
            device_count: 16,
        });
        assert_eq!(parse(&[]), defaults);
        assert_eq!(Environment::parse(|_| Some(" ".into())), defaults);
    }

    #[test]
    fn values_reach_their_fields() {
        let environment = parse(&[
            ("HCCL_DETERMINISTIC", " Strict\r"),
            ("HCCL_CONNECT_TIMEOUT", "1"),
            ("HCCL_EXEC_TIMEOUT", "2.5"),
            ("HCCL_ENTRY_LOG_ENABLE", "1"),
            ("HCCL_OP_EXPANSION_MODE", "HOST_TS"),
            ("HCCL_ALGO", " level1:ring "),
            ("OXCCL_ALGORITHM", "Star"),
            ("OXCCL_REDUCE_IN_TRANSIT", "0"),
            ("OXCCL_DEVICE_COUNT", "512"),
        ]);
        let expected = Environment {
            determinism: Some(Determinism::Strict),
            connect_timeout: Duration::from_secs(1),
            exec_timeout: Duration::from_millis(2500),
            logs_entries: true,
            expansion_mode: Some(3),
            algorithm: "level1:ring".into(),
            hccl_algo: "level1:ring".parse().unwrap(),
            forced: Some(Algorithm::STAR),
            reduces_in_transit: false,
            buffer_mib: 200,
            device_count: 512,
        };
        assert_eq!(environment, Ok(expected));
        assert_eq!(exec_timeout("0.05"), Some(Duration::from_millis(50)));
        assert_eq!(["0", "0.00"].map(exec_timeout), [Some(Duration::MAX); 2]);
    }

    #[test]
    fn each_variable_keeps_its_rule() {
        // Good values, then bad ones, separated by spaces.
        let rules = [
            ("HCCL_DETERMINISTIC", "false TRUE", "0 1 yes"),
            ("HCCL_BUFFSIZE", "1 4096", "0 -1 +1 200M 1.5"),
            ("HCCL_CONNECT_TIMEOUT", "1 7200", "0 7201 1.5 3x"),
            ("HCCL_EXEC_TIMEOUT", "0.01 2147483647", "0.001 2147483647.01 -1 1e3 1. . 1.+5"),
            ("HCCL_ENTRY_LOG_ENABLE", "0 1", "2 true"),
            ("HCCL_OP_EXPANSION_MODE", "AIV AICPU_CacheDisable CCU_SCHED", "aiv 1"),
            ("HCCL_IF_IP", "127.0.0.1 ::1", "localhost 127.0.0 127.0.0.1,::1"),
            ("HCCL_SOCKET_IFNAME", "eth ^=eth0,lo =lo ^docker", "^ = eth, a,,b"),
            ("HCCL_SOCKET_FAMILY", "AF_INET AF_INET6", "af_inet IPv4"),
            ("HCCL_IF_BASE_PORT", "1024 65504", "1023 65505 65520"),
            ("HCCL_HOST_SOCKET_PORT_RANGE", "auto 9,1-8,65535", "0 65536 5-4 5,1-5 1, 1-2-3"),
            ("HCCL_WHITELIST_DISABLE", "1", "2"),
            ("HCCL_DFS_CONFIG", "Inconsistent_Check:OFF,a:b", "on a: a:b, INCONSISTENT_CHECK:1"),
            ("HCCL_USE_NEW_SELECTOR", "0 1", "on"),
            ("HCCL_ALGO", "level0:NA", "ring"),
            ("OXCCL_ALGORITHM", "mesh STAR", "spiral 0 mesh,star"),
            ("OXCCL_REDUCE_IN_TRANSIT", "0 1", "off"),
            ("OXCCL_DEVICE_COUNT", "1 512", "0 513 99999999999999999999"),
        ];
        for (name, good, bad) in rules {
            for value in good.split(' ') {
                assert_eq!(parse(&[(name, value)]).err(), None);
            }
            for value in bad.split(' ') {
                let error = parse(&[(name, value)]).expect_err(value);
                assert_eq!((error.name, &*error.value), (name, value));
            }
        }
    }

    #[test]
    fn the_new_selector_takes_any_algorithm() {
        let set = [("HCCL_ALGO", "sole{mesh}"), ("HCCL_USE_NEW_SELECTOR", "1")];
        assert_eq!(parse(&set).unwrap().algorithm, "sole{mesh}");
        assert!(parse(&[set[0], ("HCCL_USE_NEW_SELECTOR", "0")]).is_err());
    }

    #[test]
    fn the_whitelist_needs_a_file_only_when_it_is_on() {
        let (on, file) = (("HCCL_WHITELIST_DISABLE", "0"), "HCCL_WHITELIST_FILE");
        assert!(parse(&[(file, "/no/such/file")]).is_ok());
        assert_eq!(parse(&[on, (file, "/no/such/file")]).unwrap_err().name, file);
        assert_eq!(parse(&[on]).unwrap_err().name, file);
        assert!(parse(&[on, (file, concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"))]).is_ok());
    }
}

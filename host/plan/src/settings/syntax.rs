//! The forms that the variables' values take.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use oxccl_device::registry;
use oxccl_shared::Algorithm;
use oxccl_shared::DeviceType;
use oxccl_shared::chip::{Assumption, Chip};
use oxccl_shared::limits::MAX_RANKS;

use crate::configurator::Determinism;
use crate::network::{Interfaces, Ports};
use crate::topology::Topology;

/// What a value may be, in words that follow "expected", and its parser.
pub(super) type Syntax<T> = (&'static str, fn(&str) -> Option<T>);

pub(super) const TIMEOUT: Syntax<Duration> =
    ("seconds up to 2147483647 with at most two decimals, or 0 for never", |text| {
        let (seconds, decimals) = text.split_once('.').unwrap_or((text, "0"));
        if seconds.is_empty() || !(1..=2).contains(&decimals.len()) {
            return None;
        }
        let hundredths = number(&format!("{seconds}{decimals:0<2}"), &(0..=i32::MAX as u64 * 100))?;
        Some(if hundredths == 0 { Duration::MAX } else { Duration::from_millis(hundredths * 10) })
    });

pub(super) const DETERMINISM: Syntax<Determinism> = ("false, true or strict", parsed);

/// Too many seconds for a [`Duration`] are for ever.
pub(super) const SECONDS: Syntax<Duration> = ("0 or more seconds", |text| {
    let seconds = parsed(text).filter(|&seconds: &f64| seconds >= 0.0)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
});

pub(super) const TEMPLATE: Syntax<Algorithm> =
    ("the name of a template, such as ring", |text| Some(registry::named(text)?.id));

pub(super) const HCCL_INTERFACES: Syntax<Interfaces> =
    ("[^][=]name[,name...]", |text| Interfaces::parse(text, "HCCL_SOCKET_IFNAME"));

/// Gloo takes whole names, and no prefixes.
pub(super) const GLOO_INTERFACES: Syntax<Interfaces> =
    ("name[,name...]", |text| Interfaces::parse(&format!("={text}"), "GLOO_SOCKET_IFNAME"));

pub(super) const IS_IPV6: Syntax<bool> = ("AF_INET or AF_INET6", |text| {
    matches!(text, "AF_INET" | "AF_INET6").then_some(text == "AF_INET6")
});

pub(super) const PORTS: Syntax<Option<Ports>> =
    ("auto, or ports and ranges a-b in 1 to 65535, joined by commas and not overlapping", |text| {
        if text == "auto" { Some(None) } else { Ports::parse(text).map(Some) }
    });

/// The file's contents are read when a rank joins.
pub(super) const WHITELIST: Syntax<PathBuf> =
    ("the path of a file, as HCCL_WHITELIST_DISABLE is 0", |text| {
        Some(PathBuf::from(text)).filter(|path| path.is_file())
    });

pub(super) const LENGTHS: Syntax<Vec<u32>> = ("numbers of ranks, such as 1 or 2,3", |text| {
    text.split(',').map(|item| parsed(item.trim()).filter(|&length| length > 0)).collect()
});

pub(super) const DIAGNOSES: Syntax<()> = (
    "key:value items joined by commas, with inconsistent_check one of on, first and off",
    |text| {
        let is_valid = |item: &str| match item.split_once(':').map(|(k, v)| (k.trim(), v.trim())) {
            Some(("inconsistent_check", value)) => matches!(value, "on" | "first" | "off"),
            Some((key, value)) => !key.is_empty() && !value.is_empty(),
            None => false,
        };
        text.to_ascii_lowercase().split(',').all(is_valid).then_some(())
    },
);

pub(super) const CHIP: Syntax<Chip> = ("A2, A3 or 950", chip_named);

pub(super) const SHAPE: Syntax<Topology> =
    ("a shape of at most 512 devices, such as 1x8, 2x8, 2x4x8 or 3+5", |text| {
        parsed(text).filter(|shape: &Topology| shape.size() <= MAX_RANKS)
    });

pub(super) const PROBE: Syntax<Assumption> =
    ("the name of a probe of `oxccl doctor --devices`", parsed);

pub(super) fn one_server() -> Topology {
    Topology::single(8).expect("8 ranks are within the limit")
}

pub(super) fn parsed<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// A number in `range`, of digits alone: `parse` would also take a sign.
pub(super) fn number<T: FromStr + PartialOrd>(text: &str, range: &RangeInclusive<T>) -> Option<T> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    parsed(text).filter(|number| is_digits && range.contains(number))
}

/// The number of an `HcclOpExpansionMode`. The stand-in's `chip` refuses other chips' modes.
pub(super) fn expansion_mode(text: &str, chip: Option<Chip>) -> Result<u32, &'static str> {
    match (text, chip) {
        ("HOST" | "HOST_TS", Some(Chip::Ascend950)) => Err("on a 950, neither HOST nor HOST_TS"),
        ("AICPU_TS" | "CCU_MS" | "CCU_SCHED", Some(Chip::A2 | Chip::A3)) => {
            Err("on A2 and A3, neither AICPU_TS nor a CCU mode")
        }
        ("AI_CPU" | "AICPU_TS" | "AICPU_CacheDisable", _) => Ok(0),
        ("AIV", _) => Ok(1),
        ("HOST", _) => Ok(2),
        ("HOST_TS", _) => Ok(3),
        ("CCU_MS", _) => Ok(4),
        ("CCU_SCHED", _) => Ok(5),
        _ => Err("AI_CPU, AICPU_TS, AICPU_CacheDisable, AIV, HOST, HOST_TS, CCU_MS or CCU_SCHED"),
    }
}

/// A list of some of `count` devices. As on a card, it ends before anything that is not a device.
pub(super) fn devices(text: &str, count: u32) -> Result<Vec<u32>, &'static str> {
    let numbers = text.split(|c: char| !c.is_ascii_digit() && c != ',').next();
    let device = |item| parsed(item).filter(|&device| device < count);
    let devices: Vec<u32> = numbers.unwrap_or_default().split(',').map_while(device).collect();
    match devices.is_sorted_by(|a, b| a < b) {
        true => Ok(devices),
        false => Err("device numbers in rising order, joined by commas"),
    }
}

/// The chip that `name` means, in any case: a family (A2), a market name (910B, Ascend 910C), or
/// what `npu-smi` and `aclrtGetSocName` call one model (910B3, Ascend910_9391, Ascend950PR_958b).
pub fn device_named(name: &str) -> Option<DeviceType> {
    let name = name.trim().to_ascii_lowercase();
    let name = name.strip_prefix("ascend").unwrap_or(&name).trim_start_matches([' ', '-', '_']);
    // Whether the name goes on with a digit, if it starts with `family`.
    let is_numbered = |family| name.strip_prefix(family).map(|it| it.starts_with(char::is_numeric));
    Some(match name {
        "a2" | "910b" => DeviceType::A2,
        "a3" | "910c" => DeviceType::A3,
        _ if is_numbered("910b") == Some(true) => DeviceType::A2,
        _ if name.starts_with("910_93") => DeviceType::A3,
        _ if is_numbered("950") == Some(false) => DeviceType::Ascend950,
        _ if is_numbered("960") == Some(false) || name.starts_with("910_96") => {
            DeviceType::Ascend960
        }
        _ => return None,
    })
}

/// The family of the chip that [`device_named`] gives.
pub fn chip_named(name: &str) -> Option<Chip> {
    device_named(name).and_then(Chip::of)
}

//! The forms that values take.

use std::net::IpAddr;

use oxccl_plan::settings::number;

use oxccl_plan::network::{Interfaces, Ports};

/// A variable's name, what it may be, and the test of that.
type Rule = (&'static str, &'static str, fn(&str) -> bool);

/// The variables that are only checked here. A join reads those of the network for itself.
pub(super) const CHECKED_ONLY: [Rule; 6] = [
    ("HCCL_IF_IP", "one IPv4 or IPv6 address", |text| text.parse::<IpAddr>().is_ok()),
    ("HCCL_SOCKET_IFNAME", "[^][=]name[,name...]", |text| Interfaces::parse(text, "").is_some()),
    ("HCCL_SOCKET_FAMILY", "AF_INET or AF_INET6", |text| matches!(text, "AF_INET" | "AF_INET6")),
    ("HCCL_IF_BASE_PORT", "a port from 1024 to 65504, the first of 32", |text| {
        number(text, 1024..=65504).is_some()
    }),
    (
        "HCCL_HOST_SOCKET_PORT_RANGE",
        "auto, or ports and ranges a-b in 1 to 65535, joined by commas and not overlapping",
        |text| text == "auto" || Ports::parse(text).is_some(),
    ),
    (
        "HCCL_DFS_CONFIG",
        "key:value items joined by commas, with inconsistent_check one of on, first and off",
        is_diagnosis_list,
    ),
];

pub(super) fn expansion_mode(text: &str) -> Option<u32> {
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

fn is_diagnosis_list(text: &str) -> bool {
    text.to_ascii_lowercase().split(',').all(|item| {
        match item.split_once(':').map(|(key, value)| (key.trim(), value.trim())) {
            Some(("inconsistent_check", value)) => matches!(value, "on" | "first" | "off"),
            Some((key, value)) => !key.is_empty() && !value.is_empty(),
            None => false,
        }
    })
}

//! HCCL's whitelist: a JSON file that lists the hosts that may join.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::Deserialize;

use super::env::text;
use crate::{Result, rank_table};
use oxccl_plan::refuse;

const DISABLE: &str = "HCCL_WHITELIST_DISABLE";
const FILE: &str = "HCCL_WHITELIST_FILE";

#[derive(Deserialize)]
struct Whitelist {
    host_ip: Vec<String>,
}

/// The listed addresses, if the whitelist is on.
pub(super) fn read() -> Result<Option<BTreeSet<IpAddr>>> {
    let path = match (text(DISABLE).as_deref(), text(FILE)) {
        (None | Some("1"), _) => return Ok(None),
        (Some("0"), Some(path)) => path,
        (Some("0"), None) => refuse!(FILE, "is not set, but {DISABLE} is 0"),
        (Some(other), _) => refuse!(DISABLE, "is {other:?}, but must be 0 or 1"),
    };
    let path = path.as_str();
    let form = r#"{"host_ip": ["ADDRESS", ...]}"#;
    let parse = |json: String| serde_json::from_str(&json).map_err(|error| error.to_string());
    let json = rank_table::file::read(path.as_ref()).map_err(|error| error.value().to_owned());
    let Whitelist { host_ip } = json
        .and_then(parse)
        .or_else(|error| refuse!(FILE, "is {path:?}, which must hold {form}: {error}"))?;
    let address = |listed: &String| match listed.trim().parse::<IpAddr>() {
        Ok(address) => Ok(address.to_canonical()),
        Err(_) => refuse!(FILE, "is {path:?}, in which {listed:?} is no IPv4 or IPv6 address"),
    };
    host_ip.iter().map(address).collect::<Result<_>>().map(Some)
}

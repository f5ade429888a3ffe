//! HCCL's whitelist: a JSON file that lists the hosts that may join.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use serde::Deserialize;

use crate::{Result, rank_table};
use oxccl_plan::refuse;

const FILE: &str = "HCCL_WHITELIST_FILE";

#[derive(Deserialize)]
struct Whitelist {
    host_ip: Vec<String>,
}

/// The addresses in the file at `path`.
pub(super) fn read(path: &Path) -> Result<BTreeSet<IpAddr>> {
    let form = r#"{"host_ip": ["ADDRESS", ...]}"#;
    let parse = |json: String| serde_json::from_str(&json).map_err(|error| error.to_string());
    let json = rank_table::file::read(path).map_err(|error| error.value().to_owned());
    let Whitelist { host_ip } = json
        .and_then(parse)
        .or_else(|error| refuse!(FILE, "is {path:?}, which must hold {form}: {error}"))?;
    let address = |listed: &String| match listed.trim().parse::<IpAddr>() {
        Ok(address) => Ok(address.to_canonical()),
        Err(_) => refuse!(FILE, "is {path:?}, in which {listed:?} is no IPv4 or IPv6 address"),
    };
    host_ip.iter().map(address).collect()
}

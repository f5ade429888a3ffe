//! What a rank tells the bootstrap of its network and its job.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use oxccl_cpu::Network;
use oxccl_plan::refuse;
use oxccl_plan::settings::Scope;

use super::env::{MASTER_ADDR, text};
use super::launchers;
use crate::{Config, Error, Result, rank_table};

impl Config {
    /// The address at which this host would listen for other hosts, in a job whose master is at
    /// `MASTER_ADDR` or else here. Nothing is sent to the master.
    pub fn advertised_address(&self) -> Result<IpAddr> {
        let address = self.network()?.own_address(text(MASTER_ADDR).as_deref());
        address.map_err(|error| Error::system(None, "choose an address", error))
    }

    pub(super) fn network(&self) -> Result<Network> {
        let settings = self.settings.clone();
        settings.check(Scope::Join)?;
        if let Some(address) = settings.local_address.filter(IpAddr::is_unspecified) {
            let is_variable = settings.local_address == self.environment.local_address;
            let name = if is_variable { "HCCL_IF_IP" } else { "local_address" };
            refuse!(name, "is {address}, but must be an address that other ranks can reach");
        }
        let whitelist = settings.whitelist.as_deref().map(read_whitelist).transpose()?;
        Ok(Network { settings, whitelist: whitelist.map(Into::into), ..Network::default() })
    }

    /// The job's name and its launchers' names for it, for a group of `size` ranks that `is_local`
    /// to this host or may not be. A name that the user gave replaces the launchers'.
    pub(super) fn identity(
        &self,
        size: usize,
        is_local: bool,
    ) -> (String, Vec<(&'static str, String)>) {
        match self.settings.job.clone().or_else(launchers::named_job) {
            Some(job) => (job, Vec::new()),
            None => (String::new(), launchers::jobs(size, is_local)),
        }
    }
}

pub(super) fn check_master(
    address: &str,
    port: u16,
    [address_name, port_name]: [&'static str; 2],
) -> Result<()> {
    let literal = address.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    let is_name = |text: &str| text.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c));
    // A link-local address comes with its interface.
    let is_scoped = address.contains('%') && address.contains(':');
    if address.parse::<SocketAddr>().is_ok() {
        refuse!(address_name, "is {address:?}, but the port goes in `{port_name}`");
    } else if literal
        .as_ref()
        .map_or(address.is_empty() || !is_name(address) && !is_scoped, IpAddr::is_unspecified)
    {
        refuse!(
            address_name,
            "is {address:?}, but must be a name or address that all ranks can reach"
        );
    } else if port == 0 {
        refuse!(port_name, "is 0, but must be 1 to 65535");
    }
    Ok(())
}

/// The addresses in HCCL's whitelist: a JSON file that lists the hosts that may join.
fn read_whitelist(path: &Path) -> Result<BTreeSet<IpAddr>> {
    const FILE: &str = "HCCL_WHITELIST_FILE";
    #[derive(serde::Deserialize)]
    struct Whitelist {
        host_ip: Vec<String>,
    }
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

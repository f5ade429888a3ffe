//! What a rank tells the bootstrap of its network and its job.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use oxccl_cpu::Network;
use oxccl_plan::refuse;
use oxccl_plan::settings::Scope;

use crate::env::{MASTER_ADDR, launchers, text};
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

//! Joining the ranks of a rank table.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use oxccl_cpu::Address;
use oxccl_plan::settings::Settings;
use uuid::Uuid;

use super::{AddressUse, id_of};
use crate::env::{MASTER_ADDR, check_master, launchers, text};
use crate::rank_table::RankTable;
use crate::{Communicator, Config, Result};

/// How the ranks of one table find each other.
#[derive(Debug)]
pub struct TableJoin {
    digest: String,
    /// The host of rank 0, unless all ranks are on this one.
    master: Option<String>,
    port: Option<u16>,
    /// Each rank's `host_ip` in the table.
    host_ips: Vec<Option<IpAddr>>,
}

impl TableJoin {
    /// For the ranks of `table` that give the same `key`. With `are_here`, they are all on this host
    /// whatever the table says.
    pub fn new(table: &RankTable, key: &str, are_here: bool) -> Self {
        let (mut hasher, ranks) = (DefaultHasher::new(), table.ranks());
        (table, key).hash(&mut hasher);
        let are_here =
            are_here || table.servers().len() == 1 || launchers::has_run_all(ranks.len());
        let master = ranks[0].host_ip.map(|ip| ip.to_string()).or_else(|| text(MASTER_ADDR));
        Self {
            digest: format!("oxccl/table/{:x}", hasher.finish()),
            master: master.filter(|_| !are_here),
            port: ranks[0].host_port,
            host_ips: ranks.iter().map(|rank| rank.host_ip).collect(),
        }
    }

    /// An id that is the same on all those ranks. If they are on one host, no other job has it.
    pub fn id(&self) -> Uuid {
        match self.master {
            Some(_) => id_of(&self.digest),
            None => Config::new().local_id(&self.digest, self.host_ips.len()),
        }
    }

    /// Joins as `rank`, and waits for the others.
    pub fn join(&self, config: Config, rank: usize) -> Result<Communicator> {
        let size = self.host_ips.len();
        let Some(host) = &self.master else { return config.join(&self.digest, rank, size) };
        let Settings { ports, base_port, local_address, .. } = &config.settings;
        let port = match ports {
            Some(ports) => {
                ports.iter().find(|&port| Some(port) == self.port).or(ports.iter().next())
            }
            None => self.port,
        };
        let port = port.unwrap_or(*base_port);
        check_master(host, port, [MASTER_ADDR, "HCCL_IF_BASE_PORT"])?;
        let listed = self.host_ips.get(rank).copied().flatten();
        let local_address = local_address.or(listed);
        let config = config.local_address(local_address);
        config.bootstrap(rank, size, AddressUse::Shared(&self.digest), |client| {
            client.join(Address::Host(host, port), rank == 0)
        })
    }
}

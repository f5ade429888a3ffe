//! The settings for the network. The environment gives those that a [`Config`] does not.

use std::net::{IpAddr, SocketAddr};

use oxccl_cpu::Network;
use oxccl_plan::network::{Interfaces, Ports};

use super::env::{self, optional, text};
use super::{launchers, whitelist};
use crate::{Config, Error, Result};
use oxccl_plan::refuse;

pub(super) const IF_IP: &str = "HCCL_IF_IP";
const IFNAME: &str = "HCCL_SOCKET_IFNAME";
const GLOO_IFNAME: &str = "GLOO_SOCKET_IFNAME";
const PORT_RANGE: &str = "HCCL_HOST_SOCKET_PORT_RANGE";
const FAMILY: &str = "HCCL_SOCKET_FAMILY";

impl Config {
    /// The address at which ranks on other hosts reach this one. By default `HCCL_IF_IP`, or that
    /// of the interface in `HCCL_SOCKET_IFNAME` or `GLOO_SOCKET_IFNAME`, or else the one by which
    /// it reaches the master.
    pub fn local_address(mut self, address: impl Into<Option<IpAddr>>) -> Self {
        self.network.local_address = address.into();
        self
    }

    /// What a rank must know to be let in. By default [`env::SECRET`]. With neither, ranks of other
    /// hosts or users must have the same key file, `oxccl/key` in the user's configuration folder.
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        self.network.secret = secret.into();
        self
    }

    /// Tells this job from others that are given the same id, address or store, whose ranks then
    /// never join its groups. By default [`env::JOB`], or else whatever its launchers call it.
    pub fn job(mut self, job: impl Into<String>) -> Self {
        self.network.job = job.into();
        self
    }

    /// Cuts the ranks into runs of these lengths, over and over, and joins the runs by TCP as if
    /// they were hosts. So `&[1]` forces TCP between all ranks. By default [`env::PRETEND_HOSTS`].
    pub fn pretend_hosts(mut self, lengths: &[usize]) -> Self {
        let length = |&length: &usize| length.try_into().unwrap_or(u32::MAX);
        self.network.pretend_hosts = lengths.iter().map(length).collect();
        self
    }

    /// The address at which this host would listen for other hosts, in a job whose master is at
    /// [`env::MASTER_ADDR`] or else here. Nothing is sent to the master.
    pub fn advertised_address(&self) -> Result<IpAddr> {
        let address = self.network()?.own_address(text(env::MASTER_ADDR).as_deref());
        address.map_err(|error| Error::system(None, "choose an address", error))
    }

    pub(super) fn pretended(&self) -> Result<Vec<u32>> {
        let mut lengths = self.network.pretend_hosts.clone();
        if lengths.contains(&0) {
            refuse!("pretend_hosts", "has a host of no ranks");
        } else if let Some(list) = text(env::PRETEND_HOSTS).filter(|_| lengths.is_empty()) {
            let length = |item: &str| item.trim().parse().ok().filter(|&length: &u32| length > 0);
            match list.split(',').map(length).collect() {
                Some(listed) => lengths = listed,
                None => refuse!(
                    env::PRETEND_HOSTS,
                    "is {list:?}, but must be numbers of ranks, such as 1 or 2,3"
                ),
            }
        }
        Ok(lengths)
    }

    pub(super) fn network(&self) -> Result<Network> {
        let given = self.network.clone();
        let (local_address, source) = match given.local_address {
            None => (optional::<IpAddr>(IF_IP)?, IF_IP),
            address => (address, "local_address"),
        };
        if let Some(address) = local_address.filter(IpAddr::is_unspecified) {
            refuse!(source, "is {address}, but must be an address that other ranks can reach");
        }
        let prefers_ipv6 = match text(FAMILY) {
            Some(family) if family == "AF_INET6" => true,
            Some(family) if family != "AF_INET" => {
                refuse!(FAMILY, "is {family:?}, but must be AF_INET or AF_INET6")
            }
            _ => false,
        };
        let secret = Some(given.secret).filter(|secret| !secret.is_empty());
        let secret = secret.or_else(|| text(env::SECRET)).unwrap_or_default();
        Ok(Network {
            local_address,
            interfaces: interfaces()?,
            prefers_ipv6,
            secret,
            ports: ports()?,
            whitelist: whitelist::read()?.map(Into::into),
            pretend_hosts: self.pretended()?,
            ..Network::default()
        })
    }

    /// The job's name and its launchers' names for it, for a group of `size` ranks that `is_local`
    /// to this host or may not be. A name that the user gave stands in for the launchers'.
    pub(super) fn identity(
        &self,
        size: usize,
        is_local: bool,
    ) -> (String, Vec<(&'static str, String)>) {
        let given = Some(self.network.job.clone()).filter(|job| !job.is_empty());
        match given.or_else(launchers::named_job) {
            Some(job) => (job, Vec::new()),
            None => (String::new(), launchers::jobs(size, is_local)),
        }
    }
}

fn interfaces() -> Result<Option<Interfaces>> {
    let (name, list, pattern, form) = match (text(IFNAME), text(GLOO_IFNAME)) {
        (Some(list), _) => (IFNAME, list.clone(), list, "[^][=]name[,name...]"),
        // Gloo's names are whole.
        (None, Some(list)) => (GLOO_IFNAME, list.clone(), format!("={list}"), "name[,name...]"),
        (None, None) => return Ok(None),
    };
    match Interfaces::parse(&pattern, name) {
        None => refuse!(name, "is {list:?}, but must be {form}"),
        interfaces => Ok(interfaces),
    }
}

pub(super) fn ports() -> Result<Option<Ports>> {
    let Some(list) = text(PORT_RANGE).filter(|list| list != "auto") else { return Ok(None) };
    match Ports::parse(&list) {
        None => refuse!(
            PORT_RANGE,
            "is {list:?}, but must be auto, or ports and ranges a-b that do not overlap"
        ),
        ports => Ok(ports),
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

//! Which of its host's addresses and ports a rank uses, and which hosts it admits.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use oxccl_plan::network::Interfaces;
use oxccl_plan::settings::Settings;
use oxccl_shared::Rank;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::os::Descriptor;
use crate::os::connection::{self, is_shortage};
use crate::os::standard_streams::guarded;

/// How a rank uses the network, and which job it is in.
#[derive(Clone, Debug, Default)]
pub struct Network {
    /// What the user asks.
    pub settings: Settings,
    /// The contents of the whitelist, if it is on: the only other hosts that may join.
    pub whitelist: Option<Arc<BTreeSet<IpAddr>>>,
    /// What tells this job from others that are given the same port. It is no secret.
    pub job: String,
    /// Each launcher that started the job, and what it calls the job.
    pub launchers: Vec<(&'static str, String)>,
}

impl Network {
    /// Whether a rank at `address` may join. Those of this host always may.
    pub(crate) fn admits(&self, address: IpAddr) -> bool {
        let is_listed = |list: &Arc<BTreeSet<IpAddr>>| list.contains(&address);
        let is_here = || {
            guarded(if_addrs::get_if_addrs)
                .is_ok_and(|all| all.iter().any(|one| one.ip() == address))
        };
        self.whitelist.as_ref().is_none_or(is_listed) || address.is_loopback() || is_here()
    }

    /// Whether the user has chosen to stay on this host.
    pub(crate) fn is_kept_to_loopback(&self) -> bool {
        matches!(self.chosen_address(), Ok(Some(address)) if address.is_loopback())
    }

    /// The address that the user chose, if any.
    pub(crate) fn chosen_address(&self) -> io::Result<Option<IpAddr>> {
        match &self.settings.interfaces {
            Some(interfaces) if self.settings.local_address.is_none() => {
                self.best(Some(interfaces)).map(Some)
            }
            _ => Ok(self.settings.local_address),
        }
    }

    /// The address to listen on where no master's is known: the user's choice, or the one by which
    /// this host reaches `landmark`, or that of its first interface.
    pub fn own_address(&self, landmark: Option<&str>) -> io::Result<IpAddr> {
        if let Some(address) = self.chosen_address()? {
            return Ok(address);
        }
        let Some(landmark) = landmark else { return self.best(None) };
        // Connecting a datagram socket picks a route, and sends nothing. Any port will do.
        let targets = resolve(landmark, 1)?;
        let route = |target: &SocketAddr| {
            let socket = datagram_socket(target).ok()?;
            net::connect(&socket, target).ok().and_then(|()| connection::local_address(socket))
        };
        match targets.iter().find_map(route) {
            Some(source) if !is_private_name(landmark, &targets) => Ok(source.ip()),
            _ => self.best(None),
        }
    }

    /// In HCCL's order: ordinary interfaces by name, then Docker's, then loopback.
    fn best(&self, among: Option<&Interfaces>) -> io::Result<IpAddr> {
        let ranked = guarded(if_addrs::get_if_addrs)?.into_iter().filter_map(|interface| {
            let place = among.map_or(Some(0), |among| among.place(&interface.name))?;
            let address = interface.ip();
            let is_usable = interface.is_oper_up() || address.is_loopback();
            let kind = (address.is_loopback(), interface.name.starts_with("docker"));
            let is_other_family = address.is_ipv6() != self.settings.prefers_ipv6;
            let order = (place, kind, !is_usable, is_other_family);
            (!interface.is_link_local()).then_some((order, interface.name, address))
        });
        let missing = || {
            io::Error::other(match among {
                Some(among) => format!("no interface with an address matches {}", among.source),
                None => "no interface has an address".into(),
            })
        };
        ranked.min().map(|(.., address)| address).ok_or_else(missing)
    }

    /// The number of the run that `rank` is in.
    pub(crate) fn pretend_host(&self, rank: Rank) -> u32 {
        let lengths = self.settings.pretend_hosts.iter().filter(|&&length| length > 0).cycle();
        let ends = lengths.scan(0, |end: &mut u32, &length| {
            *end = end.saturating_add(length);
            Some(*end)
        });
        ends.take_while(|&end| end <= rank).count() as u32
    }
}

/// The addresses of a host name, or of a literal with or without brackets.
pub(crate) fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = Vec::new();
    for address in (unbracketed(host), port).to_socket_addrs()? {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

fn unbracketed(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

/// Whether `host` means this host only here, so that other hosts must have been told something
/// else: `localhost`, 0.0.0.0, or a name that is only loopback, as Debian maps a host's own.
/// A loopback address in figures is a choice to stay on this host.
pub(crate) fn is_private_name(host: &str, addresses: &[SocketAddr]) -> bool {
    match unbracketed(host).parse::<IpAddr>() {
        Ok(literal) => literal.is_unspecified(),
        Err(_) => addresses.iter().all(|address| address.ip().is_loopback()),
    }
}

/// An unbound socket of the family of `address`.
fn datagram_socket(address: &SocketAddr) -> io::Result<Descriptor> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Descriptor::new(|| net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None))
}

/// Whether this host can listen at `address`.
pub(crate) fn is_own(mut address: SocketAddr) -> bool {
    address.set_port(0);
    // A shortage says nothing of the address, and is met again by whoever listens.
    let bound = datagram_socket(&address).and_then(|socket| Ok(net::bind(socket, &address)?));
    bound.err().is_none_or(|error| is_shortage(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pretend_hosts_repeat() {
        let hosts = |lengths: &[u32]| {
            let mut network = Network::default();
            network.settings.pretend_hosts = lengths.into();
            [0, 1, 2, 3, 4, 5].map(|rank| network.pretend_host(rank))
        };
        assert_eq!(hosts(&[]), [0; 6]);
        assert_eq!(hosts(&[1]), [0, 1, 2, 3, 4, 5]);
        assert_eq!(hosts(&[1, 3]), [0, 1, 1, 1, 2, 3]);
    }
}

//! Which of its host's addresses a rank uses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use oxccl_shared::Rank;

/// How a rank uses the network.
#[derive(Clone, Default)]
pub struct Network {
    /// The address at which others reach it.
    pub local_address: Option<IpAddr>,
    /// Where to look for that address, if it is not given.
    pub interfaces: Option<Interfaces>,
    /// Whether an interface's IPv6 address goes before its IPv4 address.
    pub prefers_ipv6: bool,
    /// What a rank must know to join.
    pub secret: String,
    /// What tells this job from others that are given the same port. It is no secret.
    pub job: String,
    /// Cuts the ranks into runs of these lengths, over and over, that share no memory.
    pub pretend_hosts: Vec<u32>,
}

/// A choice of interfaces by name.
#[derive(Clone, Debug)]
pub struct Interfaces {
    names: Vec<String>,
    is_exact: bool,
    is_excluding: bool,
}

impl Interfaces {
    /// Reads `[^][=]name[,name...]`: prefixes, or with `=` whole names, or with `^` all but those.
    pub fn parse(text: &str) -> Option<Self> {
        let strip = |text, flag| str::strip_prefix(text, flag).map_or((false, text), |t| (true, t));
        let (is_excluding, text) = strip(text, '^');
        let (is_exact, text) = strip(text, '=');
        let names: Vec<String> = text.split(',').map(|name| name.trim().into()).collect();
        names.iter().all(|name| !name.is_empty()).then_some(Self { names, is_exact, is_excluding })
    }

    /// Whether `interface` is chosen, and if so how early.
    fn place(&self, interface: &str) -> Option<usize> {
        let matches =
            |name: &String| interface == name || !self.is_exact && interface.starts_with(name);
        match self.names.iter().position(matches) {
            found if self.is_excluding => found.is_none().then_some(0),
            found => found,
        }
    }
}

impl Network {
    /// The address that the user chose, if any.
    pub(super) fn chosen_address(&self) -> io::Result<Option<IpAddr>> {
        match &self.interfaces {
            Some(interfaces) if self.local_address.is_none() => {
                self.best(Some(interfaces)).map(Some)
            }
            _ => Ok(self.local_address),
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
            let any: IpAddr = if target.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let socket = UdpSocket::bind((any, 0))?;
            socket.connect(target).and_then(|()| socket.local_addr())
        };
        match targets.iter().find_map(|target| route(target).ok()) {
            Some(source) if !is_own_name(landmark, &targets) => Ok(source.ip()),
            _ => self.best(None),
        }
    }

    /// In HCCL's order: ordinary interfaces by name, then Docker's, then loopback.
    fn best(&self, among: Option<&Interfaces>) -> io::Result<IpAddr> {
        let ranked = if_addrs::get_if_addrs()?.into_iter().filter_map(|interface| {
            let place = among.map_or(Some(0), |among| among.place(&interface.name))?;
            let address = interface.ip();
            let is_usable = interface.is_oper_up() || address.is_loopback();
            let kind = (address.is_loopback(), interface.name.starts_with("docker"));
            let is_other_family = address.is_ipv6() != self.prefers_ipv6;
            let order = (place, kind, !is_usable, is_other_family);
            (!interface.is_link_local()).then_some((order, interface.name, address))
        });
        let missing = || {
            io::Error::other(match among {
                Some(_) => "no interface with an address matches HCCL_SOCKET_IFNAME",
                None => "no interface has an address",
            })
        };
        ranked.min().map(|(.., address)| address).ok_or_else(missing)
    }

    /// The number of the run that `rank` is in.
    pub(super) fn pretend_host(&self, rank: Rank) -> u32 {
        let lengths = self.pretend_hosts.iter().filter(|&&length| length > 0).cycle();
        let ends = lengths.scan(0, |end: &mut u32, &length| {
            *end = end.saturating_add(length);
            Some(*end)
        });
        ends.take_while(|&end| end <= rank).count() as u32
    }
}

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Without the secret.
        (f.debug_struct("Network").field("local_address", &self.local_address))
            .field("pretend_hosts", &self.pretend_hosts)
            .finish_non_exhaustive()
    }
}

/// The addresses of a host name, or of a literal with or without brackets.
pub(super) fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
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

/// Whether `host` names this host for others, though here it is only loopback. Debian maps a
/// host's own name to 127.0.1.1.
pub(super) fn is_own_name(host: &str, addresses: &[SocketAddr]) -> bool {
    let means_loopback = unbracketed(host).parse::<IpAddr>().is_ok() || host.contains("localhost");
    !means_loopback && addresses.iter().all(|address| address.ip().is_loopback())
}

/// Whether a connection from `address` may come from this host.
pub(super) fn is_local(address: IpAddr) -> bool {
    address.is_loopback()
        || if_addrs::get_if_addrs().map_or(true, |all| all.iter().any(|one| one.ip() == address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interfaces_match_by_prefix_name_or_exclusion() {
        let places =
            |text| ["eth0", "eth10", "lo"].map(|name| Interfaces::parse(text).unwrap().place(name));
        assert_eq!(places("lo,eth"), [Some(1), Some(1), Some(0)]);
        assert_eq!(places("=eth1,eth0"), [Some(1), None, None]);
        assert_eq!(places("^eth1"), [Some(0), None, Some(0)]);
        assert_eq!(places("^=eth1,lo"), [Some(0), Some(0), None]);
        assert!(["", "^", "=", "a,,b"].iter().all(|text| Interfaces::parse(text).is_none()));
    }

    #[test]
    fn pretend_hosts_repeat() {
        let hosts = |lengths: &[u32]| {
            let network = Network { pretend_hosts: lengths.into(), ..Network::default() };
            [0, 1, 2, 3, 4, 5].map(|rank| network.pretend_host(rank))
        };
        assert_eq!(hosts(&[]), [0; 6]);
        assert_eq!(hosts(&[1]), [0, 1, 2, 3, 4, 5]);
        assert_eq!(hosts(&[1, 3]), [0, 1, 1, 1, 2, 3]);
    }
}

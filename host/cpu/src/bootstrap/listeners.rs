//! The sockets on which masters and ranks listen.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rustix::net::SocketAddrUnix;
use uuid::Uuid;

use super::address::{Sockets, unix_socket};
use super::network::{is_own, is_private_name, resolve};
use super::{Address, Invitation, Network};
use crate::os::connection::{self, Connection};
use crate::os::{self, Descriptor};

/// A master's listeners. TCP opens last and closes first, so that a client on this host never
/// finds the TCP listener without the Unix one.
#[derive(Debug, Default)]
pub(super) struct Listeners {
    pub tcp: Vec<Descriptor>,
    pub unix: Vec<Descriptor>,
}

impl Listeners {
    /// Listens at the `sockets` of `address`. It waits up to `patience` for a child that is just
    /// starting to let go of an earlier master's.
    pub fn at(
        address: Address<'_>,
        sockets: &Sockets,
        network: &Network,
        patience: Duration,
    ) -> io::Result<Self> {
        let take = |name: &SocketAddrUnix| {
            let is_refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
            let is_shut = || Connection::dial(name).is_err_and(is_refused);
            os::take_over(patience, || connection::listen(name), is_shut)
        };
        let unix = sockets.unix.iter().map(take).collect::<io::Result<_>>()?;
        let Address::Host(host, port) = address else { return Ok(Self { tcp: Vec::new(), unix }) };
        // A name may also have addresses that are not this host's, or of a family that is off.
        let own: Vec<&SocketAddr> = sockets.tcp.iter().filter(|&&one| is_own(one)).collect();
        // In these cases other hosts arrive at some address that this one has not been told.
        let is_indirect = own.is_empty() || is_private_name(host, &sockets.tcp);
        let tcp = if is_indirect && !network.is_kept_to_loopback() {
            everywhere(port)?
        } else {
            own.into_iter().map(connection::listen).collect::<io::Result<_>>()?
        };
        Ok(Self { tcp, unix })
    }

    /// Listens on a free port, at the address by which this host reaches the `store`'s server.
    pub fn invite(store: Option<&str>, network: &Network) -> io::Result<(Self, Invitation)> {
        let ip = network.own_address(store)?;
        let is_store_here = |host| Ok::<_, io::Error>(is_private_name(host, &resolve(host, 1)?));
        let is_everywhere = network.chosen_address()?.is_none()
            && store.map(is_store_here).transpose()?.unwrap_or(false);
        let open = |port| match is_everywhere {
            true => everywhere(port),
            false => connection::listen(&SocketAddr::new(ip, port)).map(|one| vec![one]),
        };
        let place = |error| io::Error::other(format!("{ip}: {error}"));
        let tcp = at_free_port(network, None, open).map_err(place)?;
        let address = SocketAddr::new(ip, bound_address(&tcp[0])?.port());
        let invitation = Invitation { address, pass: Uuid::new_v4(), is_everywhere };
        let unix = vec![connection::listen(&unix_socket(invitation.id()))?];
        Ok((Self { tcp, unix }, invitation))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Descriptor> {
        self.unix.iter().chain(&self.tcp)
    }
}

/// A rank's own listener. It leaves the `master_port` free for the job's next communicator.
pub(super) fn for_rank(
    ip: IpAddr,
    network: &Network,
    master_port: Option<u16>,
) -> io::Result<(Descriptor, SocketAddr)> {
    let open = |port| connection::listen(&SocketAddr::new(ip, port));
    let listener = at_free_port(network, master_port, open)?;
    bound_address(&listener).map(|address| (listener, address))
}

fn bound_address(listener: &Descriptor) -> io::Result<SocketAddr> {
    connection::local_address(listener).ok_or(ErrorKind::AddrNotAvailable.into())
}

/// Listens at every address of both families. There is at least one listener.
fn everywhere(port: u16) -> io::Result<Vec<Descriptor>> {
    let fourth = |port| connection::listen(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
    match connection::listen(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port))) {
        // The IPv6 listener takes IPv4 too, unless the system is set otherwise.
        Ok(sixth) if rustix::net::sockopt::ipv6_v6only(&sixth)? => {
            Ok(vec![fourth(bound_address(&sixth)?.port())?, sixth])
        }
        Ok(both) => Ok(vec![both]),
        Err(error) if error.kind() == ErrorKind::AddrInUse => Err(error),
        Err(_) => Ok(vec![fourth(port)?]),
    }
}

/// Calls `open` with each allowed port until one is free, or with 0 if the system may choose.
fn at_free_port<T>(
    network: &Network,
    reserved: Option<u16>,
    open: impl Fn(u16) -> io::Result<T>,
) -> io::Result<T> {
    let Some(allowed) = &network.settings.ports else { return open(0) };
    let mut ports: Vec<u16> = allowed.iter().filter(|&port| Some(port) != reserved).collect();
    // The ranks of a host start at different places, so that few try the same port.
    let start = Uuid::new_v4().as_fields().0 as usize % ports.len().max(1);
    ports.rotate_left(start);
    let is_taken = |error: &io::Error| {
        matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied)
    };
    let full = || io::Error::other("no port of HCCL_HOST_SOCKET_PORT_RANGE is free");
    let mut outcomes = ports.into_iter().map(open);
    outcomes.find(|outcome| !outcome.as_ref().is_err_and(is_taken)).unwrap_or_else(|| Err(full()))
}

//! Where a master is.

use std::net::SocketAddr;
use std::{fmt, io};

use oxccl_shared::Rank;
use rustix::net::SocketAddrUnix;
use uuid::Uuid;

use super::Invitation;
use super::network::resolve;

/// A way to find a master.
#[derive(Clone, Copy, Debug)]
pub enum Address<'a> {
    /// At this host name or IP address, and port.
    Host(&'a str, u16),
    /// Where its invitation says.
    Invitation(&'a Invitation),
    /// On this host, under an id. The master is rank 0.
    Local(Uuid),
}

/// The sockets at which a master may be, in the order in which clients try them.
#[derive(Debug)]
pub(super) struct Sockets {
    /// In the abstract namespace, for clients on its host.
    pub unix: Vec<SocketAddrUnix>,
    pub tcp: Vec<SocketAddr>,
}

pub(super) fn unix_socket(id: Uuid) -> SocketAddrUnix {
    let name = format!("oxccl/master/{}", id.simple());
    SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("the name is short")
}

impl Address<'_> {
    /// It may ask a name server.
    pub(super) fn sockets(self) -> io::Result<Sockets> {
        let (ids, tcp) = match self {
            Self::Host(host, port) => {
                let tcp = resolve(host, port)?;
                let id = |at: &SocketAddr| Uuid::new_v5(&Uuid::nil(), at.to_string().as_bytes());
                (tcp.iter().map(id).collect(), tcp)
            }
            Self::Invitation(invitation) => (vec![invitation.id()], vec![invitation.address]),
            Self::Local(id) => (vec![id], Vec::new()),
        };
        Ok(Sockets { unix: ids.into_iter().map(unix_socket).collect(), tcp })
    }

    /// The master's rank, if it is known before the master has said.
    pub(super) fn master(self) -> Option<Rank> {
        matches!(self, Self::Local(_)).then_some(0)
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host, port) => write!(f, "{host} port {port}"),
            Self::Invitation(Invitation { address, .. }) => {
                write!(f, "{} port {}", address.ip(), address.port())
            }
            Self::Local(_) => f.write_str("this host"),
        }
    }
}

//! A rank's part of the bootstrap once all ranks have been let in.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;
use rustix::event::{PollFd, PollFlags};
use uuid::Uuid;

use super::client::Client;
use super::deadline::{Deadline, is_interrupted, slice};
use super::host::{self, Leader};
use super::membership::{Membership, Placing};
use super::network::is_own;
use super::protocol::{
    Attachment, Directory, DirectoryEntry, FromClient, FromMaster, MASTER_BYTES, Welcome, abridged,
};
use super::{LINGER, interrupted, listeners};
use crate::health::RankMap;
use crate::os::connection::{self, Connection};
use crate::os::{self, Descriptor};
use crate::transport::shm::Segment;
use crate::transport::tcp::ConnectionManager;

pub(super) struct Setup {
    connection: Connection,
    welcome: Welcome,
    endpoint: Uuid,
    /// The master's TCP addresses.
    master_addresses: Vec<SocketAddr>,
}

impl Setup {
    pub fn new(
        connection: Connection,
        welcome: Welcome,
        endpoint: Uuid,
        tcp: &[SocketAddr],
    ) -> Self {
        Self { connection, welcome, endpoint, master_addresses: tcp.into() }
    }

    pub fn run(mut self, client: &Client<'_>) -> Result<Membership, Error> {
        let outcome = self.take_part(client);
        let (segment, listener, Directory { entries, quota_share }) = outcome
            .inspect_err(|fault| self.connection.send(&FromClient::Failed(abridged(fault))))?;
        let addresses: Option<Vec<SocketAddr>> = entries.iter().map(|one| one.address).collect();
        let is_valid = |entry: &DirectoryEntry| entry.host < client.size;
        if entries.len() != client.size as usize
            || !entries.iter().all(is_valid)
            || listener.is_some() != addresses.is_some()
        {
            return Err(self.master_lost(io::ErrorKind::InvalidData.into()));
        }
        check_whitelist(client, &entries)?;
        let Welcome { token, master, .. } = self.welcome;
        drop(self);
        let start = |(listener, addresses)| {
            let host_timeout = client.network.settings.host_timeout;
            ConnectionManager::start(client.rank, token, listener, addresses, host_timeout)
        };
        let manager = (listener.zip(addresses).map(start).transpose())
            .map_err(|error| client.system("start its network thread", error))?;
        let processes = entries.iter().map(|entry| entry.endpoint).collect();
        let placing = Placing::new(
            RankMap::new(Uuid::new_v5(&token, b"job"), processes),
            entries.iter().map(|entry| (entry.host, entry.cores.max(1))),
            master,
            manager,
        );
        Ok(Membership::new(Uuid::nil(), segment, client.rank, placing.within(quota_share)))
    }

    /// Answers the master's rounds, up to its last message.
    fn take_part(
        &mut self,
        client: &Client<'_>,
    ) -> Result<(Segment, Option<Descriptor>, Directory), Error> {
        let Client { rank, size, network, deadline } = *client;
        // The master says who was late, if anyone is.
        let deadline = Deadline::new(deadline.left().saturating_add(LINGER));
        let quotas = os::cpu_quotas();
        let id = Uuid::new_v5(&self.welcome.token, &network.pretend_host(rank).to_le_bytes());
        let (segment, leader) =
            host::elect(id, rank, size, || match self.look(rank, deadline)? {
                Some(_) => Err(self.master_lost(io::ErrorKind::InvalidData.into())),
                None => Ok(()),
            })?;
        host::claim(&segment, rank, size, self.endpoint)?;
        let (id, cores) = (segment.control.id(), segment.control.cores());
        self.connection.send(&FromClient::Attached(Attachment { segment: id, cores, quotas }));

        let (mut message, mut listener) = (self.hear(rank, deadline, leader)?, None);
        if let FromMaster::Listen = message {
            let (socket, address) = self.listen(client)?;
            self.connection.send(&FromClient::Listening(address));
            (message, listener) = (self.hear(rank, deadline, None)?, Some(socket));
        }
        match message {
            FromMaster::Directory(directory) => Ok((segment, listener, directory)),
            _ => Err(self.master_lost(io::ErrorKind::InvalidData.into())),
        }
    }

    /// The master's next message, if it has come. It fails if there is no use in waiting.
    fn look(&mut self, rank: Rank, deadline: Deadline) -> Result<Option<FromMaster>, Error> {
        self.connection.flush();
        match self.connection.receive(MASTER_BYTES).map_err(|error| self.master_lost(error))? {
            Some(FromMaster::Failed(failure)) => Err(failure),
            None if is_interrupted() => Err(interrupted(rank)),
            None if deadline.is_over() => Err(self.master_lost(io::ErrorKind::TimedOut.into())),
            message => Ok(message),
        }
    }

    /// Waits for the master's next message. Meanwhile a host's `leader` hands out its segment.
    fn hear(
        &mut self,
        rank: Rank,
        deadline: Deadline,
        leader: Option<Leader>,
    ) -> Result<FromMaster, Error> {
        loop {
            if let Some(message) = self.look(rank, deadline)? {
                return Ok(message);
            }
            let mut sockets = vec![self.connection.interest()];
            sockets.extend(leader.as_ref().map(|leader| PollFd::new(leader, PollFlags::IN)));
            connection::wait(&mut sockets, slice(deadline.left()));
            leader.as_ref().inspect(|leader| _ = leader.serve(Duration::ZERO));
        }
    }

    fn listen(&self, client: &Client<'_>) -> Result<(Descriptor, SocketAddr), Error> {
        let chosen = client.network.chosen_address();
        let chosen = chosen.map_err(|error| client.system("choose an address", error))?;
        let ip = chosen.unwrap_or_else(|| self.route());
        let master_port = self.master_addresses.first().map(SocketAddr::port);
        listeners::for_rank(ip, client.network, master_port)
            .map_err(|error| client.system(&format!("listen at {ip}"), error))
    }

    /// The address by which this rank reached the master, or on the master's host, that by which
    /// others did.
    fn route(&self) -> IpAddr {
        let source = connection::local_address(&self.connection).map(|source| source.ip());
        let given = || self.master_addresses.iter().find(|&&one| is_own(one)).map(SocketAddr::ip);
        (source.filter(|source| !source.is_loopback()).or(self.welcome.outside).or(source))
            .or_else(given)
            .unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    fn master_lost(&self, error: io::Error) -> Error {
        let kind = match error.kind() {
            io::ErrorKind::TimedOut => ErrorKind::Timeout,
            _ => ErrorKind::PeerLost,
        };
        let message = format!("the master stopped before all had joined: {error}");
        Error::new(kind, self.welcome.master, message)
    }
}

/// The master has applied its own whitelist, which need not be this rank's.
fn check_whitelist(client: &Client<'_>, entries: &[DirectoryEntry]) -> Result<(), Error> {
    let own_host = entries[client.rank as usize].host;
    for (rank, entry) in (0..).zip(entries).filter(|(_, entry)| entry.host != own_host) {
        let Some(ip) = entry.address.map(|address| address.ip()) else { continue };
        if !entry.source.into_iter().chain([ip]).any(|one| client.network.admits(one)) {
            let own = client.rank;
            let message =
                format!("rank {rank} is at {ip}, which rank {own}'s HCCL_WHITELIST_FILE lacks");
            return Err(Error::new(ErrorKind::Mismatch, rank, message));
        }
    }
    Ok(())
}

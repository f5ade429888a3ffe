//! A rank's part of the bootstrap once all ranks have been let in.

use std::io::{self, ErrorKind::InvalidData, ErrorKind::TimedOut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use oxccl_plan::{Error, ErrorKind};
use rustix::event::{PollFd, PollFlags};
use uuid::Uuid;

use super::deadline::{is_interrupted, slice};
use super::network::is_own;
use super::protocol::{
    Attachment, Directory, DirectoryEntry, FromClient, FromMaster, MASTER_BYTES, Welcome, abridged,
};
use super::{Client, HostMapping, Membership, host, interrupted, listeners};
use crate::health::RankMap;
use crate::os::connection::{self, Connection};
use crate::os::{self, Descriptor, FileServer};
use crate::transport::shm::Segment;
use crate::transport::tcp::{ConnectionManager, JobAddresses};

/// A client that the master has let in.
pub(super) struct Setup<'a> {
    /// Its deadline is a little later than the user's, so that the master can say who was late.
    pub client: Client<'a>,
    pub connection: Connection,
    pub welcome: Welcome,
    pub endpoint: Uuid,
    /// The master's TCP addresses.
    pub master_addresses: Vec<SocketAddr>,
}

impl Setup<'_> {
    pub fn run(mut self) -> Result<Membership, Error> {
        let (client, outcome) = (self.client, self.take_part());
        let (segment, listener, Directory { entries, quota_share }) = outcome
            .inspect_err(|fault| self.connection.send(&FromClient::Failed(abridged(fault))))?;
        let addresses: Option<Vec<SocketAddr>> = entries.iter().map(|one| one.address).collect();
        let is_valid = |entry: &DirectoryEntry| entry.host < client.size;
        if entries.len() != client.size as usize
            || !entries.iter().all(is_valid)
            || listener.is_some() != addresses.is_some()
        {
            return Err(self.master_lost(InvalidData));
        }
        check_whitelist(&client, &entries)?;
        let Welcome { token, master, .. } = self.welcome;
        drop(self);
        let start = |(listener, addresses)| {
            let settings = client.network.settings.clone();
            let job = JobAddresses { rank: client.rank, token, addresses, settings };
            ConnectionManager::start(job, listener)
        };
        let manager = (listener.zip(addresses).map(start).transpose())
            .map_err(|error| client.system("start its network thread", error))?;
        let processes = entries.iter().map(|entry| entry.endpoint).collect();
        let rank_map = RankMap::new(Uuid::new_v5(&token, b"job"), processes);
        let places = entries.iter().map(|entry| (entry.host, entry.cores.max(1)));
        let mapping = HostMapping::new(rank_map, places, quota_share, master, manager);
        Ok(Membership::new(Uuid::nil(), segment, client.rank, mapping))
    }

    /// Answers the master's rounds, up to its last message.
    fn take_part(&mut self) -> Result<(Segment, Option<Descriptor>, Directory), Error> {
        let Client { rank, size, network, .. } = self.client;
        let quotas = os::cpu_quotas();
        let id = Uuid::new_v5(&self.welcome.token, &network.pretend_host(rank).to_le_bytes());
        let (segment, leader) = host::elect(id, rank, size, || match self.look()? {
            Some(_) => Err(self.master_lost(InvalidData)),
            None => Ok(()),
        })?;
        host::claim(&segment, rank, size, self.endpoint)?;
        let (id, cores) = (segment.control.id(), segment.control.cores());
        self.connection.send(&FromClient::Attached(Attachment { segment: id, cores, quotas }));

        let (mut message, mut listener) = (self.hear(leader)?, None);
        if let FromMaster::Listen = message {
            let (socket, address) = self.listen()?;
            self.connection.send(&FromClient::Listening(address));
            (message, listener) = (self.hear(None)?, Some(socket));
        }
        match message {
            FromMaster::Directory(directory) => Ok((segment, listener, directory)),
            _ => Err(self.master_lost(InvalidData)),
        }
    }

    /// The master's next message, if it has come. It fails if there is no use in waiting.
    fn look(&mut self) -> Result<Option<FromMaster>, Error> {
        self.connection.flush();
        match self.connection.receive(MASTER_BYTES).map_err(|error| self.master_lost(error))? {
            Some(FromMaster::Failed(failure)) => Err(failure),
            None if is_interrupted() => Err(interrupted(self.client.rank)),
            None if self.client.deadline.is_over() => Err(self.master_lost(TimedOut)),
            message => Ok(message),
        }
    }

    /// Waits for the master's next message. Meanwhile a host's `leader` hands out its segment.
    fn hear(&mut self, leader: Option<FileServer>) -> Result<FromMaster, Error> {
        loop {
            if let Some(message) = self.look()? {
                return Ok(message);
            }
            let mut sockets = vec![self.connection.interest()];
            sockets
                .extend(leader.as_ref().map(|leader| PollFd::new(&leader.server.0, PollFlags::IN)));
            connection::wait(&mut sockets, slice(self.client.deadline.left()));
            leader.as_ref().inspect(|leader| _ = leader.serve(Duration::ZERO));
        }
    }

    fn listen(&self) -> Result<(Descriptor, SocketAddr), Error> {
        let client = self.client;
        let chosen = client.network.chosen_address();
        let chosen = chosen.map_err(|error| client.system("choose an address", error))?;
        let ip = chosen.unwrap_or_else(|| self.route());
        let master_port = self.master_addresses.first().map(SocketAddr::port);
        listeners::for_rank(ip, client.network, master_port)
            .map_err(|error| client.system(&format!("listen at {ip}"), error))
    }

    /// This rank's address on its way to the master. On the master's own host, it is the address at
    /// which other hosts reached the master.
    fn route(&self) -> IpAddr {
        let source = connection::local_address(&self.connection).map(|source| source.ip());
        let given = || self.master_addresses.iter().find(|&&one| is_own(one)).map(SocketAddr::ip);
        (source.filter(|source| !source.is_loopback()).or(self.welcome.outside).or(source))
            .or_else(given)
            .unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    fn master_lost(&self, error: impl Into<io::Error>) -> Error {
        let error = error.into();
        let kind = if error.kind() == TimedOut { ErrorKind::Timeout } else { ErrorKind::PeerLost };
        let message = format!("the master stopped before all had joined: {error}");
        Error::new(kind, self.welcome.master, message)
    }
}

/// Fails if a rank on another host is not in this rank's whitelist, which may differ from the
/// master's.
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

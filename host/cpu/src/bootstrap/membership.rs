//! A rank's place in a communicator.

use std::sync::Arc;
use std::time::Duration;

use oxccl_plan::{Error, Traffic};
use oxccl_shared::Rank;
use oxccl_shared::limits::MAX_RANKS;
use uuid::Uuid;

use super::host;
use super::subgroup::Subgroup;
use crate::health::{
    Monitor, Presence, RankMap, RankStatus, Roster, StatusTable, spread_root_cause,
};
use crate::os::{self, Generation};
use crate::transport::shm::Segment;
use crate::transport::tcp::{ConnectionManager, TcpConnector};
use crate::transport::{self, Connector, NetworkTransport};

/// Where the ranks of a communicator are. Every rank has the same.
#[derive(Clone, Debug)]
pub struct HostMapping {
    rank_map: Arc<RankMap>,
    /// By rank: its host, numbered by lowest rank.
    hosts: Vec<u32>,
    /// By rank: the cores that the ranks of its host have between them.
    cores: Vec<u32>,
    /// The cores that a rank has under the tightest quota of a cgroup.
    quota_share: f64,
    master: Rank,
    /// This rank's connections, if there are several hosts.
    manager: Option<Arc<ConnectionManager>>,
}

impl HostMapping {
    /// The `places` give each rank's host, by any label below [`MAX_RANKS`], and that host's cores.
    pub(crate) fn new(
        rank_map: RankMap,
        places: impl Iterator<Item = (u32, u32)>,
        quota_share: f64,
        master: Rank,
        manager: Option<Arc<ConnectionManager>>,
    ) -> Self {
        let (mut numbers, mut unused) = ([None; MAX_RANKS as usize], 0..);
        let mut number = |label: u32| {
            let number = &mut numbers[label as usize];
            *number = number.or_else(|| unused.next());
            number.unwrap_or_default()
        };
        let (hosts, cores): (Vec<_>, _) =
            places.map(|(label, cores)| (number(label), cores)).unzip();
        let quota_share = quota_share.max(f64::EPSILON);
        Self { rank_map: Arc::new(rank_map), hosts, cores, quota_share, master, manager }
    }

    /// Each rank's host. They are numbered from 0, in the order of their lowest ranks.
    pub fn hosts(&self) -> &[u32] {
        &self.hosts
    }

    /// The rank that ran the master.
    pub fn master(&self) -> Rank {
        self.master
    }

    /// The cores that a rank has on the busiest host, or under the tightest quota.
    pub fn core_share(&self) -> f64 {
        let mut ranks = vec![0.0; self.hosts.len()];
        self.hosts.iter().for_each(|&host| ranks[host as usize] += 1.0);
        let shares = self.hosts.iter().zip(&self.cores);
        shares
            .map(|(&host, &cores)| f64::from(cores) / ranks[host as usize])
            .fold(self.quota_share, f64::min)
    }

    /// Makes a communicator of these distinct `members`, as number `rank` among them. No other
    /// communicator of the job has the same `id`. It waits only for the members on this host, and
    /// fails if `watch` gives an error for one that has not come.
    pub fn join(
        &self,
        id: Uuid,
        members: &[Rank],
        rank: Rank,
        timeout: Duration,
        watch: &dyn Fn(Rank) -> Option<Error>,
    ) -> Result<Membership, Error> {
        let (id, size) = (Uuid::new_v5(&self.rank_map.job, id.as_bytes()), members.len() as u32);
        let places =
            members.iter().map(|&one| (self.hosts[one as usize], self.cores[one as usize]));
        let mut mapping =
            Self::new(self.rank_map.subset(members), places, f64::MAX, 0, self.manager.clone());
        let is_near = |&peer: &Rank| mapping.hosts[peer as usize] == mapping.hosts[rank as usize];
        let near: Vec<Rank> = (0..size).filter(is_near).collect();
        if near.len() == members.len() {
            mapping.manager = None;
        } else if self.manager.as_ref().is_some_and(|manager| manager.is_inherited()) {
            return Err(Error::forked());
        }
        let leader_process = mapping.rank_map.processes[near[0] as usize];
        let joined = Subgroup { rank, size, near: &near, leader_process, watch }.join(id, timeout);
        let segment =
            joined.inspect_err(|fault| spread_root_cause(&mapping.rank_map, rank, None, fault))?;
        if near.len() == members.len() {
            mapping.cores.fill(segment.control.cores());
        }
        Ok(Membership::new(id, segment, rank, mapping))
    }
}

/// Proves that this rank has joined, and that all others of its host have. Dropping it tells the
/// others that the rank has left.
#[derive(Debug)]
pub struct Membership {
    pub(crate) segment: Segment,
    pub(crate) rank: Rank,
    pub(crate) generation: Generation,
    roster: Arc<Roster>,
    /// `None` if all ranks are on this host.
    connector: Option<Arc<dyn Connector>>,
    mapping: HostMapping,
}

impl Membership {
    /// Makes all `size` ranks of a communicator at once, for the threads of this process.
    pub fn all(size: u32) -> Result<Vec<Self>, Error> {
        let system = |error| Error::system(0, "set up shared memory", error);
        let (segment, _) = Segment::create(size).map_err(system)?;
        let endpoint = os::endpoint().map_err(system)?;
        (0..size).try_for_each(|rank| host::claim(&segment, rank, size, endpoint))?;
        let cores = segment.control.cores();
        let rank_map = RankMap::new(segment.control.id(), vec![endpoint; size as usize]);
        let quotas = os::cpu_quotas();
        let share = os::quota_share((0..size).map(|_| &quotas[..]));
        let mapping = HostMapping::new(rank_map, (0..size).map(|_| (0, cores)), share, 0, None);
        let new = |rank| Self::new(Uuid::nil(), segment.clone(), rank, mapping.clone());
        Ok((0..size).map(new).collect())
    }

    pub(crate) fn new(id: Uuid, segment: Segment, rank: Rank, mapping: HostMapping) -> Self {
        let HostMapping { hosts, rank_map, master, manager, .. } = &mapping;
        let table =
            Arc::new(StatusTable::new(segment.control.clone(), rank, rank_map.clone(), hosts));
        let tcp = manager.clone().map(|manager| TcpConnector::open(manager, id, table.clone()));
        let roster = Arc::new(Roster::new(table, tcp.clone().map(|tcp| tcp as _), *master));
        let connector = tcp.map(transport::connector);
        Self { segment, rank, generation: Generation::current(), roster, connector, mapping }
    }

    /// The transport to `peer`, if that is on another host.
    pub(crate) fn connect(
        &self,
        peer: Rank,
        traffic: Traffic,
    ) -> Option<Box<dyn NetworkTransport>> {
        let connector = self.connector.as_ref().filter(|_| self.roster.is_remote(peer))?;
        Some(Arc::clone(connector).connect(peer, traffic))
    }

    /// A monitor of this rank, in the communicator that is from now on called `name`.
    pub fn monitor(&self, name: &str) -> Monitor {
        Monitor::new(&self.roster, self.generation, name)
    }

    #[inline(always)]
    pub(crate) fn roster(&self) -> &Roster {
        &self.roster
    }

    /// This rank's number.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Ranks in the communicator.
    pub fn size(&self) -> u32 {
        self.segment.control.size()
    }

    /// The bytes of a core's own cache, if all ranks are on one host and so have one figure for it.
    pub fn core_cache(&self) -> Option<u64> {
        self.segment.control.core_cache().filter(|_| !self.roster.has_several_hosts())
    }

    /// The bytes of the last-level cache, as all ranks of this host take them to be.
    pub fn shared_cache(&self) -> Option<u64> {
        self.segment.control.shared_cache()
    }

    /// Where the ranks are.
    pub fn mapping(&self) -> &HostMapping {
        &self.mapping
    }

    #[inline(always)]
    pub(crate) fn own(&self) -> &RankStatus {
        self.segment.control.status(self.rank)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.generation.is_current() {
            self.roster().withdraw(Presence::Left);
        }
    }
}

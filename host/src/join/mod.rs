//! The ways to form a communicator.

pub mod env;
mod hydra;
mod launchers;
mod network;
pub mod table;
mod whitelist;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use launchers::{Launch, Way};
use oxccl_cpu::{
    Address, Client, Generation, Invitation, Master, Membership, Placing, Store, Watch,
};
use oxccl_shared::limits::NAME_BYTES;
use uuid::Uuid;

use crate::select::Hosts;
use crate::{Communicator, Config, Error, Result, validate};
use oxccl_plan::refuse;
use oxccl_plan::settings::{Scope, check_registered};

/// What [`Config::join_within`] needs of a communicator. Any thread may hold it.
#[derive(Clone, Debug)]
pub struct Family {
    pub(crate) placing: Placing,
    pub(crate) hosts: Hosts,
    pub(crate) rank: usize,
}

/// The id or key of [`Config::from_env`]. It is free again once a join has ended, however it did.
const LAUNCHED: &str = "oxccl/from_env";

/// Whether another job may have been given the same master's address.
enum Callers<'a> {
    /// It may. Beside their job, ranks must agree on this text.
    Shared(&'a str),
    /// The address is random, or has the job in it.
    Unique,
}

const SHARED: Callers<'_> = Callers::Shared("");

/// Makes a process's calls of [`Config::from_env`] take turns, since all use one address. It is no
/// mutex, which a forked child could find locked for good.
struct Turn;

/// 0, or one more than the forks of the process that has the turn.
static TURN: AtomicU32 = AtomicU32::new(0);

impl Turn {
    fn take() -> Self {
        // This starts the counting of forks.
        Generation::current();
        let own = Generation::forks() + 1;
        while TURN.swap(own, Acquire) == own {
            std::thread::sleep(Duration::from_millis(1));
        }
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TURN.store(0, Release);
    }
}

fn id_of(text: &str) -> Uuid {
    Uuid::new_v5(&Uuid::nil(), text.as_bytes())
}

impl Config {
    /// As [`Communicator::from_env`].
    pub fn from_env(&self) -> Result<Communicator> {
        let Launch { rank, size, names, way } = Launch::read()?;
        self.check(size, rank, names)?;
        let _turn = Turn::take();
        match way {
            Way::Local => self.join(LAUNCHED, rank, size),
            Way::Master(address, port) => self.join_master(&address, port, rank == 0, rank, size),
            Way::Torchrun(address, port) => self.bootstrap(rank, size, SHARED, |client| {
                client.join_torchrun(&address, port, LAUNCHED)
            }),
        }
    }

    /// The rank and size with which [`from_env`](Self::from_env) would join. It joins nothing.
    pub fn place_from_env(&self) -> Result<(usize, usize)> {
        let Launch { rank, size, names, .. } = Launch::read()?;
        self.check(size, rank, names).map(|()| (rank, size))
    }

    /// As [`Communicator::join`].
    pub fn join(&self, id: &str, rank: usize, size: usize) -> Result<Communicator> {
        let address = Address::Local(self.local_id(id, size));
        self.bootstrap(rank, size, Callers::Unique, |client| client.join(address, rank == 0))
    }

    /// A name for `id` on this host that no other job has, for a group of `size` ranks.
    fn local_id(&self, id: &str, size: usize) -> Uuid {
        let (job, launchers) = self.identity(size, true);
        id_of(&format!("{id:?}{job:?}{launchers:?}"))
    }

    /// As [`Communicator::local`].
    pub fn local(&self, size: usize) -> Result<Vec<Communicator>> {
        self.check(size, 0, ["size", "rank"])?;
        if self.settings.pretend_hosts.is_empty() {
            let memberships = Membership::all(size as u32)?;
            return memberships
                .into_iter()
                .map(|one| Communicator::new(one, self.clone(), None))
                .collect();
        }
        let id = &Uuid::new_v4().to_string();
        std::thread::scope(|scope| {
            let start = |rank| {
                std::thread::Builder::new().spawn_scoped(scope, move || self.join(id, rank, size))
            };
            let threads = (0..size).map(start).collect::<Result<Vec<_>, _>>();
            let threads = threads.map_err(|error| Error::system(None, "start a thread", error))?;
            threads
                .into_iter()
                .map(|one| one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// Joins the `size` ranks, on any hosts, whose master is at `address` and `port`, and waits for
    /// them. They may start in any order.
    ///
    /// The address is a host name, or an IPv4 or IPv6 address with or without brackets. Exactly one
    /// rank `is_master`, and listens there until all have come. The port is then free again.
    pub fn join_master(
        &self,
        address: &str,
        port: u16,
        is_master: bool,
        rank: usize,
        size: usize,
    ) -> Result<Communicator> {
        network::check_master(address, port, ["address", "port"])?;
        self.bootstrap(rank, size, SHARED, |client| {
            client.join(Address::Host(address, port), is_master)
        })
    }

    /// Joins the `size` ranks, on any hosts, that give the same `key` of the same `store`, and
    /// waits for them. Groups that form at the same time need different keys.
    pub fn join_store(
        &self,
        store: &dyn Store,
        key: &str,
        rank: usize,
        size: usize,
    ) -> Result<Communicator> {
        self.bootstrap(rank, size, SHARED, |client| client.join_store(store, key))
    }

    /// Starts a master in this process, on a free port, for one communicator. The caller passes the
    /// invitation to its ranks, of which the first must come within the join timeout.
    pub fn invite(&self) -> Result<Invitation> {
        let invited = Master::invite(&self.network()?, self.settings.join_timeout());
        let failed = |error| Error::system(None, "listen for ranks", error);
        invited.map_err(failed)
    }

    /// Joins the `size` ranks, on any hosts, that have this [`invitation`](Self::invite), and waits
    /// for them.
    pub fn join_invitation(
        &self,
        invitation: &Invitation,
        rank: usize,
        size: usize,
    ) -> Result<Communicator> {
        let address = Address::Invitation(invitation);
        self.bootstrap(rank, size, Callers::Unique, |client| client.join(address, false))
    }

    /// Makes a communicator of some `members` of another, in that order. Only they call this, each
    /// with the same `id`, which no other communicator of the job has had.
    ///
    /// It waits for the members on this host. The first call waits for the rest.
    pub fn join_within(
        &self,
        family: &Family,
        id: &str,
        members: &[usize],
    ) -> Result<Communicator> {
        self.join_watching(family, id_of(id), members, &|_| None)
    }

    pub(crate) fn join_watching(
        &self,
        family: &Family,
        id: Uuid,
        members: &[usize],
        watch: Watch<'_>,
    ) -> Result<Communicator> {
        let mut is_listed = vec![false; family.placing.hosts().len()];
        for &member in members {
            validate::rank(member, "members", is_listed.len())?;
            if std::mem::replace(&mut is_listed[member], true) {
                refuse!("members", "has rank {member} twice");
            }
        }
        let Some(rank) = members.iter().position(|&member| member == family.rank) else {
            refuse!("members", "lacks this rank");
        };
        self.check(members.len(), rank, ["members", "rank"])?;
        let ranks: Vec<u32> = members.iter().map(|&member| member as u32).collect();
        let joined =
            family.placing.join(id, &ranks, rank as u32, self.settings.join_timeout(), watch);
        self.communicator(joined, rank, Some(&family.hosts.subset(members)?))
    }

    fn bootstrap(
        &self,
        rank: usize,
        size: usize,
        sharing: Callers<'_>,
        join: impl FnOnce(Client<'_>) -> Result<Membership, Error>,
    ) -> Result<Communicator> {
        self.check(size, rank, ["size", "rank"])?;
        let mut network = self.network()?;
        if let Callers::Shared(subject) = sharing {
            (network.job, network.launchers) = self.identity(size, false);
            network.job += subject;
        }
        let joined =
            join(Client::new(rank as u32, size as u32, &network, self.settings.join_timeout()));
        self.communicator(joined, rank, None)
    }

    fn communicator(
        &self,
        joined: Result<Membership, Error>,
        rank: usize,
        parent: Option<&Hosts>,
    ) -> Result<Communicator> {
        match joined {
            Ok(membership) => Communicator::new(membership, self.clone(), parent),
            Err(fault) => {
                Err(fault
                    .within(format_args!("rank {rank} could not join {:?}", self.settings.name())))
            }
        }
    }

    fn check(
        &self,
        size: usize,
        rank: usize,
        [size_name, rank_name]: [&'static str; 2],
    ) -> Result<()> {
        let (settings, name) = (&self.settings, self.settings.name());
        if !(1..NAME_BYTES).contains(&name.len()) || name.contains('\0') {
            refuse!("name", "must be 1 to {} bytes, none of them NUL", NAME_BYTES - 1);
        } else if settings.pretend_hosts.contains(&0) {
            refuse!("pretend_hosts", "has a host of no ranks");
        }
        settings.check(Scope::Communicator)?;
        settings.algorithm.map_or(Ok(()), check_registered)?;
        validate::size(size, size_name)?;
        validate::rank(rank, rank_name, size)
    }
}

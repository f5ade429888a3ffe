//! The ways to form a communicator.

mod network;
mod table;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use oxccl_cpu::{Address, Client, Generation, HostMapping, Invitation, Membership, Store};
use oxccl_plan::refuse;
use oxccl_plan::settings::{Scope, check_registered};
use oxccl_shared::limits::NAME_BYTES;
pub use table::TableJoin;
use uuid::Uuid;

use crate::env::check_master;
use crate::env::launchers::{Assignment, Rendezvous};
use crate::select::Selector;
use crate::{Communicator, Config, Error, Result, validate};

/// What [`Config::join_within`] needs of a communicator. Any thread may hold it.
#[derive(Clone, Debug)]
pub struct Family {
    mapping: HostMapping,
    selector: Arc<Selector>,
    rank: usize,
}

impl Communicator {
    /// What [`Config::join_within`] needs to make sub-communicators.
    pub fn family(&self) -> Family {
        Family { mapping: self.mapping.clone(), selector: self.selector.clone(), rank: self.rank() }
    }
}

/// The id or key of [`Config::from_env`]. It can be used again once a join has ended, even in an
/// error.
const LAUNCHED: &str = "oxccl/from_env";

/// Whether another job may have been given the same master's address.
enum AddressUse<'a> {
    /// Another may have, so the ranks compare their jobs, and also this text.
    Shared(&'a str),
    /// None can have, since the address is random or has the job's name in it.
    Exclusive,
}

const SHARED: AddressUse<'_> = AddressUse::Shared("");

/// A lock that makes a process's calls of [`Config::from_env`] take turns, since all use one address.
/// It is not a mutex, because a forked child could find that locked for good.
struct Turn;

/// 0 while the lock is free. Otherwise the holder's count of forks plus 1, so that a child never
/// takes its parent's hold for its own.
static TURN: AtomicU32 = AtomicU32::new(0);

impl Turn {
    fn take() -> Self {
        // Forks are counted only from the first call of this.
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
        let Assignment { rank, size, names, rendezvous } = Assignment::read()?;
        self.check(size, rank, names)?;
        let _turn = Turn::take();
        match rendezvous {
            Rendezvous::Local => self.join(LAUNCHED, rank, size),
            Rendezvous::Master(address, port) => {
                self.join_master(&address, port, rank == 0, rank, size)
            }
            Rendezvous::Torchrun(address, port) => self.bootstrap(rank, size, SHARED, |client| {
                client.join_torchrun(&address, port, LAUNCHED)
            }),
        }
    }

    /// The rank and size with which [`from_env`](Self::from_env) would join. It joins nothing.
    pub fn place_from_env(&self) -> Result<(usize, usize)> {
        let Assignment { rank, size, names, .. } = Assignment::read()?;
        self.check(size, rank, names).map(|()| (rank, size))
    }

    /// As [`Communicator::join`].
    pub fn join(&self, id: &str, rank: usize, size: usize) -> Result<Communicator> {
        let address = Address::Local(self.local_id(id, size));
        self.bootstrap(rank, size, AddressUse::Exclusive, |client| client.join(address, rank == 0))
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
            let communicator = |one| Communicator::new(one, self.clone(), None);
            return Membership::all(size as u32)?.into_iter().map(communicator).collect();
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
        check_master(address, port, ["address", "port"])?;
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
        let invited = Invitation::issue(&self.network()?, self.settings.join_timeout());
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
        self.bootstrap(rank, size, AddressUse::Exclusive, |client| client.join(address, false))
    }

    /// Makes a communicator of some `members` of another, in that order. Only they call this, each
    /// with the same `id`, which no other communicator of the job has had.
    ///
    /// This waits only for the members on this host. The new communicator's first call waits for
    /// the others.
    pub fn join_within(
        &self,
        family: &Family,
        id: &str,
        members: &[usize],
    ) -> Result<Communicator> {
        self.join_watching(family, id_of(id), members, &|_| None)
    }

    /// As [`join_within`](Self::join_within). The wait ends early if `watch` gives an error for a
    /// member that has not come.
    pub(crate) fn join_watching(
        &self,
        family: &Family,
        id: Uuid,
        members: &[usize],
        watch: &dyn Fn(u32) -> Option<crate::Error>,
    ) -> Result<Communicator> {
        let mut is_listed = vec![false; family.mapping.hosts().len()];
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
            family.mapping.join(id, &ranks, rank as u32, self.settings.join_timeout(), watch);
        self.communicator(joined, rank, Some((&family.selector, members)))
    }

    fn bootstrap(
        &self,
        rank: usize,
        size: usize,
        address_use: AddressUse<'_>,
        join: impl FnOnce(Client<'_>) -> Result<Membership, Error>,
    ) -> Result<Communicator> {
        self.check(size, rank, ["size", "rank"])?;
        let mut network = self.network()?;
        if let AddressUse::Shared(subject) = address_use {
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
        parent: Option<(&Selector, &[usize])>,
    ) -> Result<Communicator> {
        match joined {
            Ok(membership) => Communicator::new(membership, self.clone(), parent),
            Err(fault) => {
                Err(fault
                    .within(format_args!("rank {rank} could not join {:?}", self.settings.name())))
            }
        }
    }

    /// Checks the settings, and a size and rank that errors call by those names.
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

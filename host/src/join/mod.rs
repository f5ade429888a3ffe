//! The ways to form a communicator.

pub mod env;
mod network;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use env::{Launch, Meeting};
use oxccl_cpu::{Fault, Guest, Invitation, Master, Membership, Placing, Store, Venue, Watch};
use oxccl_shared::limits::NAME_BYTES;
use uuid::Uuid;

use crate::error::refuse;
use crate::select::Hosts;
use crate::{Communicator, Config, Error, Result, validate};

/// What [`Config::join_within`] needs of a communicator. Any thread may hold it.
#[derive(Clone, Debug)]
pub struct Family {
    pub(crate) placing: Placing,
    pub(crate) hosts: Hosts,
    pub(crate) rank: usize,
}

fn id_of(text: &str) -> Uuid {
    Uuid::new_v5(&Uuid::nil(), text.as_bytes())
}

impl Config {
    /// As [`Communicator::from_env`].
    pub fn from_env(&self) -> Result<Communicator> {
        /// Ranks make their communicators in the same order, so this keeps those apart.
        static MADE: AtomicU64 = AtomicU64::new(0);
        let Launch { rank, size, names, job, meeting } = Launch::read()?;
        self.check(size, rank, names)?;
        let key = format!("oxccl/{job}/{}", MADE.fetch_add(1, Relaxed));
        let config = if self.network.job.is_empty() { self.clone().job(job) } else { self.clone() };
        match meeting {
            Meeting::Local => self.join(&key, rank, size),
            Meeting::Master(address, port) => {
                config.join_master(&address, port, rank == 0, rank, size)
            }
            Meeting::Torchrun(address, port) => {
                self.attend(rank, size, |guest| guest.join_torchrun(&address, port, &key))
            }
        }
    }

    /// The rank and size with which [`from_env`](Self::from_env) would join. Nothing is opened.
    pub fn place_from_env(&self) -> Result<(usize, usize)> {
        let Launch { rank, size, names, .. } = Launch::read()?;
        self.check(size, rank, names).map(|()| (rank, size))
    }

    /// As [`Communicator::join`].
    pub fn join(&self, id: &str, rank: usize, size: usize) -> Result<Communicator> {
        if !self.pretended()?.is_empty() {
            return self.attend(rank, size, |guest| guest.join(Venue::Local(id_of(id)), rank == 0));
        }
        self.check(size, rank, ["size", "rank"])?;
        let joined =
            Membership::join(id_of(id), rank as u32, size as u32, self.join_timeout, &|_| None);
        self.communicator(joined, rank, None)
    }

    /// As [`Communicator::local`].
    pub fn local(&self, size: usize) -> Result<Vec<Communicator>> {
        self.check(size, 0, ["size", "rank"])?;
        if self.pretended()?.is_empty() {
            let memberships = Membership::all(size as u32).map_err(|fault| Error::fault(&fault))?;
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
            let threads = threads
                .map_err(|error| Error::system(format!("no thread could be started: {error}")))?;
            threads
                .into_iter()
                .map(|one| one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// Joins the `size` ranks, on any hosts, that meet at `address` and `port`, and waits for them.
    /// They may start in any order.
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
        self.attend(rank, size, |guest| guest.join(Venue::Address(address, port), is_master))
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
        self.attend(rank, size, |guest| guest.join_store(store, key))
    }

    /// Starts a master in this process, on a free port, for one communicator. The caller passes the
    /// invitation to its ranks, of which the first must come within the join timeout.
    pub fn invite(&self) -> Result<Invitation> {
        let invited = Master::invite(None, &self.network()?, self.join_timeout);
        let failed = |error| Error::system(format!("could not listen for ranks: {error}"));
        invited.map(|(_, invitation)| invitation).map_err(failed)
    }

    /// Joins the `size` ranks, on any hosts, that have this [`invitation`](Self::invite), and waits
    /// for them.
    pub fn join_invitation(
        &self,
        invitation: &Invitation,
        rank: usize,
        size: usize,
    ) -> Result<Communicator> {
        self.attend(rank, size, |guest| guest.join(Venue::Invitation(invitation), false))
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
        for (index, &member) in members.iter().enumerate() {
            validate::rank(member, "members", family.placing.hosts().len())?;
            if members[..index].contains(&member) {
                refuse!("members", "has rank {member} twice");
            }
        }
        let Some(rank) = members.iter().position(|&member| member == family.rank) else {
            refuse!("members", "lacks this rank");
        };
        self.check(members.len(), rank, ["members", "rank"])?;
        let ranks: Vec<u32> = members.iter().map(|&member| member as u32).collect();
        let joined = family.placing.join(id, &ranks, rank as u32, self.join_timeout, watch);
        self.communicator(joined, rank, Some(&family.hosts.subset(members)?))
    }

    fn attend(
        &self,
        rank: usize,
        size: usize,
        join: impl FnOnce(Guest<'_>) -> Result<Membership, Box<Fault>>,
    ) -> Result<Communicator> {
        self.check(size, rank, ["size", "rank"])?;
        let network = self.network()?;
        self.communicator(
            join(Guest::new(rank as u32, size as u32, &network, self.join_timeout)),
            rank,
            None,
        )
    }

    fn communicator(
        &self,
        joined: Result<Membership, Box<Fault>>,
        rank: usize,
        parent: Option<&Hosts>,
    ) -> Result<Communicator> {
        match joined {
            Ok(membership) => Communicator::new(membership, self.clone(), parent),
            Err(fault) => Err(Error::fault(&fault)
                .within(format_args!("rank {rank} could not join {:?}", self.name))),
        }
    }

    fn check(
        &self,
        size: usize,
        rank: usize,
        [size_name, rank_name]: [&'static str; 2],
    ) -> Result<()> {
        if !(1..NAME_BYTES).contains(&self.name.len()) || self.name.contains('\0') {
            refuse!("name", "must be 1 to {} bytes, none of them NUL", NAME_BYTES - 1);
        }
        self.bad_variable.clone().map_or(Ok(()), Err)?;
        self.selection.check()?;
        validate::size(size, size_name)?;
        validate::rank(rank, rank_name, size)
    }
}

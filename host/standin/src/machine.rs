//! The state of a process's devices, and the coming and going of ranks.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::control::StandInControl;
use crate::memory::Regions;
use crate::rank::Rank;
use crate::report::broken;
use crate::running::RunningKernel;
use crate::stream::{BlockedOn, QueuedTask};
use crate::{Card, Graph, Mistake, Region, Result, Violation};

/// A rank in a [`Machine`].
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct RankId(pub(crate) u32);

/// What a process has asked of its machine so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tallies {
    /// Kernels launched.
    pub kernels: u64,
    /// Tasks that kernels have queued.
    pub tasks: u64,
    /// Calls that acquire threads or channels, or make a context.
    pub acquisitions: u64,
}

/// A rank that is about to join a communicator.
#[derive(Debug)]
pub struct NewRank {
    /// The communicator's id: the same on all its ranks, and unique among running communicators.
    pub id: Uuid,
    /// The communicator's name, which kernels give to `HcommAcquireComm`.
    pub name: String,
    /// The rank's number.
    pub rank: oxccl_shared::Rank,
    /// Its device.
    pub device: u32,
    /// Its network, of at most `MAX_RANKS` ranks.
    pub graph: Arc<Graph>,
    /// The length of each rank's staging buffer.
    pub staging_mib: u64,
    /// How long the other ranks have to come, and to acquire a channel.
    pub timeout: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub ranks: BTreeMap<RankId, Rank>,
    pub memory: Regions,
    /// The tasks on streams, and the kernels that run, by ticket.
    pub pending: BTreeMap<u64, QueuedTask>,
    pub kernels: BTreeMap<u64, RunningKernel>,
    /// The last ticket or id given out.
    pub serial: u64,
    /// Threads, of the program or of kernels, that wait for tasks to run.
    pub waiters: u32,
    /// When the oldest task was queued that the scheduler has not yet tried.
    pub fresh_since: Option<Instant>,
    pub has_runner: bool,
    pub random: fastrand::Rng,
    pub counts: Tallies,
    /// Seconds that a wait takes by default.
    pub wait_timeout: u32,
}

/// All the devices of a process.
#[derive(Debug)]
pub struct Machine {
    pub(crate) card: Card,
    state: Mutex<State>,
    /// Signalled when tasks may have become able to run.
    pub(crate) work: Condvar,
    /// Signalled when tasks have run, or something has failed.
    pub(crate) progress: Condvar,
    /// Signalled when a rank has opened its end of some channels.
    pub(crate) connected: Condvar,
}

pub(crate) type Guard<'a> = MutexGuard<'a, State>;

impl State {
    pub fn rank(&mut self, id: RankId) -> Result<&mut Rank> {
        self.ranks.get_mut(&id).ok_or_else(destroyed)
    }
}

pub(crate) fn destroyed() -> Violation {
    Mistake::BadArgument.report("a handle belongs to no communicator, or to one that was destroyed")
}

impl Machine {
    /// An idle machine. `seed` decides the order of its tasks.
    pub fn new(card: Card, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let state = State { random, wait_timeout: 1836, ..State::default() };
        let [work, progress, connected] = Default::default();
        Self { card, state: Mutex::new(state), work, progress, connected }
    }

    /// The card that it models.
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// What the process has asked of it so far.
    pub fn counts(&self) -> Tallies {
        self.lock().counts
    }

    pub(crate) fn lock(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes `region` memory of `device`, which tasks can reach.
    pub fn add_memory(&self, device: u32, region: Region) {
        self.lock().memory.insert(device, region);
    }

    /// Takes back the region at `start`, if there is one. A task that still names it is reported.
    pub fn remove_memory(&self, start: usize) {
        self.lock().memory.remove(start);
    }

    /// Adds a rank. It waits for no other.
    pub fn join(&'static self, new: NewRank) -> Result<RankId> {
        let NewRank { id, name, rank: number, device, graph, staging_mib, timeout } = new;
        let most = Rank::MAX_STAGING_BYTES as u64 >> 20;
        if staging_mib > most {
            broken!(BadArgument, "an HCCL buffer of {staging_mib} MiB is more than {most} MiB");
        }
        let control = StandInControl::attach(
            id,
            number,
            graph.places.len() as u32,
            staging_mib as u32,
            timeout,
        )?;
        let mut state = self.lock();
        if !state.has_runner {
            spawn("oxccl-stand-in", || self.serve())?;
            state.has_runner = true;
        }
        state.serial += 1;
        let id = RankId(state.serial as u32);
        state.memory.insert(device, control.staging_region(number));
        let rank = Rank {
            id,
            number,
            device,
            name,
            control,
            graph,
            threads: Vec::new(),
            channels: Vec::new(),
            channel_handles: Vec::new(),
            has_vendors_channels: false,
            unanswered: None,
            connect_timeout: timeout,
            flying: Default::default(),
            contexts: BTreeMap::new(),
            hosts: Vec::new(),
            stuck_since: None,
        };
        state.ranks.insert(id, rank);
        Ok(id)
    }

    /// Waits for a rank's tasks and kernels, and frees all that it has. Reports a failure that
    /// came to light only now.
    pub fn leave(&self, id: RankId) -> Result {
        let was_sound = self.check(id).is_ok();
        let is_busy = |state: &mut State| {
            state.pending.values().any(|pending| pending.rank() == Some(id))
                || state.kernels.iter().any(|(ticket, kernel)| {
                    kernel.ranks.contains(&id) && state.pending.contains_key(ticket)
                })
                || state.ranks.get(&id).is_some_and(Rank::has_tasks)
        };
        let had_work = is_busy(&mut self.lock());
        self.awaiting(BlockedOn::Rank(id), || drop(self.progress.wait_while(self.lock(), is_busy)));

        let state = &mut *self.lock();
        if state.kernels.values().any(|kernel| kernel.ranks.contains(&id)) {
            // A kernel that outran its timeout cannot be stopped, so the rank's memory must stay.
            state.rank(id)?.name.clear();
            return Ok(());
        }
        let mut rank = state.ranks.remove(&id).ok_or_else(destroyed)?;
        let landed = rank.land_records(&state.memory).map_err(|report| rank.control.fail(report));
        state.memory.remove(rank.control.staging(rank.number));
        rank.contexts.values().for_each(|region| state.memory.remove(region.range().start));
        if was_sound && had_work { rank.control.check() } else { landed }
    }

    /// Checks that every rank of a communicator that has formed is on this host's stand-in.
    pub fn check_all_attached(&self, id: RankId) -> Result {
        let Some(rank) = self.lock().rank(id)?.control.missing_rank() else { return Ok(()) };
        broken!(NoResource, "rank {rank} is on another host, or runs without OXCCL_SOC");
    }

    /// The first failure of a rank's communicator, on any rank.
    pub fn check(&self, id: RankId) -> Result {
        self.lock().rank(id)?.control.check()
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    match std::thread::Builder::new().name(name.into()).spawn(body) {
        Ok(_) => Ok(()),
        Err(error) => broken!(NoResource, "no thread could be started: {error}"),
    }
}

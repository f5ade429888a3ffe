//! A rank's handle on its group.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oxccl_cpu::{
    Interest, Membership, Monitor, Placing, Runtime, Settings, cache_bytes, in_default_float_mode,
};
use oxccl_shared::limits::NAME_BYTES;
use uuid::Uuid;

use crate::lease::Lease;
use crate::raw::{Call, Idle, Pause, Purpose, Ticket};
use crate::select::{CpuPlanner, Hosts, Selector};
use crate::validate::Validator;
use crate::{Config, Element, Error, ErrorKind, Family, Operation, Queue, Result};

/// One rank of a group of processes or threads.
///
/// All ranks make the same collective calls in the same order. Dropping a communicator tells the
/// others that this rank has left; calls that it had finished still succeed for them.
pub struct Communicator {
    pub(crate) runtime: Runtime,
    pub(crate) validator: Validator,
    pub(crate) identity: Arc<Identity>,
    selector: Arc<Selector>,
    pub(crate) config: Config,
    monitor: Monitor,
    placing: Placing,
}

/// How errors introduce a rank.
#[derive(Debug)]
pub(crate) struct Identity {
    rank: u32,
    label: String,
    /// Whether a caller has been given a failure, so that closing need not repeat it.
    has_reported: AtomicBool,
}

impl Identity {
    #[cold]
    pub fn refused(&self, operation: Operation, error: Error) -> Error {
        error.within(format_args!("{}: {operation}", self.label))
    }

    #[cold]
    pub fn introduce(&self, error: Error) -> Error {
        error.within(&self.label)
    }

    /// The error that tells a caller of `fault`.
    #[cold]
    pub fn failed(&self, fault: &Error) -> Error {
        self.has_reported.fetch_or(fault.kind() != ErrorKind::Cancelled, Relaxed);
        if matches!(fault.kind(), ErrorKind::PeerLost | ErrorKind::Aborted | ErrorKind::System)
            && fault.culprit() != Some(self.rank)
        {
            crate::env::tell_launcher();
        }
        fault.within(&self.label)
    }
}

impl Communicator {
    /// Joins the job that `oxccl run`, `torchrun`, `mpirun`, `mpiexec` or `srun` started this
    /// process in, and waits for its other ranks. Any launcher can set the variables in
    /// [`env`](crate::env).
    pub fn from_env() -> Result<Self> {
        Config::new().from_env()
    }

    /// Joins the `size` processes or threads of this host and job that give the same `id`, and
    /// waits for them. They may start in any order. The id is free again once they have all joined.
    pub fn join(id: &str, rank: usize, size: usize) -> Result<Self> {
        Config::new().join(id, rank, size)
    }

    /// Makes every rank of a new communicator, in rank order, for the threads of this process.
    pub fn local(size: usize) -> Result<Vec<Self>> {
        Config::new().local(size)
    }

    pub(crate) fn new(
        membership: Membership,
        mut config: Config,
        parent: Option<&Hosts>,
    ) -> Result<Self> {
        let (rank, size) = (membership.rank(), membership.size());
        let hosts = Hosts::new(
            membership.placing().hosts(),
            membership.placing().core_share(),
            membership.core_cache(),
            parent,
        );
        // What is forced on single operations does not pass to a sub-communicator.
        config.settings.forced.clear();
        // All ranks must work out the same costs.
        let selector = in_default_float_mode(|| hosts.selector(&config.settings))?;
        let planner =
            Box::new(CpuPlanner::new(&selector, rank, config.settings.name(), cache_bytes()));
        let is_crowded = selector.platform().is_crowded();
        let settings = Settings { timeout: config.settings.timeout(), is_crowded };
        Ok(Self {
            placing: membership.placing().clone(),
            monitor: membership.monitor(config.settings.name()),
            runtime: Runtime::new(membership, planner, settings),
            validator: Validator::new(rank as usize, size as usize, selector.steerings()),
            identity: Arc::new(Identity {
                rank,
                label: format!("rank {rank} of {:?}", config.settings.name()),
                has_reported: AtomicBool::new(false),
            }),
            selector,
            config,
        })
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.validator.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.validator.size
    }

    /// Each rank's host. Ranks have the same one if they share memory. Hosts are numbered from 0,
    /// in the order of their lowest ranks.
    pub fn hosts(&self) -> &[u32] {
        self.placing.hosts()
    }

    /// The rank that was the master in [`Config::join_master`], or else 0.
    pub fn master(&self) -> usize {
        self.placing.master() as usize
    }

    /// What [`Config::join_within`] needs to make sub-communicators.
    pub fn family(&self) -> Family {
        Family {
            placing: self.placing.clone(),
            hosts: Hosts::of(&self.selector),
            rank: self.rank(),
        }
    }

    /// What errors call this communicator.
    pub fn name(&self) -> &str {
        self.config.settings.name()
    }

    /// A handle by which other threads can abort the communicator, or see where its ranks are.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Changes [`Config::timeout`] for this rank.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.config.settings.timeout = Some(timeout);
        if let Ok(engine) = self.runtime.engine() {
            engine.set_timeout(timeout);
        }
    }

    /// What chooses each call's algorithm, with the topology and settings that it goes by.
    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    pub(crate) fn set_selector(&mut self, selector: Selector) -> Result<()> {
        self.check_idle()?;
        let selector = Arc::new(selector);
        let planner = CpuPlanner::new(
            &selector,
            self.identity.rank,
            self.config.settings.name(),
            cache_bytes(),
        );
        let engine = self.runtime.engine().map_err(|fault| self.identity.failed(&fault))?;
        engine.set_planner(Box::new(planner));
        self.validator.steerings = selector.steerings();
        self.selector = selector;
        Ok(())
    }

    /// A queued call is signed with the settings of its day, so those must not change under it.
    pub(crate) fn check_idle(&mut self) -> Result<()> {
        if self.runtime.engine().is_ok_and(|engine| engine.is_busy()) {
            let complaint = format_args!("has unfinished calls, so its algorithms cannot change");
            return Err(Error::invalid("communicator", complaint));
        }
        Ok(())
    }

    /// The lengths of a block, in bytes, at which a call starts to take another protocol, algorithm
    /// or number of chunks. For tests, which try both sides of each.
    #[doc(hidden)]
    pub fn thresholds(&self) -> Vec<u64> {
        self.selector.thresholds()
    }

    /// Splits the ranks into one new communicator for each `color`. In each, ranks are ordered by
    /// `key`, and then by their rank here. All ranks must call this.
    pub fn split(&mut self, color: u32, key: i64) -> Result<Self> {
        // Each rank brings an id, and a group meets at its first member's.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let mut all = vec![[0; 4]; self.size()];
        self.exchange(
            Purpose::Split,
            &[color.into(), key, high as i64, low as i64],
            all.as_flattened_mut(),
        )?;
        let mut members: Vec<usize> =
            (0..all.len()).filter(|&rank| all[rank][0] == i64::from(color)).collect();
        members.sort_by_key(|&rank| all[rank][1]);

        let [_, _, high, low] = all[members[0]];
        let suffix = format!("/{color}");
        let stem = &self.name()[..self.name().floor_char_boundary(NAME_BYTES - 1 - suffix.len())];
        let config = self.config.clone().name(format!("{stem}{suffix}"));
        let family = self.family();
        let parent = self.runtime.engine().map_err(|fault| self.identity.failed(&fault))?;
        let watch = |member: u32| parent.lost(members[member as usize] as u32, "the split");
        let id = Uuid::from_u64_pair(high as u64, low as u64);
        let group = config.join_watching(&family, id, &members, &watch).map_err(|error| {
            self.identity.failed(
                &parent.give_up("split", error.renumbered(|member| members.get(member).copied())),
            )
        })?;
        // Joining waits for no other host, whose ranks could then only see this one go.
        if self.hosts().iter().any(|&host| host != 0) {
            // Members that passed it must learn why this one did not, and not only that it left.
            let member = |rank| members.iter().position(|&member| member == rank);
            self.launch(Lease::<u8>::one(Operation::Barrier, &mut []).step_of(Purpose::Split))
                .inspect_err(|error| group.monitor.fail(&error.renumbered(member)))?;
        }
        Ok(group)
    }

    /// Leaves the communicator, as dropping it does, and reports a failure that no call has.
    ///
    /// A rank that only sent in its last collectives cannot know that the others agreed with them.
    /// So this gives its peers a second to reach those calls, and compares them.
    pub fn close(mut self) -> Result<()> {
        self.check_unreported()
    }

    pub(crate) fn check_unreported(&mut self) -> Result<()> {
        let Identity { rank, has_reported, .. } = &*self.identity;
        // In a forked child there is nothing to leave.
        let engine = self.runtime.engine().ok().filter(|_| !has_reported.load(Relaxed));
        match engine.map_or(Ok(()), |engine| engine.check_last_calls()) {
            Err(fault) if (fault.kind(), fault.culprit()) != (ErrorKind::Aborted, Some(*rank)) => {
                Err(self.identity.failed(&fault))
            }
            _ => Ok(()),
        }
    }

    /// Runs `body` with a [`Queue`], on which calls return at once and go on in the background.
    /// Like [`std::thread::scope`], it ends only when they all have, so they can borrow local
    /// buffers.
    ///
    /// This is also how to send and receive as a batch, with no order to get wrong:
    ///
    /// ```
    /// # let mut world = oxccl::Communicator::local(1)?.remove(0);
    /// let (rank, size) = (world.rank(), world.size());
    /// let (outgoing, mut incoming) = ([rank as u32; 4], [0u32; 4]);
    /// world.queue(|queue| {
    ///     queue.send(&outgoing, (rank + 1) % size, 0)?;
    ///     queue.receive(&mut incoming, (rank + size - 1) % size, 0)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(incoming[0] as usize, (rank + size - 1) % size);
    /// # Ok::<(), oxccl::Error>(())
    /// ```
    ///
    /// If `body` returns an error, receives that no message has matched are withdrawn, and other
    /// calls get a second to end. Any left then, or when `body` panics, are given up, and the
    /// communicator fails.
    pub fn queue<'env, T>(
        &'env mut self,
        body: impl FnOnce(&Queue<'env>) -> Result<T>,
    ) -> Result<T> {
        let queue = Queue::new(self.runtime.stream(), &mut self.validator, &self.identity);
        match body(&queue) {
            Ok(value) => queue.synchronize().map(|()| value),
            Err(error) => Err(queue.wind_down(error)),
        }
    }

    /// Runs a call that is described at run time.
    ///
    /// # Safety
    ///
    /// Until this returns, the input is valid for reads, the output for reads and writes, and
    /// nothing else writes the one or touches the other.
    #[inline(always)]
    pub unsafe fn call(&mut self, call: &Call<'_>) -> Result<()> {
        let operation = call.operation;
        let refused = |error| self.identity.refused(operation, error);
        if matches!(call.operation, Operation::Send | Operation::Receive)
            && call.root == self.validator.rank
        {
            let complaint =
                format_args!("is this rank, which cannot wait for itself; queue both ends instead");
            return Err(refused(Error::invalid("peer", complaint)));
        }
        let (checked, blocks) = self.validator.check(call).map_err(refused)?;
        // SAFETY: the call has been validated, and the rest is the caller's promise.
        unsafe { self.runtime.run(&checked, blocks) }.map_err(|fault| self.identity.failed(&fault))
    }

    /// Begins a call that is described at run time, and does a bounded amount of it. Unless that
    /// finishes it, the call has a ticket, and goes on only while the caller drives it. This is for
    /// bindings that have queues of their own; [`queue`](Self::queue) is its safe form.
    ///
    /// If the call `is_awaited`, the caller will start no other until it has ended, so a receive
    /// may as well wait a few microseconds for its message.
    ///
    /// # Safety
    ///
    /// As [`call`](Self::call), until the call has ended or the communicator is dropped.
    #[inline(always)]
    pub unsafe fn start(&mut self, call: &Call<'_>, is_awaited: bool) -> Result<Option<Ticket>> {
        let operation = call.operation;
        let (checked, blocks) =
            self.validator.check(call).map_err(|error| self.identity.refused(operation, error))?;
        // SAFETY: the call has been validated, and the rest is the caller's promise.
        let started = self
            .runtime
            .engine()
            .and_then(|engine| unsafe { engine.start(&checked, blocks, is_awaited) });
        started.map_err(|fault| self.identity.failed(&fault))
    }

    /// Makes one bounded attempt at every call that was [started](Self::start), and says what to do
    /// before the next.
    pub fn drive(&mut self, idle: &mut Idle) -> Pause {
        self.runtime.engine().map_or(Pause::NONE, |engine| engine.drive(idle))
    }

    /// As [`drive`](Self::drive), for a caller that pauses in its own way. Says whether anything
    /// changed.
    pub fn poll(&mut self) -> bool {
        self.runtime.engine().map_or(true, |engine| engine.inspect())
    }

    /// How the call that was [started](Self::start) with `ticket` ended, if it has. To ask is to
    /// wait for it, so a send or receive can time out from then on.
    pub fn outcome(&mut self, ticket: Ticket) -> Option<Result<()>> {
        self.runtime.engine().into_iter().for_each(|engine| engine.await_to_end(ticket));
        self.peek(ticket)
    }

    /// Has the send or receive of `ticket` fail if its peer has gone, though nobody waits for it.
    pub fn watch(&mut self, ticket: Ticket) {
        let engine = self.runtime.engine().into_iter();
        engine.for_each(|engine| engine.note_interest(ticket, Interest::Callback));
    }

    /// Takes back the receive of `ticket` unless a message has matched it, and says whether it did.
    /// The ticket then has no outcome to ask for.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        self.runtime.engine().is_ok_and(|engine| engine.cancel(ticket))
    }

    /// As [`outcome`](Self::outcome), for a caller that does not wait.
    pub fn peek(&mut self, ticket: Ticket) -> Option<Result<()>> {
        let outcome = self
            .runtime
            .engine()
            .map_or_else(|fault| Some(Err(fault)), |engine| engine.outcome(ticket))?;
        Some(outcome.map_err(|fault| self.identity.failed(&fault)))
    }

    /// An all-gather of the library's own.
    pub(crate) fn exchange<T: Element>(
        &mut self,
        purpose: Purpose,
        own: &[T],
        all: &mut [T],
    ) -> Result<()> {
        self.launch(Lease::two(Operation::AllGather, own, all).step_of(purpose))
    }

    #[inline(always)]
    pub(crate) fn launch<T>(&mut self, lease: Lease<'_, '_, T>) -> Result<()> {
        // SAFETY: the lease borrows the call's buffers.
        unsafe { self.call(lease.call()) }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Communicator");
        fields.field("name", &self.name()).field("rank", &self.rank()).field("size", &self.size());
        fields.finish_non_exhaustive()
    }
}

//! A rank's handle on its group.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use oxccl_cpu::{
    Engine, EngineCell, HostMapping, Interest, Membership, Monitor, RequestQueue,
    in_default_float_mode,
};
use oxccl_plan::CpuPlanner;

use crate::identity::Identity;
use crate::raw::{BorrowedCall, Idle, Pause, Purpose, Ticket};
use crate::select::{Platform, Selector};
use crate::typed::TypedCall;
use crate::validate::Validator;
use crate::{Config, Element, Error, Operation, Queue, Result, Topology};

/// One rank of a group of processes or threads.
///
/// All ranks make the same collective calls in the same order. Dropping a communicator tells the
/// others that this rank has left; calls that it had finished still succeed for them.
pub struct Communicator {
    /// Before the engine, so that its thread has stopped when the rank leaves.
    pub(crate) queue: RequestQueue,
    pub(crate) engine: EngineCell,
    pub(crate) validator: Validator,
    pub(crate) identity: Arc<Identity>,
    pub(crate) selector: Arc<Selector>,
    pub(crate) config: Config,
    monitor: Monitor,
    pub(crate) mapping: HostMapping,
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

    /// A sub-communicator has its `parent`'s selector, and its members' ranks in that parent.
    pub(crate) fn new(
        membership: Membership,
        mut config: Config,
        parent: Option<(&Selector, &[usize])>,
    ) -> Result<Self> {
        let (rank, size) = (membership.rank(), membership.size());
        let (mapping, core_cache) = (membership.mapping(), membership.core_cache());
        let (topology, core_share) = match parent {
            // The members keep their places, and still share their cores with the parent's others.
            Some((parent, members)) => (
                parent.topology().subset(members)?,
                parent.platform().core_share.min(mapping.core_share()),
            ),
            None => (Topology::of_servers(mapping.hosts())?, mapping.core_share()),
        };
        let mut platform = Platform::cpu(&topology, core_share);
        platform.core_cache = core_cache.unwrap_or(platform.core_cache);
        // What is forced on single operations does not pass to a sub-communicator.
        config.settings.forced.clear();
        // All ranks must work out the same costs.
        let selector =
            in_default_float_mode(|| Selector::new(platform, topology, &config.settings));
        let selector = Arc::new(selector?);
        let name = config.settings.name();
        let planner = Box::new(CpuPlanner::new(&selector, rank, name, membership.shared_cache()));
        let is_crowded = selector.platform().is_crowded();
        let mut validator = Validator::new(rank as usize, size as usize);
        validator.overrides = selector.overrides();
        Ok(Self {
            mapping: membership.mapping().clone(),
            monitor: membership.monitor(config.settings.name()),
            queue: RequestQueue::default(),
            engine: Engine::new(membership, planner, config.settings.timeout(), is_crowded).into(),
            validator,
            identity: Arc::new(Identity::new(rank, config.settings.name())),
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
        self.mapping.hosts()
    }

    /// The rank that was the master in [`Config::join_master`], or else 0.
    pub fn master(&self) -> usize {
        self.mapping.master() as usize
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
        if let Ok(engine) = self.engine.get() {
            engine.set_timeout(timeout);
        }
    }

    /// What chooses each call's algorithm, with the topology that it goes by.
    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    pub(crate) fn set_selector(&mut self, selector: Selector) -> Result<()> {
        self.check_idle()?;
        let selector = Arc::new(selector);
        let (rank, name) = (self.rank() as u32, self.config.settings.name());
        let engine = self.engine.get().map_err(|error| self.identity.failed(&error))?;
        let planner = CpuPlanner::new(&selector, rank, name, engine.membership().shared_cache());
        engine.set_planner(Box::new(planner));
        self.validator.overrides = selector.overrides();
        self.selector = selector;
        Ok(())
    }

    /// A queued call has the settings in its signature, so they must not change until it has ended.
    pub(crate) fn check_idle(&mut self) -> Result<()> {
        if self.engine.get().is_ok_and(|engine| engine.is_busy()) {
            let complaint = format_args!("has unfinished calls, so its algorithms cannot change");
            return Err(Error::invalid("communicator", complaint));
        }
        Ok(())
    }

    /// Leaves the communicator, as dropping it does, and reports a failure that no call has.
    ///
    /// A rank that only sent in its last collectives cannot know that the others agreed with them.
    /// So this gives its peers a second to reach those calls, and compares them.
    pub fn close(mut self) -> Result<()> {
        // In a forked child there is nothing to leave.
        let check = || self.engine.get().map_or(Ok(()), Engine::check_last_calls);
        self.identity.check_unreported(check)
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
        let queue = Queue::new(self);
        match body(&queue) {
            Ok(value) => queue.synchronize().map(|()| value),
            Err(error) => Err(queue.wind_down(error)),
        }
    }

    /// An all-gather of the library's own.
    pub(crate) fn exchange<T: Element>(
        &mut self,
        purpose: Purpose,
        own: &[T],
        all: &mut [T],
    ) -> Result<()> {
        self.launch(TypedCall::two(Operation::AllGather, own, all).step_of(purpose))
    }
}

/// # Driving it yourself
///
/// These are for a binding that orders calls among work of its own, as an ACL stream does. A call
/// that they start goes on only while the binding drives it.
impl Communicator {
    /// Begins `call`, and does a bounded amount of it. Unless that finishes it, it has a ticket.
    ///
    /// If the call `is_awaited`, the caller will start no other until it has ended, so a receive
    /// may as well wait a few microseconds for its message.
    pub fn start(
        &mut self,
        mut call: BorrowedCall<'_>,
        is_awaited: bool,
    ) -> Result<Option<Ticket>> {
        let operation = call.operation;
        self.validator.adopt(&mut call).map_err(|error| self.identity.refused(operation, error))?;
        let started = self.engine.get().and_then(|engine| engine.start(&call, is_awaited));
        started.map_err(|error| self.identity.failed(&error))
    }

    /// Makes one bounded attempt at every call that has started, and says what to do before the
    /// next.
    pub fn drive(&mut self, idle: &mut Idle) -> Pause {
        self.engine.get().map_or(Pause::NONE, |engine| engine.drive(idle))
    }

    /// As [`drive`](Self::drive), for a caller that pauses in its own way. Says whether anything
    /// changed.
    pub fn poll(&mut self) -> bool {
        self.engine.get().map_or(true, Engine::inspect)
    }

    /// How the call of `ticket` ended, if it has. `interest` says whether a send or receive can
    /// fail from now on, by the loss of its peer or by a timeout.
    pub fn outcome(&mut self, ticket: Ticket, interest: Option<Interest>) -> Option<Result<()>> {
        let outcome = self.engine.get().map(|engine| {
            interest.into_iter().for_each(|interest| engine.note_interest(ticket, interest));
            engine.outcome(ticket)
        });
        Some(outcome.transpose()?.flatten().map_err(|error| self.identity.failed(&error)))
    }

    /// Takes back the receive of `ticket` unless a message has matched it, and says whether it did.
    /// The ticket then has no outcome to ask for.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        self.engine.get().is_ok_and(|engine| engine.cancel(ticket))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Communicator");
        fields.field("name", &self.name()).field("rank", &self.rank()).field("size", &self.size());
        fields.finish_non_exhaustive()
    }
}

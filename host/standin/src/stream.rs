//! What the host queues: primitives and kernel launches, which run in the order of their streams.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use oxccl_shared::chip::QUEUE_DEPTH;

use crate::admit::Submission;
use crate::assumption::overflow_stack;
use crate::machine::{State, destroyed, spawn};
use crate::rank::{Feeder, owner};
use crate::report::broken;
use crate::running::{CURRENT, RunningKernel};
use crate::task::Task;
use crate::{Assumption, Function, Machine, Mistake, Primitive, RankId, Result};

/// A stream of the program's. The machine only tells them apart.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct StreamId(pub usize);

/// What a thread of the program is blocked on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BlockedOn {
    Stream(StreamId),
    Rank(RankId),
}

/// What a thread of the program is waiting for, if anything. It is dropped when the thread ends.
#[derive(Debug, Default)]
pub(crate) struct HostThread(Mutex<Option<BlockedOn>>);

impl HostThread {
    pub fn awaited(&self) -> std::sync::MutexGuard<'_, Option<BlockedOn>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

thread_local! {
    static HOST: Arc<HostThread> = Arc::default();
}

#[derive(Debug)]
pub(crate) enum Action {
    Task(RankId, usize, Task),
    Launch { device: u32, function: Function, arguments: Vec<u8>, timeout: u32 },
    Ended(Result),
}

/// A task on a stream.
#[derive(Debug)]
pub(crate) struct QueuedTask {
    pub stream: StreamId,
    pub action: Action,
    /// When it reached the front of its stream.
    pub since: Option<Instant>,
}

impl QueuedTask {
    pub fn rank(&self) -> Option<RankId> {
        match self.action {
            Action::Task(rank, ..) => Some(rank),
            _ => None,
        }
    }
}

/// A task for its owner to put on a stream, and to [`advance`](Self::advance) once its turn comes.
#[derive(Debug)]
pub struct StreamTask {
    machine: &'static Machine,
    ticket: u64,
    stream: StreamId,
}

impl State {
    fn admit(
        &self,
        machine: &Machine,
        (id, thread): (RankId, usize),
        primitive: &Primitive,
    ) -> Result<Vec<Task>> {
        let (rank, memory, mut tasks) = (&self.ranks[&id], &self.memory, Vec::new());
        let default_timeout = self.wait_timeout;
        let admission = Submission { card: &machine.card, rank, thread, memory, default_timeout };
        admission.admit(primitive, &mut tasks).map(|()| tasks)
    }
}

impl Machine {
    /// Queues `primitive` on a thread, for a kernel or for the host. If that is a stream's thread,
    /// the tasks are the caller's to put on the stream.
    pub fn submit(&'static self, handle: u64, primitive: &Primitive) -> Result<Vec<StreamTask>> {
        if CURRENT.get().is_some() {
            self.in_kernel(|ticket| {
                let mut state = self.lock();
                let thread = self.enter(&mut state, ticket, handle)?;
                let tasks = state.admit(self, thread, primitive)?;
                self.queue(state, ticket, thread, tasks)
            })?;
            return Ok(Vec::new());
        }

        let mut state = self.lock();
        let rank = state.rank(owner(handle))?;
        let (id, thread) = (rank.id, rank.thread(handle)?);
        rank.control.check()?;
        rank.control.note_change(rank.number);
        rank.hosts.retain(|host| host.strong_count() > 0);
        if let Ok(host) = HOST.try_with(Arc::downgrade)
            && !rank.hosts.iter().any(|known| known.ptr_eq(&host))
        {
            rank.hosts.push(host);
        }
        let feed = rank.threads[thread].feed;
        if feed == Feeder::Kernel {
            broken!(
                BadArgument,
                "thread {thread} of {rank} is a kernel's, and the host gives it a task"
            );
        }
        let tasks = state.admit(self, (id, thread), primitive)?;
        if let Feeder::Stream(stream) = feed {
            let pend = |task| self.pend(&mut state, stream, Action::Task(id, thread, task));
            return Ok(tasks.into_iter().map(pend).collect());
        }
        let is_full = |state: &mut State| {
            state.ranks.get(&id).is_some_and(|rank| rank.threads[thread].queue.len() >= QUEUE_DEPTH)
        };
        let mut state =
            self.progress.wait_while(state, is_full).unwrap_or_else(PoisonError::into_inner);
        state.submit((id, thread), tasks);
        self.work.notify_one();
        Ok(Vec::new())
    }

    /// A task that runs `function` on a copy of `arguments`, for at most `timeout` seconds unless
    /// that is 0.
    pub fn launch(
        &'static self,
        (device, stream): (u32, StreamId),
        function: Function,
        arguments: Vec<u8>,
        timeout: u32,
    ) -> StreamTask {
        let mut state = self.lock();
        state.counts.kernels += 1;
        self.pend(&mut state, stream, Action::Launch { device, function, arguments, timeout })
    }

    fn pend(&'static self, state: &mut State, stream: StreamId, action: Action) -> StreamTask {
        state.serial += 1;
        state.pending.insert(state.serial, QueuedTask { stream, action, since: None });
        self.work.notify_one();
        StreamTask { machine: self, ticket: state.serial, stream }
    }

    /// Runs `wait`, in which the calling thread waits for `stream`. The machine must know of the
    /// wait: it holds tasks back until some thread waits, and reports a deadlock only when no
    /// thread of the program is free to end it.
    pub fn synchronizing<T>(&self, stream: StreamId, wait: impl FnOnce() -> T) -> Result<T> {
        let outcome = self.awaiting(BlockedOn::Stream(stream), wait);
        self.lock().check_end_of_calls(stream).map(|()| outcome)
    }

    pub(crate) fn awaiting<T>(&self, awaited: BlockedOn, wait: impl FnOnce() -> T) -> T {
        let note = |awaited| _ = HOST.try_with(|host| *host.awaited() = awaited);
        note(Some(awaited));
        self.lock().waiters += 1;
        self.work.notify_one();
        let result = wait();
        self.lock().waiters -= 1;
        note(None);
        result
    }
}

impl StreamTask {
    /// The stream that it belongs on.
    pub fn stream(&self) -> StreamId {
        self.stream
    }

    /// Does what can be done of it now, and says how it ended if it has.
    pub fn advance(&self) -> Option<Result> {
        let state = &mut *self.machine.lock();
        let pending = state.pending.get_mut(&self.ticket)?;
        let is_new = pending.since.is_none();
        let since = *pending.since.get_or_insert_with(Instant::now);
        match &mut pending.action {
            Action::Ended(outcome) => Some(outcome.clone()),
            &mut Action::Task(id, thread, task) => {
                let Some(rank) = state.ranks.get_mut(&id) else { return Some(Err(destroyed())) };
                // The program may exit once its stream is empty, so records must reach peers now.
                let ran = rank.attempt(&state.memory, thread, task).and_then(|has_run| {
                    if has_run {
                        rank.land_records(&state.memory).map(|()| true)
                    } else {
                        Ok(false)
                    }
                });
                match ran {
                    Ok(true) => {
                        rank.control.note_change(rank.number);
                        self.machine.work.notify_one();
                        Some(Ok(()))
                    }
                    Ok(false) => rank.control.check().err().map(Err),
                    Err(report) => Some(Err(rank.control.fail(report))),
                }
            }
            Action::Launch { device, function, arguments, .. } if is_new => {
                let kernel = RunningKernel::new(function.name().into(), *device, self.stream);
                let (function, arguments) = (function.clone(), std::mem::take(arguments));
                state.kernels.insert(self.ticket, kernel);
                let Self { machine, ticket, .. } = *self;
                let report =
                    spawn("oxccl-aicpu", move || run(machine, ticket, &function, &arguments))
                        .err()?;
                let report = state.fail_kernel(ticket, report);
                state.kernels.remove(&ticket);
                Some(Err(report))
            }
            Action::Launch { function, timeout, .. } => {
                if *timeout == 0 || since.elapsed() < Duration::from_secs((*timeout).into()) {
                    return None;
                }
                let text =
                    format!("kernel {:?} has run for more than {timeout} s", function.name());
                Some(Err(state.fail_kernel(self.ticket, Mistake::Timeout.report(text))))
            }
        }
    }
}

/// The body of a kernel's thread.
fn run(machine: &Machine, ticket: u64, function: &Function, arguments: &[u8]) {
    CURRENT.set(Some(ticket));
    if machine.card.breaks(Assumption::Stack) {
        overflow_stack();
    }
    let status = function.call(arguments);
    CURRENT.set(None);
    let mut state = machine.lock();
    let outcome = state.end_kernel(ticket, status);
    if let Some(pending) = state.pending.get_mut(&ticket) {
        pending.action = Action::Ended(outcome);
    }
    machine.work.notify_one();
    machine.progress.notify_all();
}

impl Drop for StreamTask {
    fn drop(&mut self) {
        self.machine.lock().pending.remove(&self.ticket);
        self.machine.progress.notify_all();
    }
}

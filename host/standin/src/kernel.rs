//! A kernel while it runs: what it has acquired, its batch, and the calls in which it blocks.
//!
//! Each launch has an OS thread of its own, so a kernel that blocks holds up only its stream.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use oxccl_shared::chip::{BATCH_TASKS, QUEUE_DEPTH};

use crate::machine::{Guard, State, destroyed};
use crate::rank::{Feed, owner};
use crate::report::broken;
use crate::task::{Notify, Task};
use crate::{Machine, RankId, Report, Result, Rule, StreamId};

thread_local! {
    /// The ticket of the kernel that this thread runs.
    pub(crate) static CURRENT: Cell<Option<u64>> = const { Cell::new(None) };
}

type ThreadId = (RankId, usize);

#[derive(Debug, Default)]
pub(crate) struct Kernel {
    pub name: String,
    pub device: u32,
    pub stream: StreamId,
    /// The ranks that it has used, and those of them that it has acquired.
    pub ranks: BTreeSet<RankId>,
    acquired: BTreeSet<RankId>,
    /// The tag of its batch, and the tasks that this holds back.
    batch: Option<String>,
    held: BTreeMap<ThreadId, Vec<Task>>,
    /// What each thread has recorded since it last waited, and so cannot know to have been taken.
    unanswered: BTreeMap<ThreadId, BTreeSet<Notify>>,
    /// The rank whose tasks it waits for, and why.
    pub blocked: Option<(RankId, String)>,
    /// The first rule that it broke.
    broken: Option<Report>,
}

impl State {
    fn kernel(&mut self, ticket: u64) -> &mut Kernel {
        self.kernels.get_mut(&ticket).expect("a kernel's record outlives its thread")
    }

    /// Submits what a kernel's batch holds for `thread`.
    fn submit_held(&mut self, ticket: u64, thread: ThreadId) {
        let tasks = self.kernel(ticket).held.remove(&thread).unwrap_or_default();
        self.submit(thread, tasks);
    }

    pub fn submit(&mut self, (id, thread): ThreadId, tasks: impl IntoIterator<Item = Task>) {
        if let Some(rank) = self.ranks.get_mut(&id) {
            rank.threads[thread].queue.extend(tasks);
            rank.board.stir(rank.number);
            self.fresh_since.get_or_insert_with(Instant::now);
        }
    }

    /// Fails the communicators of a kernel. If it has used none, the program has most likely queued
    /// a wait for it on one of those that have a thread on its stream.
    pub fn fail_kernel(&self, ticket: u64, report: Report) -> Report {
        let Some(Kernel { ranks, stream, .. }) = self.kernels.get(&ticket) else { return report };
        let concerned = self.ranks.values().filter(|rank| match ranks.is_empty() {
            true => rank.threads.iter().any(|thread| thread.feed == Feed::Stream(*stream)),
            false => ranks.contains(&rank.id),
        });
        concerned.fold(report, |report, rank| rank.board.fail(report))
    }

    /// Says how the launch ended whose kernel has returned `status`.
    pub fn end_kernel(&mut self, ticket: u64, status: u32) -> Result {
        let kernel = &self.kernels[&ticket];
        let name = format!("kernel {:?} on device {}", kernel.name, kernel.device);
        let report =
            kernel.broken.clone().or_else(|| match (&kernel.batch, kernel.acquired.first()) {
                _ if status != 0 => {
                    Some(Rule::FailedKernel.report(format_args!("{name} returned {status}")))
                }
                (Some(tag), _) => Some(
                    Rule::BatchMode.report(format_args!("{name} returned with batch {tag:?} open")),
                ),
                (_, Some(id)) => {
                    let rank = &self.ranks[id];
                    Some(
                        Rule::MissingRelease
                            .report(format_args!("{name} returned with {rank} acquired")),
                    )
                }
                _ => None,
            });
        let report = report.map(|report| self.fail_kernel(ticket, report));
        self.kernels.remove(&ticket);
        report.map_or(Ok(()), Err)
    }
}

impl Kernel {
    pub fn new(name: String, device: u32, stream: StreamId) -> Self {
        Self { name, device, stream, ..Self::default() }
    }
}

impl Machine {
    /// Runs `body` if a kernel is calling. A rule that it breaks fails the launch, whatever the
    /// kernel does with the status.
    pub(crate) fn in_kernel(&self, body: impl FnOnce(u64) -> Result) -> Result {
        let Some(ticket) = CURRENT.get() else { return Ok(()) };
        body(ticket).inspect_err(|report| {
            let mut state = self.lock();
            state.kernel(ticket).broken.get_or_insert_with(|| report.clone());
            state.fail_kernel(ticket, report.clone());
        })
    }

    /// Blocks a kernel until `is_over`, or the communicator of `id` fails.
    fn block<'a>(
        &self,
        mut state: Guard<'a>,
        (ticket, id): (u64, RankId),
        timeout: Option<u32>,
        purpose: impl Fn() -> String,
        is_over: impl Fn(&State) -> bool,
    ) -> Result<Guard<'a>> {
        if is_over(&state) {
            return Ok(state);
        }
        state.kernel(ticket).blocked = Some((id, purpose()));
        state.waiters += 1;
        self.work.notify_one();
        let limit = timeout.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        let is_blocked =
            |state: &mut State| !is_over(state) && state.ranks[&id].board.check().is_ok();
        let waited = self.progress.wait_timeout_while(state, limit, is_blocked);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiters -= 1;
        let outcome = match state.ranks[&id].board.check() {
            Ok(()) if !is_over(&state) => Err(state.timeout(id, &purpose(), limit.as_secs())),
            outcome => outcome,
        };
        state.kernel(ticket).blocked = None;
        let rank = &state.ranks[&id];
        rank.board.stir(rank.number);
        outcome.map(|()| state)
    }

    /// Lets a kernel use the rank that owns `thread`, and gives that thread's id.
    pub(crate) fn enter(&self, state: &mut State, ticket: u64, handle: u64) -> Result<ThreadId> {
        let State { ranks, kernels, .. } = state;
        let (rank, kernel) =
            (ranks.get(&owner(handle)).ok_or_else(destroyed)?, kernels.get_mut(&ticket));
        let (thread, kernel) = (rank.thread(handle)?, kernel.ok_or_else(destroyed)?);
        let (name, device) = (&kernel.name, kernel.device);
        if rank.device != device || rank.threads[thread].feed != Feed::Kernel {
            broken!(BadArgument, "thread {thread} of {rank} is not for kernels on device {device}");
        }
        kernel.ranks.insert(rank.id);
        rank.board.check()?;
        let chip = self.chip;
        if chip.needs_acquire_and_batch() && !kernel.acquired.contains(&rank.id) {
            broken!(
                MissingAcquire,
                "kernel {name:?} uses {rank} without HcommAcquireComm, which {chip} needs"
            );
        }
        if chip.needs_acquire_and_batch() && kernel.batch.is_none() {
            broken!(
                BatchMode,
                "kernel {name:?} uses {rank} without HcommBatchModeStart, which {chip} needs"
            );
        }
        Ok((rank.id, thread))
    }

    /// Queues a kernel's `tasks`, waiting for room if need be.
    pub(crate) fn queue(
        &self,
        mut state: Guard<'_>,
        ticket: u64,
        at: ThreadId,
        tasks: Vec<Task>,
    ) -> Result {
        let (id, thread) = at;
        for task in tasks {
            let kernel = state.kernel(ticket);
            let (held, unanswered) = (
                kernel.held.get(&at).map_or(0, Vec::len),
                kernel.unanswered.entry(at).or_default(),
            );
            match task {
                Task::Wait(..) => unanswered.clear(),
                Task::Record(notify) if !unanswered.insert(notify) => {
                    let rank = &state.ranks[&id];
                    let notify = rank.describe_notify(notify);
                    broken!(
                        DoubleRecord,
                        "thread {thread} of {rank} records {notify} twice with no wait between"
                    );
                }
                _ => {}
            }
            let timeout = Some(state.queue_timeout).filter(|&seconds| seconds > 0);
            let purpose =
                || format!("its kernel waits for room in the full queue of thread {thread}");
            let has_room =
                |state: &State| state.ranks[&id].threads[thread].queue.len() + held < QUEUE_DEPTH;
            state = self.block(state, (ticket, id), timeout, purpose, has_room)?;

            state.counts.tasks += 1;
            let kernel = state.kernel(ticket);
            kernel.held.entry(at).or_default().push(task);
            if kernel.batch.is_none() || held + 1 == BATCH_TASKS {
                state.submit_held(ticket, at);
                self.work.notify_one();
            }
        }
        Ok(())
    }

    /// `HcommThreadJoin`: blocks the calling kernel until a thread's submitted tasks have run.
    pub fn join_thread(&self, handle: u64, timeout: u32) -> Result {
        if CURRENT.get().is_none() {
            broken!(MissingPrimitive, "only a kernel can join a thread");
        }
        self.in_kernel(|ticket| {
            let mut state = self.lock();
            let (id, thread) = self.enter(&mut state, ticket, handle)?;
            let (chip, rank) = (self.chip, &state.ranks[&id]);
            if !chip.joins() {
                broken!(
                    MissingPrimitive,
                    "the kernel of {rank} joins a thread, which {chip} lacks"
                );
            }
            if state.kernels[&ticket].held.contains_key(&(id, thread)) {
                broken!(
                    BatchMode,
                    "the kernel of {rank} joins thread {thread}, whose tasks its batch still holds"
                );
            }
            let purpose = || format!("its kernel waits to join thread {thread}");
            let is_idle = |state: &State| state.ranks[&id].threads[thread].queue.is_empty();
            self.block(state, (ticket, id), Some(timeout), purpose, is_idle)?
                .kernel(ticket)
                .unanswered
                .clear();
            Ok(())
        })
    }

    /// `HcommAcquireComm`, which waits while another kernel has the communicator.
    pub fn acquire_communicator(&self, name: &str) -> Result {
        self.in_kernel(|ticket| {
            let mut state = self.lock();
            let id = named(&state, ticket, name)?;
            state.kernel(ticket).ranks.insert(id);
            if state.kernel(ticket).acquired.contains(&id) {
                broken!(Deadlock, "a kernel acquires {} twice", state.ranks[&id]);
            }
            let purpose = || "a kernel waits for another to release the communicator".into();
            let is_free =
                |state: &State| !state.kernels.values().any(|other| other.acquired.contains(&id));
            self.block(state, (ticket, id), None, purpose, is_free)?
                .kernel(ticket)
                .acquired
                .insert(id);
            Ok(())
        })
    }

    /// `HcommReleaseComm`.
    pub fn release_communicator(&self, name: &str) -> Result {
        self.in_kernel(|ticket| {
            let mut state = self.lock();
            let id = named(&state, ticket, name)?;
            if !state.kernel(ticket).acquired.remove(&id) {
                broken!(
                    MissingAcquire,
                    "a kernel releases {}, which it has not acquired",
                    state.ranks[&id]
                );
            }
            if self.chip.needs_acquire_and_batch()
                && state.kernel(ticket).held.keys().any(|held| held.0 == id)
            {
                broken!(
                    BatchMode,
                    "a kernel releases {} before it ends its batch",
                    state.ranks[&id]
                );
            }
            self.progress.notify_all();
            Ok(())
        })
    }

    /// `HcommBatchModeStart`. The host's tasks are never held back.
    pub fn start_batch(&self, tag: &str) -> Result {
        self.in_kernel(|ticket| match self.lock().kernel(ticket).batch.replace(tag.into()) {
            Some(open) => broken!(BatchMode, "a kernel starts batch {tag:?} within batch {open:?}"),
            None => Ok(()),
        })
    }

    /// `HcommBatchModeEnd`.
    pub fn end_batch(&self, tag: &str) -> Result {
        self.in_kernel(|ticket| {
            let mut state = self.lock();
            if state.kernel(ticket).batch.take_if(|open| open == tag).is_none() {
                broken!(BatchMode, "a kernel ends batch {tag:?}, which it has not started");
            }
            for (thread, tasks) in std::mem::take(&mut state.kernel(ticket).held) {
                state.submit(thread, tasks);
            }
            self.work.notify_one();
            Ok(())
        })
    }

    /// Reports a call of a primitive that no kernel can use here.
    pub fn refuse(&self, primitive: &str) -> Result {
        let refuse = |_| broken!(MissingPrimitive, "{primitive} is not supported");
        self.in_kernel(refuse).and_then(|()| refuse(0))
    }

    /// Sets the seconds that a wait takes by default. 0 is for ever.
    pub fn set_wait_timeout(&self, seconds: u32) {
        self.lock().wait_timeout = seconds;
    }

    /// Sets the seconds that a kernel waits for room in a queue. 0 is for ever.
    pub fn set_queue_timeout(&self, seconds: u32) {
        self.lock().queue_timeout = seconds;
    }
}

/// The rank that the communicator called `name` has on a kernel's device.
fn named(state: &State, ticket: u64, name: &str) -> Result<RankId> {
    let device = state.kernels[&ticket].device;
    match state.ranks.values().find(|rank| rank.device == device && rank.name == name) {
        Some(rank) => Ok(rank.id),
        None => broken!(BadArgument, "device {device} has no communicator called {name:?}"),
    }
}

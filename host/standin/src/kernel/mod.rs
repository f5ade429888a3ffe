//! A kernel while it runs: what it has acquired, its batch, and the calls in which it blocks.
//!
//! Each launch has an OS thread of its own, so a kernel that blocks holds up only its stream.

mod queue;
mod sequence;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use oxccl_shared::Status;

use crate::machine::{Guard, State};
use crate::rank::Feed;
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
    /// The tasks that it has given each thread, counted only if queues are broken.
    given: BTreeMap<ThreadId, usize>,
    /// What each thread has recorded since it last waited, and so cannot know to have been taken.
    unanswered: BTreeMap<ThreadId, BTreeSet<Notify>>,
    /// The seconds for which it has asked to wait for room in a queue, or 0 for ever.
    queue_timeout: Option<u32>,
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
            rank.control.note_change(rank.number);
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
        concerned.fold(report, |report, rank| rank.control.fail(report))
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

    /// Blocks a kernel until `is_over`, or the communicator of `id` fails. A `timeout` is its
    /// seconds, and the status that it gives.
    fn block<'a>(
        &self,
        mut state: Guard<'a>,
        (ticket, id): (u64, RankId),
        timeout: Option<(u32, Status)>,
        purpose: impl Fn() -> String,
        is_over: impl Fn(&State) -> bool,
    ) -> Result<Guard<'a>> {
        if is_over(&state) {
            return Ok(state);
        }
        state.kernel(ticket).blocked = Some((id, purpose()));
        state.waiters += 1;
        self.work.notify_one();
        let (limit, status) = timeout
            .map_or((Duration::MAX, Status::Timeout), |(seconds, status)| {
                (Duration::from_secs(seconds.into()), status)
            });
        let is_blocked =
            |state: &mut State| !is_over(state) && state.ranks[&id].control.check().is_ok();
        let waited = self.progress.wait_timeout_while(state, limit, is_blocked);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiters -= 1;
        let outcome = match state.ranks[&id].control.check() {
            Ok(()) if !is_over(&state) => {
                Err(state.timeout(id, &purpose(), limit.as_secs()).with(status))
            }
            outcome => outcome,
        };
        state.kernel(ticket).blocked = None;
        let rank = &state.ranks[&id];
        rank.control.note_change(rank.number);
        outcome.map(|()| state)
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

    /// Sets the seconds that the calling kernel waits for room in a 950's queue. 0 is for ever.
    pub fn set_queue_timeout(&self, seconds: u32) {
        if let Some(ticket) = CURRENT.get() {
            self.lock().kernel(ticket).queue_timeout = Some(seconds);
        }
    }
}

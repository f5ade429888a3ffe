//! The record of a kernel while it runs: what it has acquired, its batch, and why it is blocked.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::machine::State;
use crate::rank::Feeder;
use crate::task::{Notify, Task};
use crate::{Mistake, RankId, Result, StreamId, Violation};

thread_local! {
    /// The ticket of the kernel that this thread runs.
    pub(crate) static CURRENT: Cell<Option<u64>> = const { Cell::new(None) };
}

pub(crate) type ThreadId = (RankId, usize);

#[derive(Debug, Default)]
pub(crate) struct RunningKernel {
    pub name: String,
    pub device: u32,
    pub stream: StreamId,
    /// The ranks that it has used, and those of them that it has acquired.
    pub ranks: BTreeSet<RankId>,
    pub acquired: BTreeSet<RankId>,
    /// The tag of its open batch, and the tasks that the batch holds back.
    pub batch: Option<String>,
    pub held: BTreeMap<ThreadId, Vec<Task>>,
    /// The tasks that it has given each thread, counted only under `Assumption::Queue`.
    pub given: BTreeMap<ThreadId, usize>,
    /// The notifies that each thread has recorded since it last waited. It cannot know that they
    /// have been cleared.
    pub unanswered: BTreeMap<ThreadId, BTreeSet<Notify>>,
    /// The seconds for which it has asked to wait for room in a queue, or 0 for ever.
    pub queue_timeout: Option<u32>,
    /// The rank whose tasks it waits for, and why.
    pub blocked: Option<(RankId, String)>,
    /// The first rule that it broke.
    pub broken: Option<Violation>,
}

impl State {
    pub fn kernel(&mut self, ticket: u64) -> &mut RunningKernel {
        self.kernels.get_mut(&ticket).expect("a kernel's record outlives its thread")
    }

    /// Submits what a kernel's batch holds for `thread`.
    pub fn submit_held(&mut self, ticket: u64, thread: ThreadId) {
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

    /// Fails the communicators of a kernel. If it has used none, this fails those with a thread on
    /// its stream, where the program has most likely queued a wait for it.
    pub fn fail_kernel(&self, ticket: u64, report: Violation) -> Violation {
        let Some(RunningKernel { ranks, stream, .. }) = self.kernels.get(&ticket) else {
            return report;
        };
        let concerned = self.ranks.values().filter(|rank| match ranks.is_empty() {
            true => rank.threads.iter().any(|thread| thread.feed == Feeder::Stream(*stream)),
            false => ranks.contains(&rank.id),
        });
        concerned.fold(report, |report, rank| rank.control.fail(report))
    }

    /// Says how the launch ended whose kernel has returned `status`.
    pub fn end_kernel(&mut self, ticket: u64, status: u32) -> Result {
        let kernel = &self.kernels[&ticket];
        let name = format!("kernel {:?} on device {}", kernel.name, kernel.device);
        let found = |rule: Mistake, how| Some(rule.report(format_args!("{name} returned {how}")));
        let report =
            kernel.broken.clone().or_else(|| match (&kernel.batch, kernel.acquired.first()) {
                _ if status != 0 => found(Mistake::FailedKernel, status.to_string()),
                (Some(tag), _) => found(Mistake::BatchMode, format!("with batch {tag:?} open")),
                (_, Some(id)) => {
                    found(Mistake::MissingRelease, format!("with {} acquired", self.ranks[id]))
                }
                _ => None,
            });
        let report = report.map(|report| self.fail_kernel(ticket, report));
        self.kernels.remove(&ticket);
        report.map_or(Ok(()), Err)
    }
}

impl RunningKernel {
    pub fn new(name: String, device: u32, stream: StreamId) -> Self {
        Self { name, device, stream, ..Self::default() }
    }
}

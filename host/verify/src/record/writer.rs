//! Appends tasks to one rank's program.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use oxccl_shared::limits::MAX_LANES;
use oxccl_shared::{Rank, Signature, Status};

use super::{MAX_TASKS, address};
use crate::finding::Checked;
use crate::task::{Feed, Lane, LoggedSignature, Move, RankTasks, Space, SpaceOffset, Task};
use crate::{Cluster, Finding, Rule, Step};

/// Tasks between two looks at the total of all ranks.
const BATCH: u64 = 1024;

#[derive(Debug)]
pub(super) struct Writer<'a> {
    pub rank: Rank,
    pub cluster: &'a Cluster,
    /// The rank's resource context.
    pub resources: &'a [u8],
    /// The number of the current call.
    pub call: u8,
    /// Why a task was not taken.
    complaint: Option<Box<Finding>>,
    /// What has been used of the log of signatures.
    signature_bytes: u64,
    /// On a CPU, for collectives and for messages: the peers that may owe a release.
    pub unsettled: [BTreeSet<Rank>; 2],
    program: RankTasks,
    /// By lane: the step that its next task belongs to, if not that of the main lane.
    steps: [Option<Step>; MAX_LANES as usize],
    tasks: u64,
    /// What this rank may have of [`MAX_TASKS`].
    share: u64,
    total: &'a AtomicU64,
}

impl<'a> Writer<'a> {
    /// `total` counts the tasks of all ranks.
    pub fn new(
        rank: Rank,
        cluster: &'a Cluster,
        resources: &'a [u8],
        total: &'a AtomicU64,
    ) -> Self {
        let size = cluster.size();
        Self {
            rank,
            cluster,
            resources,
            call: 0,
            complaint: None,
            signature_bytes: 0,
            unsettled: Default::default(),
            program: RankTasks::default(),
            steps: [None; _],
            tasks: 0,
            // A root may have a few tasks for each peer, beyond a generous share.
            share: 8 * MAX_TASKS / u64::from(size) + 64 * u64::from(size),
            total,
        }
    }

    /// Writes the tasks of `body` as call `number`.
    pub fn call(&mut self, number: u8, body: impl Fn(&mut Self) -> Result<(), Status>) -> Checked {
        self.call = number;
        let outcome = self.push(0, Task::Begin).and_then(|()| body(self)).and_then(|()| {
            self.steps.fill(None);
            self.push(0, Task::End)
        });
        outcome.map_err(|status| {
            let rank = self.rank;
            let why =
                format!("the kernel answered rank {rank}'s call {number} with status `{status}`");
            self.complaint.take().unwrap_or_else(|| Finding::new(Rule::Refused(status), why))
        })
    }

    /// The addresses of the current call's two memories.
    pub fn bases(&self) -> [u64; 2] {
        [0, 1].map(|memory| address(self.rank, Space::User { call: self.call, memory }))
    }

    pub fn finish(mut self) -> RankTasks {
        for lane in &mut self.program.lanes {
            lane.tasks.shrink_to_fit();
            lane.operands.shrink_to_fit();
        }
        self.program
    }

    /// Says that `lane`'s next tasks belong to `step`.
    pub fn enter(&mut self, lane: u32, step: Step) {
        if let Some(current) = self.steps.get_mut(lane as usize) {
            *current = Some(step);
        }
    }

    fn step(&self, lane: u32) -> Option<Step> {
        self.steps.get(lane as usize).copied().flatten().or(self.steps[0])
    }

    /// Stops the kernel, because it gave a task that cannot even be written down.
    #[cold]
    pub fn complain(&mut self, rule: Rule, lane: u32, action: String) -> Status {
        let (rank, call, step) = (self.rank, self.call.into(), self.step(lane));
        let mut finding =
            Finding::new(rule, "the kernel gave a task that its fabric cannot take".into());
        finding.culprits.push(crate::Culprit { rank, thread: lane, call, step, action });
        self.complaint = Some(finding);
        Status::Internal
    }

    fn lane(&mut self, lane: u32) -> Result<&mut Lane, Status> {
        if lane >= MAX_LANES {
            let action = "uses a thread that the rank lacks".into();
            return Err(self.complain(Rule::Unsupported, lane, action));
        }
        if self.program.lanes.len() <= lane as usize {
            self.program.lanes.resize_with(lane as usize + 1, Lane::default);
        }
        Ok(&mut self.program.lanes[lane as usize])
    }

    /// Lists `operands` for `lane`'s next task, and returns where they start.
    pub fn list(&mut self, lane: u32, operands: &[SpaceOffset]) -> Result<u32, Status> {
        let listed = &mut self.lane(lane)?.operands;
        listed.extend_from_slice(operands);
        Ok((listed.len() - operands.len()) as u32)
    }

    /// The first `sources` of `operands` are read, and the rest written.
    pub fn push_move(
        &mut self,
        lane: u32,
        operands: &[SpaceOffset],
        sources: usize,
        bytes: u64,
        rail: u8,
    ) -> Result<(), Status> {
        let (first, targets) = (self.list(lane, operands)?, (operands.len() - sources) as u16);
        self.push(lane, Task::Move(Move { bytes, first, sources: sources as u16, targets }, rail))
    }

    /// Adds `signatures` to the rank's log, and returns their address. With a `peer`, the one
    /// signature is what that peer's must equal.
    pub fn log(&mut self, signatures: impl Iterator<Item = Signature>, peer: Option<Rank>) -> u64 {
        let (start, log) = (self.signature_bytes, &mut self.program.signatures);
        for signature in signatures {
            let offset = self.signature_bytes;
            if offset == start || log.last().is_none_or(|last| last.signature != signature) {
                log.push(LoggedSignature { offset, call: self.call, signature, peer });
            }
            self.signature_bytes += size_of::<Signature>() as u64;
        }
        address(self.rank, Space::Signatures) + start
    }

    /// Notes that the main lane's last task may copy to an eager buffer for `reader`.
    pub fn pack(&mut self, reader: Rank) {
        let index = self.program.lanes[0].tasks.len() as u32 - 1;
        self.program.packs.insert(index, reader);
    }

    /// Has the kernel wait until `lane` is empty.
    pub fn join(&mut self, lane: u32) {
        self.program.feeds.push(Feed::Join { lane: lane as u8 });
    }

    pub fn push(&mut self, number: u32, task: Task) -> Result<(), Status> {
        let (call, step) = (usize::from(self.call), self.step(number));
        let lane = self.lane(number)?;
        let index = lane.tasks.len() as u32;
        if lane.calls.len() <= call {
            lane.calls.resize(call + 1, index);
        }
        if lane.steps.last().and_then(|&(_, step)| step) != step {
            lane.steps.push((index, step));
        }
        lane.tasks.push(task);
        match self.program.feeds.last_mut() {
            Some(Feed::Fill { lane, tasks }) if u32::from(*lane) == number => *tasks = index + 1,
            _ => self.program.feeds.push(Feed::Fill { lane: number as u8, tasks: index + 1 }),
        }
        self.tasks += 1;
        if self.tasks.is_multiple_of(BATCH) { self.count() } else { Ok(()) }
    }

    /// Stops the kernel, because the calls are past what a recording holds.
    #[cold]
    pub fn give_up(&mut self, message: String) -> Result<(), Status> {
        self.complaint = Some(Finding::new(Rule::Unverifiable, message));
        Err(Status::Unavailable)
    }

    #[cold]
    fn count(&mut self) -> Result<(), Status> {
        let Self { rank, share, .. } = *self;
        if self.total.fetch_add(BATCH, Relaxed) > MAX_TASKS {
            self.give_up(format!("the calls have more than {MAX_TASKS} tasks"))
        } else if self.tasks > share {
            self.give_up(format!(
                "rank {rank} has more than {share} tasks, and all ranks together may have {MAX_TASKS}"
            ))
        } else {
            Ok(())
        }
    }
}

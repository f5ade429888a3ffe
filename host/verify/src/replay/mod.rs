//! Runs a recording's waits and records, in whichever order its user picks the lanes.
//!
//! One order is enough. If the checks find that each notify is cleared before it is recorded again
//! whatever the order, then every order pairs the same waits with the same records, and either all
//! reach the end or none does.

mod bits;
mod headers;

use std::collections::VecDeque;

use bits::Bits;
use headers::Headers;

use crate::Rule;
use crate::finding::Checked;
use crate::record::{PerLane, Recording};
use crate::task::{Feed, Task, TaskId, Wire};

/// The stuck tasks that a deadlock lists.
const LISTED: usize = 6;

/// Neighbouring ranks run as far as they can before any others do, so that their state stays in
/// the cache. In a long ring that is many steps at a time, where taking turns would give two.
const BLOCK: usize = 32;

/// A task that has run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ran {
    pub at: TaskId,
    pub task: Task,
    /// The task of another lane that it waited for.
    pub cause: Option<TaskId>,
    /// The wait that last cleared its one-bit notify.
    pub cleared: Option<TaskId>,
}

/// Whether a task can run.
enum Readiness {
    Blocked,
    Runs { cause: Option<TaskId>, cleared: Option<TaskId> },
}

impl Readiness {
    const FREE: Self = Self::Runs { cause: None, cleared: None };
}

#[derive(Clone, Copy, Debug, Default)]
struct LanePosition {
    /// The next task, and its call.
    index: u32,
    call: u8,
    /// The tasks that the kernel has queued.
    queued: u32,
    /// Whether it is neither running nor on the list of those that can.
    is_parked: bool,
}

impl LanePosition {
    fn is_starved(self) -> bool {
        self.index == self.queued
    }
}

/// Each lane's progress, and the lanes that are worth a try.
#[derive(Debug)]
struct Lanes {
    cursors: PerLane<LanePosition>,
    /// The lanes to try in each block of ranks, and the blocks that have such lanes.
    awake: Vec<VecDeque<TaskId>>,
    blocks: VecDeque<usize>,
    /// The block that is running, which is not in `blocks`.
    current: usize,
}

impl Lanes {
    fn wake(&mut self, lane: TaskId) {
        if std::mem::take(&mut self.cursors[lane].is_parked) {
            let block = usize::from(lane.rank) / BLOCK;
            if self.awake[block].is_empty() && block != self.current {
                self.blocks.push_back(block);
            }
            self.awake[block].push_back(lane);
        }
    }

    fn next(&mut self) -> Option<TaskId> {
        if self.awake[self.current].is_empty() {
            self.current = self.blocks.pop_front()?;
        }
        self.awake[self.current].pop_front()
    }
}

#[derive(Debug)]
pub(crate) struct Replay<'a> {
    recording: &'a Recording,
    lanes: Lanes,
    /// By rank: the kernel's next feed.
    feeds: Vec<usize>,
    bits: Bits,
    /// By [plane](Recording::plane).
    headers: [Headers; 2],
}

impl<'a> Replay<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let cursors =
            recording.per_lane(LanePosition { is_parked: true, ..LanePosition::default() });
        let size = recording.programs.len();
        let awake = vec![VecDeque::new(); size.div_ceil(BLOCK)];
        let lanes = Lanes { cursors, awake, blocks: VecDeque::new(), current: 0 };
        let (bits, headers) = Default::default();
        let mut replay = Self { recording, lanes, feeds: vec![0; size], bits, headers };
        (0..size).for_each(|rank| replay.feed(rank as u16));
        replay
    }

    /// A lane that may be able to run. It is not offered again until [`step`](Self::step) has found
    /// it stuck.
    pub fn next_lane(&mut self) -> Option<TaskId> {
        self.lanes.next()
    }

    /// The next task of `lane`, if it has one.
    #[inline]
    pub fn peek(&self, lane: TaskId) -> Option<(TaskId, Task)> {
        let (LanePosition { index, mut call, .. }, tasks) =
            (self.lanes.cursors[lane], self.recording.lane(lane));
        while tasks.calls.get(usize::from(call) + 1).is_some_and(|&first| first <= index) {
            call += 1;
        }
        Some((TaskId { call, index, ..lane }, *tasks.tasks.get(index as usize)?))
    }

    /// Runs the next task of `lane`, if it can.
    #[inline]
    pub fn step(&mut self, lane: TaskId) -> Checked<Option<Ran>> {
        if self.lanes.cursors[lane].is_starved() {
            self.feed(lane.rank);
        }
        if let Some((at, task)) = self.peek(lane).filter(|_| !self.lanes.cursors[lane].is_starved())
            && let Readiness::Runs { cause, cleared } = self.turn(at, task)?
        {
            let cursor = &mut self.lanes.cursors[lane];
            (cursor.index, cursor.call) = (at.index + 1, at.call);
            return Ok(Some(Ran { at, task, cause, cleared }));
        }
        self.feed(lane.rank);
        // The feed cannot have helped this lane: it was either fed just now, or is waiting.
        self.lanes.cursors[lane].is_parked = true;
        Ok(None)
    }

    #[inline]
    fn turn(&mut self, at: TaskId, task: Task) -> Checked<Readiness> {
        let (recording, lanes) = (self.recording, &mut self.lanes);
        let headers = &mut self.headers[recording.plane(at)];
        let turn = match task {
            Task::Begin | Task::End | Task::Empty | Task::Move(..) => {
                return Ok(Readiness::FREE);
            }
            Task::Record(wire, index) => self.bits.record(recording, lanes, at, wire, index)?,
            Task::Wait(wire, index) => self.bits.wait(recording, at, wire, index)?,
            Task::Post { peer, notify, .. } => headers.post(recording, lanes, at, peer, notify),
            Task::Take { peer, .. } => headers.take(lanes, at, peer),
            Task::Free { peer } => headers.free(lanes, at, peer),
            Task::Reclaim { peer, bank } => headers.reclaim(at, peer, bank),
            // Only this wait may be for an earlier call.
            Task::Settle { peer, headers: count } => return Ok(headers.settle(at, peer, count)),
        };
        if let Readiness::Runs { cause: Some(cause), .. } = turn
            && cause.call != at.call
        {
            let message = "one call's notify ends another call's wait";
            return Err(recording.fail(Rule::LeftOver, message, &[cause, at]));
        }
        Ok(turn)
    }

    /// Has the kernel of `rank` queue tasks until one of its queues is full.
    fn feed(&mut self, rank: u16) {
        let (program, next) =
            (&self.recording.programs[usize::from(rank)], &mut self.feeds[usize::from(rank)]);
        let event = |lane| TaskId { rank, lane, ..TaskId::default() };
        while let Some(&feed) = program.feeds.get(*next) {
            let is_done = match feed {
                Feed::Fill { lane, tasks } => {
                    let cursor = &mut self.lanes.cursors[event(lane)];
                    let was_starved = cursor.is_starved();
                    cursor.queued =
                        tasks.min(cursor.index.saturating_add(self.recording.cluster.queue_depth));
                    let is_done = cursor.queued == tasks;
                    if was_starved {
                        self.lanes.wake(event(lane));
                    }
                    is_done
                }
                Feed::Join { lane } => self.lanes.cursors[event(lane)].is_starved(),
            };
            if !is_done {
                break;
            }
            *next += 1;
        }
    }

    /// Once no lane is left to try: checks that all tasks have run, and no notify is set.
    pub fn finish(&self) -> Checked {
        let recording = self.recording;
        let unfinished = recording.lanes().filter_map(|(lane, _)| Some(self.peek(lane)?.0));
        let (mut stuck, unqueued): (Vec<TaskId>, Vec<TaskId>) =
            unfinished.partition(|&at| at.index < self.lanes.cursors[at].queued);
        if !stuck.is_empty() {
            // The first to stop are the likeliest cause, and a wait for a peer says most.
            let is_local = |at| matches!(recording.task(at), Task::Wait(Wire::Lane(_), _));
            let step = |at: TaskId| recording.lane(at).step_of(at.index);
            stuck.sort_by_cached_key(|&at| (at.call, is_local(at), step(at)));
            let mut message = format!("{} of the threads wait for ever", stuck.len());
            if let Some(at) = unqueued.first() {
                message +=
                    &format!(", and the kernel of rank {} cannot queue its next task", at.rank);
            }
            stuck.truncate(LISTED);
            let listed =
                stuck.iter().flat_map(|&at| bits::unmatched(recording, at).into_iter().chain([at]));
            let culprits = Vec::from_iter(listed.take(LISTED));
            return Err(recording.fail(Rule::Deadlock, message, &culprits));
        }
        let set = self.bits.set().chain(self.headers.iter().flat_map(Headers::posted));
        match set.min_by_key(|at| (at.call, at.rank, at.lane, at.index)) {
            Some(at) => Err(recording.fail(Rule::LeftOver, "no wait clears this notify", &[at])),
            None => Ok(()),
        }
    }
}

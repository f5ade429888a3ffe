//! Whether one task runs before another, however the lanes interleave.
//!
//! A clock for each task would take a word for every lane of every rank. This keeps only the edges,
//! from each record to its wait. Nearly every pair in question is joined by a *short way*: through
//! its ranks' main lanes, and one of the last few notifies between those ranks. Any other pair gets
//! a search, so the answer is exact.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::record::{PerLane, Recording};
use crate::task::TaskId;

/// The notifies from one rank to another that the short way knows.
const RECENT: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Edge {
    /// The wait's place in its lane.
    index: u32,
    /// The number of edges that were made before this one.
    time: u32,
    record: TaskId,
}

#[derive(Clone, Debug, Default)]
struct LaneClock {
    waits: Vec<Edge>,
    /// For a side lane, the edges from the main lane and the edges to it. Each is an index in this
    /// lane, then an index in the main lane.
    forks: Vec<(u32, u32)>,
    joins: Vec<(u32, u32)>,
}

#[derive(Debug)]
pub(super) struct HappensBefore {
    lanes: PerLane<LaneClock>,
    /// By the two ranks: the last records and their waits, newest first.
    recent: FxHashMap<(u16, u16), [(TaskId, TaskId); RECENT]>,
    time: u32,
    /// By a move into a frame, or a posted write: the tasks that are known to follow its last byte.
    departures: FxHashMap<TaskId, SmallVec<[TaskId; 2]>>,
    /// The number of the last search to reach each lane, and the waits there that it has followed.
    reached: PerLane<(u32, usize)>,
    searches: u32,
}

impl HappensBefore {
    pub fn new(recording: &Recording) -> Self {
        let (lanes, reached) =
            (recording.per_lane(LaneClock::default()), recording.per_lane((0, 0)));
        Self {
            lanes,
            recent: FxHashMap::default(),
            time: 0,
            departures: FxHashMap::default(),
            reached,
            searches: 0,
        }
    }

    /// Notes that `wait` waited for `record`. Edges come in an order in which they could happen.
    pub fn add(&mut self, record: TaskId, wait: TaskId) {
        self.lanes[wait].waits.push(Edge { index: wait.index, time: self.time, record });
        self.time += 1;
        if record.rank != wait.rank {
            let recent =
                self.recent.entry((record.rank, wait.rank)).or_insert([(record, wait); RECENT]);
            *recent = [(record, wait), recent[0], recent[1], recent[2]];
        } else if record.lane == 0 {
            self.lanes[wait].forks.push((wait.index, record.index));
        } else if wait.lane == 0 {
            self.lanes[record].joins.push((record.index, wait.index));
        }
    }

    /// Notes that what `by` sent has left when `known` runs.
    pub fn depart(&mut self, by: TaskId, known: TaskId) {
        self.departures.entry(by).or_default().push(known);
    }

    /// Whether what `by` sent has left before `at`.
    pub fn has_departed(&mut self, by: TaskId, at: TaskId) -> bool {
        let known = self.departures.get(&by).cloned();
        known.into_iter().flatten().any(|known| self.precedes(known, at))
    }

    /// Whether `a` is `b`, or has ended before `b` starts. Both have run.
    #[inline]
    pub fn precedes(&mut self, a: TaskId, b: TaskId) -> bool {
        if a.shares_lane(b) {
            a.index <= b.index
        } else {
            self.is_close(a, b) || self.is_reachable(a, b)
        }
    }

    fn is_close(&self, a: TaskId, b: TaskId) -> bool {
        if a.rank == b.rank {
            return self.is_close_on_rank(a, b);
        }
        let mut recent = self.recent.get(&(a.rank, b.rank)).into_iter().flatten();
        recent.any(|&(record, wait)| {
            self.is_close_on_rank(a, record) && self.is_close_on_rank(wait, b)
        })
    }

    fn is_close_on_rank(&self, a: TaskId, b: TaskId) -> bool {
        if a.lane == b.lane {
            return a.index <= b.index;
        }
        let (joins, forks) = (&self.lanes[a].joins, &self.lanes[b].forks);
        // Joins are in the main lane's order, which need not be this lane's, so the one found is
        // tested again.
        let joined = || {
            joins
                .get(joins.partition_point(|join| join.0 < a.index))
                .filter(|join| join.0 >= a.index)
        };
        let forked = || forks[..forks.partition_point(|fork| fork.0 <= b.index)].last();
        let first_after = if a.lane == 0 { Some(a.index) } else { joined().map(|join| join.1) };
        let last_before = if b.lane == 0 { Some(b.index) } else { forked().map(|fork| fork.1) };
        first_after.zip(last_before).is_some_and(|(after, before)| after <= before)
    }

    #[inline(never)]
    fn is_reachable(&mut self, a: TaskId, b: TaskId) -> bool {
        // No edge from `a` on was made before the last one that `a` itself waited for.
        let waits = &self.lanes[a].waits;
        let floor = waits[..waits.partition_point(|edge| edge.index <= a.index)]
            .last()
            .map_or(0, |edge| edge.time);
        self.search(b, floor, |found| found.shares_lane(a) && a.index <= found.index)
    }

    /// Shows `is_goal` the records that precede `from`, nearest first, until it is satisfied. Edges
    /// made before `floor` are left out.
    pub fn search(
        &mut self,
        from: TaskId,
        floor: u32,
        mut is_goal: impl FnMut(TaskId) -> bool,
    ) -> bool {
        self.searches += 1;
        let mut frontier = std::collections::VecDeque::from([from]);
        while let Some(at) = frontier.pop_front() {
            let (waits, (search, followed)) = (&self.lanes[at].waits, &mut self.reached[at]);
            let end = waits.partition_point(|edge| edge.index <= at.index);
            let start = if std::mem::replace(search, self.searches) == self.searches {
                *followed
            } else {
                0
            };
            *followed = start.max(end);
            for edge in
                waits[start.min(end)..end].iter().rev().take_while(|edge| edge.time >= floor)
            {
                if is_goal(edge.record) {
                    return true;
                }
                frontier.push_back(edge.record);
            }
        }
        false
    }
}

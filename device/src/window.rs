//! Cuts a long collective into launches, none of which fills a thread's queue.
//!
//! An A2 or A3 fails a kernel that has waited a minute for room in a queue, as it would behind a
//! late peer. A launch starts only once the one before has finished, so it starts with empty
//! queues. Ranks need not agree on the cuts, since peers see the same tasks in the same order.

use core::task::Poll;

use oxccl_shared::chip::{LONGEST_TASK, QUEUE_DEPTH};
use oxccl_shared::limits::MAX_LANES;
use oxccl_shared::{Status, TaskIndex, Window};

use crate::executor::{Cursor, advance};
use crate::fabric::{DONE, Fabric, Lane, Move, Payload, Progress, Signal, Signing};
use crate::plan::Plan;

/// A launch ends at its first chance once a queue is this full. The other half is for what cannot
/// be cut: a reduction of many operands, and a side lane's tasks between its fork and its join.
const ENOUGH: u64 = QUEUE_DEPTH as u64 / 2;

/// Counts each lane's tasks, and is pending where a launch should end.
struct Gauge {
    main: u64,
    sides: [u64; MAX_LANES as usize],
    fullest_side: u64,
    is_forked: bool,
}

impl Gauge {
    const EMPTY: Self = Self { main: 0, sides: [0; _], fullest_side: 0, is_forked: false };

    fn add(&mut self, lane: Lane, count: u64) -> Progress {
        if self.main >= ENOUGH || (self.fullest_side >= ENOUGH && !self.is_forked) {
            return Poll::Pending;
        }
        if lane == 0 {
            self.main += count;
        } else {
            let tasks = self.sides.get_mut(lane as usize).ok_or(Status::Internal)?;
            *tasks += count;
            self.fullest_side = self.fullest_side.max(*tasks);
        }
        DONE
    }

    /// A launch has finished when its main lane has. The side lanes' queues are empty only once
    /// they are joined.
    fn end_launch(&mut self) {
        if self.is_forked { self.main = 0 } else { *self = Self::EMPTY }
    }
}

impl Fabric for Gauge {
    fn transfer(&mut self, lane: Lane, task: &Move<'_>) -> Progress {
        let passes = (task.sources.len() + task.targets.len() - 1) as u64;
        self.add(lane, passes * task.bytes.div_ceil(LONGEST_TASK))
    }

    fn record(&mut self, lane: Lane, _: Signal, _: Payload) -> Progress {
        self.add(lane, 1)
    }

    fn wait(&mut self, lane: Lane, _: Signal) -> Progress {
        self.add(lane, 1)
    }

    fn sign(&mut self, lane: Lane, _: Signing) -> Progress {
        self.add(lane, 1)
    }

    fn mark(&mut self, lane: Lane) -> Progress {
        self.add(lane, 1).map_ok(|()| self.is_forked = !self.is_forked)
    }
}

impl Plan<'_> {
    /// Calls `visit` with each launch of a call that is not a batch, and says whether the call
    /// would still be one launch if it had twice the tasks.
    pub fn windows(&self, mut visit: impl FnMut(Window)) -> Result<bool, Status> {
        let (mut cursor, mut start) = ([Cursor::default()], TaskIndex::default());
        let mut gauge = Gauge::EMPTY;
        while advance(self, &mut cursor, &mut gauge)?.is_pending() {
            let end = cursor[0].next_task();
            visit(Window { start: core::mem::replace(&mut start, end), end });
            gauge.end_launch();
        }
        visit(Window { start, end: TaskIndex::default() });
        Ok(start == TaskIndex::default() && 2 * gauge.main.max(gauge.fullest_side) < ENOUGH)
    }
}

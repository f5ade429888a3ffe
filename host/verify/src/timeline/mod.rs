//! Simulates how long a recording takes, and shows it.
//!
//! Each lane runs its tasks in turn. A notify takes its link's latency to arrive, a move takes its
//! bytes over the bandwidth, and moves that share a wire or a port queue for it.

mod gantt;
mod picture;
mod rows;
mod schedule;
mod trace;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use oxccl_device::costs::{self, Costs, Sharing};
use oxccl_device::fabric::SECOND_FABRIC;
use oxccl_shared::Rank;
use rustc_hash::FxHashMap;

use crate::record::PerLane;
use crate::replay::{Ran, Replay};
use crate::task::{Lane, Move, Space, Task, TaskId, Wire};
use crate::{Finding, Recording};

/// When each task of a recording ends, by simulation.
#[derive(Debug)]
pub struct Timeline<'a> {
    recording: &'a Recording,
    /// In seconds. A task starts when the one before it ends.
    ends: PerLane<Vec<f64>>,
    seconds: f64,
}

/// The part of a move that goes from one rank to another.
#[derive(Clone, Copy, Debug)]
struct Crossing {
    from: Rank,
    to: Rank,
    /// The kind of link: an index of [`Costs::links`], or [`SECOND_RAIL`].
    kind: usize,
}

const SECOND_RAIL: usize = 3;

impl Recording {
    fn kind(&self, a: Rank, b: Rank, rail: u8) -> usize {
        if rail == SECOND_FABRIC { SECOND_RAIL } else { self.cluster.distance(a, b) }
    }

    /// The parts of `task` that cross a link. Over TCP bytes cross as they are sent, and otherwise
    /// in the move that names a peer's memory.
    fn crossings<'a>(
        &'a self,
        lane: &'a Lane,
        rank: Rank,
        task: Move,
        rail: u8,
    ) -> impl Iterator<Item = Crossing> + 'a {
        let is_there =
            move |owner, area| area != Space::Announced || !self.cluster.is_tcp(rank, owner);
        let reads =
            lane.sources(task).iter().filter(move |source| is_there(source.owner, source.area));
        let pairs = reads
            .map(move |source| (source.owner, rank))
            .chain(lane.targets(task).iter().map(move |target| (rank, target.owner)));
        pairs.filter(|(from, to)| from != to).map(move |(from, to)| Crossing {
            from,
            to,
            kind: self.kind(from, to, rail),
        })
    }

    fn link_name(&self, kind: usize) -> String {
        let link = self.cluster.medium_at(kind.min(2), (kind == SECOND_RAIL).into());
        let place = match (self.cluster.chip(), kind) {
            (None, 0) => "in a host",
            (None, 1) => "between hosts",
            (_, 0) => "in a module",
            (_, 1) => "between modules",
            (_, 2) => "between super-pods",
            _ => "as second rail",
        };
        format!("{link} {place}")
    }
}

struct Simulation<'a> {
    recording: &'a Recording,
    costs: &'a Costs,
    ends: PerLane<Vec<f64>>,
    /// When each wire or port is next free: by kind of link, then sender and receiver, of which a
    /// port has one.
    free: FxHashMap<(usize, Option<Rank>, Option<Rank>), f64>,
}

impl Simulation<'_> {
    fn now(&self, lane: TaskId) -> f64 {
        self.ends[lane].last().copied().unwrap_or(0.0)
    }

    fn link(&self, a: Rank, b: Rank, rail: u8) -> costs::Link {
        self.costs.links[self.recording.kind(a, b, rail).min(2)]
    }

    fn run(&mut self, Ran { at, task, cause, .. }: Ran) {
        let (start, rank) = (self.now(at), at.rank());
        let arrival = |flight: f64| {
            cause.map_or(start, |cause| start.max(self.ends[cause][cause.index as usize] + flight))
        };
        let flight =
            |peer, rail| self.link(rank, peer, rail).latency - self.link(rank, peer, rail).message;
        let is_tcp = |peer| self.recording.cluster.is_tcp(rank, peer);
        let end = match task {
            Task::Move(task, rail) => self.transfer(at, task, rail, start),
            // A frame has left when its move has ended, and no release comes back.
            Task::Free { peer } | Task::Reclaim { peer, .. } if is_tcp(peer) => start,
            Task::Record(Wire::Channel { peer, rail }, _) => {
                start + self.link(rank, peer, rail).message
            }
            Task::Post { peer, .. } | Task::Free { peer } => {
                start + self.link(rank, peer, 0).message
            }
            Task::Wait(Wire::Channel { peer, rail }, _) => arrival(flight(peer, rail).max(0.0)),
            Task::Take { peer, .. } | Task::Reclaim { peer, .. } | Task::Settle { peer, .. } => {
                arrival(flight(peer, 0).max(0.0))
            }
            _ => arrival(0.0),
        };
        self.ends[at].push(end);
    }

    /// When a move that starts at `start` ends.
    fn transfer(&mut self, at: TaskId, task: Move, rail: u8, start: f64) -> f64 {
        let (recording, bytes) = (self.recording, task.bytes as f64);
        let mut end = start
            + (bytes / self.costs.copy)
                .max(bytes * f64::from(task.sources - 1) / self.costs.reduce);
        for Crossing { from, to, kind } in
            recording.crossings(recording.lane(at), at.rank(), task, rail)
        {
            let link = self.costs.links[kind.min(2)];
            let module = |rank: Rank| Some(recording.cluster.sites[rank as usize].module);
            let resources: &[_] = match link.sharing {
                Sharing::Pair => &[(kind, Some(from), Some(to))],
                Sharing::Rank => &[(kind, Some(from), None), (kind, None, Some(to))],
                // Where modules share a NIC, the cluster lists them as one.
                Sharing::Server => &[(kind, module(from), None), (kind, None, module(to))],
            };
            for &resource in resources {
                let free = self.free.entry(resource).or_default();
                *free = free.max(start) + bytes / link.bandwidth;
                end = end.max(*free);
            }
        }
        end
    }
}

impl<'a> Timeline<'a> {
    /// Simulates `recording`, with all ranks starting at once.
    ///
    /// # Errors
    ///
    /// If its waits and records do not pair up. It is not otherwise [checked](Recording::check).
    pub fn new(recording: &'a Recording, costs: &Costs) -> Result<Self, Box<Finding>> {
        let mut simulation = Simulation {
            recording,
            costs,
            ends: recording.per_lane(Vec::new()),
            free: FxHashMap::default(),
        };
        let (mut replay, mut moves) = (Replay::new(recording), BinaryHeap::new());
        // Moves get their links in the order of their starts. All other tasks can run ahead.
        while let Some((lane, mut has_turn)) = (replay.next_lane().map(|lane| (lane, false)))
            .or_else(|| moves.pop().map(|Reverse((_, lane))| (lane, true)))
        {
            loop {
                if !std::mem::take(&mut has_turn)
                    && matches!(replay.peek(lane), Some((_, Task::Move(..))))
                {
                    // The bits of times, which are not negative, sort as the times do.
                    break moves.push(Reverse((simulation.now(lane).to_bits(), lane)));
                }
                let Some(ran) = replay.step(lane)? else { break };
                simulation.run(ran);
            }
        }
        replay.finish()?;
        let seconds = recording.lanes().map(|(lane, _)| simulation.now(lane)).fold(0.0, f64::max);
        Ok(Self { recording, ends: simulation.ends, seconds })
    }

    /// When the last task ends.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Each task of `rank`, lane by lane, with when it starts and ends.
    fn tasks(&self, rank: Rank) -> impl Iterator<Item = (TaskId, Task, [f64; 2])> {
        let lanes = (0..).zip(&self.recording.programs[rank as usize].lanes);
        lanes.flat_map(move |(number, lane)| {
            let first = TaskId { rank: rank as u16, lane: number, ..TaskId::default() };
            let calls = (0..lane.calls.len() as u8).flat_map(move |call| {
                lane.tasks_of(call).map(move |index| TaskId { call, index, ..first })
            });
            calls.map(move |at| {
                let (ends, index) = (&self.ends[at], at.index as usize);
                (at, lane.tasks[index], [ends[..index].last().copied().unwrap_or(0.0), ends[index]])
            })
        })
    }
}

//! The rules of a channel that has one ring of requests: UB and RoCE.
//!
//! A transfer or record enters the ring when the kernel makes the call, and its thread's task only
//! rings a doorbell. That releases every earlier request, whichever thread made it.

use std::collections::VecDeque;

use oxccl_shared::Rank;
use oxccl_shared::chip::{Abilities, Release};
use oxccl_shared::rules::{self, Restriction};
use rustc_hash::FxHashMap;

use super::Checker;
use crate::Finding;
use crate::cluster::Medium;
use crate::finding::Checked;
use crate::record::{PerLane, Recording};
use crate::task::{Feed, Task, TaskId, Wire};

/// A rank's end of a channel: the rank, its peer and the rail.
type End = (Rank, Rank, u8);

#[derive(Debug)]
pub(super) struct Rings {
    /// The index of each request that follows another lane's request in its ring, with that earlier
    /// request.
    handovers: PerLane<VecDeque<(u32, TaskId)>>,
    /// Writes that have been posted, and that no record has followed yet.
    unannounced: FxHashMap<End, Vec<TaskId>>,
    /// By a record that has not been waited for: the writes that it follows.
    announced: FxHashMap<TaskId, Vec<TaskId>>,
}

impl Recording {
    /// The channel whose ring the task at `at` enters, and what it can do.
    pub(super) fn ring_of(&self, at: TaskId) -> Option<(End, Abilities)> {
        let (lane, rank) = (self.lane(at), at.rank());
        let (peer, rail) = match self.task(at) {
            Task::Record(Wire::Channel { peer, rail }, _) => (peer, rail),
            Task::Move(task, rail) => {
                let mut operands = lane.sources(task).iter().chain(lane.targets(task));
                (operands.find(|operand| operand.owner != rank)?.owner, rail)
            }
            _ => return None,
        };
        match self.cluster.medium(rank, peer, rail) {
            Medium::Hcomm(_, can) if can.contains(Abilities::RING) => {
                Some(((rank, peer, rail), can))
            }
            _ => None,
        }
    }

    /// The tasks of `rank`, in the order in which its kernels queue them.
    fn queued(&self, rank: u16) -> impl Iterator<Item = TaskId> {
        let program = &self.programs[usize::from(rank)];
        let mut filled = vec![0; program.lanes.len()];
        program.feeds.iter().flat_map(move |&feed| {
            let (lane, indices) = match feed {
                Feed::Fill { lane, tasks } => {
                    (lane, std::mem::replace(&mut filled[usize::from(lane)], tasks)..tasks)
                }
                Feed::Join { lane } => (lane, 0..0),
            };
            indices.map(move |index| TaskId { rank, lane, index, call: 0 })
        })
    }

    /// Blames two requests of one ring, whose events need not name their calls.
    fn out_of_order(&self, broken: Restriction, requests: [TaskId; 2]) -> Box<Finding> {
        let requests = requests.map(|at| TaskId { call: self.lane(at).call_of(at.index), ..at });
        self.fail(broken.into(), broken.to_string(), &requests)
    }
}

impl Rings {
    /// Follows each ring's requests, and checks that a record can follow the transfers before it.
    pub fn new(recording: &Recording) -> Checked<Self> {
        let mut handovers = recording.per_lane(VecDeque::new());
        let ranks = if recording.cluster.chip().is_some() { recording.programs.len() } else { 0 };
        for rank in 0..ranks as u16 {
            let mut latest = FxHashMap::<End, TaskId>::default();
            for at in recording.queued(rank) {
                let Some((end, abilities)) = recording.ring_of(at) else { continue };
                let Some(before) = latest.insert(end, at) else { continue };
                if let (Task::Move(..), Task::Record(_, index)) =
                    (recording.task(before), recording.task(at))
                    // The oldest release promises the least.
                    && let Err(broken) = rules::check_fence(Release::V9_0, abilities, index)
                {
                    return Err(recording.out_of_order(broken, [before, at]));
                }
                if !before.shares_lane(at) {
                    handovers[at].push_back((at.index, before));
                }
            }
        }
        Ok(Self { handovers, unannounced: FxHashMap::default(), announced: FxHashMap::default() })
    }
}

impl Checker<'_> {
    /// Checks that the task at `at` releases no other thread's request, and says whether it is a
    /// write that is only posted.
    pub(super) fn ring(&mut self, at: TaskId, task: Task) -> Checked<bool> {
        let Some((end, abilities)) = self.recording.ring_of(at) else { return Ok(false) };
        let handover = self.rings.handovers[at].pop_front_if(|next| next.0 == at.index);
        if let Some((_, before)) = handover.filter(|&(_, before)| !self.order.precedes(before, at))
        {
            return Err(self.recording.out_of_order(Restriction::SharedRing, [before, at]));
        }
        if abilities.contains(Abilities::COMPLETES) {
            return Ok(false);
        }
        if let Task::Move(..) = task {
            self.rings.unannounced.entry(end).or_default().push(at);
            return Ok(true);
        }
        self.rings.announced.extend(self.rings.unannounced.remove(&end).map(|writes| (at, writes)));
        Ok(false)
    }

    /// Notes that the writes which `record` followed have ended when the peer's `wait` has.
    pub(super) fn land(&mut self, record: TaskId, wait: TaskId) {
        for write in self.rings.announced.remove(&record).into_iter().flatten() {
            self.order.depart(write, wait);
        }
    }
}

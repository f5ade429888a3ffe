//! Makes the choices that a CPU's runtime makes as it runs, by the runtime's own bookkeeping.
//!
//! Whether a copy goes to an eager buffer, and which releases a sender waits for, depend on the
//! headers that its peer has sent. They do not depend on timing, so any order of the tasks will do
//! to find them. Afterwards every task names its memory, and every wait its header.

use std::collections::VecDeque;

use oxccl_device::fabric::Notify;
use oxccl_plan::Staging;
use oxccl_plan::reuse::{EagerPool, Reference, Unreleased};
use oxccl_shared::Rank;
use rustc_hash::FxHashMap;

use super::Recording;
use crate::task::{Contents, RankTasks, Space, SpaceOffset, Task, TaskId};

/// One rank's end of a channel in shared memory.
struct End {
    posted: u32,
    unreleased: Unreleased,
    eager: EagerPool<u8>,
    /// For each header that has come and not been taken, the eager buffer that it brings.
    inbox: VecDeque<Option<u8>>,
}

/// By rank, peer and [plane](Recording::plane).
#[derive(Default)]
struct Ends(FxHashMap<(Rank, Rank, usize), End>);

impl Ends {
    fn get(&mut self, rank: Rank, peer: Rank, plane: usize) -> &mut End {
        self.0.entry((rank, peer, plane)).or_insert_with(|| End {
            posted: 0,
            unreleased: Unreleased::default(),
            eager: EagerPool::new(rank, peer, |number| number),
            inbox: VecDeque::new(),
        })
    }
}

impl Recording {
    /// Resolves the tasks of every rank, up to any wait that never ends.
    pub(super) fn resolve_reuse(&mut self) {
        let (mut ends, mut has_moved) = (Ends::default(), true);
        let mut next = Vec::from_iter(self.lanes().map(|(first, _)| first));
        while std::mem::take(&mut has_moved) {
            for at in &mut next {
                while self.resolve(&mut ends, *at).is_some() {
                    (at.index, has_moved) = (at.index + 1, true);
                }
            }
        }
    }

    /// Resolves the task at `at`, unless there is none or it must wait for a header.
    fn resolve(&mut self, ends: &mut Ends, at: TaskId) -> Option<()> {
        let plane = self.plane(TaskId { call: self.lane(at).call_of(at.index), ..at });
        let (rank, RankTasks { lanes, packs, .. }) =
            (at.rank(), &mut self.programs[usize::from(at.rank)]);
        let lane = &mut lanes[0];
        let task = lane.tasks.get_mut(at.index as usize)?;
        let peer = match *task {
            Task::Post { peer, .. } | Task::Take { peer, .. } | Task::Free { peer } => Some(peer),
            Task::Reclaim { peer, .. } | Task::Settle { peer, .. } => Some(peer),
            _ => packs.get(&at.index).copied(),
        };
        let is_near = |&peer: &Rank| !self.cluster.is_tcp(rank, peer);
        let Some(peer) = peer.filter(is_near) else { return Some(()) };
        let end = ends.get(rank, peer, plane);
        let eager = |number| SpaceOffset {
            owner: rank,
            area: Space::Eager { peer: peer as u16, number },
            offset: 0,
        };
        match *task {
            Task::Move(copy, _) => {
                if let Some(&mut number) = end.eager.open() {
                    lane.operands[copy.first as usize + 1] = eager(number);
                }
            }
            Task::Post { notify, contents, .. } => {
                let (mut reference, mut sent) = (Reference::StagingSlot, None);
                if let Contents::At { operand } = contents {
                    let operand = &mut lane.operands[operand as usize];
                    if operand.area != Space::Staging {
                        reference = Reference::CallerBuffer;
                    } else if let Some(number) = end.eager.outgoing.take() {
                        (reference, sent, *operand) =
                            (Reference::Nothing, Some(number), eager(number));
                    }
                }
                let bank = match notify {
                    Notify::Offer(bank) | Notify::Reply(bank) => Some(bank as u8),
                    _ => None,
                };
                end.posted += 1;
                end.unreleased.post(end.posted, bank, reference);
                ends.get(peer, rank, plane).inbox.push_back(sent);
            }
            Task::Take { .. } => end.eager.incoming = end.inbox.pop_front()?.or(end.eager.incoming),
            Task::Free { .. } => end.eager.keep(),
            Task::Reclaim { bank, .. } if end.unreleased.reclaim(bank).is_none() => {
                *task = Task::Empty
            }
            Task::Settle { .. } => {
                // A post waits for room in the ring, so older headers are known to be free.
                let known = end.posted.saturating_sub(Staging::RING_SLOTS);
                *task = match end.unreleased.owed.take().unwrap_or(0).max(known) {
                    0 => Task::Empty,
                    headers => Task::Settle { peer, headers },
                };
            }
            _ => {}
        }
        Some(())
    }
}

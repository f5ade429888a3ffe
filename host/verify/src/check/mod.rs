//! Checks a recording: one pass over its tasks, in an order in which they could run.

mod calls;
mod limits;
mod memory;
mod moves;
mod offers;
mod order;
mod rings;
mod signatures;
mod sorted;
mod symbol;

use memory::Cells;
use offers::Offers;
use order::HappensBefore;
use oxccl_shared::Rank;
use rings::Rings;
use rustc_hash::FxHashMap;
use symbol::{SymbolicRun, Symbols};

use crate::finding::Checked;
use crate::record::Recording;
use crate::replay::{Ran, Replay};
use crate::task::{Task, Wire};
use crate::{Finding, Rule};

impl Recording {
    /// Checks every [`Rule`], for every way in which the tasks can interleave.
    ///
    /// # Errors
    ///
    /// The first rule found broken.
    pub fn check(&self) -> Result<(), Box<Finding>> {
        limits::check(self)?;
        let (mut replay, mut checker) = (Replay::new(self), Checker::new(self)?);
        while let Some(lane) = replay.next_lane() {
            while let Some(ran) = replay.step(lane)? {
                checker.run(ran)?;
            }
        }
        replay.finish()?;
        signatures::check_connected(self)
    }
}

/// The shadows of one rank's memory.
#[derive(Debug)]
struct Memories {
    /// By [plane](Recording::plane).
    staging: [Cells; 2],
    mailbox: Cells,
    signatures: Cells,
    /// The call that has begun and not ended, and its two memories.
    user: Option<(u8, [Cells; 2])>,
}

#[derive(Debug)]
struct Checker<'a> {
    recording: &'a Recording,
    order: HappensBefore,
    symbols: Symbols,
    /// By rank.
    memories: Vec<Memories>,
    /// By the lower rank, the higher, the plane and the number.
    eager: FxHashMap<(Rank, Rank, usize, u8), Cells>,
    offers: Offers,
    rings: Rings,
    /// By call: the first all-reduce result that was seen, which every rank's must equal.
    results: Vec<Option<calls::Witness>>,
    /// Room for the contents of a move's operands.
    scratch: [Vec<SymbolicRun>; 3],
}

impl<'a> Checker<'a> {
    fn new(recording: &'a Recording) -> Checked<Self> {
        let cluster = &recording.cluster;
        // A CPU has a third bank beyond its `staging_bytes`. The recorder has already checked that
        // each of its tasks stays within one bank.
        let staging_bytes = cluster.staging_bytes * if cluster.chip().is_some() { 1 } else { 2 };
        let memories = |rank| Memories {
            staging: [(); 2].map(|()| Cells::new(staging_bytes, None)),
            mailbox: Cells::new(cluster.mailbox_bytes(), None),
            signatures: signatures::log(rank),
            user: None,
        };
        Ok(Self {
            recording,
            order: HappensBefore::new(recording),
            symbols: Symbols::new(cluster.size()),
            memories: (0..cluster.size()).map(memories).collect(),
            eager: FxHashMap::default(),
            offers: Offers::default(),
            rings: Rings::new(recording)?,
            results: recording.calls.iter().map(|_| None).collect(),
            scratch: Default::default(),
        })
    }

    fn run(&mut self, Ran { at, task, cause, cleared }: Ran) -> Checked {
        // This comes before the task's own edge is added: a wait must follow the notify's last
        // clearing even without the record that it takes.
        if let Some(cleared) = cleared.filter(|&cleared| !self.order.precedes(cleared, at)) {
            let message =
                "nothing makes the first of these clear its notify before the second uses it";
            return Err(self.recording.fail(Rule::DoubleRecord, message, &[cleared, at]));
        }
        match task {
            Task::Reclaim { peer, bank } if self.recording.cluster.is_tcp(at.rank(), peer) => {
                self.reclaim_frames(at, peer, bank);
            }
            _ => cause.into_iter().for_each(|cause| self.order.add(cause, at)),
        }
        let is_card = self.recording.cluster.chip().is_some();
        let is_posted = is_card && self.ring(at, task)?;
        if is_card && matches!(task, Task::Begin | Task::End) {
            self.share_staging(at)?;
        }
        match task {
            Task::Begin => self.begin(at),
            Task::End => self.end(at).and_then(|()| self.compare_signatures(at)),
            Task::Move(task, _) => self.transfer(at, task, is_posted),
            Task::Wait(Wire::Channel { .. }, _) => {
                cause.into_iter().for_each(|record| self.land(record, at));
                Ok(())
            }
            Task::Post { peer, notify, contents, .. } => self.post(at, peer, notify, contents),
            Task::Take { peer, .. } => cause.map_or(Ok(()), |post| self.take(at, peer, post)),
            Task::Free { peer } => self.free(at, peer),
            _ => Ok(()),
        }
    }
}

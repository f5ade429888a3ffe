//! Acquiring threads, and finding staging buffers.

use std::collections::BTreeSet;
use std::ops::Range;

use oxccl_shared::chip::{Chip, Release};
use strum::FromRepr;

use crate::rank::{Feeder, HandleKind, Rank, Thread};
use crate::report::broken;
use crate::{Card, Machine, RankId, Result, StreamId};

/// Who uses a resource: HCOMM's `CommEngine`, as far as the stand-in has it.
#[derive(Clone, Copy, Debug, Eq, FromRepr, Ord, PartialEq, PartialOrd)]
#[repr(u32)]
pub enum EngineKind {
    /// The host.
    Cpu = 0,
    /// The host, through the task scheduler.
    CpuTs = 1,
    /// A kernel.
    Aicpu = 2,
    /// A kernel, through the task scheduler.
    AicpuTs = 3,
}

impl EngineKind {
    /// Whether it is one of the host's two.
    pub fn is_host(self) -> bool {
        matches!(self, Self::Cpu | Self::CpuTs)
    }
}

impl Rank {
    /// A thread of `feed` for each entry of `notifies`, with at least that many notifies. If
    /// `reuses`, the rank's existing threads of that feed are taken before new ones are made.
    fn provide(
        &mut self,
        card: &Card,
        feed: Feeder,
        notifies: &[u32],
        reuses: bool,
    ) -> Result<Vec<u64>> {
        let (count, limits) = (self.threads.len(), card.chip.thread_limits(card.release));
        // Earlier releases give a thread fewer notifies than were asked for, and say nothing.
        if card.release >= Release::V9_1 && notifies.iter().any(|&it| it > limits.notifies) {
            broken!(NoResource as Memory, "a thread has at most {} notifies", limits.notifies);
        }
        let old = (0..count).filter(|&thread| reuses && self.threads[thread].pool == feed);
        let chosen: Vec<_> = old.chain(count..).zip(notifies.iter().copied()).collect();

        let mut after: Vec<_> = self.threads.iter().map(|thread| thread.notifies).collect();
        for &(thread, notifies) in &chosen {
            after.resize(after.len().max(thread + 1), 0);
            after[thread] = after[thread].max(notifies.min(limits.notifies));
        }
        if after.len() > limits.threads as usize {
            broken!(NoResource, "{self} would have {} threads, of {}", after.len(), limits.threads);
        }
        let (total, most) = (after.iter().sum::<u32>(), limits.all_notifies);
        if total > most {
            broken!(NoResource, "the threads of {self} would have {total} notifies, of {most}");
        }

        self.threads.resize_with(after.len(), || Thread {
            pool: feed,
            feed,
            notifies: 0,
            set: BTreeSet::new(),
            queue: Default::default(),
            blocked_since: None,
            rest: 0,
        });
        self.threads.iter_mut().zip(after).for_each(|(thread, count)| thread.notifies = count);
        Ok(chosen.iter().map(|&(thread, _)| self.handle(HandleKind::Thread, thread)).collect())
    }
}

impl Machine {
    /// Runs an acquisition, and counts it.
    pub(crate) fn acquire<T>(
        &self,
        id: RankId,
        body: impl FnOnce(&mut Rank) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.lock();
        state.counts.acquisitions += 1;
        self.work.notify_one();
        body(state.rank(id)?)
    }

    /// A thread for each of these numbers of notifies.
    pub fn acquire_threads(
        &self,
        id: RankId,
        engine: EngineKind,
        notifies: &[u32],
    ) -> Result<Vec<u64>> {
        let feed = if engine.is_host() { Feeder::Host } else { Feeder::Kernel };
        let reuses = self.card.chip.reuses_threads(self.card.release);
        self.acquire(id, |rank| rank.provide(&self.card, feed, notifies, reuses))
    }

    /// The thread whose tasks run in the order of `stream`.
    pub fn acquire_stream_thread(
        &self,
        id: RankId,
        stream: StreamId,
        notifies: u32,
    ) -> Result<u64> {
        self.acquire(id, |rank| {
            Ok(rank.provide(&self.card, Feeder::Stream(stream), &[notifies], true)?[0])
        })
    }

    /// The handles by which `engine` can record to `threads`.
    pub fn export_threads(
        &self,
        id: RankId,
        threads: &[u64],
        engine: EngineKind,
    ) -> Result<Vec<u64>> {
        let mut state = self.lock();
        let rank = state.rank(id)?;
        let export = |&handle: &u64| {
            let thread = rank.thread(handle)?;
            let is_foreign = (rank.threads[thread].feed == Feeder::Kernel) == engine.is_host();
            Ok(if is_foreign { rank.handle(HandleKind::Exported, thread) } else { handle })
        };
        threads.iter().map(export).collect()
    }

    /// The stream of a host's thread, which `new` makes if the thread has none. Only a 950 has this.
    pub fn stream_of<E>(
        &self,
        id: RankId,
        handle: u64,
        new: impl FnOnce() -> std::result::Result<StreamId, E>,
    ) -> Result<std::result::Result<StreamId, E>> {
        let mut state = self.lock();
        let (rank, chip) = (state.rank(id)?, self.card.chip);
        let thread = rank.thread(handle)?;
        let stream = match rank.threads[thread].feed {
            _ if chip != Chip::Ascend950 => {
                broken!(MissingPrimitive, "{chip} tells no thread's stream")
            }
            Feeder::Kernel => broken!(BadArgument, "thread {thread} of {rank} is a kernel's"),
            Feeder::Host => new(),
            Feeder::Stream(stream) => Ok(stream),
        };
        Ok(stream.inspect(|&stream| rank.threads[thread].feed = Feeder::Stream(stream)))
    }

    /// The addresses of a rank's staging buffer, or with `channel`, of its peer's.
    pub fn staging(&self, id: RankId, channel: Option<u64>) -> Result<Range<usize>> {
        let mut state = self.lock();
        let rank = state.rank(id)?;
        let start = match channel {
            Some(handle) => Rank::remote_address(rank.channel(handle)?),
            None => rank.control.staging(rank.number),
        };
        Ok(start..start + rank.control.staging_bytes)
    }
}

//! Acquiring threads and channels.

use std::collections::BTreeSet;
use std::ops::Range;

use oxccl_shared::chip::{self, Chip, Protocol};
use strum::FromRepr;

use crate::rank::{Channel, Feed, Kind, Rank, Thread};
use crate::report::broken;
use crate::{Machine, RankId, Result, StreamId};

/// Who uses a resource: HCOMM's `CommEngine`, as far as the stand-in has it.
#[derive(Clone, Copy, Debug, Eq, FromRepr, Ord, PartialEq, PartialOrd)]
#[repr(u32)]
pub enum Engine {
    /// The host.
    Cpu = 0,
    /// The host, through the task scheduler.
    CpuTs = 1,
    /// A kernel.
    Aicpu = 2,
    /// A kernel, through the task scheduler.
    AicpuTs = 3,
}

impl Engine {
    /// Whether it is one of the host's two.
    pub fn is_host(self) -> bool {
        matches!(self, Self::Cpu | Self::CpuTs)
    }
}

/// One channel to acquire.
#[derive(Clone, Copy, Debug)]
pub struct ChannelRequest {
    /// The rank at its far end.
    pub peer: oxccl_shared::Rank,
    /// What it runs over.
    pub protocol: Protocol,
    /// Notifies at this end.
    pub notifies: u32,
}

impl Rank {
    /// Gives the threads of `feed` these numbers of notifies, or more. They are the first ones if
    /// `reuses`, and otherwise new.
    fn provide(&mut self, feed: Feed, notifies: &[u32], reuses: bool) -> Result<Vec<u64>> {
        let count = self.threads.len();
        let old = (0..count).filter(|&thread| reuses && self.threads[thread].feed == feed);
        let chosen: Vec<_> = old.chain(count..).zip(notifies.iter().copied()).collect();

        let mut after: Vec<_> = self.threads.iter().map(|thread| thread.notifies).collect();
        for &(thread, notifies) in &chosen {
            after.resize(after.len().max(thread + 1), 0);
            after[thread] = after[thread].max(notifies);
        }
        if after.iter().any(|&notifies| notifies > chip::THREAD_NOTIFIES) {
            broken!(BadArgument, "a thread has at most {} notifies", chip::THREAD_NOTIFIES);
        }
        if after.len() > chip::THREADS as usize {
            broken!(NoResource, "{self} would have {} threads, of {}", after.len(), chip::THREADS);
        }
        let (total, most) = (after.iter().sum::<u32>(), chip::COMMUNICATOR_NOTIFIES);
        if total > most {
            broken!(NoResource, "the threads of {self} would have {total} notifies, of {most}");
        }

        self.threads.resize_with(after.len(), || Thread {
            feed,
            notifies: 0,
            set: BTreeSet::new(),
            queue: Default::default(),
            blocked_since: None,
            rest: 0,
        });
        self.threads.iter_mut().zip(after).for_each(|(thread, count)| thread.notifies = count);
        Ok(chosen.iter().map(|&(thread, _)| self.handle(Kind::Thread, thread)).collect())
    }

    fn connect(&mut self, chip: Chip, is_hosts: bool, request: ChannelRequest) -> Result<u64> {
        let ChannelRequest { peer, protocol, notifies } = request;
        if peer >= self.board.size || peer == self.number {
            broken!(BadArgument, "{self} can have no channel with rank {peer}");
        }
        let Some(abilities) = chip.channel(protocol) else {
            broken!(BadArgument, "{chip} has no channels over {protocol}");
        };
        if !self.graph.joins(self.number, peer, protocol) {
            broken!(BadArgument, "{self} has no {protocol} link with rank {peer}");
        }
        if notifies > chip::CHANNEL_NOTIFIES {
            broken!(BadArgument, "a channel has at most {} notifies", chip::CHANNEL_NOTIFIES);
        }
        let key = (peer, protocol, is_hosts);
        let known =
            self.channels.iter().position(|old| (old.peer, old.protocol, old.is_hosts) == key);
        let channel = known.unwrap_or(self.channels.len());
        // One that is used again keeps its notifies, however many are asked for.
        if known.is_none() {
            let in_flight = Default::default();
            self.channels.push(Channel { peer, protocol, is_hosts, abilities, in_flight });
            self.near_end(channel).acquire(notifies);
            self.board.stir(peer);
        }
        Ok(self.handle(Kind::Channel, channel))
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
        engine: Engine,
        notifies: &[u32],
    ) -> Result<Vec<u64>> {
        let feed = if engine.is_host() { Feed::Host } else { Feed::Kernel };
        self.acquire(id, |rank| rank.provide(feed, notifies, self.chip.reuses_threads()))
    }

    /// The thread whose tasks run in the order of `stream`.
    pub fn acquire_stream_thread(
        &self,
        id: RankId,
        stream: StreamId,
        notifies: u32,
    ) -> Result<u64> {
        self.acquire(id, |rank| Ok(rank.provide(Feed::Stream(stream), &[notifies], true)?[0]))
    }

    /// The handles by which `engine` can record to `threads`.
    pub fn export_threads(&self, id: RankId, threads: &[u64], engine: Engine) -> Result<Vec<u64>> {
        let mut state = self.lock();
        let rank = state.rank(id)?;
        let export = |&handle: &u64| {
            let thread = rank.thread(handle)?;
            let is_foreign = (rank.threads[thread].feed == Feed::Kernel) == engine.is_host();
            Ok(if is_foreign { rank.handle(Kind::Exported, thread) } else { handle })
        };
        threads.iter().map(export).collect()
    }

    /// A channel for each request. It waits for no peer: the channel's first task does.
    pub fn acquire_channels(
        &self,
        id: RankId,
        engine: Engine,
        requests: &[ChannelRequest],
    ) -> Result<Vec<u64>> {
        let mut seen = BTreeSet::new();
        if let Some(twice) =
            requests.iter().find(|one| !seen.insert((one.peer, one.protocol as u32)))
        {
            let ChannelRequest { peer, protocol, .. } = twice;
            broken!(BadArgument, "the {protocol} channel with rank {peer} is asked for twice");
        }
        self.acquire(id, |rank| {
            requests.iter().map(|&one| rank.connect(self.chip, engine.is_host(), one)).collect()
        })
    }

    /// The addresses of a rank's staging buffer, or of its peer's as `channel` has it.
    pub fn staging(&self, id: RankId, channel: Option<u64>) -> Result<Range<usize>> {
        let mut state = self.lock();
        let rank = state.rank(id)?;
        let start = match channel {
            Some(handle) => Rank::remote_address(rank.channel(handle)?),
            None => rank.board.staging(rank.number),
        };
        Ok(start..start + rank.board.staging_bytes)
    }
}

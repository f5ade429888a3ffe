//! Acquiring channels. As on a card, that blocks until each peer has asked for its end.

use std::collections::BTreeMap;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use oxccl_shared::chip::{self, CommProtocol, Release};

use crate::assumption::UNLINKED;
use crate::control::{COPIES, ChannelKey};
use crate::rank::{ChannelState, HandleKind, Rank};
use crate::report::broken;
use crate::{Assumption, Card, EngineKind, Machine, RankId, Result};

/// How often a blocked call polls what other processes have done.
const NAP: Duration = Duration::from_millis(5);

/// How long a program's only thread waits before that counts as a deadlock. Another thread may be
/// about to start.
const PATIENCE: Duration = Duration::from_secs(2);

const ONE_THREAD: &str = "one thread cannot acquire both ends of a channel, so give each rank a \
                          thread of its own for its first calls, or make them in a group, each \
                          with its rank's device current";

/// One channel to acquire.
#[derive(Clone, Copy, Debug)]
pub struct ChannelRequest {
    /// The rank at its far end.
    pub peer: oxccl_shared::Rank,
    /// What it runs over.
    pub protocol: CommProtocol,
    /// Notifies at this end.
    pub notifies: u32,
}

impl Rank {
    /// Opens this end of a channel, unless it is open, and gives its number.
    fn connect(&mut self, card: &Card, key: ChannelKey, notifies: u32) -> Result<usize> {
        let (ChannelKey { peer, protocol, .. }, chip) = (key, card.chip);
        if peer >= self.control.size || peer == self.number {
            broken!(BadArgument, "{self} can have no channel with rank {peer}");
        }
        let Some(abilities) = chip.channel(protocol) else {
            broken!(BadArgument, "{chip} has no channels over {protocol}");
        };
        let is_cut = card.breaks(Assumption::Links)
            && [peer.min(self.number), peer.max(self.number)] == UNLINKED;
        if is_cut || !self.graph.joins(self.number, peer, protocol) {
            broken!(BadArgument, "{self} has no {protocol} link with rank {peer}");
        }
        if notifies > chip::CHANNEL_NOTIFIES {
            broken!(BadArgument, "a channel has at most {} notifies", chip::CHANNEL_NOTIFIES);
        }
        // A channel that is acquired again keeps its notifies, however many are asked for.
        if let Some(known) = self.channels.iter().position(|old| old.key == key) {
            return Ok(known);
        }
        self.channels.push(ChannelState::new(key, abilities));
        self.near_end(self.channels.len() - 1).acquire(notifies);
        Ok(self.channels.len() - 1)
    }

    /// Fails if the far end of `channel`, which is not open, never will be.
    fn check_far_end(&self, channel: usize, waited: Duration) -> Result {
        let (peer, name) = (self.channels[channel].key.peer, self.describe_channel(channel));
        let (is_here, seconds) = (self.control.is_here(peer), waited.as_secs());
        self.control.check()?;
        if let Some(how) = self.control.departure(peer) {
            broken!(LostPeer, "{self} waits for the peer to acquire {name}, and rank {peer} {how}");
        }
        if is_here && waited > PATIENCE && is_only_thread() {
            broken!(Deadlock, "{self} waits for the peer to acquire {name}: {ONE_THREAD}");
        }
        if waited > self.connect_timeout {
            let advice = if is_here { format!(": {ONE_THREAD}") } else { String::new() };
            broken!(
                Timeout,
                "after {seconds} s on {self}, the peer has not acquired {name}{advice}"
            );
        }
        Ok(())
    }
}

/// Whether the program has no thread but the caller. The library names all of its own.
fn is_only_thread() -> bool {
    let is_programs = |task: &std::fs::DirEntry| {
        std::fs::read(task.path().join("comm")).is_ok_and(|name| !name.starts_with(b"oxccl-"))
    };
    std::fs::read_dir("/proc/self/task")
        .is_ok_and(|tasks| tasks.flatten().filter(is_programs).count() == 1)
}

impl Machine {
    /// A channel for each request, once all their peers have asked too.
    pub fn acquire_channels(
        &self,
        id: RankId,
        engine: EngineKind,
        requests: &[ChannelRequest],
    ) -> Result<Vec<u64>> {
        let Card { chip, release, .. } = self.card;
        let (mut seen, mut keys) = (BTreeMap::new(), Vec::new());
        for &ChannelRequest { peer, protocol, notifies } in requests {
            let copy = *seen.entry((peer, protocol as u32)).and_modify(|n| *n += 1).or_insert(0);
            if copy == if chip.repeats_channels(release) { COPIES } else { 1 } {
                let times = if copy == 1 { "twice".into() } else { format!("over {COPIES} times") };
                broken!(
                    BadArgument,
                    "the {protocol} channel with rank {peer} is asked for {times}"
                );
            }
            let is_first_again = self.card.breaks(Assumption::Batch);
            let (engine, copy) =
                if is_first_again { (EngineKind::AicpuTs, 0) } else { (engine, copy) };
            keys.push((ChannelKey { peer, protocol, engine, copy }, notifies));
        }
        let channels: Vec<usize> = self.acquire(id, |rank| {
            keys.iter().map(|&(key, notifies)| rank.connect(&self.card, key, notifies)).collect()
        })?;
        self.connected.notify_all();

        let (start, mut state) = (Instant::now(), self.lock());
        for &channel in &channels {
            while let rank = state.rank(id)?
                && rank.far_end(channel).notifies().is_none()
            {
                let checked = rank.check_far_end(channel, start.elapsed());
                // The far end is read again, since a peer may acquire its end and then go.
                if let Some(report) =
                    checked.err().filter(|_| rank.far_end(channel).notifies().is_none())
                {
                    return Err(rank.control.fail(report));
                }
                let woken = self.connected.wait_timeout(state, NAP);
                state = woken.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
        let is_renamed = chip.repeats_channels(release) && release == Release::V9_2;
        let rank = state.rank(id)?;
        let handle = |channel: usize| {
            if is_renamed || !rank.channel_handles.contains(&channel) {
                rank.channel_handles.push(channel);
            }
            let number = rank.channel_handles.iter().rposition(|&named| named == channel);
            rank.handle(HandleKind::Channel, number.expect("it has a handle by now"))
        };
        Ok(channels.into_iter().map(handle).collect())
    }

    /// Opens a rank's end of the channels that the vendor's own kernels use: one to each peer, of
    /// engine `AICPU_TS`, with few notifies.
    pub fn claim_vendors_channels(&self, id: RankId) -> Result {
        let mut state = self.lock();
        let rank = state.rank(id)?;
        if std::mem::replace(&mut rank.has_vendors_channels, true) {
            return Ok(());
        }
        for peer in 0..rank.control.size {
            if let Some(protocol) = rank.graph.usual_protocol(rank.number, peer) {
                let key = ChannelKey { peer, protocol, engine: EngineKind::AicpuTs, copy: 0 };
                rank.connect(&self.card, key, chip::SHARED_NOTIFIES)?;
            }
        }
        Ok(())
    }
}

//! A communicator's channels, each acquired when a call first needs it.
//!
//! They are the channels that the vendor's operators use too, of engine `AICPU_TS` and three
//! notifies. Where a pair needs a second channel over the same link, a repeated descriptor gives
//! one on a 950, and elsewhere the engine `AICPU` does.

use std::collections::{BTreeMap, BTreeSet};

use oxccl_device::fabric::{Notify, REVERSE, Rail, SECOND_FABRIC};
use oxccl_plan::Result;
use oxccl_shared::chip::CommProtocol;
use oxccl_shared::{Capabilities, Channel, Rank, Status};

use super::abi::{ChannelDesc, CommEngine};
use super::hcomm::Comm;
use super::wiring::{PeerLink, Wiring};
use crate::ffi::report;

/// Which of the channels to a peer one is.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum ChannelKind {
    Usual,
    /// A second channel over the usual one's link.
    Duplicate,
    /// RoCE, beside a bus.
    SecondFabric,
}

type Keys = BTreeSet<(Rank, ChannelKind)>;

#[derive(Debug)]
pub(super) struct Channels {
    comm: Comm,
    pub wiring: Wiring,
    /// Whether a repeated descriptor gives a second channel.
    repeats: bool,
    staging_bytes: u64,
    /// Each channel's handle, and the address of its peer's staging buffer.
    acquired: BTreeMap<(Rank, ChannelKind), [u64; 2]>,
}

impl Channels {
    pub fn new(comm: Comm, wiring: Wiring, repeats: bool, staging_bytes: u64) -> Self {
        Self { comm, wiring, repeats, staging_bytes, acquired: BTreeMap::new() }
    }

    fn key(&self, peer: Rank, rail: Rail) -> (Rank, ChannelKind) {
        let is_bus = self
            .link((peer, ChannelKind::Usual))
            .is_some_and(|it| it.protocol != CommProtocol::Roce);
        match rail {
            0 => (peer, ChannelKind::Usual),
            SECOND_FABRIC if is_bus && self.wiring.has_second_fabric => {
                (peer, ChannelKind::SecondFabric)
            }
            _ => (peer, ChannelKind::Duplicate),
        }
    }

    fn link(&self, (peer, kind): (Rank, ChannelKind)) -> Option<PeerLink> {
        let usual = self.wiring.links[peer as usize]?;
        Some(if kind == ChannelKind::SecondFabric {
            PeerLink::over(CommProtocol::Roce)
        } else {
            usual
        })
    }

    fn capabilities(&self, key: (Rank, ChannelKind)) -> Capabilities {
        let channel = self.link(key).and_then(|link| self.wiring.chip.channel(link.protocol));
        channel.map(|channel| channel.capabilities()).unwrap_or_default()
    }

    /// What a resource context lists for the first `rails`.
    pub fn list(&self, rails: Rail) -> Vec<Channel> {
        let channel = |key| {
            let [handle, staging] = self.acquired.get(&key).copied().unwrap_or_default();
            Channel::new(handle, staging, self.capabilities(key))
        };
        let of_rail = |rail| (0..self.comm.size).map(move |peer| self.key(peer, rail));
        (0..rails).flat_map(of_rail).map(channel).collect()
    }

    /// Those of the channels that are `used` that have not been acquired.
    pub fn lacking(&self, used: impl Iterator<Item = (Rank, Rail)>, is_batch: bool) -> Keys {
        let keys = used.flat_map(|(peer, rail)| {
            // The two ends may start with messages in opposite directions, so each takes both.
            let has_two =
                self.capabilities((peer, ChannelKind::Usual)).contains(Capabilities::ORDERED);
            if is_batch && has_two { [0, REVERSE] } else { [rail; 2] }.map(|it| self.key(peer, it))
        });
        keys.filter(|key| !self.acquired.contains_key(key)).collect()
    }

    /// Acquires the channels `wanted`. It returns once their peers have done the same.
    pub fn acquire(&mut self, wanted: Keys) -> Result<()> {
        let (mut duplicates, mut others): (Keys, Keys) =
            wanted.iter().partition(|key| key.1 == ChannelKind::Duplicate);
        if self.repeats {
            others.extend(duplicates.iter().map(|&(peer, _)| (peer, ChannelKind::Usual)));
            others.append(&mut duplicates);
        }
        self.acquire_from(CommEngine::AicpuTs, others)?;
        self.acquire_from(CommEngine::Aicpu, duplicates)
    }

    fn acquire_from(&mut self, engine: CommEngine, keys: Keys) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let describe = |&key @ (peer, _): &(Rank, ChannelKind)| {
            let missing =
                || report::error(Status::Internal, format_args!("no link reaches rank {peer}"));
            let link = self.link(key).ok_or_else(missing)?;
            Ok(ChannelDesc::new(peer, link.protocol as u32, link.ends, Notify::COUNT))
        };
        let descriptors: Vec<_> = keys.iter().map(describe).collect::<Result<_>>()?;
        let acquired = self.comm.acquire_channels(engine, &descriptors)?;
        for (key @ (peer, _), (handle, staging)) in keys.into_iter().zip(acquired) {
            let (bytes, own) = (staging.bytes(), self.staging_bytes);
            if bytes != own {
                let complaint =
                    format_args!("EI0005: rank {peer}'s HCCL buffer has {bytes} bytes, not {own}");
                return Err(report::error(Status::Parameter, complaint));
            }
            self.acquired.entry(key).or_insert([handle, staging.address()]);
        }
        Ok(())
    }
}

//! A communicator's channels, each acquired when a call first needs it.
//!
//! They are the ones that the vendor's operators use too, of engine `AICPU_TS` and three notifies.
//! Where a pair needs another over the same link, that is its *twin*: a repeated descriptor gives
//! one on a 950, and elsewhere the engine `AICPU` does.

use std::collections::{BTreeMap, BTreeSet};

use oxccl_device::fabric::{Notify, REVERSE, Rail, SECOND_FABRIC};
use oxccl_shared::chip::{Chip, Protocol, Release};
use oxccl_shared::{Capabilities, Channel, Rank, Status};

use super::abi::{ChannelDesc, Engine};
use super::hcomm::{Comm, Region};
use super::wiring::{Link, Wiring};
use super::{Failure, Result};

/// Which of the channels to a peer one is.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Kind {
    Usual,
    Twin,
    /// RoCE, beside a bus.
    SecondFabric,
}

#[derive(Debug)]
pub(super) struct Channels {
    comm: Comm,
    chip: Chip,
    repeats: bool,
    staging_bytes: u64,
    links: Vec<Option<Link>>,
    has_second_fabric: bool,
    /// Each with its peer's staging buffer.
    acquired: BTreeMap<(Rank, Kind), [u64; 2]>,
    wanted: BTreeSet<(Rank, Kind)>,
}

impl Channels {
    pub fn new(
        comm: Comm,
        (chip, release): (Chip, Release),
        wiring: &Wiring,
        staging_bytes: u64,
    ) -> Self {
        Self {
            comm,
            chip,
            repeats: chip.repeats_channels(release),
            staging_bytes,
            links: wiring.links.clone(),
            has_second_fabric: wiring.has_second_fabric,
            acquired: BTreeMap::new(),
            wanted: BTreeSet::new(),
        }
    }

    fn kind(&self, peer: Rank, rail: Rail) -> Kind {
        let is_bus = self.link(peer, Kind::Usual).is_some_and(|it| it.protocol != Protocol::Roce);
        match rail {
            0 => Kind::Usual,
            SECOND_FABRIC if is_bus && self.has_second_fabric => Kind::SecondFabric,
            _ => Kind::Twin,
        }
    }

    fn link(&self, peer: Rank, kind: Kind) -> Option<Link> {
        let usual = self.links[peer as usize];
        usual.map(
            |usual| if kind == Kind::SecondFabric { Link::over(Protocol::Roce) } else { usual },
        )
    }

    /// What a resource context lists for the first `rails`.
    pub fn list(&self, rails: Rail) -> Vec<Channel> {
        let channel = |(rail, peer)| {
            let kind = self.kind(peer, rail);
            let [handle, staging] = self.acquired.get(&(peer, kind)).copied().unwrap_or_default();
            let capabilities = self.link(peer, kind).map(|link| link.capabilities(self.chip));
            Channel::new(handle, staging, capabilities.unwrap_or_default())
        };
        let size = self.links.len() as Rank;
        (0..rails).flat_map(|rail| (0..size).map(move |peer| (rail, peer))).map(channel).collect()
    }

    /// Notes that a call uses a channel.
    pub fn want(&mut self, peer: Rank, rail: Rail, is_message: bool) {
        // The two ends may start with messages in opposite directions, so each gets both channels.
        let capabilities = self.link(peer, Kind::Usual).map(|link| link.capabilities(self.chip));
        let is_both =
            is_message && capabilities.is_some_and(|it| it.contains(Capabilities::ORDERED));
        for rail in if is_both { [0, REVERSE] } else { [rail; 2] } {
            let key = (peer, self.kind(peer, rail));
            self.wanted.extend(Some(key).filter(|key| !self.acquired.contains_key(key)));
        }
    }

    /// Acquires those that are wanted, once their peers do the same, and says whether any were.
    pub fn acquire(&mut self) -> Result<bool> {
        let wanted = std::mem::take(&mut self.wanted);
        let (twins, mut others): (BTreeSet<_>, BTreeSet<_>) =
            wanted.iter().partition(|key| key.1 == Kind::Twin);
        if self.repeats {
            others
                .extend(twins.iter().flat_map(|&(peer, twin)| [(peer, Kind::Usual), (peer, twin)]));
            self.request(Engine::AicpuTs, others)?;
        } else {
            self.request(Engine::AicpuTs, others)?;
            self.request(Engine::Aicpu, twins)?;
        }
        Ok(!wanted.is_empty())
    }

    fn request(&mut self, engine: Engine, keys: BTreeSet<(Rank, Kind)>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let describe = |&(peer, kind): &(Rank, Kind)| {
            let missing =
                || Failure::new(Status::Internal, format_args!("no link reaches rank {peer}"));
            let link = self.link(peer, kind).ok_or_else(missing)?;
            Ok(ChannelDesc::new(peer, link.protocol as u32, link.ends, Notify::COUNT))
        };
        let descriptors: Vec<_> = keys.iter().map(describe).collect::<Result<_>>()?;
        let acquired = self.comm.acquire_channels(engine, &descriptors)?;
        for (key @ (peer, _), (handle, Region { address, bytes })) in keys.into_iter().zip(acquired)
        {
            if bytes != self.staging_bytes {
                let own = self.staging_bytes;
                let complaint =
                    format_args!("EI0005: rank {peer}'s HCCL buffer has {bytes} bytes, not {own}");
                return Err(Failure::new(Status::Parameter, complaint));
            }
            self.acquired.entry(key).or_insert([handle, address]);
        }
        Ok(())
    }
}

//! What the rank graph says: where the ranks are, and how each peer is reached.

use std::iter::{repeat_n, successors};

use oxccl_shared::chip::{Abilities, Chip, Protocol};
use oxccl_shared::{Capabilities, Rank, Status};

use super::abi::{CommLink, Endpoint};
use super::hcomm::Comm;
use super::{Failure, Result};
use crate::Topology;

/// Devices in a module of an A2 server.
const A2_MODULE: u32 = 8;
const HCCS: u32 = Protocol::Hccs as u32;

/// Each rank of a 950 is checked for links to so many after it, and to a few further on.
const NEAR_RANKS: u32 = 64;

/// In order of preference. Both ends of a channel choose by it, and so agree.
const PROTOCOLS: [Protocol; 7] = {
    use Protocol::*;
    [Sio, Hccs, HccsOnly, UbCtp, Uboe, Pcie, Roce]
};

/// What a channel to one peer would run over.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub protocol: Protocol,
    pub ends: [Endpoint; 2],
    pub capabilities: Capabilities,
}

impl Link {
    fn new(chip: Chip, protocol: Protocol, ends: [Endpoint; 2]) -> Option<Self> {
        let protocol = match protocol {
            // A channel within a server goes by the bus's name.
            Protocol::Pcie | Protocol::Sio => Protocol::Hccs,
            Protocol::Roce if chip == Chip::Ascend950 => return None,
            _ => protocol,
        };
        let abilities = chip.channel(protocol)?;
        let mut capabilities = Capabilities::empty();
        capabilities.set(Capabilities::ANY_LOCAL, abilities.contains(Abilities::ANY_LOCAL));
        capabilities.set(Capabilities::READ_REDUCE, abilities.contains(Abilities::READ_REDUCE));
        capabilities.set(Capabilities::POSTED, !abilities.contains(Abilities::COMPLETES));
        Some(Self { protocol, ends, capabilities })
    }
}

/// A communicator's rank graph.
#[derive(Debug)]
pub(super) struct RankGraph {
    comm: Comm,
    chip: Chip,
    size: u32,
    layers: Vec<u32>,
}

impl RankGraph {
    pub fn new(comm: Comm, chip: Chip, size: u32) -> Result<Self> {
        Ok(Self { comm, chip, size, layers: comm.layers()? })
    }

    /// Where the ranks are, from what all of them can see. HCOMM numbers them server by server.
    pub fn topology(&self) -> Result<Topology> {
        let servers = self.instances(0)?;
        // The last layer joins all ranks, so only with three is the second one of super-pods.
        let pods = self.instances(if self.layers.len() > 2 { 1 } else { usize::MAX })?;
        let module = |rank: Rank| match servers[rank as usize] {
            _ if self.chip != Chip::A2 => false,
            Place { size, .. } if size == self.size => {
                rank > 0 && self.between(0, rank).iter().all(|link| link.protocol != HCCS)
            }
            // A rank sees no link inside another server. A full one has two modules.
            Place { first, size } => size == 2 * A2_MODULE && rank - first >= A2_MODULE,
        };
        let place = |rank| (pods[rank as usize].first, servers[rank as usize].first, module(rank));
        Ok(Topology::of_modules((0..self.size).map(place))?)
    }

    /// A link from `rank` to each rank on rail 0, then as many on rail 1: RoCE beside a bus.
    pub fn links(&self, rank: Rank) -> Vec<Option<Link>> {
        let rails = |peer| {
            let found = if peer == rank { Vec::new() } else { self.between(rank, peer) };
            let first = self.best(&found, &PROTOCOLS);
            let is_bus = first.is_some_and(|first| first.protocol != Protocol::Roce);
            (first, self.best(&found, &[Protocol::Roce]).filter(|_| is_bus))
        };
        let (first, second): (Vec<_>, Vec<_>) = (0..self.size).map(rails).unzip();
        [first, second].concat()
    }

    /// Two ranks of a 950, whose wiring is the user's own, that no usable link joins.
    ///
    /// Every rank asks about the same pairs, and so all fall back or none. Up to 129 ranks those
    /// are all pairs. Past that a few far ones stand for the rest, as a switch joins all its ranks.
    pub fn unlinked_pair(&self) -> Option<[Rank; 2]> {
        let size = if self.chip == Chip::Ascend950 { self.size } else { return None };
        let next = |&gap: &u32| Some(if gap < NEAR_RANKS { gap + 1 } else { 2 * gap });
        let gaps = successors(Some(1), next).take_while(|&gap| gap <= size / 2);
        let mut pairs = gaps.flat_map(|gap| (0..size).map(move |rank| [rank, (rank + gap) % size]));
        pairs.find(|&[from, to]| self.best(&self.between(from, to), &PROTOCOLS).is_none())
    }

    /// The first of `protocols` that is among the links `found`, and that the kernel can use.
    fn best(&self, found: &[CommLink], protocols: &[Protocol]) -> Option<Link> {
        protocols.iter().find_map(|&protocol| {
            let link = found.iter().find(|link| link.protocol == protocol as u32)?;
            Link::new(self.chip, protocol, link.ends)
        })
    }

    /// Each rank's instance of the layer at `index`. With no such layer, all share one.
    fn instances(&self, index: usize) -> Result<Vec<Place>> {
        let sizes = match self.layers.get(index) {
            Some(&layer) => self.comm.instance_sizes(layer)?,
            None => vec![self.size],
        };
        if sizes.iter().map(|&size| u64::from(size)).sum::<u64>() != u64::from(self.size) {
            let complaint = format_args!("the rank graph has {sizes:?} for {} ranks", self.size);
            return Err(Failure::new(Status::Internal, complaint));
        }
        let mut places = Vec::new();
        for size in sizes {
            places.extend(repeat_n(Place { first: places.len() as Rank, size }, size as usize));
        }
        Ok(places)
    }

    /// The links of all layers, the innermost first.
    fn between(&self, from: Rank, to: Rank) -> Vec<CommLink> {
        // A layer may refuse a pair that it does not join.
        self.layers.iter().flat_map(|&layer| self.comm.links(layer, [from, to])).flatten().collect()
    }
}

/// The consecutive ranks of a server or super-pod.
#[derive(Clone, Copy, Debug)]
struct Place {
    first: Rank,
    size: u32,
}

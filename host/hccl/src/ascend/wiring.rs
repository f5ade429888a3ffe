//! What the rank graph says: where the ranks are, and how each peer is reached.
//!
//! A rank can ask only about the links of its own server. So whatever all ranks must agree on comes
//! from the sizes of the layers, from a communicator of one server, or from its own links on the
//! assumption that the wiring is symmetric. The vendor's operators assume the same.

use std::iter::repeat_n;

use oxccl_plan::Result;
use oxccl_plan::select::Choice;
use oxccl_plan::topology::Topology;
use oxccl_shared::chip::{Chip, CommProtocol, LinkSettings};
use oxccl_shared::{Rank, Status};

use super::abi::{CommLink, Endpoint};
use super::fallback::{FallbackReason, Unlaunched};
use super::hcomm::Comm;
use crate::ffi::report;

/// Devices in a module of an A2 server. Only ranks that differ by this have a link across.
const A2_MODULE: u32 = 8;

/// What a channel to one peer would run over.
#[derive(Clone, Copy, Debug)]
pub(super) struct PeerLink {
    pub protocol: CommProtocol,
    pub ends: [Endpoint; 2],
}

impl PeerLink {
    /// A link of an A2 or A3, which needs no endpoints.
    pub const fn over(protocol: CommProtocol) -> Self {
        Self { protocol, ends: [Endpoint::UNSET; 2] }
    }
}

/// One rank's links.
#[derive(Debug)]
pub(super) struct Wiring {
    pub chip: Chip,
    /// By peer.
    pub links: Vec<Option<PeerLink>>,
    /// Whether RoCE can run beside a bus.
    pub has_second_fabric: bool,
    /// The pairs of a server of two modules that have no link, each with its lower rank first.
    unlinked: Vec<[Rank; 2]>,
}

impl Wiring {
    /// Reads the graph of `comm`, unless that shows the kernel to be of no use there.
    pub fn read(
        comm: Comm,
        chip: Chip,
        network: LinkSettings,
    ) -> Result<(Self, Topology), Unlaunched> {
        let (Comm { rank, size, .. }, graph) = (comm, RankGraph::new(comm, chip, network)?);
        let topology = graph.topology()?;
        let link =
            |[from, to]: [Rank; 2]| (from != to).then(|| graph.link(&topology, from, to)).flatten();
        let links: Vec<_> = (0..size).map(|peer| link([rank, peer])).collect();

        let is_one_server = graph.servers[0].size == size;
        let may_lack_links = chip == Chip::Ascend950 || topology.modules().count() > 1;
        let pairs = (0..size).flat_map(|from| (from + 1..size).map(move |to| [from, to]));
        let own = (0..size).filter(|&peer| peer != rank && links[peer as usize].is_none());
        let unlinked: Vec<_> = match is_one_server {
            true if may_lack_links => pairs.filter(|&pair| link(pair).is_none()).collect(),
            _ => own.map(|peer| [rank.min(peer), rank.max(peer)]).collect(),
        };
        if let (Chip::Ascend950, Some(&[a, b])) = (chip, unlinked.first()) {
            return Err(FallbackReason::NoLink(a, b).into());
        }

        let has_queue_pairs = network.longest_ordered_write.is_some();
        let needs_roce = match chip {
            Chip::A2 => graph.layers.len() > 1,
            Chip::A3 => {
                graph.pods[0].size < size || (network.lacks_hccs_between_servers && !is_one_server)
            }
            Chip::Ascend950 => false,
        };
        if needs_roce && has_queue_pairs {
            return Err(FallbackReason::QueuePairs.into());
        }
        let has_second_fabric = chip != Chip::Ascend950 && !is_one_server && !has_queue_pairs;
        Ok((Self { chip, links, has_second_fabric, unlinked }, topology))
    }

    /// Fails if any pair has no link. Any two ranks may exchange messages, so that rules them all
    /// out.
    pub fn check_all_pairs(&self) -> Result<(), FallbackReason> {
        self.unlinked.first().map_or(Ok(()), |&[a, b]| Err(FallbackReason::NoLink(a, b)))
    }

    /// A pair with no link that shares a group on some level of `choice`.
    pub fn gap_in(&self, choice: &Choice<'_>) -> Option<[Rank; 2]> {
        let digits = |rank: Rank| {
            let mut rest = choice.rank_map.get(rank as usize).map_or(rank, |entry| entry.position);
            choice.route.sizes.map(|size| {
                let digit = rest % size;
                rest /= size;
                digit
            })
        };
        let share_a_group = |pair: &&[Rank; 2]| {
            let [a, b] = pair.map(digits);
            !choice.groups.is_empty() || a.iter().zip(b).filter(|&(&a, b)| a != b).count() == 1
        };
        self.unlinked.iter().find(share_a_group).copied()
    }
}

/// A communicator's rank graph.
#[derive(Debug)]
struct RankGraph {
    comm: Comm,
    chip: Chip,
    network: LinkSettings,
    layers: Vec<u32>,
    /// By rank. HCOMM numbers ranks server by server.
    servers: Vec<Instance>,
    pods: Vec<Instance>,
}

/// The consecutive ranks of a server or super-pod.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
struct Instance {
    first: Rank,
    size: u32,
}

impl RankGraph {
    fn new(comm: Comm, chip: Chip, network: LinkSettings) -> Result<Self> {
        let (layers, size) = (comm.layers()?, comm.size);
        let instances = |layer: Option<&u32>| {
            let sizes = layer.map_or(Ok(vec![size]), |&layer| comm.instance_sizes(layer))?;
            if sizes.iter().map(|&size| u64::from(size)).sum::<u64>() != u64::from(size) {
                let complaint = format_args!("the rank graph has {sizes:?} for {size} ranks");
                return Err(report::error(Status::Internal, complaint));
            }
            let mut all = Vec::new();
            for size in sizes {
                all.extend(repeat_n(Instance { first: all.len() as Rank, size }, size as usize));
            }
            Ok(all)
        };
        let servers = instances(layers.first())?;
        // The last layer joins all ranks, so the second is of super-pods only if there are three.
        let pods = instances(layers.get(1).filter(|_| layers.len() > 2))?;
        Ok(Self { comm, chip, network, layers, servers, pods })
    }

    /// Where the ranks are, from what all of them can see.
    fn topology(&self) -> Result<Topology> {
        let ranks = self.servers.len() as u32;
        let is_in_second_module = |rank: Rank| {
            let Instance { first, size } = self.servers[rank as usize];
            match (size == ranks && rank > 0).then(|| self.listed(0, rank)).flatten() {
                Some(links) => find(&links, CommProtocol::Hccs).is_none(),
                // A rank sees no link inside another server. A full one has two modules.
                None => size == 2 * A2_MODULE && rank - first >= A2_MODULE,
            }
        };
        let place = |rank: Rank| {
            let module = self.chip == Chip::A2 && is_in_second_module(rank);
            (self.pods[rank as usize].first, self.servers[rank as usize].first, module)
        };
        Topology::of_modules((0..ranks).map(place))
    }

    /// What a channel between two ranks, one of them in this server, would run over.
    fn link(&self, topology: &Topology, from: Rank, to: Rank) -> Option<PeerLink> {
        use CommProtocol::{Hccs, Pcie, Roce, Sio, UbCtp, Uboe};
        let listed = self.listed(from, to);
        if self.chip == Chip::Ascend950 {
            return [UbCtp, Uboe].into_iter().find_map(|protocol| find(listed.as_ref()?, protocol));
        }
        let [a, b] = [from, to].map(|rank| topology.locations()[rank as usize]);
        let has = |protocol| listed.as_ref().is_some_and(|links| find(links, protocol).is_some());
        let has_bus = match self.chip {
            _ if a.server != b.server && self.network.lacks_hccs_between_servers => false,
            _ if listed.is_some() => [Hccs, Sio, Pcie].into_iter().any(has),
            // A group of graph mode lists no link, so its links follow from the layers.
            Chip::A2 => {
                a.module == b.module || (a.server == b.server && from % A2_MODULE == to % A2_MODULE)
            }
            _ => a.pod == b.pod,
        };
        // A channel over any bus is asked for as HCCS. With several servers every NIC is set up,
        // and reaches every other, whether or not the graph says so.
        let has_roce = has(Roce) || self.servers[0].size < topology.size();
        (has_bus || has_roce).then(|| PeerLink::over(if has_bus { Hccs } else { Roce }))
    }

    /// The links of all layers, the innermost first, unless every layer refuses to tell.
    fn listed(&self, from: Rank, to: Rank) -> Option<Vec<CommLink>> {
        let told = self.layers.iter().filter_map(|&layer| self.comm.links(layer, [from, to]).ok());
        told.reduce(|all, more| [all, more].concat())
    }
}

fn find(links: &[CommLink], protocol: CommProtocol) -> Option<PeerLink> {
    let link = links.iter().find(|link| link.protocol == protocol as u32)?;
    Some(PeerLink { protocol, ends: link.ends })
}

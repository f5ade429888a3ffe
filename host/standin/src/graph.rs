//! The rank graph: which ranks each layer of the network joins, and by which protocols.

use oxccl_shared::Rank;
use oxccl_shared::chip::{Chip, CommProtocol, LinkSettings};

/// Across the modules of an A2 server, a PCIE link joins ranks that differ by a multiple of this.
const MODULE_RANKS: Rank = 8;

/// Where a device is in the cluster.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct DevicePosition {
    /// Its super-pod.
    pub pod: u32,
    /// Its server, counted over all pods.
    pub server: u32,
    /// Its module, of which an A2 server may have two.
    pub module: u32,
    /// Its number in its server.
    pub device: u32,
}

/// How a layer is wired: HCOMM's `CommTopo`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum Topo {
    /// Through switches.
    Clos = 0,
    /// Every pair directly.
    Mesh = 1,
    /// As an A3 server.
    A3Server = 2,
}

#[derive(Clone, Copy, Debug)]
enum GroupSizes {
    Server,
    Pod,
    All,
}

impl GroupSizes {
    /// The instance that `place` is in.
    fn of(self, place: DevicePosition) -> u32 {
        match self {
            Self::Server => place.server,
            Self::Pod => place.pod,
            Self::All => 0,
        }
    }
}

/// One layer, as one rank sees it.
#[derive(Debug)]
pub struct Layer {
    extent: GroupSizes,
    /// How it is wired.
    pub shape: Topo,
    /// The ranks of this rank's instance.
    pub ranks: Vec<Rank>,
    /// The size of every instance, in the order of their first ranks.
    pub sizes: Vec<u32>,
}

/// A communicator's network, as one rank sees it.
#[derive(Debug)]
pub struct Graph {
    chip: Chip,
    network: LinkSettings,
    /// The rank that sees it.
    rank: Rank,
    /// By rank.
    pub places: Vec<DevicePosition>,
    /// From the server outwards.
    pub layers: Vec<Layer>,
}

impl Graph {
    /// The graph for `rank` of the ranks at `places`. A2 has no super-pods, and ignores them.
    pub fn new(chip: Chip, network: LinkSettings, places: Vec<DevicePosition>, rank: Rank) -> Self {
        let own = places[rank as usize];
        let has_several =
            |extent: GroupSizes| places.iter().any(|&place| extent.of(place) != extent.of(own));
        let has_roce_inside = chip == Chip::A2
            && network.has_roce_between_modules
            && places.iter().any(|place| place.module != own.module);
        let extents = [
            (GroupSizes::Server, true),
            (
                if chip == Chip::A2 { GroupSizes::All } else { GroupSizes::Pod },
                has_several(GroupSizes::Server) || has_roce_inside,
            ),
            (GroupSizes::All, chip != Chip::A2 && has_several(GroupSizes::Pod)),
        ];
        let layer = |extent: GroupSizes| {
            let members = |instance| {
                let is_in =
                    move |(_, place): &(Rank, &DevicePosition)| extent.of(**place) == instance;
                (0..).zip(&places).filter(is_in).map(|(rank, _)| rank)
            };
            let mut instances = Vec::new();
            for instance in places.iter().map(|&place| extent.of(place)) {
                if !instances.contains(&instance) {
                    instances.push(instance);
                }
            }
            let shape = match (extent, chip) {
                (GroupSizes::Server, Chip::A3) => Topo::A3Server,
                (GroupSizes::Server, _) => Topo::Mesh,
                _ => Topo::Clos,
            };
            let sizes = instances.into_iter().map(|one| members(one).count() as u32).collect();
            Layer { extent, shape, ranks: members(extent.of(own)).collect(), sizes }
        };
        let layers =
            extents.into_iter().filter(|extent| extent.1).map(|extent| layer(extent.0)).collect();
        Self { chip, network, rank, places, layers }
    }

    /// The protocols of the links that the graph lists between two ranks in `layer`.
    pub fn links(&self, layer: &Layer, from: Rank, to: Rank) -> &'static [CommProtocol] {
        use CommProtocol::{Hccs, Pcie, Roce, Sio, UbCtp, Uboe};
        let [a, b, own] = [from, to, self.rank].map(|rank| self.places[rank as usize]);
        let crosses_modules = self.network.has_roce_between_modules && a.module != b.module;
        match (self.chip, layer.extent) {
            _ if from == to || layer.extent.of(a) != layer.extent.of(b) => &[],
            (Chip::A2, GroupSizes::Server) if a.module == b.module => &[Hccs],
            (Chip::A2, GroupSizes::Server) if from % MODULE_RANKS == to % MODULE_RANKS => &[Pcie],
            (Chip::A2, GroupSizes::All) if a.server != b.server || crosses_modules => &[Roce],
            (Chip::A3, GroupSizes::Server) if a.device / 2 == b.device / 2 => &[Hccs, Sio],
            (Chip::A3, GroupSizes::Server | GroupSizes::Pod) => &[Hccs],
            (Chip::A3, GroupSizes::All) if a.pod != b.pod => &[Roce],
            (Chip::A2 | Chip::A3, _) => &[],
            // A 950 knows only the links of its own server.
            _ if a.server != own.server && b.server != own.server => &[],
            (Chip::Ascend950, GroupSizes::All) => &[Uboe, Roce],
            (Chip::Ascend950, _) => &[UbCtp],
        }
    }

    fn all_links(&self, from: Rank, to: Rank) -> impl Iterator<Item = CommProtocol> {
        self.layers.iter().flat_map(move |layer| self.links(layer, from, to)).copied()
    }

    /// Whether a channel over `protocol` can join two ranks. A2 and A3 never consult the graph, so
    /// this is what their wires allow.
    pub(crate) fn joins(&self, from: Rank, to: Rank, protocol: CommProtocol) -> bool {
        let is_listed = |wanted| self.all_links(from, to).any(|link| link == wanted);
        let are_apart = self.places[from as usize].server != self.places[to as usize].server;
        match protocol {
            CommProtocol::Hccs | CommProtocol::HccsOnly => {
                let is_off = are_apart && self.network.lacks_hccs_between_servers;
                (is_listed(CommProtocol::Hccs) || is_listed(CommProtocol::Pcie)) && !is_off
            }
            // Every device has a NIC, which a communicator of one server does not set up.
            CommProtocol::Roce if self.chip != Chip::Ascend950 => self.layers.len() > 1,
            _ => is_listed(protocol),
        }
    }

    /// What the vendor's operators use between two ranks.
    pub(crate) fn usual_protocol(&self, from: Rank, to: Rank) -> Option<CommProtocol> {
        use CommProtocol::{Hccs, Roce, UbCtp, Uboe};
        let works =
            |&one: &CommProtocol| self.chip.channel(one).is_some() && self.joins(from, to, one);
        [Hccs, UbCtp, Uboe, Roce].into_iter().find(works).filter(|_| from != to)
    }
}

//! The rank graph: which ranks each layer of the network joins, and by which protocols.

use oxccl_shared::Rank;
use oxccl_shared::chip::{Chip, Network, Protocol};

/// Across the modules of an A2 server, a PCIE link joins ranks that differ by a multiple of this.
const MODULE_RANKS: Rank = 8;

/// Where a device is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Place {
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
enum Scope {
    Server,
    Pod,
    All,
}

impl Scope {
    /// The instance that `place` is in.
    fn of(self, place: Place) -> u32 {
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
    scope: Scope,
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
    network: Network,
    /// The rank that sees it.
    rank: Rank,
    /// By rank.
    pub places: Vec<Place>,
    /// From the server outwards.
    pub layers: Vec<Layer>,
}

impl Graph {
    /// The graph for `rank` of the ranks at `places`. A2 has no super-pods, and ignores them.
    pub fn new(chip: Chip, network: Network, places: Vec<Place>, rank: Rank) -> Self {
        let own = places[rank as usize];
        let has_several =
            |scope: Scope| places.iter().any(|&place| scope.of(place) != scope.of(own));
        let has_roce_inside = chip == Chip::A2
            && network.has_roce_between_modules
            && places.iter().any(|place| place.module != own.module);
        let scopes = [
            (Scope::Server, true),
            (
                if chip == Chip::A2 { Scope::All } else { Scope::Pod },
                has_several(Scope::Server) || has_roce_inside,
            ),
            (Scope::All, chip != Chip::A2 && has_several(Scope::Pod)),
        ];
        let layer = |scope: Scope| {
            let members = |instance| {
                let is_in = move |(_, place): &(Rank, &Place)| scope.of(**place) == instance;
                (0..).zip(&places).filter(is_in).map(|(rank, _)| rank)
            };
            let mut instances = Vec::new();
            for instance in places.iter().map(|&place| scope.of(place)) {
                if !instances.contains(&instance) {
                    instances.push(instance);
                }
            }
            let shape = match (scope, chip) {
                (Scope::Server, Chip::A3) => Topo::A3Server,
                (Scope::Server, _) => Topo::Mesh,
                _ => Topo::Clos,
            };
            let sizes = instances.into_iter().map(|one| members(one).count() as u32).collect();
            Layer { scope, shape, ranks: members(scope.of(own)).collect(), sizes }
        };
        let layers =
            scopes.into_iter().filter(|scope| scope.1).map(|scope| layer(scope.0)).collect();
        Self { chip, network, rank, places, layers }
    }

    /// The protocols of the links that the graph lists between two ranks in `layer`.
    pub fn links(&self, layer: &Layer, from: Rank, to: Rank) -> &'static [Protocol] {
        use Protocol::{Hccs, Pcie, Roce, Sio, UbCtp, Uboe};
        let [a, b, own] = [from, to, self.rank].map(|rank| self.places[rank as usize]);
        let crosses_modules = self.network.has_roce_between_modules && a.module != b.module;
        match (self.chip, layer.scope) {
            _ if from == to || layer.scope.of(a) != layer.scope.of(b) => &[],
            (Chip::A2, Scope::Server) if a.module == b.module => &[Hccs],
            (Chip::A2, Scope::Server) if from % MODULE_RANKS == to % MODULE_RANKS => &[Pcie],
            (Chip::A2, Scope::All) if a.server != b.server || crosses_modules => &[Roce],
            (Chip::A3, Scope::Server) if a.device / 2 == b.device / 2 => &[Hccs, Sio],
            (Chip::A3, Scope::Server | Scope::Pod) => &[Hccs],
            (Chip::A3, Scope::All) if a.pod != b.pod => &[Roce],
            (Chip::A2 | Chip::A3, _) => &[],
            // A 950 knows only the links of its own server.
            _ if a.server != own.server && b.server != own.server => &[],
            (Chip::Ascend950, Scope::All) => &[Uboe, Roce],
            (Chip::Ascend950, _) => &[UbCtp],
        }
    }

    fn all_links(&self, from: Rank, to: Rank) -> impl Iterator<Item = Protocol> {
        self.layers.iter().flat_map(move |layer| self.links(layer, from, to)).copied()
    }

    /// Whether a channel over `protocol` can join two ranks. A2 and A3 never consult the graph, so
    /// this is what their wires allow.
    pub(crate) fn joins(&self, from: Rank, to: Rank, protocol: Protocol) -> bool {
        let is_listed = |wanted| self.all_links(from, to).any(|link| link == wanted);
        let are_apart = self.places[from as usize].server != self.places[to as usize].server;
        match protocol {
            Protocol::Hccs | Protocol::HccsOnly => {
                let is_off = are_apart && self.network.lacks_hccs_between_servers;
                (is_listed(Protocol::Hccs) || is_listed(Protocol::Pcie)) && !is_off
            }
            // Every device has a NIC, which a communicator of one server does not set up.
            Protocol::Roce if self.chip != Chip::Ascend950 => self.layers.len() > 1,
            _ => is_listed(protocol),
        }
    }

    /// What the vendor's operators use between two ranks.
    pub(crate) fn usual_protocol(&self, from: Rank, to: Rank) -> Option<Protocol> {
        use Protocol::{Hccs, Roce, UbCtp, Uboe};
        let works = |&one: &Protocol| self.chip.channel(one).is_some() && self.joins(from, to, one);
        [Hccs, UbCtp, Uboe, Roce].into_iter().find(works).filter(|_| from != to)
    }
}

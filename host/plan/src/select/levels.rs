//! The ways to lay algorithms over a topology.

use std::sync::Arc;

use oxccl_shared::{Block, GroupRange, Rank, RankMapEntry, Route};

use crate::topology::{Layout, Topology};
use crate::{Algorithm, Operation};

/// The lists that follow a route in a record.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Tail {
    pub rank_map: Vec<RankMapEntry>,
    pub groups: Vec<GroupRange>,
    pub slices: Vec<Block>,
}

impl Tail {
    /// The rank map that puts `ranks` in that order: none if they are in it already.
    pub fn in_order(ranks: &[Rank]) -> Self {
        let rank_map = if ranks.is_sorted() { Vec::new() } else { RankMapEntry::map(ranks) };
        Self { rank_map, ..Self::default() }
    }

    pub fn rank(&self, position: u32) -> Rank {
        self.rank_map.get(position as usize).map_or(position, |entry| entry.rank)
    }
}

/// A route and its tail.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Path {
    pub route: Route,
    pub tail: Arc<Tail>,
}

impl Path {
    /// Whether it reduces each element in rank order, as only a flat mesh does.
    pub fn is_in_rank_order(&self) -> bool {
        Algorithm::MESHES.contains(&self.route.algorithms[0])
            && self.route.sizes[1..] == [1, 1]
            && (self.tail.rank_map.is_empty() && self.tail.groups.is_empty())
    }

    /// The route, with the lengths of its tail.
    pub fn route(&self) -> Route {
        let Tail { rank_map, groups, slices } = &*self.tail;
        let [rank_map, groups, slices] =
            [rank_map.len(), groups.len(), slices.len()].map(|n| n as u32);
        Route { rank_map, groups, slices, ..self.route }
    }
}

/// A topology in the kernel's terms. Routes share its tails.
#[derive(Debug)]
pub(super) struct Levels {
    pub sizes: [u32; 3],
    ordered: Arc<Tail>,
    /// With a group for each module, or for each pod, if those are unequal.
    modules: Option<Arc<Tail>>,
    pods: Option<Arc<Tail>>,
}

impl Levels {
    pub fn new(topology: &Topology, layout: Layout) -> Self {
        let ordered = Tail::in_order(topology.order());
        let grouped = |groups: &mut dyn Iterator<Item = &[Rank]>| {
            let groups = groups.scan(0, |end, group| {
                let (first, size) = (*end, group.len() as u32);
                *end += size;
                Some(GroupRange { first, size })
            });
            Arc::new(Tail { groups: groups.collect(), ..ordered.clone() })
        };
        Self {
            sizes: topology.hierarchy(layout).sizes(),
            modules: topology.has_unequal_modules().then(|| grouped(&mut topology.modules())),
            pods: topology.has_unequal_pods().then(|| grouped(&mut topology.pods())),
            ordered: Arc::new(ordered),
        }
    }

    pub fn size(&self) -> u32 {
        self.sizes.iter().product()
    }

    /// One level of all ranks, by their numbers.
    pub fn in_rank_order(&self, algorithm: Algorithm) -> Path {
        Path { route: Route::flat(self.size(), algorithm), tail: Arc::default() }
    }

    /// One level of all ranks. Unless all talk directly, neighbours share a server where they can.
    pub fn flat(&self, algorithm: Algorithm) -> Path {
        match is_direct(algorithm) {
            true => self.in_rank_order(algorithm),
            false => Path { tail: Arc::clone(&self.ordered), ..self.in_rank_order(algorithm) },
        }
    }

    /// An algorithm a level, with unequal groups split into equal runs.
    pub fn nested(&self, algorithms: [Algorithm; 3]) -> Path {
        // An unused level's algorithm must not make two routes differ.
        let is_used = |level: usize| self.sizes[level] > 1 || (level == 0 && self.size() == 1);
        let algorithms =
            [0, 1, 2].map(|l| if is_used(l) { algorithms[l] } else { Algorithm::MESH });
        Path { route: Route::new(self.sizes, algorithms), tail: Arc::clone(&self.ordered) }
    }

    /// AHC over the modules, if they are unequal.
    pub fn unequal_modules(&self, inside: Algorithm, between: Algorithm) -> Option<Path> {
        let route = Route::new([self.size(), 1, 1], [inside, between, Algorithm::MESH]);
        Some(Path { route, tail: self.modules.clone()? })
    }

    /// AHC over the pods, if they are unequal, with NHR inside each.
    pub fn unequal_pods(&self, between: Algorithm) -> Option<Path> {
        let route = Route::new([self.size(), 1, 1], [Algorithm::NHR, between, Algorithm::MESH]);
        Some(Path { route, tail: self.pods.clone()? })
    }
}

/// Whether `algorithm` sends data straight to where it is wanted, so that the order of a group's
/// members does not matter.
pub(super) fn is_direct(algorithm: Algorithm) -> bool {
    use Algorithm as A;
    [A::MESH, A::MESH_ONE_SHOT, A::STAR, A::PAIRWISE].contains(&algorithm)
}

/// The forms of the mesh that are worth pricing for `operation`.
pub(super) fn meshes(operation: Operation) -> Vec<Algorithm> {
    // Through a root, the other operations would take two steps where the mesh takes one.
    let has_root = matches!(operation, Operation::Reduce | Operation::Broadcast);
    Algorithm::MESHES.into_iter().filter(|&one| has_root || one != Algorithm::STAR).collect()
}

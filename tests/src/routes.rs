//! Seeded routes of every shape that the kernel accepts.

use oxccl::{Algorithm, Operation, registry};
use oxccl_shared::{GroupRange, RankMapEntry, Route};
use oxccl_verify::{Case, RoutedCase};

/// A route and its tail.
#[derive(Clone, Debug)]
pub struct Routing {
    /// Its counts suit the two lists.
    pub route: Route,
    /// The order of the ranks, if they have one.
    pub rank_map: Vec<RankMapEntry>,
    /// The groups, if they are unequal.
    pub groups: Vec<GroupRange>,
}

impl Routing {
    /// `algorithm` on one level.
    pub fn flat(size: u32, algorithm: Algorithm) -> Self {
        Self { route: Route::flat(size, algorithm), rank_map: Vec::new(), groups: Vec::new() }
    }

    /// Levels or unequal groups, a template for each, an order and NICs, all drawn from `random`,
    /// for a fabric with one channel a peer.
    pub fn draw(operation: Operation, size: u32, random: &mut fastrand::Rng) -> Self {
        loop {
            let routing = Self::any(operation, size, random);
            if oxccl_device::outline(operation, &routing.route, &routing.groups).is_ok() {
                return routing;
            }
        }
    }

    fn any(operation: Operation, size: u32, random: &mut fastrand::Rng) -> Self {
        let mut divisor = |of: u32| {
            random.choice((1..=of).filter(|&d| of.is_multiple_of(d)).collect::<Vec<_>>()).unwrap()
        };
        let devices = divisor(size);
        let servers = divisor(size / devices);
        let ids: Vec<_> = registry::all().filter(|t| !t.has_two_rails).map(|t| t.id).collect();
        let algorithms = [(); 3].map(|()| *random.choice(&ids).unwrap());
        let mut route = Route::new([devices, servers, size / devices / servers], algorithms);

        let mut groups = Vec::new();
        if random.u8(0..4) == 0 {
            let mut first = 0;
            while first < size {
                groups.push(GroupRange { first, size: random.u32(1..=size - first) });
                first += groups[groups.len() - 1].size;
            }
        }
        let is_sliced =
            matches!(operation, Operation::AllReduce | Operation::Reduce | Operation::Broadcast);
        let is_whole = |id| [Algorithm::STAR, Algorithm::MESH_ONE_SHOT].contains(id);
        if is_sliced
            && groups.is_empty()
            && !algorithms.iter().any(is_whole)
            && random.u8(0..4) == 0
        {
            route.nics = random.u32(1..1 << devices);
        }
        let mut order = Vec::from_iter(0..if random.bool() { size } else { 0 });
        random.shuffle(&mut order);
        let rank_map: Vec<_> = RankMapEntry::map(&order);
        (route.rank_map, route.groups) = (rank_map.len() as u32, groups.len() as u32);
        Self { route, rank_map, groups }
    }

    /// `case` on this route.
    pub fn with(&self, case: Case) -> RoutedCase {
        let Self { route, rank_map, groups } = self.clone();
        RoutedCase { rank_map, groups, ..RoutedCase::new(case, route) }
    }

    /// Whether it reduces from left to right in rank order, as the reference does.
    pub fn keeps_order(&self) -> bool {
        let Route { sizes: [_, 1, 1], algorithms: [algorithm, ..], rank_map: 0, groups: 0, .. } =
            self.route
        else {
            return false;
        };
        Algorithm::MESHES.contains(&algorithm)
    }

    /// As [`draw`](crate::draw), with arithmetic whose result this route's order cannot change.
    pub fn case(
        &self,
        operation: Operation,
        size: u32,
        count: usize,
        random: &mut fastrand::Rng,
    ) -> Case {
        use oxccl::DataType::{Bf16, Fp16, Fp32, Fp64};
        loop {
            let case = crate::draw(operation, size, count, random);
            let rounds =
                operation.shape().reduces && matches!(case.data_type, Fp16 | Bf16 | Fp32 | Fp64);
            if !rounds || self.keeps_order() {
                return case;
            }
        }
    }
}

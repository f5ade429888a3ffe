//! Seeded routes of every shape that the kernel accepts.

use oxccl::{Algorithm, registry};
use oxccl_shared::{GroupRange, RankMapEntry, Route};
use oxccl_verify::{Case, RoutedCase};

/// `case` on levels or unequal groups, with a template for each, an order and NICs, all drawn from
/// `random`, for a fabric with one channel a peer.
pub fn draw_route(case: Case, random: &mut fastrand::Rng) -> RoutedCase {
    let is_served = |call: &RoutedCase| {
        oxccl_device::outline(case.operation, &call.route, &call.groups).is_ok()
    };
    std::iter::repeat_with(|| any_route(case, random)).find(is_served).unwrap()
}

fn any_route(case @ Case { operation, size, .. }: Case, random: &mut fastrand::Rng) -> RoutedCase {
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
    let is_sliced = operation.is_sliced();
    let is_whole = |id| [Algorithm::STAR, Algorithm::MESH_ONE_SHOT].contains(id);
    if is_sliced && groups.is_empty() && !algorithms.iter().any(is_whole) && random.u8(0..4) == 0 {
        route.nics = random.u32(1..1 << devices);
    }
    let mut order = Vec::from_iter(0..if random.bool() { size } else { 0 });
    random.shuffle(&mut order);
    RoutedCase { rank_map: RankMapEntry::map(&order), groups, ..RoutedCase::new(case, route) }
}

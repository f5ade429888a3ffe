//! The cost function. A route's time is linear in the size of a call, so it is worked out once.
//!
//! The kernel outlines a route's phases. Each costs a latency a step, a little more for each
//! further peer of a step, and the bytes through its bottleneck. Phases add.

use oxccl_device::{Leg, outline};
use oxccl_shared::{Extent, GroupRange, Rank, Route, Stage};

use super::levels::Path;
use super::{Link, Platform, Sharing, tuning};
use crate::topology::{Topology, gcd};
use crate::{Algorithm, Operation, registry};

/// A route's time in seconds, as a function of a block's bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LinearCost {
    /// The time with no data: for a call that is short enough to travel inline, and for a longer one.
    pub fixed: [f64; 2],
    /// The time that each byte adds.
    pub slope: f64,
}

impl LinearCost {
    pub fn at(&self, bytes: u64, is_inline: bool) -> f64 {
        self.fixed[usize::from(!is_inline)] + bytes as f64 * self.slope
    }
}

/// One phase of a route, on the links that it crosses.
#[derive(Clone, Copy, Debug)]
pub struct PricedPhase {
    /// What the kernel does in it.
    pub leg: Leg,
    /// The slowest kind of link that it crosses, as an index of [`Costs::links`](super::Costs).
    pub reach: usize,
    /// What passes one way through the busiest wire, port or NIC of that kind, as a share of the
    /// whole buffer.
    pub load: f64,
    /// Its seconds with no data, and for each byte of the whole buffer.
    latency: f64,
    pace: f64,
}

/// Prices the routes of one communicator.
#[derive(Clone, Debug)]
pub(super) struct CostModel {
    pub platform: Platform,
    size: u32,
    modules: usize,
    largest_server: u32,
    smallest_server: u32,
    /// The greatest common divisors of the modules' sizes and of the pods'. Groups of consecutive
    /// positions stay inside a module, or a pod, if their size divides that.
    runs: [u32; 2],
}

/// The blocks in the whole buffer of `operation`, on `size` ranks.
pub fn blocks(operation: Operation, size: u32) -> u32 {
    let shape = operation.shape();
    let is_wide = |extent| matches!(extent, Extent::PerRank | Extent::Uneven);
    if is_wide(shape.input.extent) || is_wide(shape.output.extent) { size } else { 1 }
}

impl CostModel {
    pub fn new(platform: &Platform, topology: &Topology) -> Self {
        let len = |group: &[Rank]| group.len() as u32;
        Self {
            platform: *platform,
            size: topology.size(),
            modules: topology.modules().count(),
            largest_server: topology.servers().map(len).max().unwrap_or(1),
            smallest_server: topology.servers().map(len).min().unwrap_or(1),
            runs: [gcd(topology.modules().map(len)), gcd(topology.pods().map(len))],
        }
    }

    /// The cost of `path`, unless the kernel refuses it.
    pub fn cost(&self, operation: Operation, path: &Path) -> Option<LinearCost> {
        let (route, algorithm) = (path.route(), path.route.algorithms[0]);
        let is_flat = route.sizes[0] == self.size && route.groups == 0;
        if is_flat && route.stage == Stage::Whole && !registry::serves(algorithm, operation) {
            return None;
        }
        if matches!(operation, Operation::Send | Operation::Receive | Operation::BatchSendReceive) {
            let link = self.platform.costs.links[self.reach(self.size)];
            return is_flat
                .then_some(LinearCost { fixed: [link.latency; 2], slope: 1.0 / link.bandwidth });
        }
        let phases = self.phases(operation, &route, &path.tail.groups)?;
        if self.platform.is_cpu()
            && is_flat
            && self.modules == 1
            && let Some(cost) =
                tuning::one_host_cost(&self.platform, self.size, operation, algorithm)
        {
            return Some(cost);
        }
        let (latency, pace) =
            phases.iter().fold((0.0, 0.0), |sum, one| (sum.0 + one.latency, sum.1 + one.pace));
        Some(LinearCost {
            fixed: [latency; 2],
            slope: pace * f64::from(blocks(operation, self.size)),
        })
    }

    /// The phases of a collective, unless the kernel refuses its route.
    pub fn phases(
        &self,
        operation: Operation,
        route: &Route,
        groups: &[GroupRange],
    ) -> Option<Vec<PricedPhase>> {
        let legs: Vec<Leg> = outline(route.stage.of(operation), route, groups).ok()?.collect();
        // CPUs have no second rail. And a route that sends whole buffers directly has no slices, so
        // it cannot follow a list of slices or of NICs.
        let has_two_rails =
            |leg: &Leg| registry::find(leg.algorithm).is_some_and(|t| t.has_two_rails);
        let is_whole = |leg: &Leg| !leg.relays && blocks(leg.operation, 2) == 1 && leg.members > 1;
        if (self.platform.is_cpu() && legs.iter().any(has_two_rails))
            || ((route.nics, route.slices) != (0, 0) && legs.iter().all(is_whole))
        {
            return None;
        }
        Some(legs.into_iter().map(|leg| self.phase(operation, route, groups, leg)).collect())
    }

    /// The slowest kind of link inside runs of `width` consecutive positions.
    fn reach(&self, width: u32) -> usize {
        self.runs.iter().take_while(|run| !run.is_multiple_of(width)).count()
    }

    fn phase(
        &self,
        operation: Operation,
        route: &Route,
        groups: &[GroupRange],
        leg: Leg,
    ) -> PricedPhase {
        let (costs, cost) = (&self.platform.costs, leg.cost);
        let width = route.sizes[..=leg.level].iter().product();
        let reach = match (groups.len(), leg.level) {
            (1.., 0) => usize::from(groups.len() != self.modules),
            _ => self.reach(width),
        };
        let link = costs.links[reach];

        // `crowd` is the members of a server that use its NIC at once, and `away` the share of their
        // transfers that leave the server.
        let is_flat = leg.members == self.size;
        let is_root_alone = matches!(operation, Operation::Scatter | Operation::Gather)
            || (is_flat && leg.operation.shape().rooted);
        let smallest = groups.iter().map(|range| range.size).min().filter(|_| leg.level > 0);
        let crowd =
            if is_root_alone { 1 } else { self.largest_server.min(smallest.unwrap_or(u32::MAX)) };
        let home = if is_root_alone { self.smallest_server } else { self.largest_server };
        let away = match is_flat && !leg.relays && home < self.size {
            true => f64::from(self.size - home) / f64::from(self.size - 1),
            false => 1.0,
        };
        let carry = |link: Link, widest: f64, all: f64| match link.sharing {
            Sharing::Pair => widest,
            Sharing::Rank => all * away,
            Sharing::Server => all * away * f64::from(crowd),
        };

        let steps = f64::from(cost.steps);
        let inner = leg.members / route.sizes[leg.level];
        let (load, latency, pace) = if leg.algorithm == Algorithm::PIPELINE && inner > 1 {
            // Every step moves a block to each local peer, and all but the first one along the
            // ring.
            let (block, peers) = (cost.link / steps, f64::from(inner - 1));
            let local = costs.links[self.reach(width / route.sizes[leg.level])];
            let overlap = |mesh: f64, ring: f64| mesh + (steps - 1.0) * mesh.max(ring);
            let (mesh, ring) = (carry(local, block, block * peers), carry(link, block, block));
            let latency = overlap(local.latency + (peers - 1.0) * local.message, link.latency);
            ((steps - 1.0) * ring, latency, overlap(mesh / local.bandwidth, ring / link.bandwidth))
        } else {
            let load = carry(link, cost.link, cost.port);
            let further = (f64::from(cost.transfers) * away - steps).max(0.0);
            let is_tcp = self.platform.is_cpu() && reach > 0;
            let bandwidth =
                link.bandwidth * if is_tcp { tuning::tcp_efficiency(operation, &leg) } else { 1.0 };
            (load, steps * link.latency + further * link.message, load / bandwidth)
        };
        let reducing = if leg.operation.shape().reduces { 1.0 / costs.reduce } else { 0.0 };
        let staging = if leg.relays { 1.0 / costs.copy } else { 0.0 };
        PricedPhase { leg, reach, load, latency, pace: pace + cost.port * (reducing + staging) }
    }
}

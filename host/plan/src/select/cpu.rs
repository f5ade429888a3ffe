//! The selector as the CPU runtime's planner.

use std::sync::Arc;

use oxccl_shared::{Block, Modes, Rank, ResourceContext, Status};

use super::record::{PIPELINE_DEPTH, SHORTEST_CHUNK, SHORTEST_DIRECT_ROUND_TRIP};
use super::{Arguments, Choice, Platform, Selector, Settings};
use crate::topology::Topology;
use crate::{CheckedCall, Operation, Placement, Planner, Result, Traffic};

/// In the unit of [`CpuPlanner::cache_load`]: above the first, peers' buffers do not stay in the
/// cache; above the second, an output is better written past it.
const LENDING_LOAD: f64 = 0.75;
const STREAMING_LOAD: f64 = 1.1;

/// Where the ranks of a communicator on CPUs are, and the share of a core that each can count on.
#[derive(Clone, Debug)]
pub struct Hosts {
    topology: Topology,
    core_share: f64,
    core_cache: Option<u64>,
}

impl Hosts {
    /// Those of a rank that has joined. The ranks of a sub-communicator keep their places, and
    /// still share their cores with the rest of the parent.
    pub fn new(
        hosts: &[u32],
        core_share: f64,
        core_cache: Option<u64>,
        inherited: Option<&Self>,
    ) -> Self {
        match inherited {
            Some(hosts) => {
                Self { core_share: core_share.min(hosts.core_share), core_cache, ..hosts.clone() }
            }
            None => Self {
                topology: Topology::of_servers(hosts).expect("a size in range"),
                core_share,
                core_cache,
            },
        }
    }

    /// Those that `selector` goes by.
    pub fn of(selector: &Selector) -> Self {
        Self {
            topology: selector.topology.clone(),
            core_share: selector.platform.core_share,
            core_cache: Some(selector.platform.core_cache),
        }
    }

    /// What a sub-communicator of `members` inherits.
    pub fn subset(&self, members: &[usize]) -> Result<Self> {
        Ok(Self { topology: self.topology.subset(members)?, ..*self })
    }

    /// The selector of a new communicator.
    pub fn selector(self, settings: &Settings) -> Result<Arc<Selector>> {
        let mut platform = Platform::cpu(&self.topology, self.core_share);
        platform.core_cache = self.core_cache.unwrap_or(platform.core_cache);
        Selector::new(platform, self.topology, settings).map(Arc::new)
    }
}

/// Writes the records of one rank's calls on CPUs.
#[derive(Debug)]
pub struct CpuPlanner {
    selector: Arc<Selector>,
    rank: Rank,
    name: String,
    /// The ranks that may share this one's last-level cache.
    sharers: f64,
    /// The size of that cache, if it is known.
    cache_bytes: Option<u64>,
    /// Ranks that take turns on a core find each other's lines in its cache.
    has_own_core: bool,
}

impl CpuPlanner {
    /// The planner of `rank` in the communicator `name`.
    pub fn new(selector: &Arc<Selector>, rank: Rank, name: &str, cache_bytes: Option<u64>) -> Self {
        let locations = selector.topology.locations();
        let here = locations[rank as usize].server;
        // No more than about 8 cores share one cache.
        let sharers = locations.iter().filter(|at| at.server == here).take(8).count() as f64;
        Self {
            selector: Arc::clone(selector),
            rank,
            name: name.into(),
            sharers,
            cache_bytes,
            has_own_core: selector.platform.core_share >= 1.0,
        }
    }

    /// The share of the last-level cache that all ranks' buffers come to, if each has an input and
    /// an output of `bytes`.
    fn cache_load(&self, bytes: usize) -> f64 {
        let load = |cache| 2.0 * self.sharers * bytes as f64 / cache as f64;
        self.cache_bytes.map_or(0.0, load)
    }

    /// What this rank lends, and what it writes past the caches. Other ranks need not agree.
    fn modes(&self, call: &CheckedCall, choice: &Choice<'_>, placement: Placement) -> Modes {
        let (load, is_round_trip) = (self.cache_load(call.output.len()), choice.is_round_trip());
        // A round trip's slot changes hands once each way, and stays in cache. Reading in place
        // beats that only while the peers' buffers are in this core's own cache.
        let is_quicker_staged = is_round_trip && (load > LENDING_LOAD || !placement.is_near);
        let mut modes = if is_quicker_staged { Modes::empty() } else { placement.modes };
        modes.set(Modes::STREAM_OUTPUT, load > STREAMING_LOAD);
        modes.set(Modes::STREAM_STAGING, !placement.is_near && !is_round_trip && self.has_own_core);
        modes
    }
}

impl Planner for CpuPlanner {
    fn write_record(
        &self,
        call: &CheckedCall,
        blocks: &[Block],
        placement: Placement,
        resources: &ResourceContext,
        record: &mut Vec<u64>,
    ) -> Result<(), Status> {
        let bytes = call.count * call.data_type.size();
        let choice = match call.reduce_op.needs_strict_order() {
            true => self.selector.select_in_order(call.operation, bytes),
            false => self.selector.select(call.operation, bytes),
        };
        let choice = choice.or(Err(Status::NotSupported))?;
        let mut arguments =
            Arguments::of(call, blocks, &self.name, self.rank, self.selector.topology.size());
        arguments.modes |= self.modes(call, &choice, placement);
        arguments.resources =
            [std::ptr::from_ref(resources).addr() as u64, size_of_val(resources) as u64];
        choice.write(&arguments, record);
        Ok(())
    }
}

impl Selector {
    /// The lengths of a block, in bytes, at which a call on CPUs starts to take another path.
    pub fn thresholds(&self) -> Vec<u64> {
        let (size, inline_bytes) = (self.topology.size(), self.platform.inline_bytes);
        let slot_bytes =
            [self.platform.slot_bytes, Traffic::Messages.staging(size).slot_bytes as u64];
        let mut all = vec![
            Traffic::Collectives.staging(size).eager_bytes as u64,
            inline_bytes,
            SHORTEST_CHUNK,
            PIPELINE_DEPTH * SHORTEST_CHUNK,
        ];
        all.extend(slot_bytes.map(|slot| slot.min(self.platform.longest_chunk())));
        let slices = [SHORTEST_DIRECT_ROUND_TRIP, self.platform.longest_round_trip_chunk()];
        all.extend(slices.map(|slice| slice * u64::from(size)));
        let route = |bytes| self.select(Operation::AllReduce, bytes).ok().map(|one| one.route);
        all.extend((1..inline_bytes).find(|&bytes| route(bytes) != route(0)));
        all.sort_unstable();
        all.dedup();
        all
    }
}

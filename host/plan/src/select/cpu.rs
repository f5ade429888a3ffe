//! The selector as the CPU runtime's planner.

use std::sync::Arc;

use oxccl_shared::{Block, Rank, ResourceContext, Status};

use super::tuning::SharedCache;
use super::{Platform, Selector, Settings};
use crate::topology::Topology;
use crate::{CheckedCall, Placement, Planner, Result};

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
            core_share: selector.platform().core_share,
            core_cache: Some(selector.platform().core_cache),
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
    cache: SharedCache,
}

impl CpuPlanner {
    /// The planner of `rank` in the communicator `name`, whose last-level cache has `cache_bytes`.
    pub fn new(selector: &Arc<Selector>, rank: Rank, name: &str, cache_bytes: Option<u64>) -> Self {
        let locations = selector.topology.locations();
        let neighbours = locations.iter().filter(|at| at.server == locations[rank as usize].server);
        let cache = SharedCache::new(cache_bytes, neighbours.count());
        Self { selector: Arc::clone(selector), rank, name: name.into(), cache }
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
        let mut param = call.op_param(self.rank).named(&self.name);
        param.modes |= self.cache.modes(&choice, call.output.len(), placement);
        param.resources = std::ptr::from_ref(resources).addr() as u64;
        param.resources_bytes = size_of_val(resources) as u64;
        choice.write_with(&param, blocks, &[], record);
        Ok(())
    }
}

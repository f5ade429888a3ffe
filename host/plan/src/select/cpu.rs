//! The selector as the CPU runtime's planner.

use std::sync::Arc;

use oxccl_shared::{Block, Rank, ResourceContext, Status};

use super::Selector;
use super::tuning::SharedCache;
use crate::{CheckedCall, Placement, Planner, Result};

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

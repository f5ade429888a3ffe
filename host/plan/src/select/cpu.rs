//! The selector as the CPU runtime's planner.

use std::sync::Arc;

use oxccl_shared::{Block, Modes, Operation, Rank, ResourceContext, Status};

use super::tuning::{self, SharedCache};
use super::{Choice, Reason, Selector};
use crate::{CheckedCall, Menu, Placement, Planner, Result, Tactic};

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
    /// The ranks of a host must give the same size.
    pub fn new(selector: &Arc<Selector>, rank: Rank, name: &str, cache_bytes: Option<u64>) -> Self {
        let locations = selector.topology.locations();
        let neighbours = locations.iter().filter(|at| at.server == locations[rank as usize].server);
        let cache = SharedCache::new(cache_bytes, neighbours.count());
        Self { selector: Arc::clone(selector), rank, name: name.into(), cache }
    }

    fn choose(&self, call: &CheckedCall) -> Result<Choice<'_>, Status> {
        let choice = match call.reduce_op.needs_strict_order() {
            true => self.selector.select_in_order(call.operation, call.block_bytes()),
            false => self.selector.select(call.operation, call.block_bytes()),
        };
        choice.or(Err(Status::NotSupported))
    }
}

impl Planner for CpuPlanner {
    fn write_record(
        &self,
        call: &CheckedCall,
        blocks: &[Block],
        mapped: Modes,
        joint: Option<Tactic>,
        resources: &ResourceContext,
        record: &mut Vec<u64>,
    ) -> Result<(), Status> {
        let mut choice = self.choose(call)?;
        if let Some(tactic) = joint {
            let mut rivals = self.selector.rivals(call.operation, choice.bytes);
            choice = rivals.find(|rival| rival.algorithm() == tactic.algorithm).unwrap_or(choice);
            choice.longest_chunk = Some(1 << tactic.chunk_log2);
        }
        let mut param = call.op_param(self.rank).named(&self.name);
        param.modes |= mapped;
        param.resources = std::ptr::from_ref(resources).addr() as u64;
        param.resources_bytes = size_of_val(resources) as u64;
        choice.write_with(&param, blocks, &[], record);
        Ok(())
    }

    fn is_free(&self, operation: Operation) -> bool {
        let candidates = &self.selector.candidates[operation];
        !(operation.is_message() || operation.shape().is_uneven())
            && candidates.reason != Reason::Forced
            && candidates.usual.iter().all(|candidate| candidate.path.is_in_rank_order())
    }

    fn menu(&self, call: &CheckedCall, placement: Placement, is_joint: bool) -> Option<Menu> {
        let choice = self.choose(call).ok()?;
        Some(tuning::menu(&choice, self.cache.pressure(&choice, call, placement), is_joint))
    }
}

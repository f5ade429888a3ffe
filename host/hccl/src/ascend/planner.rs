//! Plans each record once, as the kernel will. That shows whether the kernel can run it, what it
//! needs acquired, and how many launches it takes.

use std::collections::HashSet;

use oxccl_device::fabric::{REVERSE, Rail, SECOND_FABRIC};
use oxccl_device::{Plan, registry};
use oxccl_plan::Error;
use oxccl_shared::limits::LEVELS;
use oxccl_shared::{Algorithm, OpParam, Operation, Rank, Status, Window};
use zerocopy::IntoBytes;

use super::arguments::KernelArgs;
use super::fallback::{FallbackReason, Unlaunched};
use super::resources::{Needs, RAILS, Resources};
use crate::ffi::report;

/// Kinds of call that are remembered before all are forgotten.
const REMEMBERED: usize = 1024;

/// All that decides which resources an even call uses: its operation, root, bytes and templates.
type CallKey = (Operation, Rank, u64, [Algorithm; LEVELS], [u32; LEVELS]);

/// A record that the kernel can run.
#[derive(Debug)]
pub(super) struct Planned {
    pub record: KernelArgs,
    pub needs: Needs,
    /// One for each launch.
    pub windows: Vec<Window>,
    /// Set if later calls like it can skip the search for their needs and windows.
    key: Option<CallKey>,
}

#[derive(Debug)]
pub(super) struct LaunchPlanner {
    /// By the last rail in use: a resource context with every lane that a call could have.
    contexts: [Vec<u64>; RAILS],
    /// Whether the chip lets a kernel wait for room in a queue, so that no call need be cut.
    waits_for_room: bool,
    /// Calls that are one launch, and whose resources have all been acquired.
    provided: HashSet<CallKey>,
}

impl LaunchPlanner {
    pub fn new(resources: &Resources, waits_for_room: bool) -> Self {
        let contexts = std::array::from_fn(|rail| resources.widest_context(rail as Rail));
        Self { contexts, waits_for_room, provided: HashSet::new() }
    }

    /// What a round of a batch moves.
    pub fn chunk_bytes(&self, batch: &KernelArgs) -> Result<u64, Unlaunched> {
        Ok(self.view(batch)?.chunk_bytes())
    }

    pub fn plan(&self, record: KernelArgs) -> Result<Planned, Unlaunched> {
        let (plan, param) = (self.view(&record)?, record.param());
        let mut needs = Needs { last_rail: last_rail(param), lanes: 1, channels: Vec::new() };
        let (mut key, mut windows) = (key(param), Vec::new());
        if key.take_if(|key| self.provided.contains(key)).is_none() {
            let visit = |peer, rail| needs.channels.push((peer, rail));
            needs.lanes = plan.channels(visit).map_err(unexpandable)?;
            if !self.waits_for_room && param.operation != Operation::BatchSendReceive {
                let is_short = plan.windows(|window| windows.push(window)).map_err(unexpandable)?;
                key = key.filter(|_| is_short);
            }
        }
        match windows.len() {
            0 => windows.push(Window::default()),
            1 => {}
            // Windows number the tasks of this plan, so the kernel must have all of its lanes.
            _ => needs.lanes = plan.lanes(),
        }
        Ok(Planned { record, needs, windows, key })
    }

    /// Notes that all that `planned` needs has been acquired.
    pub fn remember(&mut self, planned: &Planned) {
        if self.provided.len() == REMEMBERED {
            self.provided.clear();
        }
        self.provided.extend(planned.key);
    }

    fn view<'a>(&'a self, record: &'a KernelArgs) -> Result<Plan<'a>, Unlaunched> {
        let context = &self.contexts[usize::from(last_rail(record.param()))];
        Plan::new(record.as_bytes(), context.as_bytes()).map_err(|status| match status {
            // All ranks find this, since their buffers have one size.
            Status::Unavailable => FallbackReason::NoBuffer.into(),
            status => unexpandable(status).into(),
        })
    }
}

fn last_rail(param: &OpParam) -> Rail {
    match param.operation {
        Operation::BatchSendReceive => REVERSE,
        _ if registry::needs_second_rail(&param.route) => SECOND_FABRIC,
        _ => 0,
    }
}

fn key(param: &OpParam) -> Option<CallKey> {
    let OpParam { operation, root, route, .. } = *param;
    let is_even = operation != Operation::BatchSendReceive && !operation.shape().is_uneven();
    let bytes = param.count * param.data_type.size();
    is_even.then_some((operation, root, bytes, route.algorithms, route.sizes))
}

fn unexpandable(status: Status) -> Error {
    report::error(status, format_args!("the kernel cannot expand the call: {status}"))
}

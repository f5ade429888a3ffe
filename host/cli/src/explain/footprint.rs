//! What a call needs of rank 0, found by having the kernel expand its first chunks.

use std::collections::{HashMap, HashSet};
use std::task::Poll;

use anyhow::Result;
use oxccl::select::{Block, Choice, DeviceType, Selector, blocks};
use oxccl_device::fabric::{Buffer, DONE, Lane, Move, Payload, Progress, Signal, Step};
use oxccl_device::{Fabric, Plan, executor};
use oxccl_plan::Traffic;
use oxccl_shared::{Capabilities, Extent, OpParam, ResourceContext, Status};
use zerocopy::IntoBytes;

use super::Explain;
use crate::exit::Misuse;

#[derive(Clone, Copy, Debug)]
pub(super) struct Footprint {
    pub chunks: u64,
    pub peers: usize,
    /// The bytes of the staging buffer that it touches, and those that it has.
    pub scratch_bytes: u64,
    pub staging_bytes: u64,
}

/// Notes how far tasks reach into each part of rank 0's staging buffer.
#[derive(Default)]
struct StagingGauge {
    ends: HashMap<(u8, Option<u16>), u64>,
    is_over: bool,
}

impl StagingGauge {
    fn take(&self) -> Progress {
        if self.is_over { Poll::Ready(Err(Status::Again)) } else { DONE }
    }
}

impl Fabric for StagingGauge {
    fn transfer(&mut self, _: Lane, task: &Move<'_>) -> Progress {
        for place in task.sources.iter().chain(task.targets) {
            let part = match place.buffer {
                Buffer::Staging(slot) if slot.owner == 0 => (slot.bank as u8, Some(slot.number)),
                Buffer::Work { owner: 0, bank, .. } => (bank as u8, None),
                _ => continue,
            };
            let end = self.ends.entry(part).or_default();
            *end = (*end).max(place.offset + task.bytes);
        }
        self.take()
    }

    fn record(&mut self, _: Lane, _: Signal, _: Payload) -> Progress {
        self.take()
    }

    fn wait(&mut self, _: Lane, _: Signal) -> Progress {
        self.take()
    }

    fn begin(&mut self, _: Lane, step: Step) {
        // Two chunks use both banks, and no later one is longer.
        self.is_over |= step.chunk >= 2;
    }
}

fn context(call: &Explain, selector: &Selector) -> ResourceContext {
    let topology = selector.topology();
    if selector.platform().hardware.device_type == DeviceType::Cpu {
        return Traffic::Collectives.resources(topology.size());
    }
    // Between servers it is RoCE's needs that count.
    let is_bus = topology.servers().count() == 1;
    let capabilities = if is_bus { Capabilities::BUS } else { Capabilities::empty() };
    ResourceContext::new(2 * (u64::from(call.buffsize) << 20), capabilities)
}

impl Footprint {
    pub fn of(
        call: &Explain,
        selector: &Selector,
        choice: &Choice<'_>,
        count: u64,
    ) -> Result<Self> {
        let (size, shape) = (selector.topology().size(), call.operation.shape());
        let whole = count * call.datatype.size() * u64::from(blocks(call.operation, size));
        let even: Vec<Block> =
            (0..size.into()).map(|at: u64| Block { count, displacement: at * count }).collect();
        let listed = |extent| if extent == Extent::Uneven { &even[..] } else { &[] };
        let uneven = [listed(shape.input.extent), listed(shape.output.extent)].concat();
        let param = OpParam {
            // The buffers are never touched, and need only be apart.
            input: 1 << 50,
            input_bytes: whole,
            output: 1 << 51,
            output_bytes: whole,
            ..OpParam::new(0, count, call.datatype)
        };
        let (mut record, context) = (Vec::new(), context(call, selector));
        choice.write_with(&param, &uneven, &[], &mut record);

        let refused = |status| {
            Misuse(match status {
                Status::Unavailable => format!("--buffsize is too small for {size} ranks"),
                status => format!("the kernel refuses the call: {status}"),
            })
        };
        let plan = Plan::new(record.as_bytes(), context.as_bytes()).map_err(refused)?;
        let (mut peers, mut gauge) = (HashSet::new(), StagingGauge::default());
        plan.channels(|peer, _| _ = peers.insert(peer)).map_err(refused)?;
        match executor::expand(&plan, &mut gauge) {
            Err(status) if !gauge.is_over => Err(refused(status).into()),
            _ => Ok(Self {
                chunks: plan.chunks(),
                peers: peers.len(),
                scratch_bytes: gauge.ends.values().sum(),
                staging_bytes: context.staging_bytes,
            }),
        }
    }
}

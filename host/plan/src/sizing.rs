//! What a call would cost, worked out with no communicator.

use std::ptr::{slice_from_raw_parts_mut, without_provenance_mut};

use oxccl_device::Plan;
use oxccl_shared::Modes;
use oxccl_shared::{BufferShape, Extent};
use zerocopy::IntoBytes;

use crate::raw::{Buffers, Call};
use crate::refuse;
use crate::select::cpu::CpuPlanner;
use crate::select::{Platform, Selector, Settings};
use crate::topology::Topology;
use crate::validate::{self, Validator};
use crate::{Blocks, DataType, Operation, Planner, Result, Traffic};

/// The most tasks that the kernel gives rank 0 of `size`, as the root and with a core to itself,
/// for `operation` on blocks of `count` elements in heap memory.
pub fn count_tasks(
    operation: Operation,
    data_type: DataType,
    count: usize,
    size: usize,
) -> Result<u64> {
    validate::size(size, "size")?;
    // The buffers are never touched, and need only be apart.
    let buffer = |side: BufferShape, start: usize| {
        let blocks = if side.extent == Extent::Single { 1 } else { size };
        let bytes = count.saturating_mul(blocks).saturating_mul(data_type.size() as usize);
        slice_from_raw_parts_mut(without_provenance_mut(start), bytes)
    };
    let (shape, counts) = (operation.shape(), vec![count; size]);
    let buffers = Buffers::Two(buffer(shape.input, 1 << 50), buffer(shape.output, 1 << 51));
    let (input_blocks, output_blocks) = (Blocks::packed(&counts), Blocks::packed(&counts));
    let mut validator = Validator::new(0, size);
    let (call, blocks) = validator.check(&Call {
        input_blocks,
        output_blocks,
        ..Call::new(operation, data_type, buffers)
    })?;

    let traffic = if call.is_message() { Traffic::Messages } else { Traffic::Collectives };
    let (resources, topology) = (traffic.resources(size as u32), Topology::single(size)?);
    let selector = Selector::new(Platform::cpu(&topology, 1.0), topology, Settings::default())?;
    let (planner, mut record) = (CpuPlanner::new(&selector.into(), 0, "sizing", None), Vec::new());
    let tasks = planner
        .write_record(&call, blocks, Modes::empty(), None, &resources, &mut record)
        .and_then(|()| Plan::new(record.as_bytes(), resources.as_bytes())?.count_tasks());
    tasks.or_else(|status| refuse!("operation", "was refused by the kernel: {status}"))
}

//! A communicator of one rank. Its calls are copies, and need neither threads nor a kernel.

#![allow(unsafe_code)]

use oxccl_shared::{Block, Direction, Item, Operation, ParamView, Status};
use zerocopy::IntoBytes;

use super::Result;
use super::abi::{ACL_MEMCPY_DEVICE_TO_DEVICE, Handle};
use super::communicator::Job;
use super::resources::refused;
use super::vendor::Vendor;

#[derive(Clone, Copy, Debug)]
pub(super) struct Copy {
    target: u64,
    source: u64,
    bytes: u64,
}

/// What `job` comes to.
pub(super) fn copies(job: &Job) -> Result<Vec<Copy>> {
    let mut copies = match job {
        Job::Collective(record) => {
            let ParamView { param, input_blocks, output_blocks, .. } =
                ParamView::new(record.as_bytes()).map_err(refused)?;
            let count = if param.operation == Operation::Broadcast { 0 } else { param.count };
            let [from, to] = [input_blocks, output_blocks]
                .map(|blocks| blocks.first().copied().unwrap_or(Block { count, displacement: 0 }));
            let unit = param.data_type.size();
            let at = |start: u64, block: Block| {
                start.wrapping_add(block.displacement.wrapping_mul(unit))
            };
            vec![Copy {
                target: at(param.output, to),
                source: at(param.input, from),
                bytes: from.count * unit,
            }]
        }
        Job::Messages(items) => {
            let (sends, receives): (Vec<&Item>, Vec<_>) =
                items.iter().partition(|item| item.direction == Direction::Send);
            if !sends.iter().map(|it| it.bytes).eq(receives.iter().map(|it| it.bytes)) {
                return Err(refused(Status::Parameter));
            }
            let copy = |(from, to): (&Item, &Item)| Copy {
                target: to.address,
                source: from.address,
                bytes: to.bytes,
            };
            sends.into_iter().zip(receives).map(copy).collect()
        }
    };
    copies.retain(|copy| copy.bytes > 0 && copy.source != copy.target);
    Ok(copies)
}

/// # Safety
///
/// `stream` is a stream, and both ends of each copy are memory of its device.
pub(super) unsafe fn queue(vendor: &Vendor, stream: Handle, copies: &[Copy]) -> Result<()> {
    copies.iter().try_for_each(|&Copy { target, source, bytes }| {
        let (bytes, kind) = (bytes as usize, ACL_MEMCPY_DEVICE_TO_DEVICE);
        // SAFETY: the caller's promise.
        unsafe { vendor.aclrtMemcpyAsync(target, bytes, source, bytes, kind, stream) }
    })
}

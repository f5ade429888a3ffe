//! One rank's buffers for a case, in its device's memory, and the call that uses them.

#![allow(unsafe_code)]

use anyhow::{Result, bail};
use oxccl::Operation;
use oxccl::select::Block;
use oxccl_shared::Direction;
use oxccl_verify::{Case, CaseBuffers};

use super::library::{Acl, Address, NpuRank, Operators, SendRecvItem};

const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;

/// Dropping them frees nothing, since after an error the device may still be using the memory.
pub(super) struct DeviceBuffers<'a> {
    acl: &'a Acl,
    card: &'a NpuRank,
    case: &'a Case,
    layout: CaseBuffers,
    /// The device's memories, of which an empty one is null, and the host's copies of them.
    memories: [Address; 2],
    copies: [Vec<u8>; 2],
}

impl<'a> DeviceBuffers<'a> {
    /// Allocates them on this thread's device, and fills them as they are before the call.
    pub fn new(acl: &'a Acl, card: &'a NpuRank, case: &'a Case) -> Result<Self> {
        let (layout, mut memories) = (case.layout(card.rank), [0; 2]);
        let mut copies = layout.memories.map(|bytes| vec![0; bytes]);
        case.fill(card.rank, copies.each_mut().map(Vec::as_mut_slice));
        for (memory, copy) in memories.iter_mut().zip(&copies).filter(|it| !it.1.is_empty()) {
            let from = copy.as_ptr().expose_provenance();
            acl.aclrtMalloc(memory, copy.len(), 0)?;
            // SAFETY: the memory is as long as its copy.
            unsafe { acl.aclrtMemcpy(*memory, copy.len(), from, copy.len(), HOST_TO_DEVICE) }?;
        }
        Ok(Self { acl, card, case, layout, memories, copies })
    }

    /// What the device's memories hold now.
    pub fn read(&mut self) -> Result<[&[u8]; 2]> {
        for (&memory, copy) in self.memories.iter().zip(&mut self.copies).filter(|it| *it.0 != 0) {
            let to = copy.as_mut_ptr().expose_provenance();
            // SAFETY: the memory is as long as its copy.
            unsafe { self.acl.aclrtMemcpy(to, copy.len(), memory, copy.len(), DEVICE_TO_HOST) }?;
        }
        Ok(self.copies.each_ref().map(Vec::as_slice))
    }

    /// Frees the device's memories, once the stream has finished with them.
    pub fn free(self) -> Result<()> {
        self.acl.aclrtSynchronizeStream(self.card.stream)?;
        let mut memories = self.memories.into_iter().filter(|&memory| memory != 0);
        // SAFETY: no call uses them any more.
        Ok(memories.try_for_each(|memory| unsafe { self.acl.aclrtFree(memory) })?)
    }

    /// Queues the case's call on the rank's stream, by one of the operators `c`.
    pub fn call(&self, c: &Operators) -> Result<()> {
        let Self { card: &NpuRank { rank, comm, stream: on }, case, ref layout, memories, .. } =
            *self;
        let Case { data_type: of, op, root, .. } = *case;
        let count = case.count as u64;
        let [(from, sent), (to, got)] = [&layout.input, &layout.output].map(|region| {
            (memories[region.memory] + region.bytes.start, region.bytes.len() as u64 / of.size())
        });
        let lists = |blocks: &[Block]| -> (Vec<_>, Vec<_>) {
            blocks.iter().map(|block| (block.count, block.displacement)).unzip()
        };
        let (inputs, outputs) = (lists(&layout.input_blocks), lists(&layout.output_blocks));
        let [counts, starts, into, targets] =
            [&inputs.0, &inputs.1, &outputs.0, &outputs.1].map(|list| list.as_ptr());
        let item = |it: oxccl_shared::Item| SendRecvItem {
            direction: u32::from(it.direction == Direction::Receive),
            buffer: it.address as Address,
            count: it.bytes / of.size(),
            data_type: of,
            peer: it.peer,
        };
        // SAFETY: the memories have the layout's lengths, and last until they are freed.
        Ok(unsafe {
            match case.operation {
                Operation::AllReduce => c.HcclAllReduce(from, to, count, of, op, comm, on),
                // HCCL wants an output on every rank, and writes only the root's.
                Operation::Reduce if to == 0 => {
                    c.HcclReduce(from, from, count, of, op, root, comm, on)
                }
                Operation::Reduce => c.HcclReduce(from, to, count, of, op, root, comm, on),
                Operation::Broadcast => c.HcclBroadcast(to, count, of, root, comm, on),
                Operation::AllGather => c.HcclAllGather(from, to, count, of, comm, on),
                Operation::AllGatherV => {
                    c.HcclAllGatherV(from, sent, to, into, targets, of, comm, on)
                }
                Operation::ReduceScatter => c.HcclReduceScatter(from, to, count, of, op, comm, on),
                Operation::ReduceScatterV => {
                    c.HcclReduceScatterV(from, counts, starts, to, got, of, op, comm, on)
                }
                Operation::Scatter => c.HcclScatter(from, to, count, of, root, comm, on),
                Operation::AllToAll => c.HcclAlltoAll(from, count, of, to, count, of, comm, on),
                Operation::AllToAllV => {
                    c.HcclAlltoAllV(from, counts, starts, of, to, into, targets, of, comm, on)
                }
                Operation::BatchSendReceive => {
                    let items = case.items(rank, memories.map(|memory| memory as u64));
                    match Vec::from_iter(items.into_iter().map(item)) {
                        items if items.is_empty() => Ok(()),
                        items => c.HcclBatchSendRecv(items.as_ptr(), items.len() as u32, comm, on),
                    }
                }
                Operation::Barrier => c.HcclBarrier(comm, on),
                other => bail!("HCCL has no operator that is {other} on all ranks"),
            }
        }?)
    }
}

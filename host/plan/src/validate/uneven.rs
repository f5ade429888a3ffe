//! Checks the blocks of an uneven call.

use oxccl_shared::limits::MAX_BYTES;
use oxccl_shared::{Block, Extent};

use super::{Validator, overlap};
use crate::error::Detail;
use crate::raw::{Buffers, Call};
use crate::refuse;
use crate::{Blocks, DataType, Result};

impl Validator {
    /// Checks and keeps the blocks of an uneven call, and returns this rank's.
    #[inline(always)]
    pub(super) fn check_blocks(
        &mut self,
        call: &Call<'_>,
        input_len: usize,
        output_len: usize,
    ) -> Result<Block> {
        let shape = call.operation.shape();
        let names = match call.buffers {
            Buffers::Two(..) if shape.input.extent == shape.output.extent => {
                ["input_blocks", "output_blocks"]
            }
            _ => ["blocks"; 2],
        };
        self.blocks.clear();
        if shape.input.extent == Extent::Uneven {
            self.push_blocks(names[0], call.input_blocks, call.data_type, input_len)?;
        }
        if shape.output.extent == Extent::Uneven {
            self.push_blocks(names[1], call.output_blocks, call.data_type, output_len)?;
        }
        // In place, a reduce-scatter writes its own block while the others are read.
        let (last, is_input) =
            (&self.blocks[self.blocks.len() - self.size..], shape.output.extent != Extent::Uneven);
        let is_written = |rank| !is_input || (rank == self.rank && overlaps_itself(call.buffers));
        if let Some((first, second)) = overlapping(last, is_written) {
            refuse!(
                Detail::BlocksOverlap => names[1],
                "places ranks {first} and {second} over each other"
            );
        }
        let (sent, received) = (self.blocks[self.rank], last[self.rank]);
        if sent.count != received.count {
            refuse!(
                names[1],
                "expects {} elements from this rank itself, which sends {}",
                received.count,
                sent.count
            );
        }
        Ok(received)
    }

    #[inline(always)]
    fn push_blocks(
        &mut self,
        name: &'static str,
        blocks: Blocks<'_>,
        data_type: DataType,
        len: usize,
    ) -> Result<()> {
        let size = self.size;
        for (what, list) in
            [("counts", Some(blocks.counts)), ("displacements", blocks.displacements)]
        {
            if let Some(list) = list.filter(|list| list.len() != size) {
                refuse!(name, "has {} {what}, but there are {size} ranks", list.len());
            }
        }
        let mut end = 0;
        for (rank, &count) in blocks.counts.iter().enumerate() {
            let start = blocks
                .displacements
                .filter(|_| count > 0)
                .map_or(end, |displacements| displacements[rank]);
            let block = Block { count: count as u64, displacement: start as u64 };
            if !block.fits(data_type, MAX_BYTES) {
                refuse!(
                    name,
                    "gives rank {rank} {count} elements from {start} on, and the size in bytes overflows"
                );
            }
            end = start + count;
            if end > len {
                refuse!(
                    name,
                    "gives rank {rank} elements {start}..{end}, but the buffer holds {len}"
                );
            }
            self.blocks.push(block);
        }
        Ok(())
    }
}

fn overlaps_itself(buffers: Buffers) -> bool {
    match buffers {
        Buffers::Two(input, output) => overlap(input, output),
        Buffers::One(_) => true,
    }
}

/// Two ranks whose blocks share an element, and of which one is written.
fn overlapping(blocks: &[Block], is_written: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
    let end = |block: &Block| block.displacement + block.count;
    if blocks.is_sorted_by(|a, b| end(a) <= b.displacement) {
        return None;
    }
    let pairs = (0..blocks.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    pairs.filter(|&(first, second)| is_written(first) || is_written(second)).find(
        |&(first, second)| {
            let (a, b) = (&blocks[first], &blocks[second]);
            a.displacement.max(b.displacement) < end(a).min(end(b))
        },
    )
}

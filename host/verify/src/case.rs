//! One call on all ranks: its buffers, their contents, and what they must hold afterwards.
//!
//! Every element depends on the seed, the rank, the buffer and its position, so any rank can work
//! out what it should have received, and no misplaced element goes unseen.

use std::ops::Range;

use oxccl_shared::{Block, DataType, Operation, Rank, ReduceOp};

use crate::value::{self, Bits};

/// When a half-precision reduction is rounded.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rounding {
    /// At the end, as on the CPU.
    Once,
    /// After each operand, as on hardware that reduces two at a time.
    EachStep,
    /// Never: floats are whole numbers so small that any order gives the same, on up to 128 ranks.
    Never,
}

/// A call. A batch stands for each rank sending to the next, around a ring.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// What it does.
    pub operation: Operation,
    /// The elements' type.
    pub data_type: DataType,
    /// The operator of a reduction.
    pub op: ReduceOp,
    /// The number of ranks.
    pub size: u32,
    /// The root.
    pub root: Rank,
    /// Elements in one rank's block.
    pub count: usize,
    /// Whether the input and output share their memory.
    pub in_place: bool,
    /// Whether an uneven operation's blocks vary around `count`, and lie out of order with gaps.
    pub is_ragged: bool,
    /// When a half-precision reduction is rounded.
    pub rounding: Rounding,
    /// Varies the data.
    pub seed: u64,
}

/// The part of one of a rank's two memories that is its input or output.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Region {
    /// Which memory: 0 or 1.
    pub memory: usize,
    /// Which bytes of it.
    pub bytes: Range<usize>,
}

/// One rank's buffers.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The lengths in bytes of its two memories. A call in place uses only the first.
    pub memories: [usize; 2],
    /// What is read.
    pub input: Region,
    /// What is written.
    pub output: Region,
    /// The blocks of an uneven input.
    pub input_blocks: Vec<Block>,
    /// The blocks of an uneven output.
    pub output_blocks: Vec<Block>,
}

/// A run of output elements, and the ranks and input positions that it is made from.
struct Run {
    block: Block,
    sources: Vec<(Rank, u64)>,
}

impl Case {
    /// An out-of-place `f32` sum with root 0.
    pub fn new(operation: Operation, size: u32, count: usize) -> Self {
        let (data_type, op, rounding) = (DataType::Fp32, ReduceOp::Sum, Rounding::Once);
        Self {
            operation,
            data_type,
            op,
            size,
            root: 0,
            count,
            in_place: false,
            is_ragged: false,
            rounding,
            seed: 0,
        }
    }

    /// One block a rank. `key` gives the same number at both ends of a transfer.
    fn blocks(&self, key: impl Fn(Rank) -> u32) -> Vec<Block> {
        let (count, is_ragged) =
            (self.count as u64, self.is_ragged && self.operation.shape().is_uneven());
        let mut blocks = vec![Block::default(); self.size as usize];
        let mut end = 0;
        for position in 0..self.size {
            let rank = if is_ragged { self.size - 1 - position } else { position };
            let counts = [count, count / 2, 0, count + 1, count / 3];
            let count = if is_ragged { counts[key(rank) as usize % counts.len()] } else { count };
            blocks[rank as usize] = Block { count, displacement: end };
            end += count + u64::from(is_ragged);
        }
        blocks
    }

    /// How `rank`'s input and output are divided. One that is not has a single block.
    fn divisions(&self, rank: Rank) -> [Vec<Block>; 2] {
        use Operation::*;
        let each = self.blocks(|rank| rank);
        let own = vec![Block { count: each[rank as usize].count, displacement: 0 }];
        let at_root = |blocks| if rank == self.root { blocks } else { vec![] };
        // In place, the two directions of a pair must have one count.
        let pair = |from, to| if self.in_place { from + to } else { from + 2 * to };
        match self.operation {
            AllReduce | BatchSendReceive => [own.clone(), own],
            Reduce => [own.clone(), at_root(own)],
            Broadcast => [vec![], own],
            AllGather | AllGatherV => [own, each],
            ReduceScatter | ReduceScatterV => [each, own],
            Scatter => [at_root(each), own],
            Gather => [own, at_root(each)],
            AllToAll | AllToAllV => {
                [self.blocks(|to| pair(rank, to)), self.blocks(|from| pair(from, rank))]
            }
            Barrier | Send | Receive => [vec![], vec![]],
        }
    }

    /// `rank`'s buffers.
    pub fn layout(&self, rank: Rank) -> Layout {
        let unit = self.data_type.size() as usize;
        let [input_blocks, output_blocks] = self.divisions(rank);
        let span = |block: &Block| {
            block.displacement as usize * unit..(block.displacement + block.count) as usize * unit
        };
        let length =
            |blocks: &[Block]| blocks.iter().map(|block| span(block).end).max().unwrap_or(0);
        let lengths = [length(&input_blocks), length(&output_blocks)];
        let region = |memory, blocks: &[Block], other: &[Block]| match blocks.len() {
            _ if !self.in_place => Region { memory, bytes: 0..lengths[memory] },
            1 if other.len() > 1 => Region { memory: 0, bytes: span(&other[rank as usize]) },
            _ => Region { memory: 0, bytes: 0..lengths[memory] },
        };
        let (input, output) =
            (region(0, &input_blocks, &output_blocks), region(1, &output_blocks, &input_blocks));
        let shape = self.operation.shape();
        let listed = |side: oxccl_shared::Side, blocks| {
            if side.extent == oxccl_shared::Extent::Uneven { blocks } else { vec![] }
        };
        Layout {
            memories: if self.in_place { [lengths[0].max(lengths[1]), 0] } else { lengths },
            input,
            output,
            input_blocks: listed(shape.input, input_blocks),
            output_blocks: listed(shape.output, output_blocks),
        }
    }

    /// What each block of `rank`'s output is made from. This is the definition of each operation.
    fn runs(&self, rank: Rank) -> Vec<Run> {
        use Operation::*;
        let [_, output] = self.divisions(rank);
        let block_for_me = |from| (from, self.divisions(from)[0][rank as usize].displacement);
        let all = || 0..self.size;
        let sources = |index: Rank| match self.operation {
            AllReduce | Reduce => all().map(|from| (from, 0)).collect(),
            ReduceScatter | ReduceScatterV => all().map(block_for_me).collect(),
            Broadcast => vec![(self.root, 0)],
            Scatter => vec![block_for_me(self.root)],
            AllGather | AllGatherV | Gather => vec![(index, 0)],
            AllToAll | AllToAllV => vec![block_for_me(index)],
            BatchSendReceive => vec![((rank + self.size - 1) % self.size, 0)],
            Barrier | Send | Receive => vec![],
        };
        (0..).zip(output).map(|(index, block)| Run { block, sources: sources(index) }).collect()
    }

    #[inline(always)]
    fn initial(&self, rank: Rank, memory: usize, index: u64) -> Bits {
        let position =
            (u64::from(rank) << 49 | (memory as u64) << 48 | index) ^ self.seed.rotate_right(20);
        let mix = |word: u64| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noise = mix(mix(position.wrapping_add(0x5851_f42d)));
        match self.rounding {
            Rounding::Never => value::whole(self.data_type, self.op, noise ^ noise >> 32),
            _ => value::sample(self.data_type, noise ^ noise >> 32),
        }
    }

    /// Fills `rank`'s memories, of the layout's lengths, as they are before the call.
    pub fn fill(&self, rank: Rank, memories: [&mut [u8]; 2]) {
        for (memory, bytes) in memories.into_iter().enumerate() {
            for (index, element) in
                (0..).zip(bytes.chunks_exact_mut(self.data_type.size() as usize))
            {
                value::write(element, self.initial(rank, memory, index));
            }
        }
    }

    /// Checks every element of `rank`'s memories after the call: those written, and those not.
    pub fn check(&self, rank: Rank, memories: [&[u8]; 2]) -> Result<(), String> {
        let (unit, output) = (self.data_type.size(), self.layout(rank).output);
        let origins: Vec<Region> =
            (0..self.size)
                .map(|from| self.layout(from))
                .map(|layout| {
                    if self.operation == Operation::Broadcast {
                        layout.output
                    } else {
                        layout.input
                    }
                })
                .collect();
        let start = |region: &Region| region.bytes.start as u64 / unit;
        let mut runs = self.runs(rank);
        runs.sort_by_key(|run| run.block.displacement);

        for (memory, bytes) in memories.into_iter().enumerate() {
            let mut runs = runs.iter().filter(|_| memory == output.memory).peekable();
            for (index, element) in (0..).zip(bytes.chunks_exact(unit as usize)) {
                let first = |run: &Run| start(&output) + run.block.displacement;
                while runs.next_if(|run| index >= first(run) + run.block.count).is_some() {}
                let expected = match runs.peek().filter(|run| index >= first(run)) {
                    Some(run) => self.combine(run.sources.iter().map(|&(from, position)| {
                        let origin = &origins[from as usize];
                        self.initial(
                            from,
                            origin.memory,
                            start(origin) + position + index - first(run),
                        )
                    })),
                    None => self.initial(rank, memory, index),
                };
                let found = value::read(element);
                if found != expected {
                    let name = if memory == output.memory { "output" } else { "input" };
                    return Err(format!(
                        "rank {rank}: element {index} of the {name} is {found:#x}, not {expected:#x}"
                    ));
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn combine(&self, mut values: impl Iterator<Item = Bits>) -> Bits {
        let (data_type, op) = (self.data_type, self.op);
        match self.rounding {
            _ if !self.operation.shape().reduces => values.next().unwrap_or_default(),
            Rounding::Once | Rounding::Never => value::reduce(data_type, op, values),
            Rounding::EachStep => values
                .reduce(|a, b| value::reduce(data_type, op, [a, b].into_iter()))
                .unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memories(case: &Case, rank: Rank) -> [Vec<u8>; 2] {
        let [mut first, mut second] = case.layout(rank).memories.map(|bytes| vec![0; bytes]);
        case.fill(rank, [&mut first, &mut second]);
        [first, second]
    }

    #[test]
    fn only_the_right_result_passes() {
        let case = Case { data_type: DataType::Uint8, ..Case::new(Operation::AllReduce, 2, 5) };
        let ([mut input, untouched], [other, _]) = (memories(&case, 0), memories(&case, 1));
        let mut sum: Vec<u8> = input.iter().zip(&other).map(|(a, b)| a.wrapping_add(*b)).collect();
        assert_eq!(case.check(0, [&input, &sum]), Ok(()));
        assert!(case.check(0, [&input, &untouched]).is_err());
        input[1] ^= 1;
        assert!(case.check(0, [&input, &sum]).unwrap_err().contains("element 1 of the input"));
        input[1] ^= 1;
        sum.swap(3, 4);
        assert!(case.check(0, [&input, &sum]).unwrap_err().contains("element 3 of the output"));
    }
}

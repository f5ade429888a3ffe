//! One call on all ranks: its buffers, and what they must hold afterwards.

mod batch;
mod data;

use std::ops::Range;

use oxccl_shared::{
    Block, DataType, DeviceType, Extent, Modes, OpParam, Operation, Rank, ReduceOp, Route,
};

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

/// One collective or batch, on all ranks.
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
    /// In a batch, the percentage of pairs of ranks that have messages. With 0, each rank sends one
    /// to the next, around a ring.
    pub density: u32,
    /// When a half-precision reduction is rounded.
    pub rounding: Rounding,
    /// Varies the data.
    pub seed: u64,
}

/// The part of one of a rank's two memories that is its input or output.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct BufferRange {
    /// Which memory: 0 or 1.
    pub memory: usize,
    /// Which bytes of it.
    pub bytes: Range<usize>,
}

/// One rank's buffers.
#[derive(Clone, Debug, Default)]
pub struct CaseBuffers {
    /// The lengths in bytes of its two memories. A call in place uses only the first.
    pub memories: [usize; 2],
    /// What is read.
    pub input: BufferRange,
    /// What is written.
    pub output: BufferRange,
    /// The blocks of an uneven input.
    pub input_blocks: Vec<Block>,
    /// The blocks of an uneven output.
    pub output_blocks: Vec<Block>,
}

/// The ranks whose inputs a run of output is made from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Origin {
    One(Rank),
    All,
}

/// A run of output elements, and the element of the inputs that its first is made from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutputRun {
    pub block: Block,
    pub origin: Origin,
    pub position: u64,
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
            density: 0,
            rounding,
            seed: 0,
        }
    }

    fn has_ragged_blocks(&self) -> bool {
        (self.is_ragged && self.operation.shape().is_uneven()) || self.is_scattered()
    }

    /// The elements in a block. `key` is the same number at both ends of its transfer.
    fn block_count(&self, key: u32) -> u64 {
        let count = self.count as u64;
        let counts = [count, count / 2, 0, count + 1, count / 3];
        if self.has_ragged_blocks() { counts[key as usize % counts.len()] } else { count }
    }

    /// One block a rank.
    fn blocks(&self, key: impl Fn(Rank) -> u32) -> Vec<Block> {
        self.blocks_of(|rank| self.block_count(key(rank)))
    }

    fn blocks_of(&self, count: impl Fn(Rank) -> u64) -> Vec<Block> {
        let is_ragged = self.has_ragged_blocks();
        let mut blocks = vec![Block::default(); self.size as usize];
        let mut end = 0;
        for position in 0..self.size {
            let rank = if is_ragged { self.size - 1 - position } else { position };
            let count = count(rank);
            blocks[rank as usize] = Block { count, displacement: end };
            end += count + u64::from(is_ragged);
        }
        blocks
    }

    /// How `rank`'s input and output are divided. A buffer that is not divided has a single block.
    fn divisions(&self, rank: Rank) -> [Vec<Block>; 2] {
        use Operation::*;
        let each = || self.blocks(|rank| rank);
        let own = vec![Block { count: self.block_count(rank), displacement: 0 }];
        let is_root = rank == self.root;
        // In place, the two directions of a pair must have one count.
        let pair = |from, to| if self.in_place { from + to } else { from + 2 * to };
        match self.operation {
            BatchSendReceive if self.is_scattered() => [
                self.blocks_of(|to| self.pair_count(rank, to)),
                self.blocks_of(|from| self.pair_count(from, rank)),
            ],
            AllReduce | BatchSendReceive => [own.clone(), own],
            Reduce => [own.clone(), if is_root { own } else { vec![] }],
            Broadcast => [vec![], own],
            AllGather | AllGatherV => [own, each()],
            ReduceScatter | ReduceScatterV => [each(), own],
            Scatter => [if is_root { each() } else { vec![] }, own],
            Gather => [own, if is_root { each() } else { vec![] }],
            AllToAll | AllToAllV => {
                [self.blocks(|to| pair(rank, to)), self.blocks(|from| pair(from, rank))]
            }
            Barrier | Send | Receive => [vec![], vec![]],
        }
    }

    /// The blocks in a rank's larger buffer.
    pub fn most_blocks(&self) -> u64 {
        let shape = self.operation.shape();
        let is_divided = |extent| matches!(extent, Extent::PerRank | Extent::Uneven);
        if is_divided(shape.input.extent) || is_divided(shape.output.extent) || self.is_scattered()
        {
            self.size.into()
        } else {
            1
        }
    }

    /// An upper bound on the length of any buffer, or `None` if it overflows.
    pub(crate) fn longest_bytes(&self) -> Option<u64> {
        let block = (self.count as u64).checked_add(2 * u64::from(self.has_ragged_blocks()))?;
        block.checked_mul(self.most_blocks() * self.data_type.size())
    }

    /// `rank`'s buffers.
    pub fn layout(&self, rank: Rank) -> CaseBuffers {
        let unit = self.data_type.size() as usize;
        let [input_blocks, output_blocks] = self.divisions(rank);
        let range = |block: &Block| {
            block.displacement as usize * unit..(block.displacement + block.count) as usize * unit
        };
        let length =
            |blocks: &[Block]| blocks.iter().map(|block| range(block).end).max().unwrap_or(0);
        let lengths = [length(&input_blocks), length(&output_blocks)];
        let region = |memory, blocks: &[Block], other: &[Block]| match blocks.len() {
            _ if !self.in_place => BufferRange { memory, bytes: 0..lengths[memory] },
            1 if other.len() > 1 => BufferRange { memory: 0, bytes: range(&other[rank as usize]) },
            _ => BufferRange { memory: 0, bytes: 0..lengths[memory] },
        };
        let (input, output) =
            (region(0, &input_blocks, &output_blocks), region(1, &output_blocks, &input_blocks));
        let shape = self.operation.shape();
        let listed = |buffer: oxccl_shared::BufferShape, blocks| {
            if buffer.extent == Extent::Uneven { blocks } else { vec![] }
        };
        CaseBuffers {
            memories: if self.in_place { [lengths[0].max(lengths[1]), 0] } else { lengths },
            input,
            output,
            input_blocks: listed(shape.input, input_blocks),
            output_blocks: listed(shape.output, output_blocks),
        }
    }

    /// What each block of `rank`'s output is made from. This is the definition of each operation.
    pub(crate) fn runs(&self, rank: Rank) -> Vec<OutputRun> {
        use Operation::*;
        use Origin::{All, One};
        let [_, output] = self.divisions(rank);
        let block_for_me = |from| match self.has_ragged_blocks() {
            true => self.divisions(from)[0][rank as usize].displacement,
            false => self.count as u64 * u64::from(rank),
        };
        let run = |(index, block)| {
            let (origin, position) = match self.operation {
                AllReduce | Reduce => (All, 0),
                // Every rank's input is divided alike.
                ReduceScatter | ReduceScatterV => (All, block_for_me(rank)),
                Broadcast => (One(self.root), 0),
                Scatter => (One(self.root), block_for_me(self.root)),
                AllGather | AllGatherV | Gather => (One(index), 0),
                AllToAll | AllToAllV => (One(index), block_for_me(index)),
                BatchSendReceive if self.is_scattered() => (One(index), block_for_me(index)),
                BatchSendReceive => (One((rank + self.size - 1) % self.size), 0),
                Barrier | Send | Receive => return None,
            };
            Some(OutputRun { block, origin, position })
        };
        (0..).zip(output).filter_map(run).collect()
    }

    /// The record that describes the call to the kernel of `rank`, whose two memories start at
    /// `bases`. It is for an A3, in the longest chunks that fit.
    pub fn op_param(&self, rank: Rank, route: Route, bases: [u64; 2]) -> OpParam {
        let layout = self.layout(rank);
        let [(input, input_bytes), (output, output_bytes)] =
            [&layout.input, &layout.output].map(|region| {
                (bases[region.memory] + region.bytes.start as u64, region.bytes.len() as u64)
            });
        let count = match self.operation {
            Operation::AllToAllV | Operation::Barrier | Operation::BatchSendReceive => 0,
            _ => self.block_count(rank),
        };
        OpParam {
            operation: self.operation,
            device_type: DeviceType::A3,
            modes: Modes::empty(),
            input,
            input_bytes,
            output,
            output_bytes,
            reduce_op: self.op,
            root: self.root,
            rank_size: self.size,
            route,
            chunk_bytes: u64::MAX,
            ..OpParam::new(rank, count, self.data_type)
        }
    }
}

//! Scans: rank `r` gets the reduction of the inputs of ranks 0 to `r`, or to `r - 1`.
//!
//! A short scan gathers every input to every rank, and each reduces those that it needs. A long one
//! cuts the inputs into a slice for each rank. One all-to-all brings slice `j` of every input to
//! rank `j`, which works out all the prefixes of that slice, and another sends each prefix to its
//! rank. A rank then moves, holds and reduces about as much as its input, however many ranks there
//! are. Either way one rank reduces an element from left to right, so rank order holds on any
//! topology.

use oxccl_cpu::accumulate;
use oxccl_plan::refuse;
use zerocopy::{FromBytes, IntoBytes};

use crate::premultiply::Float;
use crate::raw::{Intent, Purpose};
use crate::scratch::Scratch;
use crate::typed::TypedCall;
use crate::{Communicator, DataType, Element, Operation, ReduceOp, Result};
use crate::{bf16, f16, premultiply, round};

/// The most that a rank gathers, to save the second step.
const GATHERED_BYTES: usize = 16 << 10;

/// Which inputs a scan reduces for a rank.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Prefix {
    /// Those of the ranks before it, and its own.
    Inclusive,
    /// Those of the ranks before it. Rank 0's output is left alone.
    Exclusive,
}

impl Prefix {
    /// What the scan's calls are steps of.
    pub(crate) fn purpose(self) -> Purpose {
        if self == Self::Inclusive { Purpose::Scan } else { Purpose::ExclusiveScan }
    }

    /// The name of the scan.
    pub fn name(self) -> &'static str {
        if self == Self::Inclusive { "scan" } else { "exclusive_scan" }
    }
}

/// One rank's part in a scan. It has read all its input before it writes any output.
#[derive(Debug)]
pub(crate) struct Scan {
    prefix: Prefix,
    data_type: DataType,
    op: ReduceOp,
    intent: Intent,
    rank: usize,
    /// The length of each rank's slice in elements, unless the scan is short.
    slices: Option<Vec<usize>>,
    /// A block from each rank: its input, or this rank's slice of that.
    blocks: Scratch,
    block_bytes: usize,
}

impl Scan {
    /// Checks the arguments of `rank`, of `size`, whose input and output have these `bytes`.
    pub fn new(
        prefix: Prefix,
        (data_type, intent): (DataType, Intent),
        op: ReduceOp,
        [bytes, output_bytes]: [usize; 2],
        (rank, size): (usize, usize),
    ) -> Result<Self> {
        let unit = data_type.size() as usize;
        if op == ReduceOp::Avg || !op.takes(data_type) {
            refuse!("op", "is {op}, which does not take {data_type} in a scan");
        } else if output_bytes != bytes {
            let (input, output) = (bytes / unit, output_bytes / unit);
            refuse!("output", "holds {output} elements, but `input` holds {input}");
        }
        let slice = |rank| (bytes / unit + rank) / size;
        let is_long = bytes > GATHERED_BYTES / size;
        let block_bytes = if is_long { slice(rank) * unit } else { bytes };
        Ok(Self {
            prefix,
            data_type,
            op,
            intent,
            rank,
            slices: is_long.then(|| (0..size).map(slice).collect()),
            blocks: Scratch::new("input", block_bytes * size)?,
            block_bytes,
        })
    }

    /// Brings this rank the blocks that it reduces. `launch` runs a call to its end.
    pub fn read<E>(
        &mut self,
        input: &[u8],
        launch: impl FnOnce(TypedCall<'_, '_, u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (blocks, own) =
            (self.blocks.bytes(), self.slices.as_ref().map(|all| own(all, self.rank)));
        let call = match self.slices.as_ref().zip(own.as_ref()) {
            None => TypedCall::two(Operation::AllGather, input, blocks),
            Some((slices, own)) => TypedCall::two(Operation::AllToAllV, input, blocks)
                .blocks(slices)
                .output_blocks(own),
        };
        launch(call.holding(self.data_type, self.intent).op(self.op))
    }

    /// Reduces the blocks, and gives every rank its result.
    pub fn write<E>(
        mut self,
        output: &mut [u8],
        launch: impl FnOnce(TypedCall<'_, '_, u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (data_type, op, block) = (self.data_type, self.op, self.block_bytes);
        let (blocks, skipped) =
            (self.blocks.bytes(), usize::from(self.prefix == Prefix::Exclusive));
        let Some(mut received) = self.slices else {
            if let Some(last) = self.rank.checked_sub(skipped) {
                reduce_prefixes(data_type, op, &mut blocks[..(last + 1) * block], block);
                output.copy_from_slice(&blocks[last * block..][..block]);
            }
            return Ok(());
        };
        let blocks = &mut blocks[..(received.len() - skipped) * block];
        reduce_prefixes(data_type, op, blocks, block);
        let mut sent = own(&received, self.rank);
        sent[..skipped].fill(0);
        if self.rank < skipped {
            received.fill(0);
        }
        let call = TypedCall::two(Operation::AllToAllV, blocks, output);
        launch(call.blocks(&sent).output_blocks(&received).holding(data_type, self.intent).op(op))
    }
}

/// The length of the slice of `rank`, once for each rank.
fn own(slices: &[usize], rank: usize) -> Vec<usize> {
    vec![slices[rank]; slices.len()]
}

/// Replaces each of `blocks` but the first with the reduction of all up to it.
fn reduce_prefixes(data_type: DataType, op: ReduceOp, blocks: &mut [u8], block_bytes: usize) {
    // With two blocks there is one step, which rounds once anyway.
    let would_round =
        matches!(op, ReduceOp::Sum | ReduceOp::Prod) && blocks.len() > 2 * block_bytes;
    match data_type {
        _ if blocks.is_empty() => {}
        DataType::Fp16 if would_round => reduce_widened::<f16>(op, blocks, block_bytes),
        DataType::Bf16 if would_round => reduce_widened::<bf16>(op, blocks, block_bytes),
        _ => {
            blocks.chunks_exact_mut(block_bytes).reduce(|before, block| {
                accumulate(data_type, op, before, block);
                block
            });
        }
    }
}

/// As [`reduce_prefixes`], with running results in `f32`, so that each prefix is rounded once.
fn reduce_widened<T: Float<Wide = f32>>(op: ReduceOp, blocks: &mut [u8], block_bytes: usize) {
    const TILE: usize = 1024;
    let blocks = <[T]>::mut_from_bytes(blocks).expect("scratch memory is aligned");
    let count = block_bytes / size_of::<T>();
    let (first, rest) = blocks.split_at_mut(count);
    let [mut before, mut after] = [&mut [0f32; TILE], &mut [0f32; TILE]];
    for (start, first) in (0..).step_by(TILE).zip(first.chunks(TILE)) {
        let len = first.len();
        premultiply(first, 1.0, &mut before[..len]);
        for tile in rest.chunks_exact_mut(count).map(|block| &mut block[start..][..len]) {
            premultiply(tile, 1.0, &mut after[..len]);
            accumulate(DataType::Fp32, op, before[..len].as_bytes(), after[..len].as_mut_bytes());
            round(&after[..len], tile);
            std::mem::swap(&mut before, &mut after);
        }
    }
}

/// # Scans
///
/// Elements are reduced in rank order on any topology, and `f16` and `bf16` are rounded once. The
/// operator may be any but [`Avg`](ReduceOp::Avg).
impl Communicator {
    /// Reduces the `input` of ranks 0 to `r`, element by element, into rank `r`'s `output`.
    pub fn scan<T: Element>(&mut self, input: &[T], output: &mut [T], op: ReduceOp) -> Result<()> {
        self.run_scan(Prefix::Inclusive, Some(input), output, op)
    }

    /// A scan whose input is `buffer` too.
    pub fn scan_in_place<T: Element>(&mut self, buffer: &mut [T], op: ReduceOp) -> Result<()> {
        self.run_scan(Prefix::Inclusive, None, buffer, op)
    }

    /// Reduces the `input` of the ranks before `r` into rank `r`'s `output`. Rank 0's is left alone.
    ///
    /// ```
    /// # let mut world = oxccl::Communicator::local(1)?.remove(0);
    /// let (rows, mut first_row) = ([100u64], [0]);
    /// world.exclusive_scan(&rows, &mut first_row, oxccl::ReduceOp::Sum)?;
    /// assert_eq!(first_row[0], 100 * world.rank() as u64);
    /// # Ok::<(), oxccl::Error>(())
    /// ```
    pub fn exclusive_scan<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        op: ReduceOp,
    ) -> Result<()> {
        self.run_scan(Prefix::Exclusive, Some(input), output, op)
    }

    /// An exclusive scan whose input is `buffer` too.
    pub fn exclusive_scan_in_place<T: Element>(
        &mut self,
        buffer: &mut [T],
        op: ReduceOp,
    ) -> Result<()> {
        self.run_scan(Prefix::Exclusive, None, buffer, op)
    }

    fn run_scan<T: Element>(
        &mut self,
        prefix: Prefix,
        input: Option<&[T]>,
        output: &mut [T],
        op: ReduceOp,
    ) -> Result<()> {
        let input = input.unwrap_or(output).as_bytes();
        let (bytes, place) = ([input.len(), size_of_val(output)], (self.rank(), self.size()));
        let mut scan = Scan::new(prefix, (T::DATA_TYPE, prefix.purpose().into()), op, bytes, place)
            .map_err(|error| self.identity.refused(prefix.name(), error))?;
        scan.read(input, |call| self.launch(call))?;
        scan.write(output.as_mut_bytes(), |call| self.launch(call))
    }
}

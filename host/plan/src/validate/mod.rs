//! Turns a raw call into one that is safe to launch, or says which argument is wrong.
//!
//! The typed methods inline this with a constant operation, which leaves a few comparisons.

mod uneven;

use std::ptr::slice_from_raw_parts_mut;

use oxccl_shared::limits::{MAX_BYTES, MAX_RANKS};
use oxccl_shared::{Block, Extent};

use crate::error::Detail;
use crate::overrides::{Override, PerOperation};
use crate::raw::{Buffers, Call, NONE};
use crate::refuse;
use crate::{DataType, Operation, ReduceOp, Result};

/// Checks that the argument `name` is a possible number of ranks.
pub fn size(size: usize, name: &'static str) -> Result<()> {
    if !(1..=MAX_RANKS as usize).contains(&size) {
        refuse!(name, "is {size}, but a communicator has 1 to {MAX_RANKS} ranks");
    }
    Ok(())
}

/// Checks that the argument `name` is one of `size` ranks.
#[inline(always)]
pub fn rank(rank: usize, name: &'static str, size: usize) -> Result<()> {
    if rank >= size {
        refuse!(name, "is {rank}, but there are {size} ranks");
    }
    Ok(())
}

/// Checks the calls of one rank.
#[derive(Clone, Debug)]
pub struct Validator {
    /// The rank whose calls it checks.
    pub rank: usize,
    /// The number of ranks.
    pub size: usize,
    /// What is asked of each operation, if anything is of any.
    pub overrides: Option<Box<PerOperation<Override>>>,
    /// The last uneven call's blocks: the input's, then the output's.
    blocks: Vec<Block>,
}

/// One buffer of a call.
#[derive(Clone, Copy)]
struct CheckedBuffer {
    name: &'static str,
    extent: Extent,
    memory: *mut [u8],
}

impl Call<'_> {
    /// Checks the arguments as rank `rank` of `size` would, for a caller that starts the call
    /// later.
    pub fn check(&self, rank: usize, size: usize) -> Result<()> {
        self::rank(rank, "rank", size)?;
        Validator::new(rank, size).check(self).map(drop)
    }
}

impl Validator {
    /// The validator of `rank`, of `size`.
    pub fn new(rank: usize, size: usize) -> Self {
        Self { rank, size, overrides: None, blocks: Vec::new() }
    }

    /// The call as the platforms take it, with its uneven blocks.
    #[inline(always)]
    pub fn check(&mut self, call: &Call<'_>) -> Result<(crate::CheckedCall, &[Block])> {
        let Call { operation, data_type, .. } = *call;
        let (shape, size) = (operation.shape(), self.size);
        let is_message = matches!(operation, Operation::Send | Operation::Receive);
        if operation == Operation::BatchSendReceive {
            refuse!("operation", "is a batch; queue its sends and receives instead");
        }
        let root = if shape.rooted { call.root } else { 0 };
        rank(root, if is_message { "peer" } else { "root" }, size)?;
        if shape.reduces && !data_type.is_reducible() {
            refuse!("data_type", "is {data_type}, which cannot be reduced");
        }
        // A scan only moves elements, but its ranks must agree on how each will reduce them.
        let op = if shape.reduces || call.intent.is_scan() { call.op } else { ReduceOp::Sum };
        if shape.reduces && !op.takes(data_type) {
            refuse!("op", "is {op}, which does not take {data_type}");
        }

        let side = |name, side: oxccl_shared::BufferShape, memory| {
            let extent = side.on(root == self.rank);
            CheckedBuffer {
                name,
                extent,
                memory: if extent == Extent::Absent { NONE } else { memory },
            }
        };
        let (input, output) = match call.buffers {
            Buffers::Two(from, to) => {
                (side("input", shape.input, from.cast_mut()), side("output", shape.output, to))
            }
            Buffers::One(both) => {
                (side("buffer", shape.input, both), side("buffer", shape.output, both))
            }
        };
        let (input_len, output_len) = (input.elements(data_type)?, output.elements(data_type)?);

        // Of two buffers that differ in extent, the narrow one is a single block of the wide one.
        let has_narrow_input = input.extent == Extent::Absent
            || (input.extent == Extent::Single && output.extent != Extent::Absent);
        let (mut narrow, wide, narrow_len, wide_len) = if has_narrow_input {
            (input, output, input_len, output_len)
        } else {
            (output, input, output_len, input_len)
        };
        let is_derived = narrow.extent != Extent::Single || matches!(call.buffers, Buffers::One(_));
        let own = match wide.extent {
            // A reference to `call` itself would force it into memory for even operations too, and
            // the compiler could no longer fold their checks away.
            Extent::Uneven => {
                self.check_blocks(&Call { tag: 0, ..*call }, input_len, output_len)?
            }
            Extent::PerRank => {
                let count = if is_derived { wide_len / size } else { narrow_len };
                if count * size != wide_len {
                    return Err(wrong_blocks(
                        wide.name,
                        wide_len,
                        size,
                        (!is_derived).then_some(count),
                    ));
                }
                Block { count: count as u64, displacement: (count * self.rank) as u64 }
            }
            Extent::Single | Extent::Absent => Block { count: wide_len as u64, displacement: 0 },
        };
        let unit = data_type.size() as usize;
        let own_memory = slice_from_raw_parts_mut(
            wide.memory.cast::<u8>().wrapping_add((own.displacement as usize).wrapping_mul(unit)),
            own.count as usize * unit,
        );
        let aligned = match narrow.extent {
            Extent::Single if is_derived => {
                narrow.memory = own_memory;
                own_memory
            }
            Extent::Single if narrow_len as u64 != own.count => {
                refuse!(
                    narrow.name,
                    "holds {narrow_len} elements, but `{}` calls for {}",
                    wide.name,
                    own.count
                );
            }
            Extent::Single => own_memory,
            Extent::PerRank if narrow_len != wide_len => {
                refuse!(
                    narrow.name,
                    "holds {narrow_len} elements, but `{}` holds {wide_len}",
                    wide.name
                );
            }
            _ => wide.memory,
        };

        let in_place = overlap(narrow.memory, wide.memory);
        if in_place
            && (narrow.memory.addr() != aligned.addr() || !self.blocks_allow_in_place(operation))
        {
            refuse!(
                if has_narrow_input { Detail::InputOverlaps } else { Detail::OutputOverlaps } =>
                narrow.name, "overlaps `{}`, but not as a call in place does", wide.name
            );
        }

        let (input, output) = if has_narrow_input { (narrow, wide) } else { (wide, narrow) };
        let mut checked = crate::CheckedCall {
            operation,
            data_type: if operation == Operation::Barrier { DataType::Uint8 } else { data_type },
            reduce_op: op,
            intent: call.intent,
            root: root as u32,
            tag: if is_message { call.tag } else { 0 },
            algorithm: None,
            settings: 0,
            in_place,
            count: if operation == Operation::AllToAllV { 0 } else { own.count },
            input: input.memory,
            output: output.memory,
        };
        self.apply_override(&mut checked)?;
        Ok((checked, if shape.is_uneven() { &self.blocks } else { &[] }))
    }

    /// Marks `call` with what the user has asked of its operation, if it can take that route.
    #[inline(always)]
    pub(crate) fn apply_override(&self, call: &mut crate::CheckedCall) -> Result<()> {
        let Some(all) = &self.overrides else { return Ok(()) };
        let (asked, op, count) = (all[call.operation], call.reduce_op, call.count);
        let end = asked.least_count;
        if count < end {
            refuse!("output", "holds {count} elements, but the route's slices reach {end}");
        } else if asked.is_route() && op.needs_strict_order() {
            refuse!("op", "is {op}, which cannot take a route that was set");
        }
        (call.algorithm, call.settings) = (asked.algorithm, asked.code);
        Ok(())
    }

    /// In place, an uneven all-to-all swaps each block for another of the same length.
    #[inline(always)]
    fn blocks_allow_in_place(&self, operation: Operation) -> bool {
        operation != Operation::AllToAllV || self.blocks[..self.size] == self.blocks[self.size..]
    }
}

impl CheckedBuffer {
    #[inline(always)]
    fn elements(self, data_type: DataType) -> Result<usize> {
        let (bytes, unit) = (self.memory.len(), data_type.size() as usize);
        if bytes as u64 > MAX_BYTES || self.memory.addr().checked_add(bytes).is_none() {
            refuse!(self.name, "is {bytes} bytes long, which overflows the address space");
        }
        if !bytes.is_multiple_of(unit) {
            refuse!(self.name, "is {bytes} bytes long, which is not a whole number of {data_type}");
        }
        if self.memory.is_null() && bytes > 0 {
            refuse!(self.name, "is null");
        }
        Ok(bytes / unit)
    }
}

#[cold]
fn wrong_blocks(name: &'static str, len: usize, size: usize, count: Option<usize>) -> crate::Error {
    let need = count.map_or("the same number".into(), |count| count.to_string());
    crate::Error::invalid(
        name,
        format_args!("holds {len} elements, but needs {need} for each of {size} ranks"),
    )
}

/// Whether two buffers share a byte.
#[inline(always)]
pub fn overlap(a: *const [u8], b: *const [u8]) -> bool {
    a.addr().max(b.addr()) < (a.addr() + a.len()).min(b.addr() + b.len())
}

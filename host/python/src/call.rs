//! From Python's arguments to the library's call.

#![allow(unsafe_code)]

use std::time::Duration;

use oxccl::raw::{Buffers, Call, Submission};
use oxccl::{Blocks, DataType, Operation, OwnedQueue, OwnedRequest, ReduceOp};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};

use crate::dlpack::Dtype;
use crate::error::{Result, refuse};
use crate::side::Side;

/// `Queue.call`'s arguments.
#[derive(Debug)]
pub struct Arguments<'a, 'py> {
    pub operation: Operation,
    pub input: &'a Bound<'py, PyAny>,
    pub output: &'a Bound<'py, PyAny>,
    /// An operator's name, or the factor of a premultiplied sum.
    pub op: Option<&'a Bound<'py, PyAny>>,
    /// The root or peer. A receive with none takes any.
    pub root: Option<i64>,
    pub tag: i64,
    /// The elements of the input, then of the output, that belong to each rank.
    pub counts: [Option<Vec<i64>>; 2],
}

/// What a call owns until it has ended.
#[derive(Debug)]
pub struct Sides {
    input: Side,
    output: Side,
    /// False for a broadcast's root, whose output is only read.
    is_written: bool,
}

/// A call that needs nothing more of Python.
#[derive(Debug)]
pub struct Converted {
    sides: Sides,
    operation: Operation,
    data_type: DataType,
    op: ReduceOp,
    factor: Option<f64>,
    root: Option<usize>,
    tag: u32,
    counts: [Vec<usize>; 2],
}

const SIDES: [&str; 2] = ["input", "output"];

impl Arguments<'_, '_> {
    pub fn convert(self, rank: usize, size: usize) -> Result<Converted> {
        let (operation, shape) = (self.operation, self.operation.shape());
        let is_message = matches!(operation, Operation::Send | Operation::Receive);
        let root = match self.root {
            None if operation == Operation::Receive => None,
            Some(root) if (0..size as i64).contains(&root) => Some(root as usize),
            root => {
                let (name, root) = (if is_message { "peer" } else { "root" }, root.unwrap_or(-1));
                refuse!(name, "is {root}, but there are {size} ranks");
            }
        };
        let Ok(tag) = u32::try_from(self.tag) else {
            refuse!("tag", "is {}, but a tag is 0 to {}", self.tag, u32::MAX);
        };

        let is_root = root == Some(rank);
        let is_written = !(operation == Operation::Broadcast && is_root);
        let side = |object: &Bound<'_, PyAny>, name, root_only: bool, is_written| {
            let is_unused = operation == Operation::Barrier || (root_only && !is_root);
            if is_unused { Ok(Side::default()) } else { Side::new(object, name, is_written) }
        };
        let (input, output) = match operation {
            Operation::Send => (side(self.input, "array", false, false)?, Side::default()),
            Operation::Receive | Operation::Broadcast => {
                (Side::default(), side(self.output, "array", false, is_written)?)
            }
            _ => (
                side(self.input, SIDES[0], shape.input.root_only, false)?,
                side(self.output, SIDES[1], shape.output.root_only, true)?,
            ),
        };
        if let Some((ours, theirs)) = output.dtype().zip(input.dtype()).filter(|(a, b)| a != b) {
            refuse!("output", "holds {ours}, but `input` holds {theirs}");
        }
        let dtype = input.dtype().or(output.dtype()).unwrap_or(Dtype::BYTE);
        let data_type = dtype.data_type().unwrap_or(DataType::Uint8);
        let (op, factor) = self.op.map_or(Ok((ReduceOp::Sum, None)), |op| operator(op, dtype))?;

        let [input_counts, output_counts] = self.counts;
        let divide = |side, counts, name| divide(side, counts, name, dtype, size);
        let is_even = |counts: &[usize]| counts.windows(2).all(|pair| pair[0] == pair[1]);
        let (operation, counts) = match operation {
            // Always, since one rank's blocks may be even while another's are not.
            Operation::AllToAll => {
                let [sent, received] =
                    [(&input, input_counts, SIDES[0]), (&output, output_counts, SIDES[1])].map(
                        |(side, counts, name)| match divide(side, counts, name)? {
                            counts if counts.is_empty() => evenly(side, name, dtype, size),
                            counts => Ok(counts),
                        },
                    );
                (Operation::AllToAllV, [sent?, received?])
            }
            Operation::AllGather | Operation::Gather => {
                match divide(&output, output_counts, SIDES[1])? {
                    counts if is_even(&counts) => (operation, Default::default()),
                    counts if !shape.rooted => (Operation::AllGatherV, [Vec::new(), counts]),
                    counts => refuse!("output", "has entries of different sizes: {counts:?}"),
                }
            }
            Operation::ReduceScatter | Operation::Scatter => {
                match divide(&input, input_counts, SIDES[0])? {
                    counts if is_even(&counts) => (operation, Default::default()),
                    counts if !shape.rooted => (Operation::ReduceScatterV, [counts, Vec::new()]),
                    counts => refuse!("input", "has entries of different sizes: {counts:?}"),
                }
            }
            _ => (operation, Default::default()),
        };
        let sides = Sides { input, output, is_written };
        Ok(Converted { sides, operation, data_type, op, factor, root, tag, counts })
    }
}

/// The operator that `op` names for `dtype`, and the factor if it is a premultiplied sum.
pub fn operator(op: &Bound<'_, PyAny>, dtype: Dtype) -> Result<(ReduceOp, Option<f64>)> {
    let Ok(name) = op.cast::<PyString>() else {
        // Not whatever converts to a float: PyTorch's `ReduceOp.SUM` would be the factor 0.
        let Ok(factor) = op.cast::<PyFloat>() else {
            refuse!("op", "is {op:?}, which is neither an operator's name nor a `PremulSum`")
        };
        if !dtype.data_type().is_some_and(DataType::is_float) {
            refuse!("op", "is a premultiplied sum, which does not take {dtype}");
        }
        return Ok((ReduceOp::Sum, Some(factor.value())));
    };
    match name.to_str()?.parse() {
        // The others do not work on the two parts of a number separately.
        Ok(op) if !dtype.is_complex() || matches!(op, ReduceOp::Sum | ReduceOp::Avg) => {
            Ok((op, None))
        }
        Ok(op) => refuse!("op", "is {op}, which does not take {dtype}"),
        Err(_) => {
            refuse!("op", "is {op:?}, not sum, prod, max, min, avg, bit_and, bit_or or bit_xor")
        }
    }
}

/// The library's elements in each rank's block of `side`, by `counts` or by its entries. With
/// neither, nothing.
fn divide(
    side: &Side,
    counts: Option<Vec<i64>>,
    name: &str,
    dtype: Dtype,
    size: usize,
) -> Result<Vec<usize>> {
    let bytes = match (counts, &side.entries) {
        (Some(counts), _) => {
            let total = side.bytes / dtype.bytes();
            let sum = counts.iter().try_fold(0usize, |sum, &n| sum.checked_add(n.try_into().ok()?));
            if sum != Some(total) {
                refuse!(name, "holds {total} elements, which {counts:?} does not divide it into");
            }
            counts.iter().map(|&count| count as usize * dtype.bytes()).collect()
        }
        (None, Some(entries)) => entries.clone(),
        (None, None) => return Ok(Vec::new()),
    };
    if bytes.len() != size {
        refuse!(name, "has {} blocks, but there are {size} ranks", bytes.len());
    }
    Ok(bytes.into_iter().map(|bytes| bytes / dtype.part_bytes()).collect())
}

fn evenly(side: &Side, name: &str, dtype: Dtype, size: usize) -> Result<Vec<usize>> {
    let total = side.bytes / dtype.bytes();
    if !total.is_multiple_of(size) {
        refuse!(name, "holds {total} elements, but needs the same number for each of {size} ranks");
    }
    Ok(vec![side.bytes / size / dtype.part_bytes(); size])
}

impl Converted {
    /// Packs what needs it, makes the call, and works on it for up to `patience`.
    pub fn start(mut self, queue: &OwnedQueue, patience: Duration) -> Result<OwnedRequest<Sides>> {
        let needs_copy = self.overlaps_oddly(queue.rank());
        let Sides { input, output, is_written } = &mut self.sides;
        let (data_type, buffers) = if self.factor.is_some() {
            let wide = if self.data_type.size() < 4 { DataType::Fp32 } else { self.data_type };
            let types = [self.data_type, wide];
            (wide, Buffers::Two(input.terms(types, self.factor)?, output.terms(types, None)?))
        } else {
            let (from, to) = (input.memory(true, needs_copy)?, output.memory(!*is_written, false)?);
            (self.data_type, Buffers::Two(from, to))
        };
        let [input_blocks, output_blocks] = self.counts.each_ref().map(|c| Blocks::packed(c));
        let call = Call::new(self.operation, data_type, buffers);
        let call = Call { op: self.op, tag: self.tag, input_blocks, output_blocks, ..call };
        let submission = match self.root {
            Some(root) => Submission::Call(Call { root, ..call }),
            None => Submission::ReceiveAny(call),
        };
        // SAFETY: the sides keep their arrays and stand-ins where they are. As with any library,
        // Python's caller must leave them alone until the call has ended.
        Ok(unsafe { queue.call(&submission, self.sides, Sides::finish, patience) }?)
    }

    /// Whether the two sides share memory, other than as a call in place has them.
    fn overlaps_oddly(&self, rank: usize) -> bool {
        let (input, output) = (&self.sides.input, &self.sides.output);
        let Some((a, b)) = input.contiguous().zip(output.contiguous()) else { return false };
        let (narrow, wide) = if a.len() <= b.len() { (a, b) } else { (b, a) };
        let own = wide.addr() + if a.len() == b.len() { 0 } else { rank * narrow.len() };
        let is_in_place = narrow.addr() == own && !self.operation.shape().is_uneven();
        !is_in_place && a.addr().max(b.addr()) < (a.addr() + a.len()).min(b.addr() + b.len())
    }
}

impl Sides {
    fn finish(&mut self) {
        self.input.release();
        if self.is_written { self.output.deliver() } else { self.output.release() }
    }
}

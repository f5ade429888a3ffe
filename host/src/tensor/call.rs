//! From a call on tensors to a raw call.

#![allow(unsafe_code)]

use std::time::Duration;

use oxccl_shared::{Block, Extent};
use smallvec::SmallVec;

use super::{Operand, ScalarType};
use crate::owned::{Hooks, Owned};
use crate::raw::{Buffers, Call, Purpose};
use crate::{Blocks, DataType, Error, Operation, OwnedQueue, OwnedRequest, ReduceOp, Result};
use oxccl_plan::validate::Validator;
use oxccl_plan::{BorrowedCall, CheckedCall, refuse};

/// How a reduction combines tensors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    /// By an operator. The average of integers is their wrapped sum, divided toward zero.
    Op(ReduceOp),
    /// As a sum, in which this rank's elements are first multiplied by this factor.
    PremulSum(f64),
}

/// One call on tensors. An operand that this rank has no use for has no tensor.
#[derive(Debug)]
pub struct TensorCall<O> {
    /// What it does. An even operation becomes the uneven one where its blocks call for that.
    pub operation: Operation,
    /// `None` if it is the output. A broadcast has only an output, which its root does not write.
    pub input: Option<Operand<O>>,
    /// It may overlap the input in any way.
    pub output: Operand<O>,
    /// Ignored unless the operation reduces.
    pub reduction: Reduction,
    /// The root or peer. A receive with none takes any.
    pub root: Option<usize>,
    /// What a send and its receive have in common.
    pub tag: u32,
    /// The elements of the input, then of the output, that belong to each rank. By default a list's
    /// entries, or else equal blocks.
    pub counts: [Option<Vec<i64>>; 2],
    /// What the call is a step of, if a binding makes several for one of its user's.
    pub purpose: Purpose,
}

/// A call whose input and output are each one run of elements, in order and as they are shown.
#[derive(Clone, Copy, Debug)]
pub struct ContiguousCall {
    /// What it does, with equal blocks.
    pub operation: Operation,
    /// The type of both buffers' elements.
    pub scalar_type: ScalarType,
    /// The output too, if the call is in place. [`NONE`](crate::raw::NONE) if it has no use.
    pub input: *const [u8],
    /// Likewise. A broadcast has only an output.
    pub output: *mut [u8],
    /// Ignored unless the operation reduces.
    pub op: ReduceOp,
    /// The root or peer.
    pub root: usize,
    /// What a send and its receive have in common.
    pub tag: u32,
}

/// Room for an all-to-all's blocks, which for up to 64 ranks is on the stack.
pub(super) type BlockRoom = SmallVec<[Block; 128]>;

/// What a call on tensors owns until it has ended.
#[derive(Debug)]
pub struct Operands<O> {
    input: Operand<O>,
    output: Operand<O>,
    factor: f64,
    /// The number of ranks, in an average of integers.
    divisor: Option<usize>,
}

impl OwnedQueue {
    /// Runs `call` to its end with no allocation, and runs `check` after each `slice` of time. An
    /// error from that aborts the communicator.
    ///
    /// Gives `None`, with nothing done, if the call needs more than that or has a wrong argument.
    /// [`run_on_tensors`](Self::run_on_tensors) then serves it, or says what is wrong.
    ///
    /// # Safety
    ///
    /// As [`View::new`](super::View::new), for the buffers until this returns.
    #[inline(always)]
    pub unsafe fn run_contiguous<E: From<Error>>(
        &self,
        call: &ContiguousCall,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        let mut blocks = BlockRoom::new();
        // SAFETY: the call has ended before this returns.
        let call = unsafe { self.borrow_contiguous(call, &mut blocks) }?;
        Some(self.run(&call, None, slice, check))
    }

    /// Checks `call`, unless [`run_contiguous`](Self::run_contiguous) does not serve it.
    ///
    /// # Safety
    ///
    /// As [`View::new`](super::View::new), for the buffers until the call has ended.
    #[inline(always)]
    pub(super) unsafe fn borrow_contiguous<'b>(
        &self,
        call: &ContiguousCall,
        blocks: &'b mut BlockRoom,
    ) -> Option<BorrowedCall<'b>> {
        let ContiguousCall { operation, scalar_type, input, output, op, root, tag } = *call;
        let shape = operation.shape();
        if shape.is_uneven() || (shape.reduces && scalar_type.check_operator(op).is_err()) {
            return None;
        }
        let size = self.size();
        let intent = scalar_type.intent(Purpose::User);
        let call = Call::new(operation, scalar_type.data_type(), Buffers::Two(input, output));
        let mut validator = Validator::new(self.rank(), size);
        // SAFETY: as above.
        let call = unsafe { validator.borrow(&Call { op, intent, root, tag, ..call }) }.ok()?;
        let mut call = match operation {
            Operation::AllToAll
                if call.in_place || !input.len().is_multiple_of(size * scalar_type.size()) =>
            {
                return None;
            }
            // A peer's all-to-all on tensors is the uneven operation, whatever its blocks.
            Operation::AllToAll => {
                blocks.resize(2 * size, Block { count: 0, displacement: 0 });
                call.to_uneven(blocks)
            }
            // SAFETY: it is the same call, which has no blocks.
            _ => unsafe { BorrowedCall::new(*call, &[]) },
        };
        self.validator.adopt(&mut call).ok()?;
        Some(call)
    }

    /// Makes `call`, with its own `timeout` if it has one, and does a bounded amount of it. If it
    /// must wait for room, it runs `check` after each `slice` of time.
    pub fn queue_on_tensors<O: Send + 'static, E: From<Error>>(
        &self,
        call: TensorCall<O>,
        timeout: Option<Duration>,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<OwnedRequest<Operands<O>>, E> {
        self.start_on_tensors(call, timeout, Duration::ZERO, slice, check)
    }

    /// As [`queue_on_tensors`](Self::queue_on_tensors), and then waits for the call to end. An error
    /// from `check` in that wait aborts the communicator.
    pub fn run_on_tensors<O: Send + 'static, E: From<Error>>(
        &self,
        call: TensorCall<O>,
        timeout: Option<Duration>,
        slice: Duration,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<OwnedRequest<Operands<O>>, E> {
        let patience = if timeout.is_some() { Duration::ZERO } else { slice };
        let request = self.start_on_tensors(call, timeout, patience, slice, &mut check)?;
        let mut check = self.aborting(check);
        if !patience.is_zero() && !request.has_ended() {
            // A slice has passed already.
            check()?;
        }
        request.wait_in_slices(Duration::MAX, slice, check)?;
        Ok(request)
    }

    fn start_on_tensors<O: Send + 'static, E: From<Error>>(
        &self,
        call: TensorCall<O>,
        timeout: Option<Duration>,
        patience: Duration,
        slice: Duration,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<OwnedRequest<Operands<O>>, E> {
        if self.may_be_full() {
            self.wait_for_room(slice, check)?;
        }
        let request = self.call_on_tensors(call, patience)?;
        timeout.into_iter().for_each(|timeout| request.set_timeout(timeout));
        Ok(request)
    }

    /// Makes `call`, and works on it until it has ended or `patience` has run out.
    pub fn call_on_tensors<O: Send + 'static>(
        &self,
        call: TensorCall<O>,
        patience: Duration,
    ) -> Result<OwnedRequest<Operands<O>>> {
        let (call, operands) = self.stage(call)?;
        let hooks = Hooks { prepare: Operands::prepare, finish: Operands::finish };
        self.start(&call, Owned::new(operands, hooks), patience)
    }

    /// Gives the error for which `call` would be refused, if there is one, and makes no call.
    pub fn check_on_tensors<O>(&self, call: TensorCall<O>) -> Result<()> {
        self.stage(call).map(drop)
    }

    /// The checked call, and the operands that must be kept until it has ended.
    fn stage<O>(&self, call: TensorCall<O>) -> Result<(BorrowedCall<'static>, Operands<O>)> {
        let TensorCall { operation, input, output, reduction, root, tag, counts, purpose } = call;
        let input = input.unwrap_or_else(|| output.reader());
        let mut operands = Operands { input, output, factor: 1.0, divisor: None };
        let reduction = Some(reduction).filter(|_| operation.shape().reduces);
        let refused = |error| self.identity.refused(operation, error);
        let (operation, counts) =
            operands.divide(operation, counts, self.size()).map_err(refused)?;
        operands.check_written(operation, root == Some(self.rank())).map_err(refused)?;
        let call = operands
            .stage(operation, reduction, purpose, self.rank(), self.size())
            .map_err(refused)?;
        let [input_blocks, output_blocks] = counts.each_ref().map(|counts| Blocks::packed(counts));
        let is_from_any = root.is_none() && operation == Operation::Receive;
        let root = root.unwrap_or(if is_from_any { 0 } else { usize::MAX });
        let call = Call { root, tag, input_blocks, output_blocks, ..call };
        // SAFETY: the call's buffers are the operands' own copies, or else their views' memory,
        // which the promise made to `View::new` covers. Only writable views are written.
        let mut call = unsafe { self.borrow(&call) }?;
        if is_from_any {
            call.set_source(CheckedCall::ANY_SOURCE);
        }
        Ok((call, operands))
    }
}

impl<O> Operands<O> {
    /// The operation that the blocks call for, and their lengths in the input and the output.
    fn divide(
        &self,
        operation: Operation,
        [input_counts, output_counts]: [Option<Vec<i64>>; 2],
        size: usize,
    ) -> Result<(Operation, [Vec<usize>; 2])> {
        let is_even = |counts: &[usize]| counts.windows(2).all(|pair| pair[0] == pair[1]);
        let (operand, counts) = match operation {
            // Always uneven, since one rank's blocks may be even while another's are not.
            Operation::AllToAll => {
                let [sent, received] = [(&self.input, input_counts), (&self.output, output_counts)]
                    .map(|(operand, counts)| match blocks(operand, counts, size)? {
                        counts if counts.is_empty() => equal_blocks(operand, size),
                        counts => Ok(counts),
                    });
                return Ok((Operation::AllToAllV, [sent?, received?]));
            }
            Operation::AllGather | Operation::Gather => (&self.output, output_counts),
            Operation::ReduceScatter | Operation::Scatter => (&self.input, input_counts),
            _ => return Ok((operation, Default::default())),
        };
        Ok(match (operation, blocks(operand, counts, size)?) {
            (_, counts) if is_even(&counts) => (operation, Default::default()),
            (Operation::AllGather, counts) => (Operation::AllGatherV, [Vec::new(), counts]),
            (Operation::ReduceScatter, counts) => (Operation::ReduceScatterV, [counts, Vec::new()]),
            (_, counts) => refuse!(operand.name, "has entries of different sizes: {counts:?}"),
        })
    }

    fn check_written(&self, operation: Operation, is_root: bool) -> Result<()> {
        let is_absent = operation.shape().output.on(is_root) == Extent::Absent;
        let is_read = is_absent || (operation == Operation::Broadcast && is_root);
        if self.output.bytes > 0 && self.output.is_written() == is_read {
            let (marked, really) = if is_read { ("", " not") } else { (" not", "") };
            refuse!(self.output.name, "is{marked} marked as written, but is{really} written here");
        }
        Ok(())
    }

    /// Makes room for the copies that are needed, and returns a call on the memory to use.
    fn stage(
        &mut self,
        operation: Operation,
        reduction: Option<Reduction>,
        mut purpose: Purpose,
        rank: usize,
        size: usize,
    ) -> Result<Call<'static>> {
        let types = [&self.input, &self.output].map(Operand::scalar_type);
        if let [Some(input), Some(output)] = types
            && input != output
        {
            refuse!("output", "holds {output}, but `input` holds {input}");
        }
        let mut scalar_type = types[0].or(types[1]).unwrap_or(DataType::Uint8.into());
        let op = match reduction {
            None => ReduceOp::Sum,
            Some(Reduction::Op(ReduceOp::Avg)) if scalar_type.is_integer() => {
                (self.divisor, purpose) = (Some(size), Purpose::PremulSum);
                ReduceOp::Sum
            }
            Some(Reduction::Op(op)) => scalar_type.check_operator(op).map(|()| op)?,
            Some(Reduction::PremulSum(_)) if !scalar_type.widened().data_type().is_float() => {
                refuse!("op", "is a premultiplied sum, which does not take {scalar_type}")
            }
            Some(Reduction::PremulSum(factor)) => {
                (self.factor, purpose) = (factor, Purpose::PremulSum);
                ReduceOp::Sum
            }
        };
        let is_widened = purpose == Purpose::PremulSum || scalar_type.is_float8();
        let buffers = if self.divisor.is_some() {
            Buffers::Two(self.input.memory()?, self.output.copy_memory()?)
        } else if reduction.is_some() && is_widened {
            scalar_type = scalar_type.widened();
            Buffers::Two(self.input.wide_memory()?, self.output.wide_memory()?)
        } else if self.overlap_oddly(operation, rank) {
            Buffers::Two(self.input.copy_memory()?, self.output.memory()?)
        } else {
            Buffers::Two(self.input.memory()?, self.output.memory()?)
        };
        let intent = scalar_type.intent(purpose);
        Ok(Call { op, intent, ..Call::new(operation, scalar_type.data_type(), buffers) })
    }

    /// Whether the two share memory, other than as a call in place has them.
    fn overlap_oddly(&self, operation: Operation, rank: usize) -> bool {
        let Some((a, b)) = self.input.contiguous().zip(self.output.contiguous()) else {
            return false;
        };
        let (narrow, wide) = if a.len() <= b.len() { (a, b) } else { (b, a) };
        let own = wide.addr() + if a.len() == b.len() { 0 } else { rank * narrow.len() };
        let is_in_place = narrow.addr() == own && !operation.shape().is_uneven();
        !is_in_place && oxccl_plan::validate::overlap(a, b)
    }

    fn prepare(&mut self) {
        self.input.pack();
        self.input.widen(self.factor);
        // The root of a broadcast reads its output.
        if !self.output.is_written() {
            self.output.pack();
        }
    }

    fn finish(&mut self) {
        self.input.finish();
        self.divisor.into_iter().for_each(|ranks| self.output.divide(ranks));
        self.output.finish();
    }
}

/// The bytes in one of the operand's elements, and in one of the numbers that it travels as.
fn units<O>(operand: &Operand<O>) -> (usize, usize) {
    let sizes = |of: ScalarType| (of.size().max(1), of.data_type().size() as usize);
    operand.scalar_type().map_or((1, 1), sizes)
}

/// The numbers in each rank's block of `operand`, by `counts` or by its entries. With neither,
/// nothing.
fn blocks<O>(operand: &Operand<O>, counts: Option<Vec<i64>>, size: usize) -> Result<Vec<usize>> {
    let (name, (element, number)) = (operand.name, units(operand));
    let blocks: Vec<usize> = match (counts, &operand.entries) {
        (Some(counts), _) => {
            let total = operand.bytes / element;
            let sum = counts.iter().try_fold(0usize, |sum, &n| sum.checked_add(n.try_into().ok()?));
            if sum != Some(total) {
                refuse!(name, "holds {total} elements, which {counts:?} does not divide it into");
            }
            counts.iter().map(|&count| count as usize * element / number).collect()
        }
        (None, Some(entries)) => entries.iter().map(|bytes| bytes / number).collect(),
        (None, None) => return Ok(Vec::new()),
    };
    if blocks.len() != size {
        refuse!(name, "has {} blocks, but there are {size} ranks", blocks.len());
    }
    Ok(blocks)
}

fn equal_blocks<O>(operand: &Operand<O>, size: usize) -> Result<Vec<usize>> {
    let (name, (element, number)) = (operand.name, units(operand));
    let total = operand.bytes / element;
    if !total.is_multiple_of(size) {
        refuse!(name, "holds {total} elements, but needs the same number for each of {size} ranks");
    }
    Ok(vec![operand.bytes / size / number; size])
}

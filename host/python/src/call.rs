//! From the arguments of a call on arrays to the library's call.

use oxccl::raw::Purpose;
use oxccl::tensor::{InterpreterLock, Reduction, TensorCall, ViewCall};
use oxccl::{Operation, OwnedQueue, ReduceOp};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};

use crate::array;
use crate::error::{Result, refuse};
use crate::operand::{Operand, operand};
use crate::request::{SLICE, check_signals};

/// An argument that may be left out, or be `None`.
pub type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// What a method was called with. Those that its operation has no use for are ignored.
#[derive(Clone, Copy, Debug)]
pub struct Arguments<'a, 'py> {
    pub operation: Operation,
    pub input: Optional<'a, 'py>,
    /// The one array of a broadcast or a receive.
    pub output: Optional<'a, 'py>,
    /// An operator's name, or the factor of a premultiplied sum. By default a sum.
    pub op: Optional<'a, 'py>,
    /// The root or peer. A receive with none takes any.
    pub root: Option<i64>,
    pub tag: i64,
    /// The elements of the input, then of the output, that belong to each rank.
    pub counts: [Optional<'a, 'py>; 2],
}

impl<'a, 'py> Arguments<'a, 'py> {
    #[inline(always)]
    pub fn new(operation: Operation, input: Optional<'a, 'py>, output: Optional<'a, 'py>) -> Self {
        Self { operation, input, output, op: None, root: Some(0), tag: 0, counts: [None; 2] }
    }

    /// Whether `rank` has an input, and whether it has an output.
    #[inline(always)]
    pub fn sides(&self, rank: usize) -> [bool; 2] {
        let (shape, is_root) = (self.operation.shape(), self.root == Some(rank as i64));
        match self.operation {
            Operation::Barrier => [false, false],
            Operation::Send => [true, false],
            Operation::Receive | Operation::Broadcast => [false, true],
            _ => [shape.input, shape.output].map(|side| is_root || !side.root_only),
        }
    }

    /// Runs the call to its end, if each side that it has is one contiguous array. Otherwise, or if
    /// an argument is wrong, it does nothing and gives `None`.
    #[inline(always)]
    pub fn run_directly(&self, py: Python<'_>, queue: &OwnedQueue) -> Option<Result<()>> {
        let (root, tag) = (usize::try_from(self.root?).ok()?, u32::try_from(self.tag).ok()?);
        let op = match self.op.map(reduction) {
            _ if self.counts.iter().any(Option::is_some) => return None,
            None => ReduceOp::Sum,
            Some(Ok(Reduction::Op(op))) => op,
            Some(_) => return None,
        };
        let (operation, [has_input, has_output]) = (self.operation, self.sides(queue.rank()));
        let is_in_place = has_output && self.is_in_place();
        macro_rules! view {
            ($object:expr) => {
                match array::try_view($object?)? {
                    Ok(view) => view,
                    Err(interruption) => return Some(Err(interruption.into())),
                }
            };
        }
        let (input_view, output_view);
        let (mut input, mut output) = (None, None);
        if has_output {
            output_view = view!(self.output);
            output = Some(&output_view);
        }
        if is_in_place {
            input = output;
        } else if has_input {
            input_view = view!(self.input);
            input = Some(&input_view);
        }
        let call = ViewCall { operation, input, output, op, root, tag };
        queue.run_on_views(call, Gil(py), SLICE, check_signals)
    }

    #[inline(always)]
    fn is_in_place(&self) -> bool {
        self.input.zip(self.output).is_some_and(|(input, output)| input.is(output))
    }

    /// The root or peer, which is one of `size` ranks.
    pub fn checked_root(&self, size: usize) -> Result<Option<usize>> {
        let name = if self.operation.is_message() { "peer" } else { "root" };
        self.root.map(|root| rank(root, name, size)).transpose()
    }

    pub fn convert(&self, py: Python<'_>, queue: &OwnedQueue) -> Result<TensorCall<Py<PyAny>>> {
        let (operation, none) = (self.operation, py.None().into_bound(py));
        let (root, tag) = (self.checked_root(queue.size())?, tag(self.tag)?);
        let [has_input, has_output] = self.sides(queue.rank());
        let has_one = operation.is_message() || operation == Operation::Broadcast;
        let convert = |is_used, object: Optional<'_, '_>, name, is_written| {
            let name = if has_one { "array" } else { name };
            match is_used {
                true => operand(object.unwrap_or(&none), name, is_written),
                false => Ok(Operand::new(name, false)),
            }
        };
        // An operand that is both is converted once. If that fails, the input is the one to blame.
        let is_written = !(operation == Operation::Broadcast && root == Some(queue.rank()));
        let output = convert(has_output, self.output, "output", is_written);
        let is_in_place = has_input && has_output && self.is_in_place() && output.is_ok();
        let input = (!is_in_place).then(|| convert(has_input, self.input, "input", false));
        let (input, output) = (input.transpose()?, output?);
        let reduction = self.op.map_or(Ok(Reduction::Op(ReduceOp::Sum)), reduction)?;
        let [sent, received] = self.counts.map(|counts| counts.map(|it| it.extract()).transpose());
        let (counts, purpose) = ([sent?, received?], Purpose::User);
        Ok(TensorCall { operation, input, output, reduction, root, tag, counts, purpose })
    }
}

#[allow(missing_debug_implementations)]
pub struct Gil<'py>(pub Python<'py>);

impl InterpreterLock for Gil<'_> {
    #[inline(never)]
    fn unlocked<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        self.0.detach(work)
    }
}

/// A call with one operand or none, and no operator.
pub fn plain(operation: Operation, input: Operand, root: usize, tag: u32) -> TensorCall<Py<PyAny>> {
    TensorCall {
        operation,
        input: Some(input),
        output: Operand::new("output", false),
        reduction: Reduction::Op(ReduceOp::Sum),
        root: Some(root),
        tag,
        counts: [None, None],
        purpose: Purpose::User,
    }
}

/// The argument `name`, which is one of `size` ranks.
pub fn rank(rank: i64, name: &'static str, size: usize) -> Result<usize> {
    if !(0..size as i64).contains(&rank) {
        refuse!(name, "is {rank}, but there are {size} ranks");
    }
    Ok(rank as usize)
}

pub fn tag(tag: i64) -> Result<u32> {
    u32::try_from(tag).or_else(|_| refuse!("tag", "is {tag}, but a tag is 0 to {}", u32::MAX))
}

/// The reduction that `op` stands for.
pub fn reduction(op: &Bound<'_, PyAny>) -> Result<Reduction> {
    let Ok(name) = op.cast::<PyString>() else {
        // Not whatever converts to a float: PyTorch's `ReduceOp.SUM` would be the factor 0.
        let Ok(factor) = op.cast::<PyFloat>() else {
            refuse!("op", "is {op:?}, which is neither an operator's name nor a `PremulSum`")
        };
        return Ok(Reduction::PremulSum(factor.value()));
    };
    match name.to_str()?.parse() {
        Ok(op) => Ok(Reduction::Op(op)),
        Err(_) => {
            refuse!("op", "is {op:?}, not sum, prod, max, min, avg, bit_and, bit_or or bit_xor")
        }
    }
}

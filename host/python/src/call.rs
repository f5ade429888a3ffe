//! From Python's arguments to the library's call.

use oxccl::raw::Purpose;
use oxccl::tensor::{Operands, Reduction, TensorCall};
use oxccl::{Operation, OwnedRequest, ReduceOp};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};

use crate::error::{Result, refuse};
use crate::operand::{Operand, operand};

/// A call that has been made.
pub type Started = OwnedRequest<Operands<Py<PyAny>>>;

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
    /// The package's own work that this is a step of.
    pub step_of: Option<&'a str>,
}

impl Arguments<'_, '_> {
    pub fn convert(self, rank: usize, size: usize) -> Result<TensorCall<Py<PyAny>>> {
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
        let purpose = match self.step_of {
            None => Purpose::User,
            Some("split") => Purpose::Split,
            Some("sparse") => Purpose::Sparse,
            Some(other) => refuse!("step_of", "is {other:?}, which is not known"),
        };

        let is_root = root == Some(rank);
        let [has_input, has_output] = match operation {
            Operation::Barrier => [false, false],
            Operation::Send => [true, false],
            Operation::Receive | Operation::Broadcast => [false, true],
            _ => [shape.input, shape.output].map(|side| is_root || !side.root_only),
        };
        let convert = |is_used, object, name, is_written| {
            let name = if is_message || operation == Operation::Broadcast { "array" } else { name };
            if is_used { operand(object, name, is_written) } else { Ok(Operand::new(name, false)) }
        };
        // An operand that is both is converted once. If that fails, the input is the one to blame.
        let is_written = !(operation == Operation::Broadcast && is_root);
        let output = convert(has_output, self.output, "output", is_written);
        let is_in_place = has_input && has_output && self.input.is(self.output) && output.is_ok();
        let input = (!is_in_place).then(|| convert(has_input, self.input, "input", false));
        let (input, output) = (input.transpose()?, output?);
        let reduction = self.op.map_or(Ok(Reduction::Op(ReduceOp::Sum)), reduction)?;
        let counts = self.counts;
        Ok(TensorCall { operation, input, output, reduction, root, tag, counts, purpose })
    }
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

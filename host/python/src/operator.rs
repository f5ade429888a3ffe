//! Reduces Python's objects, as a user would by hand.

use oxccl::ReduceOp;
use oxccl::tensor::Reduction;
use pyo3::prelude::*;

use crate::call::{Optional, reduction};
use crate::error::Result;
use crate::numpy;

/// How objects are combined.
#[derive(Clone, Copy, Debug)]
pub enum Operator<'a, 'py> {
    Named(Reduction),
    /// A function of two objects.
    Function(&'a Bound<'py, PyAny>),
}

impl<'a, 'py> Operator<'a, 'py> {
    pub fn new(op: Optional<'a, 'py>) -> Result<Self> {
        match op {
            None => Ok(Self::Named(Reduction::Op(ReduceOp::Sum))),
            Some(function) if function.is_callable() => Ok(Self::Function(function)),
            Some(name) => reduction(name).map(Self::Named),
        }
    }

    /// What ranks compare.
    pub fn name(self) -> &'static str {
        match self {
            Self::Named(Reduction::Op(op)) => op.into(),
            Self::Named(Reduction::PremulSum(_)) => "premul_sum",
            Self::Function(_) => "a function",
        }
    }

    /// What this rank contributes for `value`.
    pub fn term(self, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Named(Reduction::PremulSum(factor)) => value.mul(factor),
            _ => Ok(value.clone()),
        }
    }

    /// Reduces `terms` from left to right. `None` if there are none.
    pub fn reduce(
        self,
        mut terms: impl ExactSizeIterator<Item = PyResult<Bound<'py, PyAny>>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let count = terms.len();
        let Some(first) = terms.next().transpose()? else { return Ok(None) };
        // NumPy's scalars of one type give what their arrays would: that type, rounded once.
        let is_typed = matches!(self, Self::Named(Reduction::Op(_))) && numpy::is_scalar(&first);
        let mut class = is_typed.then(|| first.get_type());
        let widen = |term| if is_typed { numpy::widened(term) } else { Ok(term) };
        let mut all = terms.try_fold(widen(first)?, |left, right| {
            let right = right?;
            class.take_if(|class| !right.get_type().is(&*class));
            self.apply(left, widen(right)?)
        })?;
        if matches!(self, Self::Named(Reduction::Op(ReduceOp::Avg))) {
            all = all.div(count)?;
        }
        match class.filter(|class| !all.get_type().is(class)) {
            Some(class) => class.call1((all,)).map(Some),
            None => Ok(Some(all)),
        }
    }

    fn apply(
        self,
        left: Bound<'py, PyAny>,
        right: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let op = match self {
            Self::Function(function) => return function.call1((left, right)),
            Self::Named(Reduction::PremulSum(_)) => ReduceOp::Sum,
            Self::Named(Reduction::Op(op)) => op,
        };
        match op {
            ReduceOp::Sum | ReduceOp::Avg => left.add(right),
            ReduceOp::Prod => left.mul(right),
            ReduceOp::BitAnd => left.bitand(right),
            ReduceOp::BitOr => left.bitor(right),
            ReduceOp::BitXor => left.bitxor(right),
            ReduceOp::Max | ReduceOp::Min => {
                let is_beyond = if op == ReduceOp::Max { right.gt(&left) } else { right.lt(&left) };
                // NaN wins, as it does in an array.
                let is_nan = || right.extract::<f64>().is_ok_and(f64::is_nan);
                Ok(if is_beyond? || is_nan() { right } else { left })
            }
        }
    }
}

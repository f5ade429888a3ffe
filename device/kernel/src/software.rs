//! Reductions on the AICPU itself, for what HCOMM cannot reduce.

#![allow(unsafe_code)]

use oxccl_device::arithmetic::{self, Element, Instantiate, Operands, Operator, Portable};
use oxccl_shared::{DataType, ReduceOp};

/// `target = target op source` on so many bytes, with the promises of [`arithmetic::fold`].
pub type Reduce = unsafe fn(target: *mut u8, source: *const u8, bytes: usize);

struct TwoOperands;

impl Instantiate for TwoOperands {
    type Output = Reduce;

    fn instantiate<T: Element, O: Operator>() -> Reduce {
        unsafe fn reduce<T: Element, O: Operator>(
            target: *mut u8,
            source: *const u8,
            bytes: usize,
        ) {
            let (sources, targets) = (&[target.cast_const(), source], &[target]);
            let operands = Operands { sources, targets, bytes, streaming: false };
            // SAFETY: the caller's promise.
            unsafe { arithmetic::fold::<T, O, Portable>(&operands) }
        }
        reduce::<T, O>
    }
}

pub fn find(data_type: DataType, op: ReduceOp) -> Option<Reduce> {
    arithmetic::instantiate::<TwoOperands>(data_type, op)
}

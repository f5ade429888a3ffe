//! The kernel's arithmetic on one rank's own memory.

#![allow(unsafe_code)]

use oxccl_device::arithmetic::Operands;
use oxccl_shared::{DataType, ReduceOp};

use super::float_mode::in_default_float_mode;
use super::kernels;

/// Reduces `bytes` at each of `sources`, left to right, into each of `targets`.
///
/// # Safety
///
/// The operator [takes](ReduceOp::takes) the type, and there is a source. Sources are valid for
/// reads and targets for writes, and any two are the same or apart.
pub unsafe fn fold(
    data_type: DataType,
    op: ReduceOp,
    sources: &[*const u8],
    targets: &[*mut u8],
    bytes: usize,
) {
    if let Some(kernel) = (kernels::select().fold)(data_type, op) {
        let operands = Operands { sources, targets, bytes, streaming: false };
        // SAFETY: the caller's promise.
        in_default_float_mode(|| unsafe { kernel(&operands) });
    }
}

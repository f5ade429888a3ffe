//! HCCL's interface.
//!
//! Every operator takes one road: `operators` checks its arguments in HCCL's order, and `launch`
//! logs it and gives it to its communicator, at once or through its stream's queue.

pub(crate) mod batch;
pub(crate) mod comm;
pub(crate) mod config;
pub(crate) mod control;
pub(crate) mod entries;
pub(crate) mod graph;
pub(crate) mod group;
pub(crate) mod init;
mod launch;
mod log;
mod operators;
pub(crate) mod sizing;
mod uneven;

use std::ffi::c_char;
use std::mem::MaybeUninit;

use oxccl::Status;

use crate::boundary::{Outcome, Problem};
use crate::handles::Handle;

pub(crate) type HcclComm = Handle;

// C enums, which may hold any value.
type HcclDataType = u32;
type HcclReduceOp = u32;

#[inline(always)]
fn non_null<T>(pointer: *const T, name: &'static str) -> Outcome {
    if pointer.is_null() { Err(Problem::null(Status::Pointer, name)) } else { Ok(()) }
}

/// Where a call puts a result.
///
/// # Safety
///
/// `pointer` is null or valid for writes.
unsafe fn out<'a, T>(pointer: *mut T, name: &'static str) -> Outcome<&'a mut MaybeUninit<T>> {
    non_null(pointer, name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { &mut *pointer.cast() })
}

/// A C string of 1 to `limit` - 1 bytes.
///
/// # Safety
///
/// `pointer` is null or a C string.
unsafe fn name<'a>(
    pointer: *const c_char,
    parameter: &'static str,
    limit: usize,
) -> Outcome<&'a str> {
    non_null(pointer, parameter)?;
    let expect = format_args!("1 to {} bytes of UTF-8", limit - 1);
    // SAFETY: the caller's promise.
    match unsafe { crate::boundary::text(pointer, limit) } {
        Some("") => Err(Problem::argument(Status::Parameter, parameter, "empty", expect)),
        Some(text) => Ok(text),
        None => {
            Err(Problem::argument(Status::Parameter, parameter, "too long, or not UTF-8", expect))
        }
    }
}

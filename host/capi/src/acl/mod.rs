//! The part of ACL that HCCL programs use. A device is only a number: all share the host's memory
//! and cores.

pub(crate) mod callback;
pub(crate) mod capture;
pub(crate) mod context;
mod demand;
pub(crate) mod device;
pub(crate) mod event;
pub(crate) mod memory;
pub(crate) mod queue;
pub(crate) mod stream;
mod strided;
pub(crate) mod system;
mod tensor;
pub(crate) mod timeout;
pub(crate) mod unsupported;

use std::ffi::{CStr, c_char};

use crate::boundary::{Outcome, Problem};
use crate::handles::Handle;

pub(crate) type aclrtStream = Handle;
pub(crate) type aclrtEvent = Handle;

pub(crate) const INVALID_PARAM: u32 = 100_000;
pub(crate) const RT_PARAM_INVALID: u32 = 107_000;
pub(crate) const RT_INVALID_DEVICEID: u32 = 107_001;
pub(crate) const RT_CONTEXT_NULL: u32 = 107_002;
pub(crate) const RT_STREAM_SUBSCRIBE: u32 = 107_011;
pub(crate) const RT_STREAM_NO_CB_REG: u32 = 107_015;
pub(crate) const RT_FEATURE_NOT_SUPPORT: u32 = 207_000;
pub(crate) const RT_MEMORY_ALLOCATION: u32 = 207_001;
pub(crate) const RT_REPORT_TIMEOUT: u32 = 507_012;
pub(crate) const RT_AICPU_EXCEPTION: u32 = 507_018;
pub(crate) const RT_STREAM_SYNC_TIMEOUT: u32 = 507_046;
pub(crate) const RT_EVENT_SYNC_TIMEOUT: u32 = 507_047;

/// Where a call puts a result.
///
/// # Safety
///
/// `pointer` is null or valid for writes.
pub(crate) unsafe fn out<'a, T>(
    pointer: *mut T,
    name: &'static str,
) -> Outcome<&'a mut std::mem::MaybeUninit<T>> {
    // SAFETY: the caller's promise.
    unsafe { pointer.cast::<std::mem::MaybeUninit<T>>().as_mut() }
        .ok_or_else(|| Problem::null(INVALID_PARAM, name))
}

/// Checks a value of a C enum whose last value is `last`.
fn one_of(value: u32, last: u32, name: &'static str) -> Outcome {
    if value > last {
        return Err(Problem::argument(INVALID_PARAM, name, value, format_args!("0 to {last}")));
    }
    Ok(())
}

#[cold]
fn unknown(name: &'static str, handle: Handle) -> oxccl_plan::Error {
    Problem::argument(
        RT_PARAM_INVALID,
        name,
        handle,
        "a handle that has been created and not destroyed",
    )
}

#[cold]
fn exhausted(what: &str) -> oxccl_plan::Error {
    Problem::new(
        RT_MEMORY_ALLOCATION,
        format_args!("EI0007: a process can have {} {what}", crate::handles::CAPACITY),
    )
}

/// # Safety
///
/// `pointer` is null or a C string.
pub(crate) unsafe fn string<'a>(pointer: *const c_char, name: &'static str) -> Outcome<&'a CStr> {
    if pointer.is_null() {
        return Err(Problem::null(INVALID_PARAM, name));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) })
}

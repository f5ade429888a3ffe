//! The part of ACL that HCCL programs use. All its devices share the host's memory and cores.

pub(crate) mod callback;
pub(crate) mod capture;
mod context;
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
mod unsupported;

use oxccl_hccl::ffi::{aclError, report};
use oxccl_plan::{Error, Result};

use crate::handles::Handle;

pub(crate) type aclrtStream = Handle;
pub(crate) type aclrtEvent = Handle;

pub(crate) const INVALID_PARAM: u32 = aclError::INVALID_PARAM;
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

/// Checks a value of a C enum whose last value is `last`.
fn one_of(value: u32, last: u32, name: &'static str) -> Result<()> {
    if value > last {
        return Err(report::invalid(INVALID_PARAM, name, value, format_args!("0 to {last}")));
    }
    Ok(())
}

#[cold]
fn unknown(name: &'static str, handle: Handle) -> Error {
    report::invalid(
        RT_PARAM_INVALID,
        name,
        handle,
        "a handle that has been created and not destroyed",
    )
}

#[cold]
fn exhausted(what: &str) -> Error {
    report::error(
        RT_MEMORY_ALLOCATION,
        format_args!("EI0007: a process can have {} {what}", crate::handles::CAPACITY),
    )
}

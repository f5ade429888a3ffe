//! CANN's error manager, through which other libraries feed `aclGetRecentErrMsg`.

use std::ffi::{CStr, c_char};

use oxccl_hccl::operators::check::non_null;

use crate::boundary::{Outcome, set_recent};

/// `ReportPredefinedErrMsgForC`. CANN has a sentence for each code, and this only lists the fields.
///
/// # Safety
///
/// `code` is null or a C string, and each list is null or has `count` of them.
pub(super) unsafe fn report_predefined(
    code: *const c_char,
    [keys, values]: [*mut *const c_char; 2],
    count: u64,
) -> Outcome {
    non_null(code, "code").and(non_null(keys, "keys")).and(non_null(values, "values"))?;
    // SAFETY: the caller's promise.
    let text = |pointer| unsafe { CStr::from_ptr(pointer) }.to_string_lossy();
    // SAFETY: likewise.
    let field = |at| unsafe { format!("{}[{}]", text(*keys.add(at)), text(*values.add(at))) };
    let fields = Vec::from_iter((0..count as usize).map(field)).join(", ");
    set_recent(format!("{}: {fields}", text(code)));
    Ok(())
}

/// What `sdk/errors.c` calls, once it has filled in its format.
#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_report_error(line: *const c_char) {
    // SAFETY: its one caller passes a C string.
    set_recent(unsafe { CStr::from_ptr(line) }.to_string_lossy().into());
}

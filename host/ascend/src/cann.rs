//! The parts of CANN that only this library calls: HCOMM's groups, and the error manager and run
//! log, so that oxccl's errors and entry lines go where the vendor's do.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_ulong};
use std::sync::LazyLock;

use oxccl_hccl::ascend::Install;
use oxccl_hccl::ffi::report::{self, CannLog};
use oxccl_hccl::ffi::{HcclResult, Library, RTLD_LAZY, functions};
use oxccl_hccl::{Result, Status};

functions! {
    /// Of `libhcomm.so`.
    pub(crate) struct Groups -> HcclResult;
    required {
        safe fn HcclGroupStart();
        safe fn HcclGroupEnd();
    }
}

pub(crate) fn groups() -> Result<&'static Groups> {
    static GROUPS: LazyLock<Result<Groups>> = LazyLock::new(|| {
        // SAFETY: the library is HCOMM.
        Ok(Groups::find(unsafe { Library::open(Install::toolkit().hcomm(), RTLD_LAZY) }?, ""))
    });
    GROUPS.as_ref().map_err(|cause| report::error(Status::NotSupported, cause))
}

type Text = *const c_char;
type Predefined =
    unsafe extern "C" fn(code: Text, keys: *const Text, values: *const Text, count: c_ulong) -> i32;
type UserDefined = unsafe extern "C" fn(code: Text, format: Text, ...) -> i32;
type Dlog = unsafe extern "C" fn(module: c_int, level: c_int, format: Text, ...);

/// HCCL's module, with the bit that sends a line to the run log whatever the level that is set.
const RUN_LOG: c_int = 3 | 0x0100_0000;
const INFO: c_int = 1;

/// The error manager refuses a message of 1,024 bytes.
const MESSAGE_BYTES: usize = 1023;

/// From CANN 9.1.0.
static PREDEFINED: LazyLock<Option<Predefined>> =
    // SAFETY: CANN declares it so.
    LazyLock::new(|| unsafe { find("liberror_manager.so", "ReportPredefinedErrMsgForC") });

static USER_DEFINED: LazyLock<Option<UserDefined>> = LazyLock::new(|| {
    // SAFETY: that is the name of `error_message::ReportUserDefinedErrMsg`, with these parameters.
    unsafe { find("liberror_manager.so", "_ZN13error_message23ReportUserDefinedErrMsgEPKcS1_z") }
});

static DLOG: LazyLock<Option<Dlog>> =
    // SAFETY: CANN declares it so.
    LazyLock::new(|| unsafe { find("libunified_dlog.so", "DlogRecord") });

/// A function of one of CANN's libraries, which then stays loaded.
///
/// # Safety
///
/// `F` is a pointer to such a function.
unsafe fn find<F: Copy>(library: &str, name: &str) -> Option<F> {
    // SAFETY: CANN's libraries are made to be loaded, and `F` is the function's type.
    unsafe { Library::open(library, RTLD_LAZY).ok()?.function(name) }
}

fn text(line: &str) -> CString {
    CString::new(&line[..line.floor_char_boundary(MESSAGE_BYTES)]).unwrap_or_default()
}

#[derive(Debug)]
pub(crate) struct Logs;

impl CannLog for Logs {
    fn error(&self, line: &str, fields: Option<[&str; 4]>) {
        if let Some((report, fields)) = PREDEFINED.zip(fields) {
            let keys = [c"ccl_op", c"value", c"parameter", c"expect"].map(|key| key.as_ptr());
            let fields = fields.map(text);
            let values = fields.each_ref().map(|field| field.as_ptr());
            // SAFETY: all are C strings, and both lists have four.
            unsafe { report(c"EI0003".as_ptr(), keys.as_ptr(), values.as_ptr(), 4) };
        } else if let Some(report) = *USER_DEFINED {
            // SAFETY: the arguments suit the format.
            unsafe { report(c"EU0000".as_ptr(), c"%s".as_ptr(), text(line).as_ptr()) };
        }
    }

    fn info(&self, line: &str) {
        // SAFETY: the arguments suit the format.
        DLOG.inspect(|log| unsafe { log(RUN_LOG, INFO, c"%s\n".as_ptr(), text(line).as_ptr()) });
    }
}

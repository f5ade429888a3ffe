//! Turns an error or a panic into `oxccl_status`, and keeps it for `oxccl_last_error`.

use std::cell::RefCell;
use std::ffi::{CString, c_int};

use oxccl::Error;
use oxccl_hccl::ffi::CReturn;

/// `oxccl_status`: 0, an [`ErrorKind`](oxccl::ErrorKind), or the number for a panic.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct StatusCode(u32);

thread_local! {
    /// The message of this thread's last error, and the rank at fault or -1.
    pub(crate) static LAST: RefCell<(CString, c_int)> = RefCell::new((CString::default(), -1));
}

impl CReturn for StatusCode {
    type Value = ();

    const PANIC: u32 = 8;

    fn success((): ()) -> Self {
        Self(0)
    }

    #[cold]
    fn failure(_: &str, error: Error) -> Self {
        let rank = error.rank().map_or(-1, |rank| rank as c_int);
        // A thread that is exiting has no use for it.
        let _ = LAST.try_with(|last| last.replace((c_string(error.message()), rank)));
        let panic = error.exact_status().filter(|&status| status == Self::PANIC);
        Self(panic.unwrap_or(error.kind() as u32))
    }
}

/// `text` with its NULs spelled out.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

//! Errors in HCCL's words. Each that reaches C is one line on standard error, which
//! `aclGetRecentErrMsg` also gives.
//!
//! A `status` is an `HcclResult` or an `aclError`, as the failing function returns.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::io::Write;
use std::sync::{Mutex, OnceLock};

use oxccl_plan::error::Detail;
use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Status;

/// A bad argument, which HCCL reports as EI0003.
#[cold]
pub fn invalid(
    status: impl Into<u32>,
    name: &'static str,
    value: impl Display,
    expected: impl Display,
) -> Error {
    let (value, expected) = (value.to_string(), expected.to_string());
    let error = Error::invalid(name, format_args!("is {value}; expected {expected}"));
    error.with_status(status).with_detail(Detail::Parameter { name, value, expected })
}

/// A pointer that must not be null. Each interface has its own status for that.
#[cold]
pub fn null(name: &'static str) -> Error {
    Error::invalid(name, format_args!("is NULL")).with_detail(Detail::Null(name))
}

/// Any other error. `text` starts with HCCL's code for it, if there is one.
#[cold]
pub fn error(status: impl Into<u32>, text: impl Display) -> Error {
    let error = Error::new(ErrorKind::System, None, text.to_string());
    error.with_status(status).with_detail(Detail::Verbatim)
}

/// A call to a `function` that the installed CANN does not have.
pub fn missing(function: &str) -> Error {
    error(Status::NotSupported, format_args!("this CANN lacks {function}"))
}

/// An answer that is no mistake, and so has only its status.
pub fn silent(status: impl Into<u32>) -> Error {
    error(status, "").with_detail(Detail::Silent)
}

/// The `HcclResult` for `error`.
pub fn status(error: &Error) -> u32 {
    status_or(error, Status::Pointer.into())
}

/// The status for `error`, in an interface whose status for a null pointer is `null`.
pub(super) fn status_or(error: &Error, null: u32) -> u32 {
    let is_null = matches!(error.detail(), Detail::Null(_));
    error.exact_status().unwrap_or(if is_null { null } else { error.status().into() })
}

/// Tells the user that `function` has failed with `error`.
#[cold]
#[inline(never)]
pub fn publish(function: &str, error: &Error) {
    const APART: &str = "buffers that are apart, or in place";
    let [value, parameter, expect] = match error.detail() {
        Detail::Silent => return,
        Detail::Verbatim => return emit(format!("{error} (in {function})"), None),
        Detail::None => return emit(format!("{}: {error} (in {function})", code(error)), None),
        Detail::InputOverlaps => ["overlapping recvBuf", "sendBuf", APART],
        Detail::OutputOverlaps => ["overlapping sendBuf", "recvBuf", APART],
        Detail::BlocksOverlap => ["overlapping blocks", "displacements", APART],
        Detail::Null(name) => ["nullptr", name, "non-null pointer"],
        Detail::Parameter { name, value, expected } => [value.as_str(), name, expected],
    };
    let line = format!(
        "EI0003: ccl_op[{function}], value[{value}], parameter[{parameter}], expect[{expect}]"
    );
    emit(line, Some([function, value, parameter, expect]));
}

/// HCCL's code for the kind of `error`.
fn code(error: &Error) -> &'static str {
    match error.kind() {
        ErrorKind::InvalidArgument => "EI0003",
        ErrorKind::Mismatch => "EI0005",
        ErrorKind::Timeout | ErrorKind::PeerLost => "EI0002",
        _ => "EI0007",
    }
}

fn emit(line: String, fields: Option<[&str; 4]>) {
    log(&line);
    match CANN_LOG.get() {
        Some(cann) => cann.error(&line, fields),
        None => set_recent(line),
    }
}

/// CANN's error manager and run log. On a card, oxccl writes to them as the vendor's library does.
pub trait CannLog: Sync {
    /// Has `aclGetRecentErrMsg` give an error. A bad argument has the four `fields` of EI0003.
    fn error(&self, line: &str, fields: Option<[&str; 4]>);

    /// Writes to the run log.
    fn info(&self, line: &str);
}

/// Set by the operator library for a card, when it is loaded.
pub static CANN_LOG: OnceLock<&dyn CannLog> = OnceLock::new();

thread_local! {
    /// This thread's last report.
    static RECENT: Cell<Option<CString>> = const { Cell::new(None) };
    /// The report that C was last given a pointer to.
    static TAKEN: Cell<Option<CString>> = const { Cell::new(None) };
}

/// Keeps `line` for this thread's `aclGetRecentErrMsg`.
pub fn set_recent(line: String) {
    // A thread that is exiting has no use for it.
    let _ = RECENT.try_with(|recent| recent.set(CString::new(line).ok()));
}

/// Takes this thread's last report. It stays valid until the next is taken.
pub fn take_recent() -> *const c_char {
    let line = RECENT.take();
    let pointer = line.as_deref().map_or(std::ptr::null(), CStr::as_ptr);
    TAKEN.set(line);
    pointer
}

/// Writes `line` to standard error in one piece, so that the lines of several ranks do not mix.
pub fn log(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Writes a warning to standard error, unless this library has written it before.
pub fn warn_once(warning: &str) {
    static WRITTEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if super::lock(&WRITTEN).insert(warning.into()) {
        log(&format!("oxccl: {warning}"));
    }
}

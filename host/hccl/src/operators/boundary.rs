//! The edge of the library. Every entry turns a problem, or a panic, into a status and one line on
//! standard error.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use oxccl_plan::{ErrorKind, Status};

/// Why a call is refused. `status` is an `HcclResult` or an `aclError`, as the call returns.
#[derive(Clone, Debug)]
pub struct Problem {
    /// What the call returns.
    pub status: u32,
    report: Report,
}

#[derive(Clone, Debug)]
enum Report {
    Argument { value: String, parameter: &'static str, expect: String },
    Text(String),
    Silent,
}

/// The result of anything that C can ask for.
pub type Outcome<T = ()> = Result<T, Box<Problem>>;

impl Problem {
    /// A bad argument, which HCCL reports as EI0003.
    #[cold]
    pub fn argument(
        status: impl Into<Code>,
        parameter: &'static str,
        value: impl Display,
        expect: impl Display,
    ) -> Box<Self> {
        let (value, expect) = (value.to_string(), expect.to_string());
        Box::new(Self {
            status: status.into().0,
            report: Report::Argument { value, parameter, expect },
        })
    }

    /// A pointer that must not be null.
    #[cold]
    pub fn null(status: impl Into<Code>, parameter: &'static str) -> Box<Self> {
        Self::argument(status, parameter, "nullptr", "non-null pointer")
    }

    /// Anything else. `text` starts with HCCL's code for it, if there is one.
    #[cold]
    pub fn new(status: impl Into<Code>, text: impl Display) -> Box<Self> {
        Box::new(Self { status: status.into().0, report: Report::Text(text.to_string()) })
    }

    /// An answer that is no mistake, and so has only its status.
    pub fn silent(status: impl Into<Code>) -> Box<Self> {
        Box::new(Self { status: status.into().0, report: Report::Silent })
    }

    /// The same report, with the status that another interface gives it.
    pub fn with_status(mut self: Box<Self>, status: impl Into<Code>) -> Box<Self> {
        self.status = status.into().0;
        self
    }

    /// Tells the user, and keeps the line for `aclGetRecentErrMsg`.
    #[cold]
    #[inline(never)]
    pub fn publish(&self, api: &str) -> u32 {
        let line = match &self.report {
            Report::Argument { value, parameter, expect } => {
                format!(
                    "EI0003: ccl_op[{api}], value[{value}], parameter[{parameter}], expect[{expect}]"
                )
            }
            Report::Text(text) => format!("{text} (in {api})"),
            Report::Silent => return self.status,
        };
        log(&line);
        match (CANN.get(), &self.report) {
            (Some(cann), Report::Argument { value, parameter, expect }) => {
                cann.report(&line, Some([api, value, parameter, expect]));
            }
            (Some(cann), _) => cann.report(&line, None),
            (None, _) => set_recent(line),
        }
        self.status
    }
}

/// CANN's own log and error manager, which a library on a card writes to as the vendor's does.
pub trait Cann: Sync {
    /// Has `aclGetRecentErrMsg` give an error. A bad `argument` has the four fields of EI0003.
    fn report(&self, line: &str, argument: Option<[&str; 4]>);

    /// Writes to the run log.
    fn log_entry(&self, line: &str);
}

/// Set by a library on a card, when it is loaded.
pub static CANN: OnceLock<&dyn Cann> = OnceLock::new();

/// A status of either interface.
#[derive(Clone, Copy, Debug)]
pub struct Code(pub u32);

impl From<Status> for Code {
    fn from(status: Status) -> Self {
        Self(status as u32)
    }
}

impl From<oxccl_plan::Error> for Box<Problem> {
    #[cold]
    fn from(error: oxccl_plan::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidArgument => {
                // What the entries leave to the library: buffers and blocks that overlap.
                let (parameter, value) = match error.argument() {
                    Some("input") => ("sendBuf", "overlapping recvBuf"),
                    Some("output") => ("recvBuf", "overlapping sendBuf"),
                    Some("blocks" | "input_blocks" | "output_blocks") => {
                        ("displacements", "overlapping blocks")
                    }
                    _ => return Problem::new(Status::Parameter, format_args!("EI0003: {error}")),
                };
                let expect = "buffers that are apart, or in place";
                return Problem::argument(Status::Parameter, parameter, value, expect);
            }
            ErrorKind::Mismatch => "EI0005",
            ErrorKind::Timeout | ErrorKind::PeerLost => "EI0002",
            _ => "EI0007",
        };
        Problem::new(error.status(), format_args!("{code}: {error}"))
    }
}

thread_local! {
    /// The last report, and the one that was last handed out.
    static RECENT: Cell<Option<CString>> = const { Cell::new(None) };
    static LENT: Cell<Option<CString>> = const { Cell::new(None) };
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
    LENT.set(line);
    pointer
}

/// Writes `line` in one piece, so that the lines of several ranks do not mix.
pub fn log(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A panic has been reported to its own caller. The others carry on with what it left.
#[inline(always)]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The text at `pointer`, if it is UTF-8 and ends within `limit` bytes. Nothing further is read.
///
/// # Safety
///
/// `pointer` is a C string, or has `limit` bytes.
pub unsafe fn text<'a>(pointer: *const c_char, limit: usize) -> Option<&'a str> {
    // SAFETY: the caller's promise. Reading stops at the first NUL.
    let length = (0..limit).find(|&index| unsafe { pointer.add(index).read() } == 0)?;
    // SAFETY: those bytes have just been read.
    str::from_utf8(unsafe { std::slice::from_raw_parts(pointer.cast(), length) }).ok()
}

/// Runs an entry's body. `internal` is its interface's status for a panic.
#[inline(always)]
pub fn guard(api: &str, internal: Code, body: impl FnOnce() -> Outcome) -> u32 {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => 0,
        Ok(Err(problem)) => problem.publish(api),
        Err(_) => Problem::new(internal, "oxccl broke one of its own rules").publish(api),
    }
}

/// Exports functions whose bodies give an [`Outcome`]. The first line gives their C return type,
/// and any prefix of their symbols.
#[macro_export]
macro_rules! exports {
    (
        $status:ident, $prefix:literal;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {
        $(
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
                let internal = $crate::operators::boundary::internal::$status;
                $crate::operators::boundary::guard(stringify!($name), internal, || $body)
            }
        )*
    };
}

/// Each interface's status for a fault of the library's own.
#[allow(non_upper_case_globals)]
pub mod internal {
    use super::Code;

    /// HCCL's.
    pub const HcclResult: Code = Code(oxccl_plan::Status::Internal as u32);
    /// That of HCOMM's primitives.
    pub const int32_t: Code = HcclResult;
    /// ACL's.
    pub const aclError: Code = Code(500_000);
}

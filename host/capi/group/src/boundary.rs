//! Turns C's arguments into Rust's, and an error or a panic into a status.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::slice_from_raw_parts_mut;

use oxccl::tensor::ScalarType;
use oxccl::{DataType, ErrorKind};
use zerocopy::{IntoBytes, TryFromBytes};

/// `oxccl_status`: an [`ErrorKind`], or one of two more.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Status(u32);

impl Status {
    const SUCCESS: Self = Self(0);
    const INTERNAL: Self = Self(8);
}

impl From<ErrorKind> for Status {
    fn from(kind: ErrorKind) -> Self {
        Self(kind as u32)
    }
}

#[derive(Debug)]
pub(crate) struct Problem {
    status: Status,
    pub message: CString,
    pub rank: c_int,
}

pub(crate) type Outcome<T = ()> = Result<T, Problem>;

thread_local! {
    pub(crate) static LAST: RefCell<Option<Problem>> = const { RefCell::new(None) };
}

impl Problem {
    #[cold]
    pub fn new(status: impl Into<Status>, message: impl Display) -> Self {
        Self { status: status.into(), message: c_string(&message.to_string()), rank: -1 }
    }

    #[cold]
    pub fn invalid(name: &str, complaint: impl Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, format_args!("`{name}` {complaint}"))
    }

    #[cold]
    pub fn null(name: &str) -> Self {
        Self::invalid(name, "is NULL")
    }
}

impl From<oxccl::Error> for Problem {
    #[cold]
    fn from(error: oxccl::Error) -> Self {
        let kind = error.kind();
        Self { rank: error.rank().map_or(-1, |rank| rank as c_int), ..Self::new(kind, error) }
    }
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Runs an entry's body.
pub(crate) fn guard(body: impl FnOnce() -> Outcome) -> Status {
    let problem = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Status::SUCCESS,
        Ok(Err(problem)) => problem,
        Err(_) => Problem::new(Status::INTERNAL, "oxccl broke one of its own rules"),
    };
    let status = problem.status;
    // A thread that is exiting has no use for it.
    let _ = LAST.try_with(|last| last.replace(Some(problem)));
    status
}

/// One of the header's enums.
pub(crate) fn variant<T: TryFromBytes>(number: u32, name: &str) -> Outcome<T> {
    T::try_read_from_bytes(number.as_bytes())
        .map_err(|_| Problem::invalid(name, format_args!("is {number}, which stands for nothing")))
}

/// An `oxccl_data_type`.
pub(crate) fn scalar_type(number: u32) -> Outcome<ScalarType> {
    Ok(match number {
        256 => ScalarType::COMPLEX32,
        257 => ScalarType::COMPLEX64,
        258 => ScalarType::COMPLEX128,
        259 => ScalarType::FP8E4M3FNUZ,
        260 => ScalarType::FP8E5M2FNUZ,
        _ => variant::<DataType>(number, "type")?.into(),
    })
}

pub(crate) fn unsigned(number: c_int, name: &str) -> Outcome<usize> {
    number.try_into().map_err(|_| Problem::invalid(name, format_args!("is {number}")))
}

/// The `count` elements at `start`.
pub(crate) fn memory(start: *mut u8, count: usize, scalar_type: ScalarType) -> Outcome<*mut [u8]> {
    let too_long = || Problem::invalid("count", "is too large: the size in bytes overflows");
    let numbers = (count as u64).saturating_mul(1 + u64::from(scalar_type.is_complex()));
    let bytes = scalar_type.data_type().bytes(numbers).ok_or_else(too_long)?;
    Ok(slice_from_raw_parts_mut(start, bytes as usize))
}

/// # Safety
///
/// `text` is null or a C string.
pub(crate) unsafe fn text(text: *const c_char, name: &str) -> Outcome<String> {
    if text.is_null() {
        return Err(Problem::null(name));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

/// # Safety
///
/// `start` is null or has `len` elements.
pub(crate) unsafe fn list<'a, T>(start: *const T, len: usize, name: &str) -> Outcome<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Problem::null(name)),
        _ if len > isize::MAX as usize / size_of::<T>() => {
            Err(Problem::invalid(name, format_args!("cannot have {len} entries")))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, len) }),
    }
}

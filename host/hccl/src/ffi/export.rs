//! Exports functions to C. No error and no panic gets past [`guard`].

#![allow(non_camel_case_types)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use oxccl_plan::{Error, Result};
use oxccl_shared::Status;

use super::report;

/// The return type of an exported function.
pub trait CReturn {
    /// What the function's body gives when it succeeds.
    type Value;

    /// The interface's status for a panic.
    const PANIC: u32 = Status::Internal as u32;

    /// What C gets from a body that succeeded.
    fn success(value: Self::Value) -> Self;

    /// Reports that `function` failed, and gives what C gets.
    fn failure(function: &str, error: Error) -> Self;
}

/// The status of a function of HCCL's or HCOMM's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(transparent)]
pub struct HcclResult(pub u32);

/// The status of one of HCOMM's primitives.
pub type int32_t = HcclResult;

impl CReturn for HcclResult {
    type Value = ();

    #[inline(always)]
    fn success((): ()) -> Self {
        Self(0)
    }

    #[cold]
    fn failure(function: &str, error: Error) -> Self {
        report::publish(function, &error);
        Self(report::status(&error))
    }
}

/// The status of a function of ACL's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(transparent)]
pub struct aclError(pub u32);

impl aclError {
    /// `ACL_ERROR_INVALID_PARAM`.
    pub const INVALID_PARAM: u32 = 100_000;
}

impl CReturn for aclError {
    type Value = ();

    const PANIC: u32 = 500_000;

    #[inline(always)]
    fn success((): ()) -> Self {
        Self(0)
    }

    #[cold]
    fn failure(function: &str, error: Error) -> Self {
        report::publish(function, &error);
        Self(report::status_or(&error, Self::INVALID_PARAM))
    }
}

/// A function that returns one of these has no status, so it gives null or 0 when it fails.
macro_rules! plain_values {
    ($($(for<$pointee:ident>)? ($type:ty)),*) => {$(
        impl$(<$pointee>)? CReturn for $type {
            type Value = Self;

            fn success(value: Self) -> Self {
                value
            }

            fn failure(function: &str, error: Error) -> Self {
                report::publish(function, &error);
                Self::default()
            }
        }
    )*};
}

plain_values!(for<T> (*const T), for<T> (*mut T), (i32), (u32), (u64), (()));

/// Runs the body of the exported `function`.
#[inline(always)]
pub fn guard<R: CReturn>(function: &str, body: impl FnOnce() -> Result<R::Value>) -> R {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => R::success(value),
        Ok(Err(error)) => R::failure(function, error),
        Err(_) => R::failure(function, report::error(R::PANIC, "oxccl broke one of its own rules")),
    }
}

/// Exports functions whose bodies give a `Result`. The first line has their [`CReturn`] type, and a
/// prefix for their symbols.
///
/// Like a declaration in an `extern` block, each signature must agree with the function's C header.
/// `#[len(n)]` declares that a pointer leads to `n` elements, and gives the body an [`Array`] or an
/// [`OutArray`] in its place.
///
/// ```
/// use oxccl_hccl::ffi::{HcclResult, In, Out, exports};
///
/// exports! { HcclResult, "example_";
///     fn Sum(count: u32, #[len(count)] values: In<'_, u64>, sum: Out<'_, u64>) {
///         sum.required("sum")?.write(values.get("values")?.iter().sum());
///         Ok(())
///     }
/// }
/// ```
///
/// [`Array`]: crate::ffi::Array
/// [`OutArray`]: crate::ffi::OutArray
#[macro_export]
macro_rules! exports {
    (
        $return:ty, $prefix:literal;
        $(
            $(#[$attribute:meta])*
            fn $name:ident($($(#[len($len:expr)])? $argument:ident: $type:ty),* $(,)?) $body:block
        )*
    ) => {$(
        $(#[$attribute])*
        #[unsafe(export_name = concat!($prefix, stringify!($name)))]
        unsafe extern "C" fn $name($($argument: $type),*) -> $return {
            $crate::ffi::guard(stringify!($name), || {
                $($(
                    let len = $len as usize;
                    // SAFETY: the signature declares this length, as the function's header does.
                    let $argument = unsafe { $argument.with_len(len) };
                )?)*
                $body
            })
        }
    )*};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_interface_has_its_own_status_for_a_panic_and_for_null() {
        assert_eq!(guard::<HcclResult>("F", || panic!()), HcclResult(4));
        assert_eq!(guard::<aclError>("F", || panic!()), aclError(500_000));
        assert!(guard::<*const u8>("F", || panic!()).is_null());
        assert_eq!(guard::<HcclResult>("F", || Err(report::null("p"))), HcclResult(2));
        assert_eq!(guard::<aclError>("F", || Err(report::null("p"))), aclError(100_000));
    }
}

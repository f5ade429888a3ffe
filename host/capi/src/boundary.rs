//! The edge of the library: statuses and reports, and the environment.

pub(crate) use oxccl_hccl::operators::boundary::*;
pub(crate) use oxccl_hccl::operators::environment::{bad_variable, environment};

pub(crate) fn guard(function: &str, _: u32, body: impl FnOnce() -> Outcome) -> u32 {
    oxccl_hccl::ffi::guard::<oxccl_hccl::ffi::HcclResult>(function, body).0
}

/// As [`oxccl_hccl::exports`], and lists the signatures for the test of the headers.
macro_rules! exports {
    (
        $status:ident, $prefix:literal;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {
        oxccl_hccl::exports! { oxccl_hccl::ffi::$status, $prefix; $(fn $name($($argument: $type),*) $body)* }

        #[cfg(test)]
        pub(crate) const SIGNATURES: &[crate::headers::Signature] =
            &[$((stringify!($name), stringify!($status), &[$(stringify!($type)),*])),*];
    };
}
pub(crate) use exports;

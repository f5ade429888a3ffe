//! The operators' C entries, and those of the vendor's operators, which the CPU plays.

use std::ffi::CStr;

use oxccl_hccl::each_operator;
use oxccl_hccl::operators::ascend::Ascend;
use oxccl_hccl::operators::entries;
use oxccl_hccl::operators::types::*;

use super::launch::{Cpu, Current, Inner};
use crate::boundary::{exports, guard};
use crate::standin::{Sdk, settings};

macro_rules! public {
    ((); $([$($name:ident($($argument:ident: $type:ty),*) $body:block)*])*) => {
        exports! { HcclResult, "oxccl_";
            $($(fn $name($($argument: $type),*) {
                #[cold]
                #[allow(clippy::too_many_arguments)]
                #[inline(never)]
                unsafe fn on_chip($($argument: $type),*) -> crate::boundary::Outcome {
                    // SAFETY: see the crate.
                    unsafe { entries::$name::<Ascend<Sdk>>($($argument),*) }
                }
                // SAFETY: see the crate.
                unsafe {
                    if settings::is_on() {
                        return on_chip($($argument),*);
                    }
                    entries::$name::<Cpu>($($argument),*)
                }
            })*)*
        }
    };
}

macro_rules! inner {
    ((); [$($name:ident($($argument:ident: $type:ty),*) $body:block)*] $graph:tt) => {
        $(const _: () = {
            #[unsafe(export_name = concat!(stringify!($name), "Inner"))]
            unsafe extern "C" fn inner($($argument: $type),*) -> u32 {
                // SAFETY: see the crate.
                let body = || unsafe { entries::$name::<Inner>($($argument),*) };
                guard(concat!(stringify!($name), "Inner"), 0, body)
            }
        };)*

        /// The operator of that `name` in the vendor's `libhccl.so`, as the stand-in plays it.
        pub(crate) fn current(name: &CStr) -> Option<*const c_void> {
            $(if name.to_bytes() == stringify!($name).as_bytes() {
                unsafe extern "C" fn current($($argument: $type),*) -> u32 {
                    // SAFETY: see the crate.
                    let body = || unsafe { entries::$name::<Current>($($argument),*) };
                    guard(stringify!($name), 0, body)
                }
                return Some(current as *const c_void);
            })*
            None
        }

        #[cfg(test)]
        pub(crate) const INNER_SIGNATURES: &[crate::headers::Signature] =
            &[$((concat!(stringify!($name), "Inner"), "HcclResult", &[$(stringify!($type)),*])),*];
    };
}

each_operator!(public, ());
each_operator!(inner, ());

#[unsafe(no_mangle)]
extern "C" fn oxccl_OxcclKernelLaunches() -> u64 {
    Ascend::<Sdk>::launches()
}

oxccl_hccl::exports! { oxccl_hccl::ffi::HcclResult, "oxccl_";
    fn OxcclExplainKernel(comm: HcclComm, text: *mut c_char, room: usize) {
        // SAFETY: see the crate.
        unsafe { Ascend::<Sdk>::explain(comm, text, room) }
    }
}

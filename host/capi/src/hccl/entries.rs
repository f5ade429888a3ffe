//! The operators' C entries, and those of the vendor's operators, which the CPU runtime imitates.

use std::ffi::c_char;

use oxccl_hccl::each_operator;
use oxccl_hccl::ffi::{Out, guard};
use oxccl_hccl::operators::entries;
use oxccl_hccl::operators::types::*;
use oxccl_plan::Result;

use super::launch::{CpuOperators, Current, Inner};
use super::on_chip::OnChip;
use crate::device;
use crate::exports::{exports, signature};

macro_rules! public {
    ((); $([$($name:ident($($argument:ident: $type:ty),*) $body:block)*])*) => {
        exports! { HcclResult, "oxccl_";
            $($(fn $name($($argument: $type),*) {
                #[cold]
                #[allow(clippy::too_many_arguments)]
                #[inline(never)]
                unsafe fn on_chip($($argument: $type),*) -> Result<()> {
                    // SAFETY: see the crate.
                    unsafe { entries::$name::<OnChip>($($argument),*) }
                }
                // SAFETY: see the crate.
                unsafe {
                    if device::runs_kernels() {
                        return on_chip($($argument),*);
                    }
                    entries::$name::<CpuOperators>($($argument),*)
                }
            })*)*
        }
    };
}

macro_rules! inner {
    ((); [$($name:ident($($argument:ident: $type:ty),*) $body:block)*] $graph:tt) => {
        $(const _: () = {
            #[unsafe(export_name = concat!(stringify!($name), "Inner"))]
            unsafe extern "C" fn inner($($argument: $type),*) -> HcclResult {
                // SAFETY: see the crate.
                let body = || unsafe { entries::$name::<Inner>($($argument),*) };
                guard(concat!(stringify!($name), "Inner"), body)
            }
            signature!(concat!(stringify!($name), "Inner"), HcclResult, $($type),*);
        };)*

        /// The operator of that `name` in the vendor's `libhccl.so`, as the stand-in imitates it.
        pub(crate) fn current(name: &str) -> Option<*const c_void> {
            $(if name == stringify!($name) {
                unsafe extern "C" fn current($($argument: $type),*) -> HcclResult {
                    // SAFETY: see the crate.
                    let body = || unsafe { entries::$name::<Current>($($argument),*) };
                    guard(stringify!($name), body)
                }
                return Some(current as *const c_void);
            })*
            None
        }
    };
}

each_operator!(public, ());
each_operator!(inner, ());

exports! { u64, "oxccl_";
    fn OxcclKernelLaunches() {
        Ok(OnChip::launches())
    }
}

exports! { HcclResult, "oxccl_";
    fn OxcclExplainKernel(comm: HcclComm, #[len(room)] text: Out<'_, c_char>, room: usize) {
        OnChip::explain(comm, text)
    }
}

mod sizing {
    use oxccl_hccl::ffi::HcclResult;
    use oxccl_hccl::operators::ascend;

    oxccl_hccl::export_sizing!(
        crate::exports::exports,
        if crate::device::runs_kernels() { ascend::count_tasks } else { oxccl::raw::count_tasks }
    );
}

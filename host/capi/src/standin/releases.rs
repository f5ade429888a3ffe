//! The functions that some releases of HCOMM lack.
//!
//! Each is an indirect function: the dynamic linker asks a resolver for its address, and that gives
//! null if `OXCCL_HCOMM_VERSION` names a release without it. So `dlsym` and weak imports see what
//! they would see on such a card.

use std::ffi::{CStr, c_char, c_void};

use oxccl::Status;
use oxccl_shared::chip::Release;

use super::primitives::{batch_transfer, submit};
use super::records::{HcommBatchTransferDesc, ThreadConfig};
use super::resources::{self, ChannelHandle, CommEngine, ThreadHandle};
use super::{problem, require, settings};
use crate::boundary::{Outcome, Problem, exports};
use crate::hccl::{HcclComm, control, group};

type HcclCommStatus = u32;
type HcclConfigType = u32;
type ThreadType = u32;
type ThreadResType = u32;

/// The release that the environment names. A resolver may run before the C library is set up, so
/// this allocates nothing, and takes no lock.
fn named_release() -> Release {
    let read = |name: &CStr| {
        // SAFETY: the name is a C string, and so is any value.
        let value = unsafe { CStr::from_ptr(libc::getenv(name.as_ptr()).as_ref()?) };
        Some(value.to_str().ok()?.trim()).filter(|value| !value.is_empty())
    };
    let version = read(c"OXCCL_SOC").and(read(c"OXCCL_HCOMM_VERSION"));
    version.and_then(|text| text.parse().ok()).map_or(Release::V9_2, Release::of)
}

/// Refuses a function that was bound before the environment could be read.
fn check(function: &str) -> Outcome {
    match settings::get()?.map(|settings| Release::of(settings.hcomm_version)) {
        Some(release) if oxccl_standin::lacks(release, function) => Err(Problem::new(
            Status::NotSupported,
            format_args!("HCOMM {release} has no {function}"),
        )),
        _ => Ok(()),
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// As `exports!`. A function may name another that 9.1.0 has in its place.
macro_rules! indirect {
    (
        $status:ident;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(or $older:ident)? $body:block)*
    ) => {
        exports! { $status, "oxccl_";
            $(fn $name($($argument: $type),*) {
                check(stringify!($name))?;
                $body
            })*
        }

        $(const _: () = {
            extern "C" fn resolve() -> *const () {
                let release = named_release();
                $(if release == Release::V9_1 {
                    return $older as *const ();
                })?
                let is_absent = oxccl_standin::lacks(release, stringify!($name));
                if is_absent { std::ptr::null() } else { $name as *const () }
            }

            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($name))]
            extern "C" fn entry() {
                std::arch::naked_asm!(
                    concat!(".type ", stringify!($name), ", %gnu_indirect_function"),
                    jump!(),
                    sym resolve,
                )
            }
        };)*
    };
}

pub(crate) mod host {
    use super::*;

    indirect! { HcclResult;
        fn HcclCommGetStatus(name: *const c_char, result: *mut HcclCommStatus) {
            // SAFETY: see the crate.
            unsafe { control::tell_status(name, result) }
        }

        fn HcclConfigGetInfo(handle: HcclComm, kind: HcclConfigType, room: u32, info: *mut c_void) {
            // SAFETY: see the crate.
            unsafe { control::tell_config(handle, kind, room, info) }
        }

        fn HcclGroupStatusGet(result: *mut bool) {
            // SAFETY: see the crate.
            unsafe { oxccl_hccl::operators::check::out(result, "inGroup") }?.write(group::is_open());
            Ok(())
        }

        fn HcclThreadAcquireWithConfig(
            handle: HcclComm, of: CommEngine, count: u32, kind: ThreadType,
            configs: *const ThreadConfig, results: *mut ThreadHandle,
        ) {
            // SAFETY: see the crate.
            unsafe { resources::acquire_with_config(handle, of, count, kind, configs, results) }
        }

        fn HcclThreadResGetInfo(
            handle: HcclComm, thread: ThreadHandle, kind: ThreadResType, room: u32,
            info: *mut *mut c_void,
        ) {
            // SAFETY: see the crate.
            unsafe { resources::tell_stream(handle, thread, kind, room, info) }
        }
    }
}

/// No header of the SDK declares this one.
mod errors {
    use super::*;

    indirect! { int32_t;
        fn ReportPredefinedErrMsgForC(
            code: *const c_char, keys: *mut *const c_char, values: *mut *const c_char, count: u64,
        ) {
            // SAFETY: see the crate.
            unsafe { crate::standin::errors::report_predefined(code, [keys, values], count) }
        }
    }

    #[cfg(test)]
    const _: &[crate::headers::Signature] = SIGNATURES;
}

pub(crate) mod primitives {
    use oxccl_standin::Primitive;

    use super::*;

    fn seconds(timeout: f32) -> Outcome<u32> {
        let wrong =
            || Problem::argument(Status::Parameter, "timeOut", timeout, "0 or more seconds");
        (timeout >= 0.0).then_some(timeout as u32).ok_or_else(wrong)
    }

    // It is not known whether 9.1.0 takes an integer or a float, so here it takes the older form.
    extern "C" fn set_wait_timeout(seconds: u32) -> u32 {
        // SAFETY: it takes no pointer.
        unsafe { HcommSetNotifyWaitTimeOut(seconds as f32) }.0
    }

    extern "C" fn set_queue_timeout(seconds: u32) -> u32 {
        // SAFETY: it takes no pointer.
        unsafe { HcommThreadResAcquireTimeOut(seconds as f32) }.0
    }

    indirect! { int32_t;
        fn HcommSetNotifyWaitTimeOut(timeout: f32) or set_wait_timeout {
            require()?.set_wait_timeout(seconds(timeout)?);
            Ok(())
        }

        fn HcommThreadResAcquireTimeOut(timeout: f32) or set_queue_timeout {
            require()?.set_queue_timeout(seconds(timeout)?);
            Ok(())
        }

        fn HcommThreadJoin(thread: ThreadHandle, timeout: u32) {
            require()?.join_thread(thread, timeout).map_err(problem)
        }

        fn HcommBatchTransferOnThread(
            thread: ThreadHandle, channel: ChannelHandle,
            descs: *const HcommBatchTransferDesc, count: u32,
        ) {
            // SAFETY: see the crate.
            submit(thread, unsafe { batch_transfer(channel, descs, count) }?)
        }

        fn HcommChannelDrainOnThread(thread: ThreadHandle, channel: ChannelHandle) {
            submit(thread, Primitive::Drain(channel))
        }
    }
}

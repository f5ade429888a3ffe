//! The functions of HCOMM and ACL, found by name at run time. So one build loads on any version of
//! CANN, and needs none to link.

#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

use libloading::Library;
use oxccl_shared::Status;

use super::abi::{Attributes, ChannelDesc, CommLink, DeviceCallback, Engine, Handle};
use super::{Failure, Install, Result};

/// Defines a table of functions, each with a method that turns its status into a [`Result`].
macro_rules! table {
    (
        $(#[$doc:meta])* struct $table:ident;
        $($library:ident { $(fn $name:ident($($argument:ident: $type:ty),*);)* })*
    ) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub(super) struct $table {
            $($($name: unsafe extern "C" fn($($type),*) -> u32,)*)*
        }

        impl $table {
            /// Finds every function, or names one that is missing.
            pub fn find(libraries: &'static Libraries) -> Result<Self, &'static str> {
                Ok(Self {$($(
                    // SAFETY: the vendor's header declares it so, and its library stays loaded.
                    $name: unsafe { find(&libraries.$library, stringify!($name)) }
                        .ok_or(stringify!($name))?,
                )*)*})
            }

            $($(
                /// # Safety
                ///
                /// As the vendor's function.
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the caller's promise.
                    match unsafe { (self.$name)($($argument),*) } {
                        0 => Ok(()),
                        code => Err(failed::$library(stringify!($name), code)),
                    }
                }
            )*)*
        }
    };
}

/// The function `name`, unless it is absent or null. It is looked for in `library` and what that
/// needs, never in the whole process: CANN has stubs there, under the names of those that it lacks.
///
/// # Safety
///
/// `F` is a pointer to such a function.
pub(super) unsafe fn find<F: Copy>(library: &Library, name: &str) -> Option<F> {
    // SAFETY: the caller's promise.
    *unsafe { library.get::<Option<F>>(name) }.ok()?
}

mod failed {
    use super::{Failure, Status};

    pub fn hcomm(function: &str, status: u32) -> Failure {
        Failure { status, message: format!("{function} failed with status {status}") }
    }

    pub fn acl(function: &str, error: u32) -> Failure {
        Failure::new(Status::Runtime, format_args!("{function} failed with error {error}"))
    }
}

/// The vendor's two libraries.
#[derive(Debug)]
pub(super) struct Libraries {
    pub hcomm: Library,
    pub acl: Library,
}

impl Libraries {
    /// Loads them, for the rest of the process's life.
    ///
    /// # Safety
    ///
    /// They are HCOMM and ACL.
    pub unsafe fn open(install: &Install) -> Result<&'static Self> {
        let open = |path: &Path| {
            // SAFETY: the caller's promise.
            unsafe { Library::new(path) }.map_err(|error| {
                let cause = std::error::Error::source(&error).map(ToString::to_string);
                Failure::new(Status::OpenFile, cause.unwrap_or_else(|| error.to_string()))
            })
        };
        Ok(Box::leak(Box::new(Self { hcomm: open(&install.hcomm)?, acl: open(&install.acl)? })))
    }

    /// The chip's name, if ACL can tell.
    pub fn soc(&self) -> Option<String> {
        // SAFETY: ACL declares it so, and it gives a C string or null.
        unsafe {
            let name = self.acl.get::<extern "C" fn() -> *const c_char>("aclrtGetSocName").ok()?();
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
        }
    }

    /// HCOMM's version, or 0 if ACL cannot tell.
    pub fn hcomm_version(&'static self) -> i32 {
        let mut version = 0;
        if let Ok(versions) = Versions::find(self) {
            // SAFETY: the name is a C string.
            let _ = unsafe { versions.aclsysGetVersionNum(c"hcomm".as_ptr(), &mut version) };
        }
        version
    }
}

table! {
    /// An ACL that lacks this is too old.
    struct Versions;
    acl {
        fn aclsysGetVersionNum(package: *const c_char, version: &mut i32);
    }
}

table! {
    /// What every HCOMM has: enough to check a call, and to pass it on.
    struct Basics;
    hcomm {
        fn HcclGetRankId(comm: Handle, rank: &mut u32);
        fn HcclGetRankSize(comm: Handle, size: &mut u32);
        fn HcclGetCommName(comm: Handle, name: *mut u8);
    }
    acl {
        fn aclrtGetDevice(device: &mut i32);
    }
}

table! {
    /// Only graph mode needs this.
    struct GroupNames;
    hcomm {
        fn HcomGetCommHandleByGroup(group: *const c_char, comm: &mut Handle);
    }
}

table! {
    /// Only the entry log needs this.
    struct StreamIds;
    acl {
        fn aclrtStreamGetId(stream: Handle, id: &mut i32);
    }
}

table! {
    /// What running the kernel takes.
    struct Vendor;
    hcomm {
        fn HcclCommGetHandleWithName(name: *const c_char, comm: &mut Handle);
        fn HcclGetConfig(config: u32, value: &mut u32);
        fn HcclGetHcclBuffer(comm: Handle, address: &mut u64, bytes: &mut u64);
        fn HcclThreadAcquire(
            comm: Handle, on: Engine, count: u32, notifies: u32, threads: *mut u64
        );
        fn HcclThreadAcquireWithStream(
            comm: Handle, on: Engine, stream: Handle, notifies: u32, thread: &mut u64
        );
        fn HcclThreadExportToCommEngine(
            comm: Handle, count: u32, thread: &u64, to: Engine, exported: &mut u64
        );
        fn HcclChannelAcquire(
            comm: Handle, on: Engine, wanted: *const ChannelDesc, count: u32, channels: *mut u64
        );
        fn HcclChannelGetHcclBuffer(comm: Handle, channel: u64, address: &mut u64, bytes: &mut u64);
        fn HcclEngineCtxCreate(
            comm: Handle, tag: *const c_char, on: Engine, bytes: u64, context: &mut *mut c_void
        );
        fn HcclEngineCtxGet(
            comm: Handle, tag: *const c_char, on: Engine, context: &mut *mut c_void, bytes: &mut u64
        );
        fn HcclEngineCtxCopy(
            comm: Handle, on: Engine, tag: *const c_char, from: *const u8, bytes: u64, offset: u64
        );
        fn HcclRankGraphGetLayers(comm: Handle, layers: &mut *const u32, count: &mut u32);
        fn HcclRankGraphGetInstSizeListByLayer(
            comm: Handle, layer: u32, sizes: &mut *const u32, count: &mut u32
        );
        fn HcclRankGraphGetLinks(
            comm: Handle, layer: u32, from: u32, to: u32, links: &mut *const CommLink, count: &mut u32
        );
        fn HcommThreadNotifyRecordOnThread(on: u64, owner: u64, notify: u32);
        fn HcommThreadNotifyWaitOnThread(on: u64, notify: u32, seconds: u32);
    }
    acl {
        fn aclrtBinaryLoadFromFile(
            path: *const c_char, options: &mut Attributes<'_>, binary: &mut Handle
        );
        fn aclrtBinaryGetFunction(binary: Handle, name: *const c_char, function: &mut Handle);
        fn aclrtKernelArgsInit(function: Handle, arguments: &mut Handle);
        fn aclrtKernelArgsAppend(
            arguments: Handle, from: *const u8, bytes: usize, at: &mut Handle
        );
        fn aclrtKernelArgsFinalize(arguments: Handle);
        fn aclrtLaunchKernelWithConfig(
            function: Handle, blocks: u32, stream: Handle, config: &mut Attributes<'_>,
            arguments: Handle, reserved: Handle
        );
        fn aclrtRegDeviceStateCallback(
            name: *const c_char, callback: DeviceCallback, data: *const c_void
        );
        fn aclrtGetCurrentContext(context: &mut Handle);
        fn aclrtSetCurrentContext(context: Handle);
        fn aclrtCreateEventExWithFlag(event: &mut Handle, flag: u32);
        fn aclrtDestroyEvent(event: Handle);
        fn aclrtRecordEvent(event: Handle, stream: Handle);
        fn aclrtStreamWaitEvent(stream: Handle, event: Handle);
        fn aclmdlRICaptureGetInfo(stream: Handle, status: &mut u32, model: &mut Handle);
        fn aclrtMemcpy(to: *mut u8, room: usize, from: u64, bytes: usize, kind: u32);
        fn aclrtMemcpyAsync(to: u64, room: usize, from: u64, bytes: usize, kind: u32, on: Handle);
    }
}

table! {
    /// From 9.1.0-beta.1, and only a 950 answers.
    struct ThreadStreams;
    hcomm {
        fn HcclThreadResGetInfo(comm: Handle, thread: u64, kind: u32, bytes: u32, stream: &mut Handle);
    }
}

table! {
    /// From 9.1.0. Earlier releases have groups, and do not tell of them.
    struct Groups;
    hcomm {
        fn HcclGroupStatusGet(is_open: &mut bool);
    }
}

table! {
    /// Documented for the 950 alone.
    struct Configs;
    hcomm {
        fn HcclConfigGetInfo(comm: Handle, kind: u32, bytes: u32, info: *mut u8);
    }
}

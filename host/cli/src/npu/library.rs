//! The C functions that a program on an NPU calls: ACL's, HCOMM's, and an operator library's.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::c_char;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use oxccl::{DataType, ReduceOp};

/// A pointer that only the libraries follow: device memory, a communicator or a stream.
pub type Handle = usize;

/// `HcclSendRecvItem`.
#[derive(Debug)]
#[repr(C)]
pub struct Item {
    pub direction: u32,
    pub buffer: Handle,
    pub count: u64,
    pub data_type: DataType,
    pub peer: u32,
}

/// Defines a table of each library's functions, with a method for each that checks its status.
macro_rules! functions {
    ($($(#[$doc:meta])* $table:ident { $(fn $name:ident($($argument:ident: $type:ty),*);)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $table {
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        impl $table {
            /// Finds each by its name, with `suffix` after it.
            pub fn find(library: &'static Library, suffix: &str) -> Result<Self> {
                let symbol = |name| format!("{name}{suffix}");
                // SAFETY: each function is declared as its header has it.
                unsafe { Ok(Self { $($name: *library.get(symbol(stringify!($name)).as_str())?,)* }) }
            }

            $(
                /// # Safety
                ///
                /// As the C function.
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the caller's promise.
                    let status = unsafe { (self.$name)($($argument),*) };
                    ensure!(status == 0, "{} failed with {status}", stringify!($name));
                    Ok(())
                }
            )*
        }
    )*};
}

/// Loads a library for good. A name with no folder is looked for on the loader's path.
pub fn open(path: impl AsRef<Path>) -> Result<&'static Library> {
    let path = path.as_ref();
    // SAFETY: these libraries are made to be loaded.
    let library = unsafe { Library::new(path) };
    Ok(Box::leak(Box::new(library.with_context(|| format!("cannot load {}", path.display()))?)))
}

/// Loads our operator library: the one that was installed with this command, or else the loader's.
pub fn open_ours() -> Result<&'static Library> {
    const NAME: &str = "liboxccl_ascend.so";
    let installed = std::env::current_exe()?.with_file_name("../lib64").join(NAME);
    if installed.exists() { open(installed) } else { open(NAME) }
}

type List = *const u64;

functions! {
    /// Of `libascendcl.so`.
    Acl {
        fn aclInit(config: *const c_char);
        fn aclFinalize();
        fn aclrtSetDevice(device: i32);
        fn aclrtResetDevice(device: i32);
        fn aclrtCreateStream(stream: &mut Handle);
        fn aclrtSynchronizeStream(stream: Handle);
        fn aclrtDestroyStream(stream: Handle);
        fn aclrtMalloc(memory: &mut Handle, bytes: usize, policy: u32);
        fn aclrtFree(memory: Handle);
        fn aclrtMemcpy(to: Handle, room: usize, from: Handle, bytes: usize, kind: u32);
    }
    /// Of `libhcomm.so`.
    Hcomm {
        fn HcclCommInitAll(count: u32, devices: *const i32, comms: *mut Handle);
        fn HcclCommDestroy(comm: Handle);
    }
    /// What only our operator library has.
    Extensions {
        fn OxcclShowKernelLog(comm: Handle);
    }
    /// What the SDK's `libhccl.so` has too.
    Verdicts {
        fn OxcclExplainKernel(comm: Handle, text: *mut u8, room: usize);
    }
    /// Of our operator library, or of the vendor's.
    Operators {
        fn HcclAllReduce(
            from: Handle, to: Handle, count: u64, of: DataType, op: ReduceOp, comm: Handle,
            on: Handle
        );
        fn HcclReduce(
            from: Handle, to: Handle, count: u64, of: DataType, op: ReduceOp, root: u32,
            comm: Handle, on: Handle
        );
        fn HcclBroadcast(
            both: Handle, count: u64, of: DataType, root: u32, comm: Handle, on: Handle
        );
        fn HcclAllGather(
            from: Handle, to: Handle, count: u64, of: DataType, comm: Handle, on: Handle
        );
        fn HcclAllGatherV(
            from: Handle, count: u64, to: Handle, counts: List, starts: List, of: DataType,
            comm: Handle, on: Handle
        );
        fn HcclReduceScatter(
            from: Handle, to: Handle, count: u64, of: DataType, op: ReduceOp, comm: Handle,
            on: Handle
        );
        fn HcclReduceScatterV(
            from: Handle, counts: List, starts: List, to: Handle, count: u64, of: DataType,
            op: ReduceOp, comm: Handle, on: Handle
        );
        fn HcclScatter(
            from: Handle, to: Handle, count: u64, of: DataType, root: u32, comm: Handle, on: Handle
        );
        fn HcclAlltoAll(
            from: Handle, count: u64, of: DataType, to: Handle, got: u64, into: DataType,
            comm: Handle, on: Handle
        );
        fn HcclAlltoAllV(
            from: Handle, sent: List, sources: List, of: DataType,
            to: Handle, got: List, targets: List, into: DataType, comm: Handle, on: Handle
        );
        fn HcclBatchSendRecv(items: *const Item, count: u32, comm: Handle, on: Handle);
        fn HcclBarrier(comm: Handle, on: Handle);
    }
}

//! All that the kernel imports from HCOMM. Each answers with an `HcclResult`.

#![allow(unsafe_code)]

use core::ffi::c_char;

use oxccl_shared::{DataType, ReduceOp};

type Thread = u64;
type Channel = u64;
/// A pointer that HCOMM stores in a task, and does not follow during the call.
type Address = u64;

/// Imports functions that may be absent, without which the kernel must still load. Each gets a
/// getter, which returns `None` if the function is absent.
macro_rules! optional {
    ($($(#[$doc:meta])* fn $getter:ident() = $name:ident: $type:ty;)*) => {$(
        core::arch::global_asm!(concat!(".weak ", stringify!($name)));

        $(#[$doc])*
        pub fn $getter() -> Option<$type> {
            unsafe extern "C" {
                fn $name();
            }
            static IMPORT: Option<unsafe extern "C" fn()> = Some($name);
            // SAFETY: the read is volatile because the compiler assumes that no function's address
            // is null. The type is the one that the function is declared with.
            unsafe { (&raw const IMPORT).cast::<Option<$type>>().read_volatile() }
        }
    )*};
}
pub(crate) use optional;

optional! {
    /// From 9.1.0-beta.1.
    fn thread_join() = HcommThreadJoin: unsafe extern "C" fn(on: Thread, seconds: u32) -> u32;
    /// From 9.1.0. It took an integer at first, and a float later. The two travel in different
    /// registers, so passing both serves either.
    fn set_queue_timeout() = HcommThreadResAcquireTimeOut: unsafe extern "C" fn(u32, f32) -> u32;
}

// HCOMM looks its handles up or trusts them, so none of these is safe to call with any number.
unsafe extern "C" {
    pub fn HcommAcquireComm(name: *const c_char) -> u32;
    pub fn HcommReleaseComm(name: *const c_char) -> u32;
    pub fn HcommBatchModeStart(tag: *const c_char) -> u32;
    pub fn HcommBatchModeEnd(tag: *const c_char) -> u32;

    pub fn HcommThreadNotifyRecordOnThread(on: Thread, owner: Thread, notify: u32) -> u32;
    pub fn HcommThreadNotifyWaitOnThread(on: Thread, notify: u32, seconds: u32) -> u32;
    pub fn HcommChannelNotifyRecordOnThread(on: Thread, by: Channel, notify: u32) -> u32;
    pub fn HcommChannelNotifyWaitOnThread(
        on: Thread,
        by: Channel,
        notify: u32,
        seconds: u32,
    ) -> u32;

    pub fn HcommLocalCopyOnThread(on: Thread, to: Address, from: Address, bytes: u64) -> u32;
    pub fn HcommReadOnThread(
        on: Thread,
        by: Channel,
        to: Address,
        from: Address,
        bytes: u64,
    ) -> u32;
    pub fn HcommWriteOnThread(
        on: Thread,
        by: Channel,
        to: Address,
        from: Address,
        bytes: u64,
    ) -> u32;
    pub fn HcommLocalReduceOnThread(
        on: Thread,
        to: Address,
        from: Address,
        count: u64,
        data_type: DataType,
        op: ReduceOp,
    ) -> u32;
    pub fn HcommReadReduceOnThread(
        on: Thread,
        by: Channel,
        to: Address,
        from: Address,
        count: u64,
        data_type: DataType,
        op: ReduceOp,
    ) -> u32;
}

//! All that the kernel imports from HCOMM. Each answers with an `HcclResult`.

#![allow(unsafe_code)]

use core::ffi::c_char;

use oxccl_shared::{DataType, ReduceOp};

type Thread = u64;
type Channel = u64;
/// A pointer that HCOMM only notes down for a task.
type Address = u64;

// HCOMM looks its handles up or trusts them, so none of these is safe to call with any number.
unsafe extern "C" {
    pub fn HcommAcquireComm(name: *const c_char) -> u32;
    pub fn HcommReleaseComm(name: *const c_char) -> u32;
    pub fn HcommBatchModeStart(tag: *const c_char) -> u32;
    pub fn HcommBatchModeEnd(tag: *const c_char) -> u32;
    pub fn HcommThreadResAcquireTimeOut(seconds: f32) -> u32;
    pub fn HcommThreadJoin(on: Thread, seconds: u32) -> u32;

    pub fn HcommThreadNotifyRecordOnThread(on: Thread, owner: Thread, notify: u32) -> u32;
    pub fn HcommThreadNotifyWaitOnThread(on: Thread, notify: u32, seconds: u32) -> u32;
    pub fn HcommChannelNotifyRecordOnThread(on: Thread, by: Channel, notify: u32) -> u32;
    pub fn HcommChannelNotifyWaitOnThread(
        on: Thread,
        by: Channel,
        notify: u32,
        seconds: u32,
    ) -> u32;
    pub fn HcommChannelDrainOnThread(on: Thread, by: Channel) -> u32;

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

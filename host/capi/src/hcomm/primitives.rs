//! `hcomm_primitives.h`: what kernels, and the host, queue on threads.

use std::ffi::c_void;

use oxccl::Status;
use oxccl_hccl::ffi::{In, Str, guard, int32_t, report};
use oxccl_hccl::operators::check;
use oxccl_plan::Result;
use oxccl_shared::limits::NAME_BYTES;
use oxccl_standin::{Amount, Primitive, Way};

use super::releases::since_release;
use super::resources::{ChannelHandle, ThreadHandle, entries};
use super::{enqueue, machine};
use crate::device::to_error;
use crate::exports::{exports, unsupported};
use crate::records::HcommBatchTransferDesc;

type HcommDataType = u32;
type HcommReduceOp = u32;

fn submit(thread: ThreadHandle, primitive: Primitive) -> Result<()> {
    machine()?.submit(thread, &primitive).map_err(to_error)?.into_iter().try_for_each(enqueue)
}

fn elements(count: u64, of: HcommDataType, op: HcommReduceOp) -> Result<Amount> {
    Ok(Amount::Elements(count, check::data_type(of, "dataType", true)?, check::reduce_op(op)?))
}

fn transfer(
    way: Way,
    (target, source): (*mut c_void, *const c_void),
    amount: Amount,
    notify: Option<u32>,
) -> Result<Primitive> {
    check::non_null(target, "dst").and(check::non_null(source, "src"))?;
    let (target, source) = (target.expose_provenance(), source.expose_provenance());
    Ok(Primitive::Transfer { way, target, source, amount, notify })
}

/// One entry of a batch of transfers. Only the fields that its type has are read.
fn batch_entry(channel: ChannelHandle, desc: &HcommBatchTransferDesc) -> Result<Primitive> {
    let info = &desc.transferInfo;
    let number = |offset: usize| (info[offset / 8] >> (offset % 8 * 8)) as u32;
    let (way, reduces, notify) = match desc.transType {
        0 => (Way::Write(channel), false, None),
        1 => (Way::Write(channel), true, None),
        2 => (Way::Write(channel), false, Some(number(24))),
        3 => (Way::Write(channel), true, Some(number(32))),
        4 => (Way::Read(channel), false, None),
        5 => (Way::Read(channel), true, None),
        6 => return Ok(Primitive::ChannelRecord(channel, number(0))),
        other => return Err(report::invalid(Status::Parameter, "transType", other, "0 to 6")),
    };
    let [target, source] =
        [1, 2].map(|at| std::ptr::with_exposed_provenance_mut(info[at] as usize));
    let amount =
        if reduces { elements(info[0], number(28), number(24))? } else { Amount::Bytes(info[0]) };
    transfer(way, (target, source), amount, notify)
}

fn seconds(timeout: f32) -> Result<u32> {
    let wrong = || report::invalid(Status::Parameter, "timeOut", timeout, "0 or more seconds");
    (timeout >= 0.0).then_some(timeout as u32).ok_or_else(wrong)
}

// It is not known whether 9.1.0's timeouts are integers or floats. Here they are integers.
extern "C" fn set_wait_timeout(seconds: u32) -> int32_t {
    guard("HcommSetNotifyWaitTimeOut", || machine().map(|it| it.set_wait_timeout(seconds)))
}

extern "C" fn set_queue_timeout(seconds: u32) -> int32_t {
    guard("HcommThreadResAcquireTimeOut", || machine().map(|it| it.set_queue_timeout(seconds)))
}

fn refuse(primitive: &str) -> Result<()> {
    machine()?.refuse(primitive).map_err(to_error)
}

exports! { int32_t, "";
    fn HcommLocalCopyOnThread(
        thread: ThreadHandle, dst: *mut c_void, src: *const c_void, len: u64,
    ) {
        submit(thread, transfer(Way::Local, (dst, src), Amount::Bytes(len), None)?)
    }

    fn HcommLocalReduceOnThread(
        thread: ThreadHandle, dst: *mut c_void, src: *const c_void,
        count: u64, of: HcommDataType, op: HcommReduceOp,
    ) {
        submit(thread, transfer(Way::Local, (dst, src), elements(count, of, op)?, None)?)
    }

    fn HcommWriteOnThread(
        thread: ThreadHandle, channel: ChannelHandle, dst: *mut c_void, src: *const c_void,
        len: u64,
    ) {
        submit(thread, transfer(Way::Write(channel), (dst, src), Amount::Bytes(len), None)?)
    }

    fn HcommReadOnThread(
        thread: ThreadHandle, channel: ChannelHandle, dst: *mut c_void, src: *const c_void,
        len: u64,
    ) {
        submit(thread, transfer(Way::Read(channel), (dst, src), Amount::Bytes(len), None)?)
    }

    fn HcommWriteReduceOnThread(
        thread: ThreadHandle, channel: ChannelHandle, dst: *mut c_void, src: *const c_void,
        count: u64, of: HcommDataType, op: HcommReduceOp,
    ) {
        submit(thread, transfer(Way::Write(channel), (dst, src), elements(count, of, op)?, None)?)
    }

    fn HcommReadReduceOnThread(
        thread: ThreadHandle, channel: ChannelHandle, dst: *mut c_void, src: *const c_void,
        count: u64, of: HcommDataType, op: HcommReduceOp,
    ) {
        submit(thread, transfer(Way::Read(channel), (dst, src), elements(count, of, op)?, None)?)
    }

    fn HcommWriteWithNotifyOnThread(
        thread: ThreadHandle, channel: ChannelHandle, dst: *mut c_void, src: *const c_void,
        len: u64, notify: u32,
    ) {
        submit(thread, transfer(Way::Write(channel), (dst, src), Amount::Bytes(len), Some(notify))?)
    }

    fn HcommWriteReduceWithNotifyOnThread(
        thread: ThreadHandle, channel: ChannelHandle, dst: *mut c_void, src: *const c_void,
        count: u64, of: HcommDataType, op: HcommReduceOp, notify: u32,
    ) {
        let amount = elements(count, of, op)?;
        submit(thread, transfer(Way::Write(channel), (dst, src), amount, Some(notify))?)
    }

    fn HcommThreadNotifyRecordOnThread(thread: ThreadHandle, to: ThreadHandle, notify: u32) {
        submit(thread, Primitive::ThreadRecord(to, notify))
    }

    fn HcommThreadNotifyWaitOnThread(thread: ThreadHandle, notify: u32, timeout: u32) {
        submit(thread, Primitive::ThreadWait(notify, Some(timeout)))
    }

    fn HcommThreadNotifyWaitOnThreadWithDefaultTimeout(thread: ThreadHandle, notify: u32) {
        submit(thread, Primitive::ThreadWait(notify, None))
    }

    fn HcommChannelNotifyRecordOnThread(thread: ThreadHandle, channel: ChannelHandle, notify: u32) {
        submit(thread, Primitive::ChannelRecord(channel, notify))
    }

    fn HcommChannelNotifyWaitOnThread(
        thread: ThreadHandle, channel: ChannelHandle, notify: u32, timeout: u32,
    ) {
        submit(thread, Primitive::ChannelWait(channel, notify, Some(timeout)))
    }

    fn HcommChannelNotifyWaitOnThreadWithDefaultTimeout(
        thread: ThreadHandle, channel: ChannelHandle, notify: u32,
    ) {
        submit(thread, Primitive::ChannelWait(channel, notify, None))
    }

    fn HcommChannelFenceOnThread(thread: ThreadHandle, channel: ChannelHandle) {
        submit(thread, Primitive::Fence(channel))
    }

    fn HcommBatchModeStart(tag: Str<'_>) {
        let tag = tag.optional().unwrap_or_default().to_string_lossy();
        machine()?.start_batch(&tag).map_err(to_error)
    }

    fn HcommBatchModeEnd(tag: Str<'_>) {
        let tag = tag.optional().unwrap_or_default().to_string_lossy();
        machine()?.end_batch(&tag).map_err(to_error)
    }

    fn HcommAcquireComm(name: Str<'_>) {
        let name = name.name("commId", NAME_BYTES)?;
        machine()?.acquire_communicator(name).map_err(to_error)
    }

    fn HcommReleaseComm(name: Str<'_>) {
        let name = name.name("commId", NAME_BYTES)?;
        machine()?.release_communicator(name).map_err(to_error)
    }
}

since_release! { int32_t;
    fn HcommSetNotifyWaitTimeOut(timeout: f32) or set_wait_timeout {
        machine()?.set_wait_timeout(seconds(timeout)?);
        Ok(())
    }

    fn HcommThreadResAcquireTimeOut(timeout: f32) or set_queue_timeout {
        machine()?.set_queue_timeout(seconds(timeout)?);
        Ok(())
    }

    fn HcommThreadJoin(thread: ThreadHandle, timeout: u32) {
        machine()?.join_thread(thread, timeout).map_err(to_error)
    }

    fn HcommBatchTransferOnThread(
        thread: ThreadHandle, channel: ChannelHandle,
        #[len(count)] descs: In<'_, HcommBatchTransferDesc>, count: u32,
    ) {
        let descs = entries(descs, count, u32::MAX, ["transferDescs", "transferDescNum"])?;
        let batch = descs.iter().map(|desc| batch_entry(channel, desc)).collect::<Result<_>>()?;
        submit(thread, Primitive::Batch(channel, batch))
    }

    fn HcommChannelDrainOnThread(thread: ThreadHandle, channel: ChannelHandle) {
        submit(thread, Primitive::Drain(channel))
    }
}

// The first two need ACL's notifies, which the stand-in lacks. A chip refuses the rest in a kernel.
unsupported! { int32_t, refuse;
    HcommAclrtNotifyRecordOnThread(ThreadHandle, u64);
    HcommAclrtNotifyWaitOnThread(ThreadHandle, u64, u32);
    HcommChannelNotifyRecord(ChannelHandle, u32);
    HcommChannelNotifyWait(ChannelHandle, u32, u32);
    HcommReadNbi(ChannelHandle, *mut c_void, *const c_void, u64);
    HcommWriteNbi(ChannelHandle, *mut c_void, *const c_void, u64);
    HcommWriteWithNotifyNbi(ChannelHandle, *mut c_void, *const c_void, u64, u32);
    HcommReadNbiOnThread(ThreadHandle, ChannelHandle, *mut c_void, *const c_void, u64);
    HcommWriteNbiOnThread(ThreadHandle, ChannelHandle, *mut c_void, *const c_void, u64);
    HcommWriteWithNotifyNbiOnThread(
        ThreadHandle, ChannelHandle, *mut c_void, *const c_void, u64, u32
    );
}

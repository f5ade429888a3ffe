//! `hcomm_primitives.h`: what kernels, and the host, queue on threads.

use std::ffi::{c_char, c_void};

use oxccl::Status;
use oxccl_hccl::operators::check::{self, non_null};
use oxccl_shared::limits::NAME_BYTES;
use oxccl_standin::{Amount, Primitive, Way};

use super::records::HcommBatchTransferDesc;
use super::resources::{ChannelHandle, ThreadHandle, array};
use super::{enqueue, problem, require};
use crate::boundary::{Outcome, Problem, exports};

type HcommDataType = u32;
type HcommReduceOp = u32;

pub(super) fn submit(thread: ThreadHandle, primitive: Primitive) -> Outcome {
    require()?.submit(thread, &primitive).map_err(problem)?.into_iter().try_for_each(enqueue)
}

fn elements(count: u64, of: HcommDataType, op: HcommReduceOp) -> Outcome<Amount> {
    Ok(Amount::Elements(count, check::data_type(of, "dataType", true)?, check::reduce_op(op)?))
}

fn transfer(
    way: Way,
    (target, source): (*mut c_void, *const c_void),
    amount: Amount,
    notify: Option<u32>,
) -> Outcome<Primitive> {
    non_null(target, "dst").and(non_null(source, "src"))?;
    let (target, source) = (target.expose_provenance(), source.expose_provenance());
    Ok(Primitive::Transfer { way, target, source, amount, notify })
}

/// # Safety
///
/// The fields that the type of `desc` has are set.
unsafe fn entry(channel: ChannelHandle, desc: &HcommBatchTransferDesc) -> Outcome<Primitive> {
    let info = &raw const desc.transferInfo;
    // SAFETY: the caller's promise, and each offset is within the union.
    unsafe {
        let number = |offset| info.byte_add(offset).cast::<u32>().read();
        let (way, reduces, notify) = match desc.transType {
            0 => (Way::Write(channel), false, None),
            1 => (Way::Write(channel), true, None),
            2 => (Way::Write(channel), false, Some(number(24))),
            3 => (Way::Write(channel), true, Some(number(32))),
            4 => (Way::Read(channel), false, None),
            5 => (Way::Read(channel), true, None),
            6 => return Ok(Primitive::ChannelRecord(channel, number(0))),
            other => {
                return Err(Problem::argument(Status::Parameter, "transType", other, "0 to 6"));
            }
        };
        let (count, [target, source]) =
            (info.cast::<u64>().read(), info.byte_add(8).cast::<[*mut c_void; 2]>().read());
        let amount =
            if reduces { elements(count, number(28), number(24))? } else { Amount::Bytes(count) };
        transfer(way, (target, source), amount, notify)
    }
}

/// # Safety
///
/// As the crate.
pub(super) unsafe fn batch_transfer(
    channel: ChannelHandle,
    descs: *const HcommBatchTransferDesc,
    count: u32,
) -> Outcome<Primitive> {
    // SAFETY: the caller's promise.
    let entries = unsafe {
        let descs = array(descs, count, u32::MAX, ["transferDescs", "transferDescNum"])?;
        descs.iter().map(|desc| entry(channel, desc)).collect::<Outcome<_>>()?
    };
    Ok(Primitive::Batch(channel, entries))
}

/// A batch's tag, which may be null.
///
/// # Safety
///
/// As the crate.
unsafe fn batch_tag<'a>(tag: *const c_char) -> std::borrow::Cow<'a, str> {
    if tag.is_null() {
        return "".into();
    }
    // SAFETY: the caller's promise.
    unsafe { std::ffi::CStr::from_ptr(tag) }.to_string_lossy()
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

    fn HcommBatchModeStart(tag: *const c_char) {
        // SAFETY: see the crate.
        require()?.start_batch(&unsafe { batch_tag(tag) }).map_err(problem)
    }

    fn HcommBatchModeEnd(tag: *const c_char) {
        // SAFETY: see the crate.
        require()?.end_batch(&unsafe { batch_tag(tag) }).map_err(problem)
    }

    fn HcommAcquireComm(name: *const c_char) {
        // SAFETY: see the crate.
        let name = unsafe { check::name(name, "commId", NAME_BYTES) }?;
        require()?.acquire_communicator(name).map_err(problem)
    }

    fn HcommReleaseComm(name: *const c_char) {
        // SAFETY: see the crate.
        let name = unsafe { check::name(name, "commId", NAME_BYTES) }?;
        require()?.release_communicator(name).map_err(problem)
    }
}

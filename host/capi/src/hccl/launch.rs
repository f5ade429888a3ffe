//! The operators on the CPU runtime: from a checked call to its stream.

use std::sync::atomic::Ordering::Relaxed;

use oxccl::raw::Call;
use oxccl::{Operation, Status};
use oxccl_hccl::ffi::{HcclComm, aclrtStream, lock, report};
use oxccl_hccl::operators::environment::environment;
use oxccl_hccl::operators::{Backend, Handles, Invocation};
use oxccl_plan::Result;

use super::{group, names};
use crate::acl::capture::CapturedTask;
use crate::acl::queue::Task;
use crate::acl::stream::{STREAMS, Stream};
use crate::comm::{self, Comm};
use crate::device::VendorCall;
use crate::handles::Handle;

/// The CPU's operators. They need neither graph mode's streams nor its scratch memory.
#[derive(Debug)]
pub(super) struct CpuOperators<const IS_VENDOR: bool = false, const IS_INNER: bool = false>;

/// The CPU as the vendor's current operators, and as its older ones. Their calls are counted, and
/// can be captured.
pub(super) type Current = CpuOperators<true, false>;
pub(super) type Inner = CpuOperators<true, true>;

impl<const IS_VENDOR: bool, const IS_INNER: bool> Backend for CpuOperators<IS_VENDOR, IS_INNER> {
    type Comm = &'static Comm;
    type Stream = &'static Stream;

    #[inline(always)]
    fn logs_entries() -> Result<bool> {
        Ok(environment()?.logs_entries && !IS_VENDOR)
    }

    #[inline(always)]
    fn comm(handle: HcclComm) -> Result<Self::Comm> {
        comm::find(handle.address().into())
    }

    #[inline(always)]
    fn stream(handle: aclrtStream) -> Result<Self::Stream> {
        find_stream(handle.address().into())
    }

    fn group(name: &str) -> Result<HcclComm> {
        // SAFETY: this library takes any number as a handle.
        names::find_group(name).map(|handle| unsafe { HcclComm::new(handle.into()) })
    }

    #[inline(always)]
    fn rank(comm: Self::Comm) -> u32 {
        comm.rank()
    }

    #[inline(always)]
    fn size(comm: Self::Comm) -> u32 {
        comm.size()
    }

    fn name(comm: Self::Comm) -> String {
        comm.identity().name
    }

    fn numbers(handle: aclrtStream, stream: Self::Stream) -> (i32, i32) {
        (Handle::from(handle.address()).index() as i32, stream.device.load(Relaxed) as i32)
    }

    unsafe fn launch(
        at: &Invocation<'_, Self>,
        (comm, stream): Handles<Self>,
        calls: &[Call<'_>],
    ) -> Result<()> {
        comm.admit()?;
        let model = IS_VENDOR.then(|| stream.model()).flatten();
        if IS_VENDOR && let Some(rank) = comm.device_rank() {
            let is_scatter = matches!(calls, [Call { operation: Operation::Scatter, .. }]);
            let (name, is_in_group) = (at.operator, group::is_open());
            let call = VendorCall { name, is_inner: IS_INNER, is_in_group, is_scatter };
            if !rank.begin_vendor_call(call)? {
                return Ok(());
            }
        }
        // SAFETY: the caller's promise. A program keeps a captured call's buffers for every run.
        let validate = |call| unsafe { comm.validate(call) };
        if let ([call], false, None) = (calls, group::is_open(), model) {
            push(stream, [Task::Call(comm.defer(validate(call)?))])?;
            return Ok(());
        }
        let calls = calls.iter().map(validate).collect::<Result<Vec<_>>>()?;
        if group::is_open() {
            stream.refuse_capture().map_err(|error| error.with_status(Status::NotSupported))?;
            group::hold(at.comm.address().into(), at.stream.address().into(), calls);
        } else if let Some(model) = model {
            lock(model).push(CapturedTask::Calls(at.comm.address().into(), calls));
        } else {
            push(stream, calls.into_iter().map(|call| Task::Call(comm.defer(call))))?;
        }
        Ok(())
    }

    // The usual case. A call that ends within the work that it may do at once is never queued.
    #[inline(always)]
    unsafe fn shortcut((comm, stream): Handles<Self>, call: Call<'_>) -> Option<Result<()>> {
        if IS_VENDOR || !stream.is_idle() || group::is_open() {
            return None;
        }
        if let Err(error) = comm.admit() {
            return Some(Err(error));
        }
        // SAFETY: the caller's promise.
        Some(match unsafe { comm.begin(call) } {
            Ok(Some(rest)) => push(stream, [Task::Call(rest)]),
            // Without this arm the compiler moves and drops a whole `Option<QueuedCall>`.
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        })
    }
}

#[inline(never)]
pub(crate) fn push(stream: &Stream, tasks: impl IntoIterator<Item = Task>) -> Result<()> {
    stream.push(tasks).map(drop).map_err(|error| error.with_status(Status::Runtime))
}

#[inline(always)]
pub(crate) fn find_stream(handle: Handle) -> Result<&'static Stream> {
    STREAMS.get(handle).ok_or_else(|| match handle {
        Handle::NULL => report::null("stream"),
        _ => report::invalid(
            Status::Parameter,
            "stream",
            handle,
            "a stream that has not been destroyed",
        ),
    })
}

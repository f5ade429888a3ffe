//! The CPU as a platform: the road from a checked call to its stream.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use oxccl::Status;
use oxccl::raw::Call;
use oxccl_hccl::operators::{Member, Platform, Road, Site, Target};

use super::comm::{self, Comm, Owned};
use super::{graph, group};
use crate::acl::capture::Step;
use crate::acl::queue::Task;
use crate::acl::stream::{STREAMS, Stream};
use crate::boundary::{Outcome, Problem, environment, lock};
use crate::handles::Handle;
use crate::standin::vendor;

impl Member for &'static Comm {
    #[inline(always)]
    fn rank(self) -> u32 {
        Comm::rank(self)
    }

    #[inline(always)]
    fn size(self) -> u32 {
        Comm::size(self)
    }

    fn name(self) -> String {
        self.identity().name
    }
}

/// Its algorithms need neither graph mode's streams nor its scratch memory.
#[derive(Debug)]
pub(super) struct Cpu<const IS_VENDOR: bool = false, const IS_INNER: bool = false>;

/// The CPU as the vendor's current operators, and as its older ones. Their calls are counted, and
/// can be captured.
pub(super) type Current = Cpu<true, false>;
pub(super) type Inner = Cpu<true, true>;

impl<const IS_VENDOR: bool, const IS_INNER: bool> Platform for Cpu<IS_VENDOR, IS_INNER> {
    type Comm = &'static Comm;
    type Stream = &'static Stream;

    #[inline(always)]
    fn logs_entries() -> Outcome<bool> {
        Ok(environment()?.logs_entries && !IS_VENDOR)
    }

    #[inline(always)]
    fn comm(handle: *mut c_void) -> Outcome<Self::Comm> {
        comm::find(handle.into())
    }

    #[inline(always)]
    fn stream(handle: *mut c_void) -> Outcome<Self::Stream> {
        find_stream(handle.into())
    }

    fn group(name: &str) -> Outcome<*mut c_void> {
        graph::find(name).map(Into::into)
    }

    fn numbers(handle: *mut c_void, stream: Self::Stream) -> (i32, i32) {
        (Handle::from(handle).index() as i32, stream.device.load(Relaxed) as i32)
    }

    unsafe fn launch(
        site: &Site<Self>,
        (comm, stream): Target<Self>,
        calls: &[Call<'_>],
    ) -> Outcome<Road> {
        comm.admit()?;
        let model = IS_VENDOR.then(|| stream.model()).flatten();
        if IS_VENDOR && !vendor::admit(site.api, comm, calls, IS_INNER)? {
            return Ok(Road::Queued);
        }
        if let ([call], false, None) = (calls, group::is_open(), model) {
            push(stream, [Task::Call(comm.defer(Owned::new(comm, call)?))])?;
            return Ok(Road::Queued);
        }
        let calls = calls.iter().map(|call| Owned::new(comm, call)).collect::<Outcome<Vec<_>>>()?;
        if group::is_open() {
            stream.refuse_capture().map_err(|problem| problem.with_status(Status::NotSupported))?;
            group::hold(site.comm.into(), site.stream.into(), calls);
        } else if let Some(model) = model {
            lock(model).push(Step::Calls(site.comm.into(), calls));
        } else {
            push(stream, calls.into_iter().map(|call| Task::Call(comm.defer(call))))?;
        }
        Ok(Road::Queued)
    }

    // The usual case. A call that finishes within its first effort never meets the queue.
    #[inline(always)]
    unsafe fn shortcut((comm, stream): Target<Self>, call: Call<'_>) -> Option<Outcome> {
        if IS_VENDOR || !stream.is_idle() || group::is_open() {
            return None;
        }
        if let Err(problem) = comm.admit() {
            return Some(Err(problem));
        }
        // SAFETY: the caller's promise.
        Some(match unsafe { comm.begin(call) } {
            Ok(Some(rest)) => push(stream, [Task::Call(rest)]),
            // Spelled out, or the whole of an absent call is moved and dropped.
            Ok(None) => Ok(()),
            Err(problem) => Err(problem),
        })
    }
}

#[inline(never)]
pub(crate) fn push(stream: &Stream, tasks: impl IntoIterator<Item = Task>) -> Outcome {
    stream.push(tasks).map(drop).map_err(|problem| problem.with_status(Status::Runtime))
}

#[inline(always)]
pub(crate) fn find_stream(handle: Handle) -> Outcome<&'static Stream> {
    STREAMS.get(handle).ok_or_else(|| match handle {
        Handle::NULL => Problem::null(Status::Pointer, "stream"),
        _ => Problem::argument(
            Status::Parameter,
            "stream",
            handle,
            "a stream that has not been destroyed",
        ),
    })
}

//! The checks that operators share, and the road from a checked call to its stream.

use std::ffi::{c_char, c_void};
use std::ptr::slice_from_raw_parts_mut;

use oxccl::raw::Call;
use oxccl::{DataType, MAX_RANKS, ReduceOp, Status};
use oxccl_shared::limits::TAG_BYTES;
use strum::VariantArray;
use zerocopy::TryFromBytes;

use super::comm::{self, Comm, Owned};
use super::log::Entry;
use super::{group, non_null};
use crate::acl::queue::Task;
use crate::acl::stream::{STREAMS, Stream};
use crate::boundary::{Outcome, Problem, environment};
use crate::handles::Handle;

/// The most elements in a count or a displacement.
const MAX_COUNT: u64 = (1 << 35) - 1;

/// Where an operator was called, and on what.
#[derive(Clone, Copy, Debug)]
pub(super) struct Site {
    pub api: &'static str,
    pub comm: Handle,
    pub stream: Handle,
    /// The caller's tag, in graph mode.
    tag: Option<*const c_char>,
    is_logged: bool,
}

/// A site's communicator and stream, both checked.
pub(super) type Target = (&'static Comm, &'static Stream);

impl Site {
    #[inline(always)]
    pub fn new(api: &'static str, comm: Handle, stream: Handle) -> Outcome<Self> {
        Ok(Self { api, comm, stream, tag: None, is_logged: environment()?.logs_entries })
    }

    /// The same site in graph mode, which always logs.
    ///
    /// # Safety
    ///
    /// `tag` is null, or a C string that outlives the site.
    pub unsafe fn tagged(self, comm: Handle, tag: *const c_char) -> Self {
        Self { comm, tag: Some(tag), is_logged: true, ..self }
    }

    #[inline(always)]
    pub fn comm(&self) -> Outcome<&'static Comm> {
        comm::find(self.comm)
    }

    #[inline(always)]
    pub fn stream(&self) -> Outcome<&'static Stream> {
        find_stream(self.stream)
    }

    /// The caller's tag, checked. Operators ask for it after their pointers and before their counts.
    #[inline(always)]
    pub fn tag(&self) -> Outcome<Option<&str>> {
        // SAFETY: the promise made to `tagged`.
        self.tag.map(|tag| unsafe { super::name(tag, "tag", TAG_BYTES) }).transpose()
    }

    /// Logs `call`, if that is on, and queues it.
    ///
    /// # Safety
    ///
    /// Its buffers stay valid until the stream has finished it.
    #[inline(always)]
    pub unsafe fn launch(
        self,
        (comm, stream): Target,
        call: Call<'_>,
        describe: impl Fn(&mut Entry),
    ) -> Outcome {
        if self.is_logged || !stream.is_idle() || group::is_open() {
            // SAFETY: the caller's promise.
            return unsafe { self.launch_all((comm, stream), &[spill(call)], &{ describe }) };
        }
        // The usual case. A call that finishes within its first effort never meets the queue.
        comm.admit()?;
        // SAFETY: the caller's promise.
        unsafe { comm.begin(call) }?.map_or(Ok(()), |rest| push(stream, [Task::Call(rest)]))
    }

    /// Logs `calls`, if that is on, and queues them to run side by side.
    ///
    /// # Safety
    ///
    /// As [`launch`](Self::launch).
    #[inline(never)]
    pub unsafe fn launch_all(
        self,
        (comm, stream): Target,
        calls: &[Call<'_>],
        describe: &dyn Fn(&mut Entry),
    ) -> Outcome {
        if !self.is_logged {
            return self.defer(comm, stream, calls);
        }
        let mut entry = Entry::new(self.api, self.tag()?, comm, calls.first());
        describe(&mut entry);
        entry.around(self.stream, stream, || self.defer(comm, stream, calls))
    }

    fn defer(&self, comm: &'static Comm, stream: &Stream, calls: &[Call<'_>]) -> Outcome {
        comm.admit()?;
        if let ([call], false) = (calls, group::is_open()) {
            return push(stream, [Task::Call(comm.defer(Owned::new(comm, call)?))]);
        }
        let calls = calls.iter().map(|call| Owned::new(comm, call)).collect::<Outcome<Vec<_>>>()?;
        if group::is_open() {
            group::hold(self.comm, self.stream, calls);
            return Ok(());
        }
        push(stream, calls.into_iter().map(|call| Task::Call(comm.defer(call))))
    }
}

/// `call` as a slow path takes it. HCCL's messages have no tags, so nothing changes. But given a
/// plain copy the compiler lends the original, and loses the constants that the fast path's checks
/// fold with.
#[inline(always)]
pub(super) fn spill(call: Call<'_>) -> Call<'_> {
    Call { tag: 0, ..call }
}

#[inline(never)]
pub(super) fn push(stream: &Stream, tasks: impl IntoIterator<Item = Task>) -> Outcome {
    stream.push(tasks).map(drop).map_err(|problem| problem.with_status(Status::Runtime))
}

#[inline(always)]
pub(super) fn find_stream(handle: Handle) -> Outcome<&'static Stream> {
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

/// A buffer may be null only if it holds nothing.
#[inline(always)]
pub(super) fn buffer(pointer: *const c_void, name: &'static str, is_used: bool) -> Outcome {
    if is_used { non_null(pointer, name) } else { Ok(()) }
}

#[inline(always)]
pub(super) fn count(count: u64, name: &'static str) -> Outcome {
    if count > MAX_COUNT {
        return Err(Problem::argument(
            Status::Parameter,
            name,
            count,
            format_args!("at most {MAX_COUNT}"),
        ));
    }
    Ok(())
}

#[inline(always)]
pub(super) fn data_type(value: u32, name: &'static str, reduces: bool) -> Outcome<DataType> {
    #[cold]
    fn refuse(
        value: u32,
        found: Option<DataType>,
        name: &'static str,
        reduces: bool,
    ) -> Box<Problem> {
        let allowed = DataType::VARIANTS.iter().filter(|data_type| data_type.is_hccl());
        let allowed = allowed.filter(|data_type| !reduces || data_type.is_reducible());
        let allowed: Vec<_> = allowed.map(|&data_type| super::log::type_name(data_type)).collect();
        let value = found.map_or(value.to_string(), |found| super::log::type_name(found).into());
        Problem::argument(Status::NotSupported, name, value, allowed.join(", "))
    }
    let found = DataType::try_read_from_bytes(&value.to_ne_bytes()).ok().filter(|t| t.is_hccl());
    found
        .filter(|found| !reduces || found.is_reducible())
        .ok_or_else(|| refuse(value, found, name, reduces))
}

#[inline(always)]
pub(super) fn reduce_op(value: u32) -> Outcome<ReduceOp> {
    let refuse = || Problem::argument(Status::NotSupported, "op", value, "sum, prod, max, min");
    let found = ReduceOp::try_read_from_bytes(&value.to_ne_bytes()).ok();
    found.filter(|op| op.is_hccl()).ok_or_else(refuse)
}

#[inline(always)]
pub(super) fn rank(rank: u32, name: &'static str, size: u32) -> Outcome<usize> {
    if rank >= size {
        return Err(Problem::argument(
            Status::Parameter,
            name,
            rank,
            format_args!("0 to {}", size - 1),
        ));
    }
    Ok(rank as usize)
}

/// A number of ranks.
pub(super) fn size(size: u64, name: &'static str) -> Outcome {
    if !(1..=MAX_RANKS.into()).contains(&size) {
        let expect = format_args!("1 to {MAX_RANKS} ranks");
        return Err(Problem::argument(Status::Parameter, name, size, expect));
    }
    Ok(())
}

/// The memory of `count` elements. Counts have been checked, so this does not overflow.
#[inline(always)]
pub(super) fn memory(pointer: *const c_void, count: u64, data_type: DataType) -> *mut [u8] {
    slice_from_raw_parts_mut(pointer.cast_mut().cast(), (count * data_type.size()) as usize)
}

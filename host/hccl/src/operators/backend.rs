//! What runs the operators' calls, and the way from an operator to it.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;

use oxccl_plan::raw::{Buffers, Call};
use oxccl_plan::{Result, Status};
use oxccl_shared::limits::{NAME_BYTES, TAG_BYTES};

use super::check::spill;
use super::log::LogEntry;
use crate::ffi::{HcclComm, HcclResult, Str, aclrtStream};

/// What runs the operators' calls: the CPU runtime, or an Ascend NPU.
pub trait Backend: Sized {
    /// A communicator that has been found.
    type Comm: Copy;
    /// A stream that has been found.
    type Stream: Copy;

    /// Whether the entry log is on. Every operator asks this first, so a bad environment fails
    /// here.
    fn logs_entries() -> Result<bool>;

    /// Finds a communicator.
    fn comm(handle: HcclComm) -> Result<Self::Comm>;

    /// Finds a stream.
    fn stream(handle: aclrtStream) -> Result<Self::Stream>;

    /// The communicator that graph mode calls `name`.
    fn group(name: &str) -> Result<HcclComm>;

    /// The caller's rank in `comm`.
    fn rank(comm: Self::Comm) -> u32;

    /// The number of ranks in `comm`.
    fn size(comm: Self::Comm) -> u32;

    /// The name of `comm`, for the entry log.
    fn name(comm: Self::Comm) -> String;

    /// The numbers of a stream and of its device, for the entry log.
    fn numbers(handle: aclrtStream, stream: Self::Stream) -> (i32, i32);

    /// Validates `calls`, and queues them to run side by side. They are a batch's items, or else
    /// one call, or none for an empty message.
    ///
    /// # Safety
    ///
    /// Their buffers stay valid until the stream has finished them.
    unsafe fn launch(
        at: &Invocation<'_, Self>,
        on: Handles<Self>,
        calls: &[Call<'_>],
    ) -> Result<()>;

    /// Queues one call by a faster way, if there is one now.
    ///
    /// # Safety
    ///
    /// As [`launch`](Self::launch).
    #[inline(always)]
    unsafe fn shortcut(_: Handles<Self>, _: Call<'_>) -> Option<Result<()>> {
        None
    }
}

/// The communicator and the stream of an operator, as a backend has found them.
pub type Handles<B> = (<B as Backend>::Comm, <B as Backend>::Stream);

/// The arguments that only graph mode has.
#[derive(Clone, Copy, Debug)]
pub struct GraphMode<'a> {
    pub(super) tag: Str<'a>,
    /// How many other streams the caller offers for the call to run on.
    pub streams: usize,
    /// How much scratch memory the caller offers.
    pub scratch_bytes: u64,
}

/// Calls the function at an address with an operator's own arguments.
type Forward<'a> = &'a dyn Fn(*const c_void) -> HcclResult;

/// The [`Forward`] of graph mode, which never falls back.
pub(super) fn no_vendor(_: *const c_void) -> HcclResult {
    HcclResult(Status::NotSupported.into())
}

/// One call of an operator by C, apart from the arguments that describe its data.
#[allow(missing_debug_implementations)]
pub struct Invocation<'a, B> {
    /// The operator's C name.
    pub operator: &'static str,
    /// The communicator's handle.
    pub comm: HcclComm,
    /// The stream's handle.
    pub stream: aclrtStream,
    /// Set in graph mode.
    pub graph: Option<GraphMode<'a>>,
    forward: Forward<'a>,
    is_logged: bool,
    backend: PhantomData<B>,
}

impl<'a, B: Backend> Invocation<'a, B> {
    #[inline(always)]
    pub(super) fn new(operator: &'static str, comm: HcclComm, stream: aclrtStream) -> Result<Self> {
        let (is_logged, backend) = (B::logs_entries()?, PhantomData);
        Ok(Self { operator, comm, stream, graph: None, forward: &no_vendor, is_logged, backend })
    }

    /// An invocation in graph mode, which is always logged.
    pub(super) fn in_graph(
        operator: &'static str,
        group: Str<'_>,
        stream: aclrtStream,
        graph: GraphMode<'a>,
    ) -> Result<Self> {
        let plain = Self::new(operator, HcclComm::default(), stream)?;
        let comm = B::group(group.name("group", NAME_BYTES)?)?;
        Ok(Self { comm, graph: Some(graph), is_logged: true, ..plain })
    }

    #[inline(always)]
    pub(super) fn comm(&self) -> Result<B::Comm> {
        B::comm(self.comm)
    }

    #[inline(always)]
    pub(super) fn stream(&self) -> Result<B::Stream> {
        B::stream(self.stream)
    }

    /// Checks graph mode's tag. Operators do that after their pointers and before their counts.
    #[inline(always)]
    pub(super) fn tag(&self) -> Result<Option<&'a str>> {
        self.graph.map(|graph| graph.tag.name("tag", TAG_BYTES)).transpose()
    }

    /// Passes the operator's arguments on to the function at `address`.
    ///
    /// # Safety
    ///
    /// That function has the operator's signature, and asks no more of its arguments.
    pub(super) unsafe fn forward(&self, address: *const c_void) -> HcclResult {
        (self.forward)(address)
    }

    /// Logs `call` with the arguments that `describe` gives, if the log is on, and queues it.
    ///
    /// # Safety
    ///
    /// As [`Backend::launch`].
    #[inline(always)]
    pub(super) unsafe fn launch(
        &self,
        (on, call): (Handles<B>, Call<'_>),
        describe: impl Fn(B::Comm, &mut LogEntry),
        forward: impl Fn(*const c_void) -> HcclResult,
    ) -> Result<()> {
        let is_empty = call.operation.is_message()
            && matches!(call.buffers, Buffers::One(buffer) if buffer.is_empty());
        // SAFETY: both ways ask what this function does.
        unsafe {
            if !(self.is_logged || is_empty)
                && let Some(result) = B::shortcut(on, call)
            {
                return result;
            }
            // Copies, so that the fast path need not have the originals in memory.
            let calls = &[spill(call)][usize::from(is_empty)..];
            Self { ..*self }.launch_slowly((on, calls), &{ describe }, &{ forward })
        }
    }

    /// As [`launch`](Self::launch), for calls that run side by side.
    pub(super) unsafe fn launch_batch(
        &self,
        (on, calls): (Handles<B>, Vec<Call<'_>>),
        describe: impl Fn(B::Comm, &mut LogEntry),
        forward: impl Fn(*const c_void) -> HcclResult,
    ) -> Result<()> {
        // SAFETY: the slow way asks what this function does.
        unsafe { self.launch_slowly((on, &calls), &describe, &forward) }
    }

    #[inline(never)]
    unsafe fn launch_slowly(
        &self,
        (on @ (comm, stream), calls): (Handles<B>, &[Call<'_>]),
        describe: &dyn Fn(B::Comm, &mut LogEntry),
        forward: Forward<'_>,
    ) -> Result<()> {
        let at = Invocation { forward, ..*self };
        // SAFETY: the backend asks what this function does.
        let launch = || unsafe { B::launch(&at, on, calls) };
        if !self.is_logged {
            return launch();
        }
        let tag = self.tag()?.map(Into::into);
        let tag = tag.unwrap_or_else(|| super::log::tag::<B>(self.operator, comm, calls));
        let mut entry = LogEntry::default();
        describe(comm, &mut entry);
        entry.around(self.operator, &tag, B::numbers(self.stream, stream), launch)
    }
}

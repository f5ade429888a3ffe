//! Where an operator was called, and the road from there to a platform.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;

use oxccl_plan::Status;
use oxccl_plan::raw::Call;
use oxccl_shared::limits::{NAME_BYTES, TAG_BYTES};

use crate::operators::boundary::{Outcome, Problem};
use crate::operators::check::{self, spill};
use crate::operators::log::Entry;
use crate::operators::types::{HcclComm, aclrtStream};

/// A rank of a communicator.
pub trait Member: Copy {
    /// Its number.
    fn rank(self) -> u32;
    /// The number of ranks.
    fn size(self) -> u32;
    /// The communicator's name.
    fn name(self) -> String;
}

/// What became of a call that a platform did not refuse.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Road {
    /// It is on its stream.
    Queued,
    /// It is for the vendor's operator. Graph mode refuses such a call.
    Vendor,
}

/// What runs checked calls.
pub trait Platform: Sized {
    /// A communicator that has been found.
    type Comm: Member;
    /// A stream that has been found.
    type Stream: Copy;

    /// Whether [`launch`](Self::launch) can answer [`Road::Vendor`].
    const HAS_VENDOR: bool = false;

    /// Whether the entry log is on. Every operator asks this first, so a bad environment fails
    /// here.
    fn logs_entries() -> Outcome<bool>;

    /// Finds a communicator. `handle` may be null.
    fn comm(handle: HcclComm) -> Outcome<Self::Comm>;

    /// Finds a stream. `handle` may be null.
    fn stream(handle: aclrtStream) -> Outcome<Self::Stream>;

    /// The communicator that graph mode calls `name`.
    fn group(name: &str) -> Outcome<HcclComm>;

    /// The numbers of a stream and of its device, for the entry log.
    fn numbers(handle: aclrtStream, stream: Self::Stream) -> (i32, i32);

    /// Queues `calls` to run side by side: a batch's items, or else one call, or none for an empty
    /// message. What only [`Call::check`] finds has not been checked.
    ///
    /// # Safety
    ///
    /// Their buffers stay valid until the stream has finished them.
    unsafe fn launch(site: &Site<Self>, target: Target<Self>, calls: &[Call<'_>]) -> Outcome<Road>;

    /// Queues one call by a faster way, if there is one now.
    ///
    /// # Safety
    ///
    /// As [`launch`](Self::launch).
    #[inline(always)]
    unsafe fn shortcut(_: Target<Self>, _: Call<'_>) -> Option<Outcome> {
        None
    }

    /// Runs the vendor's operator called `name`, for a call on a communicator and stream that
    /// have been checked. `run` calls it by its address, and gives its status.
    fn pass_on(
        name: &CStr,
        _on: (HcclComm, aclrtStream),
        _run: impl FnOnce(*const c_void) -> u32,
    ) -> Outcome {
        Err(Problem::new(Status::NotSupported, format_args!("there is no other {name:?}")))
    }
}

/// A site's communicator and stream, both checked.
pub type Target<P> = (<P as Platform>::Comm, <P as Platform>::Stream);

/// What graph mode lends a call. Only the tag has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Graph {
    pub(crate) tag: *const c_char,
    /// Streams for side lanes.
    pub streams: *const [aclrtStream],
    /// Memory to stage in.
    pub scratch: *mut [u8],
}

/// Where an operator was called, and on what.
#[derive(Debug)]
pub struct Site<P> {
    /// The operator's C name.
    pub api: &'static str,
    /// Its communicator, as C has it.
    pub comm: HcclComm,
    /// Its stream, likewise.
    pub stream: aclrtStream,
    /// Set in graph mode.
    pub graph: Option<Graph>,
    is_logged: bool,
    platform: PhantomData<P>,
}

impl<P: Platform> Site<P> {
    #[inline(always)]
    pub(crate) fn new(api: &'static str, comm: HcclComm, stream: aclrtStream) -> Outcome<Self> {
        let is_logged = P::logs_entries()?;
        Ok(Self { api, comm, stream, graph: None, is_logged, platform: PhantomData })
    }

    /// A site in graph mode, which always logs.
    ///
    /// # Safety
    ///
    /// `group` and the tag are null, or C strings that outlive the site.
    pub(crate) unsafe fn in_graph(
        api: &'static str,
        group: *const c_char,
        stream: aclrtStream,
        graph: Graph,
    ) -> Outcome<Self> {
        let site = Self::new(api, std::ptr::null_mut(), stream)?;
        // SAFETY: the caller's promise.
        let comm = P::group(unsafe { check::name(group, "group", NAME_BYTES) }?)?;
        Ok(Self { comm, graph: Some(graph), is_logged: true, ..site })
    }

    #[inline(always)]
    pub(crate) fn comm(&self) -> Outcome<P::Comm> {
        P::comm(self.comm)
    }

    #[inline(always)]
    pub(crate) fn stream(&self) -> Outcome<P::Stream> {
        P::stream(self.stream)
    }

    /// Graph mode's tag, checked. Operators ask for it after their pointers and before their
    /// counts.
    #[inline(always)]
    pub fn tag(&self) -> Outcome<Option<&str>> {
        // SAFETY: the promise made to `in_graph`.
        self.graph.map(|graph| unsafe { check::name(graph.tag, "tag", TAG_BYTES) }).transpose()
    }

    /// Logs `call`, if that is on, and queues it.
    ///
    /// # Safety
    ///
    /// As [`Platform::launch`].
    #[inline(always)]
    pub(crate) unsafe fn launch(
        &self,
        target: Target<P>,
        call: Call<'_>,
        describe: impl Fn(&mut Entry),
    ) -> Outcome<Road> {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.is_logged
                && let Some(outcome) = P::shortcut(target, call)
            {
                return outcome.map(|()| Road::Queued);
            }
            // A copy, so that the fast path need not have the site in memory.
            Self { ..*self }.launch_all(target, &[spill(call)], &{ describe })
        }
    }

    /// Logs `calls`, if that is on, and queues them to run side by side.
    ///
    /// # Safety
    ///
    /// As [`Platform::launch`].
    #[inline(never)]
    pub(crate) unsafe fn launch_all(
        &self,
        (comm, stream): Target<P>,
        calls: &[Call<'_>],
        describe: &dyn Fn(&mut Entry),
    ) -> Outcome<Road> {
        // SAFETY: the caller's promise.
        let launch = || unsafe { P::launch(self, (comm, stream), calls) };
        if !self.is_logged {
            return launch();
        }
        let mut entry = Entry::new(self.api, self.tag()?, comm, calls.first());
        describe(&mut entry);
        entry.around(P::numbers(self.stream, stream), launch)
    }
}

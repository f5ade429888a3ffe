//! Keeps the caller's stream in step with the kernel's main thread.
//!
//! | On the stream | Why |
//! |---|---|
//! | Wait for the communicator's last call, if that was on another stream | Calls share notifies |
//! | Record a notify of the main thread | Its tasks follow the stream's earlier work |
//! | The kernel | |
//! | Wait for the main thread's record | The stream's later work follows the tasks |
//!
//! On a 950 the vendor's kernels run ahead of the caller, on the communicator's *launch stream*, and
//! feed the same threads as ours. So ours goes there too, and the caller's stream waits for it to
//! return. In its place a launch that only compares the last call's signatures runs beside this
//! call's tasks. Graph mode keeps to the caller's stream, since a graph replays no other.

#![allow(unsafe_code)]

use std::sync::Arc;

use oxccl_shared::{Algorithm, Modes, OpMode, OpParam, Operation, Route, Status, Window};
use zerocopy::{IntoBytes, TryFromBytes};

use super::Result;
use super::abi::{ACL_EVENT_SYNC, Engine, Handle};
use super::aicpu::Aicpu;
use super::device::{Device, Kernel};
use super::hcomm::Comm;
use super::resources::{Resources, refused};

/// Seconds more than one of the kernel's waits may last, for the kernel and for the stream's wait.
/// So the innermost wait times out first, and is the one reported.
const KERNEL_GRACE: u32 = 30;
const STREAM_GRACE: u32 = 50;

/// The most tasks that graph mode puts on its stream for one launch: the four above, a wait for the
/// device's last kernel, and the records of two events.
pub const STREAM_TASKS: u64 = 7;

/// A caller's stream, as HCOMM sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    stream: Handle,
    thread: u64,
    /// The thread, as a kernel names it.
    exported: u64,
}

/// One communicator's dealings with streams.
#[derive(Debug)]
pub(super) struct Streams {
    comm: Comm,
    pub device: Arc<Device>,
    /// Events that follow its latest kernel, and its latest call.
    returned: Handle,
    ended: Handle,
    known: Vec<Caller>,
    latest: Option<Handle>,
    launch_stream: Option<Handle>,
    /// The number of its latest launch.
    sequence: u64,
    /// That launch's kernel and record, until its signatures have been compared.
    uncompared: Option<(Kernel, OpParam)>,
}

impl Streams {
    /// Streams whose threads are remembered. HCOMM gives the same again for one that was forgotten.
    const KNOWN: usize = 16;

    pub fn new(comm: Comm, device: Arc<Device>) -> Result<Self> {
        let (mut returned, mut ended) = (Handle::NULL, Handle::NULL);
        for event in [&mut returned, &mut ended] {
            // SAFETY: it only writes the handle.
            unsafe { comm.vendor.aclrtCreateEventExWithFlag(event, ACL_EVENT_SYNC) }?;
        }
        let (known, latest, launch_stream, sequence, uncompared) = Default::default();
        Ok(Self {
            comm,
            device,
            returned,
            ended,
            known,
            latest,
            launch_stream,
            sequence,
            uncompared,
        })
    }

    /// # Safety
    ///
    /// The device has not been reset since `new`, and these streams are not used again.
    pub unsafe fn destroy_events(&self) {
        for event in [self.returned, self.ended] {
            // SAFETY: the caller's promise.
            unsafe { self.device.destroy_event(event) };
        }
    }

    /// Acquires what a launch on `stream` needs.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device.
    pub unsafe fn caller(&mut self, aicpu: &Aicpu, stream: Handle) -> Result<Caller> {
        if let Some(&caller) = self.known.iter().find(|caller| caller.stream == stream) {
            return Ok(caller);
        }
        if let (None, Some(streams)) = (self.launch_stream, &aicpu.thread_streams) {
            self.launch_stream = Some(self.comm.launch_stream(streams)?);
        }
        let (Comm { vendor, handle: comm }, mut thread, mut exported) = (self.comm, 0, 0);
        // SAFETY: the callers' promises.
        unsafe {
            vendor.HcclThreadAcquireWithStream(comm, Engine::CpuTs, stream, 1, &mut thread)?;
            vendor.HcclThreadExportToCommEngine(
                comm,
                1,
                &thread,
                Engine::AicpuTs,
                &mut exported,
            )?;
        }
        self.known.truncate(Self::KNOWN - 1);
        self.known.insert(0, Caller { stream, thread, exported });
        Ok(self.known[0])
    }

    /// Puts what `queue` gives `stream` after the communicator's last call, and before its next.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device.
    pub unsafe fn in_order(
        &mut self,
        stream: Handle,
        queue: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.latest.is_some_and(|latest| latest != stream) {
            // SAFETY: the caller's promise.
            unsafe { self.comm.vendor.aclrtStreamWaitEvent(stream, self.ended) }?;
        }
        queue(self)?;
        // SAFETY: the caller's promise.
        unsafe { self.comm.vendor.aclrtRecordEvent(self.ended, stream) }?;
        self.latest = Some(stream);
        Ok(())
    }

    /// Puts this point of `stream` between the communicator's last call and its next.
    ///
    /// # Safety
    ///
    /// As [`in_order`](Self::in_order).
    pub unsafe fn follow(&mut self, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.in_order(stream, |_| Ok(())) }
    }

    /// Has `stream` compare the signatures of the latest launch, unless that has been done.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device, on which that launch is in the past.
    pub unsafe fn compare(&mut self, stream: Handle) -> Result<()> {
        let Some((kernel, latest)) = self.uncompared.take() else { return Ok(()) };
        let param = OpParam {
            header: OpParam::header(0),
            operation: Operation::Barrier,
            modes: Modes::SIGNED | Modes::COMPARE_ONLY,
            route: Route::flat(latest.rank_size, Algorithm::MESH),
            sequence: self.sequence + 1,
            window: Window::default(),
            ..latest
        };
        // SAFETY: the caller's promise. The record names the resources that it did.
        unsafe { self.device.launch(kernel, param.as_bytes(), stream) }
    }

    /// Launches the kernel at `entry` with `record` as its arguments.
    ///
    /// # Safety
    ///
    /// `entry` is ours, and `record` is a call that it can run on `resources`.
    pub unsafe fn launch(
        &mut self,
        entry: Handle,
        record: &mut [u64],
        Caller { stream, thread, exported }: Caller,
        resources: &Resources,
    ) -> Result<()> {
        let (vendor, aicpu) = (self.comm.vendor, resources.aicpu);
        let longer =
            |by: u32| if aicpu.timeout == 0 { 0 } else { aicpu.timeout.saturating_add(by) };
        let kernel = Kernel { entry, timeout: longer(KERNEL_GRACE).try_into().unwrap_or(u16::MAX) };
        let (param, _) = OpParam::try_mut_from_prefix(record.as_mut_bytes())
            .or(Err(refused(Status::Parameter)))?;
        let ahead = self.launch_stream.filter(|_| param.op_mode != OpMode::Graph);
        (param.stream, param.sequence) = (exported, ahead.map_or(0, |_| self.sequence + 1));
        let (param, arguments) = (*param, record.as_bytes());

        // SAFETY: the callers' promises.
        let queue = |this: &mut Self| unsafe {
            vendor.HcommThreadNotifyRecordOnThread(thread, resources.exported_main, aicpu.start)?;
            match this.launch_stream {
                Some(_) => this.device.launch_in_turn(
                    kernel,
                    arguments,
                    ahead.unwrap_or(stream),
                    this.returned,
                )?,
                None => this.device.launch(kernel, arguments, stream)?,
            }
            ahead.map_or(Ok(()), |_| this.compare(stream))?;
            (this.sequence, this.uncompared) = (this.sequence + 1, Some((kernel, param)));
            vendor.HcommThreadNotifyWaitOnThread(thread, 0, longer(STREAM_GRACE))?;
            // The communicator may then be destroyed.
            ahead.map_or(Ok(()), |_| vendor.aclrtStreamWaitEvent(stream, this.returned))
        };
        // SAFETY: the caller's promise.
        unsafe { self.in_order(stream, queue) }
    }
}

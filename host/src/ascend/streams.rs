//! Keeps the caller's stream in step with the kernel's main thread.
//!
//! | On the stream | Why |
//! |---|---|
//! | Wait for the communicator's last call, if that was on another stream | Calls share notifies |
//! | Record a notify of the main thread | Its tasks follow the stream's earlier work |
//! | Wait for the main thread's record | The stream's later work follows the tasks |
//! | Wait for the kernel to return | The communicator may then be destroyed |
//!
//! The kernel itself goes on the [`Device`]'s launch stream. In graph mode it goes between the
//! record and the wait, since a graph may replay its own streams and no other.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::Result;
use super::abi::{ACL_EVENT_SYNC, Engine, Handle};
use super::device::{Device, Kernel};
use super::hcomm::Comm;
use super::resources::Resources;

/// Seconds more than one of the kernel's waits may last, for the kernel and for the stream's wait.
/// So the innermost wait times out first, and is the one reported.
const KERNEL_GRACE: u32 = 30;
const STREAM_GRACE: u32 = 50;

/// The most tasks that graph mode puts on its stream: the kernel, a wait for the device's last
/// one, the first three above, and the records of two events.
pub const STREAM_TASKS: u64 = 7;

/// A caller's stream, as HCOMM sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    stream: Handle,
    thread: u64,
    /// The thread, as a kernel names it.
    pub exported: u64,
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
        Ok(Self { comm, device, returned, ended, known: Vec::new(), latest: None })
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

    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device.
    pub unsafe fn caller(&mut self, stream: Handle) -> Result<Caller> {
        if let Some(&caller) = self.known.iter().find(|caller| caller.stream == stream) {
            return Ok(caller);
        }
        let (Comm { vendor, handle: comm }, mut thread, mut exported) = (self.comm, 0, 0);
        // SAFETY: the callers' promises.
        unsafe {
            vendor.HcclThreadAcquireWithStream(comm, Engine::Host, stream, 1, &mut thread)?;
            vendor.HcclThreadExportToCommEngine(comm, 1, &thread, Engine::Aicpu, &mut exported)?;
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
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.latest.is_some_and(|latest| latest != stream) {
            // SAFETY: the caller's promise.
            unsafe { self.comm.vendor.aclrtStreamWaitEvent(stream, self.ended) }?;
        }
        queue()?;
        // SAFETY: the caller's promise.
        unsafe { self.comm.vendor.aclrtRecordEvent(self.ended, stream) }?;
        self.latest = Some(stream);
        Ok(())
    }

    /// Launches the kernel at `entry` with `record` as its arguments.
    ///
    /// # Safety
    ///
    /// `entry` is ours, and `record` is a call that it can run, on `caller` and `resources`.
    pub unsafe fn launch(
        &mut self,
        (entry, record): (Handle, &[u64]),
        Caller { stream, thread, .. }: Caller,
        resources: &Resources,
        is_graph: bool,
    ) -> Result<()> {
        let (vendor, aicpu) = (self.comm.vendor, resources.aicpu);
        let longer =
            |by: u32| if aicpu.timeout == 0 { 0 } else { aicpu.timeout.saturating_add(by) };
        let timeout = longer(KERNEL_GRACE).try_into().unwrap_or(u16::MAX);
        let (mut arguments, mut appended) = (Handle::NULL, Handle::NULL);
        // SAFETY: the callers' promises.
        unsafe {
            vendor.aclrtKernelArgsInit(entry, &mut arguments)?;
            let (words, bytes) = (record.as_ptr(), size_of_val(record));
            vendor.aclrtKernelArgsAppend(arguments, words, bytes, &mut appended)?;
            vendor.aclrtKernelArgsFinalize(arguments)?;
        }
        let (device, returned) = (self.device.clone(), self.returned);
        let kernel = Kernel { entry, arguments, timeout, returned };
        // SAFETY: the callers' promises.
        let queue = || unsafe {
            vendor.HcommThreadNotifyRecordOnThread(thread, resources.exported_main, aicpu.start)?;
            device.launch(kernel, is_graph.then_some(stream))?;
            vendor.HcommThreadNotifyWaitOnThread(thread, 0, longer(STREAM_GRACE))?;
            if is_graph { Ok(()) } else { vendor.aclrtStreamWaitEvent(stream, returned) }
        };
        // SAFETY: the caller's promise.
        unsafe { self.in_order(stream, queue) }
    }
}

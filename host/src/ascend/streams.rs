//! Puts a kernel on the caller's stream, in step with the kernel's main thread and in order with
//! the device's other kernels.
//!
//! | On the stream | Why |
//! |---|---|
//! | Wait for the communicator's last call, if that was on another stream | Calls share notifies |
//! | Wait for the device's last kernel, likewise | Kernels start in the order of their calls |
//! | Record a notify of the main thread | Its tasks follow the stream's earlier work |
//! | The kernel | |
//! | Wait for the main thread's record | The stream's later work follows the tasks |

use std::sync::Mutex;

use super::abi::{ACL_EVENT_SYNC, Attribute, Attributes, Engine, Handle};
use super::resources::Resources;
use super::vendor::Vendor;
use super::{Result, lock};

/// Seconds more than one of the kernel's waits may last, for the kernel and for the stream's wait.
/// So the innermost wait times out first, and is the one reported.
const KERNEL_GRACE: u32 = 30;
const STREAM_GRACE: u32 = 50;

/// The most tasks that a call puts on its stream: those above, and the records of two events.
pub const STREAM_TASKS: u64 = 7;

/// A device's latest kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Latest {
    stream: Handle,
    /// The event that follows it.
    pub returned: Handle,
}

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
    vendor: &'static Vendor,
    comm: Handle,
    /// Events that follow its latest kernel, and that kernel's tasks.
    pub returned: Handle,
    ended: Handle,
    known: Vec<Caller>,
    latest: Option<Handle>,
}

impl Streams {
    /// Streams whose threads are remembered. HCOMM gives the same again for one that was forgotten.
    const KNOWN: usize = 16;

    /// # Safety
    ///
    /// `comm` is a communicator, whenever a method is called.
    pub unsafe fn new(vendor: &'static Vendor, comm: Handle) -> Result<Self> {
        let (mut returned, mut ended) = (Handle::NULL, Handle::NULL);
        for event in [&mut returned, &mut ended] {
            // SAFETY: it only writes the handle.
            unsafe { vendor.aclrtCreateEventExWithFlag(event, ACL_EVENT_SYNC) }?;
        }
        Ok(Self { vendor, comm, returned, ended, known: Vec::new(), latest: None })
    }

    /// # Safety
    ///
    /// The device has not been reset since `new`, and no [`Latest`] names these events.
    pub unsafe fn destroy_events(&self) {
        for event in [self.returned, self.ended] {
            // SAFETY: the caller's promise.
            let _ = unsafe { self.vendor.aclrtDestroyEvent(event) };
        }
    }

    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device.
    pub unsafe fn caller(&mut self, stream: Handle) -> Result<Caller> {
        if let Some(&caller) = self.known.iter().find(|caller| caller.stream == stream) {
            return Ok(caller);
        }
        let (vendor, comm, mut thread, mut exported) = (self.vendor, self.comm, 0, 0);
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
            unsafe { self.vendor.aclrtStreamWaitEvent(stream, self.ended) }?;
        }
        queue()?;
        // SAFETY: the caller's promise.
        unsafe { self.vendor.aclrtRecordEvent(self.ended, stream) }?;
        self.latest = Some(stream);
        Ok(())
    }

    /// Launches `kernel` with `record` as its arguments.
    ///
    /// # Safety
    ///
    /// `kernel` is ours, and `record` is a call that it can run, on `caller` and `resources`.
    pub unsafe fn launch(
        &mut self,
        (kernel, record): (Handle, &[u64]),
        Caller { stream, thread, .. }: Caller,
        resources: &Resources,
        device: &Mutex<Option<Latest>>,
    ) -> Result<()> {
        let (vendor, aicpu) = (self.vendor, resources.aicpu);
        let longer =
            |by: u32| if aicpu.timeout == 0 { 0 } else { aicpu.timeout.saturating_add(by) };
        let mut timeout = Attribute::timeout(longer(KERNEL_GRACE).try_into().unwrap_or(u16::MAX));
        let (mut arguments, mut appended) = (Handle::NULL, Handle::NULL);
        // SAFETY: the callers' promises.
        unsafe {
            vendor.aclrtKernelArgsInit(kernel, &mut arguments)?;
            let (words, bytes) = (record.as_ptr(), size_of_val(record));
            vendor.aclrtKernelArgsAppend(arguments, words, bytes, &mut appended)?;
            vendor.aclrtKernelArgsFinalize(arguments)?;
        }
        let returned = self.returned;
        // SAFETY: the callers' promises.
        let queue = || unsafe {
            let mut device = lock(device);
            if let Some(latest) = device.filter(|latest| latest.stream != stream) {
                vendor.aclrtStreamWaitEvent(stream, latest.returned)?;
            }
            vendor.HcommThreadNotifyRecordOnThread(thread, resources.exported_main, aicpu.start)?;
            let config = &mut Attributes::of(&mut timeout);
            vendor.aclrtLaunchKernelWithConfig(
                kernel,
                1,
                stream,
                config,
                arguments,
                Handle::NULL,
            )?;
            vendor.aclrtRecordEvent(returned, stream)?;
            *device = Some(Latest { stream, returned });
            drop(device);
            vendor.HcommThreadNotifyWaitOnThread(thread, 0, longer(STREAM_GRACE))
        };
        // SAFETY: the caller's promise.
        unsafe { self.in_order(stream, queue) }
    }
}

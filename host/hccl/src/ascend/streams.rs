//! Keeps the caller's stream in step with the kernel's main thread.
//!
//! | On the stream | Why |
//! |---|---|
//! | Wait for the communicator's last call, if that was on another stream | Calls share notifies |
//! | Record a notify of the main thread | The main thread's tasks follow the stream's earlier work |
//! | The kernel | |
//! | Wait for the main thread's record | The stream's later work follows the tasks |
//!
//! On a 950 the vendor's kernels run ahead of the caller, on the communicator's *launch stream*,
//! and feed the same threads as oxccl's. So oxccl's kernel goes there too, and the caller's stream
//! waits for it to return. The caller's stream then gets a launch that only compares the last
//! call's signatures, and runs beside this call's tasks. Graph mode keeps to the caller's stream,
//! since a graph replays no other.

use std::sync::Arc;

use oxccl_plan::Result;
use oxccl_shared::OpMode;

use super::abi::{CommEngine, Function, Thread};
use super::acl::{AclEvent, LoadedKernel};
use super::arguments::KernelArgs;
use super::device::Npu;
use super::hcomm::Comm;
use super::resources::Basics;
use crate::ffi::aclrtStream;

/// The seconds by which the timeouts of the kernel, and of the stream's wait, exceed that of one of
/// the kernel's waits. So the innermost wait times out first, and is the one reported.
const KERNEL_GRACE: u32 = 30;
const STREAM_GRACE: u32 = 50;

/// The most tasks that graph mode puts on its stream for one launch: the four above, a wait for the
/// device's last kernel, and the records of two events.
pub(crate) const STREAM_TASKS: u64 = 7;

/// A caller's stream, and the thread that stands for it in HCOMM.
#[derive(Clone, Copy, Debug)]
pub(super) struct StreamThread {
    stream: aclrtStream,
    thread: Thread,
    /// The thread, as a kernel names it.
    exported: Thread,
}

/// Keeps one communicator's calls in order, whatever their streams.
#[derive(Debug)]
pub(super) struct StreamOrder {
    comm: Comm,
    pub device: Arc<Npu>,
    /// Follows the communicator's latest kernel.
    returned: Arc<AclEvent>,
    /// Follows the communicator's latest call.
    ended: AclEvent,
    known: Vec<StreamThread>,
    /// The stream of the latest call.
    latest: Option<aclrtStream>,
    launch_stream: Option<aclrtStream>,
    /// The number of the latest launch.
    sequence: u64,
    /// What compares the latest launch's signatures, until it has been queued.
    comparison: Option<(LoadedKernel, KernelArgs)>,
}

impl StreamOrder {
    /// Streams whose threads are remembered. For a stream that was forgotten, HCOMM gives the same
    /// thread again.
    const KNOWN: usize = 16;

    pub fn new(comm: Comm, device: &Arc<Npu>) -> Result<Self> {
        Ok(Self {
            comm,
            device: device.clone(),
            returned: AclEvent::new(device)?.into(),
            ended: AclEvent::new(device)?,
            known: Vec::new(),
            latest: None,
            launch_stream: None,
            sequence: 0,
            comparison: None,
        })
    }

    /// Acquires what a launch on `stream` needs.
    pub fn thread(&mut self, stream: aclrtStream, runs_ahead: bool) -> Result<StreamThread> {
        if let Some(&known) = self.known.iter().find(|known| known.stream == stream) {
            return Ok(known);
        }
        let (comm, mut thread) = (self.comm, Thread::default());
        if runs_ahead && self.launch_stream.is_none() {
            self.launch_stream = Some(comm.launch_stream()?);
        }
        comm.hcomm.HcclThreadAcquireWithStream(
            comm.handle,
            CommEngine::CpuTs,
            stream,
            1,
            &mut thread,
        )?;
        let new =
            StreamThread { stream, thread, exported: comm.export(thread, CommEngine::AicpuTs)? };
        self.known.truncate(Self::KNOWN - 1);
        self.known.insert(0, new);
        Ok(new)
    }

    /// Puts what `queue` gives `stream` after the communicator's last call, and before its next.
    pub fn in_order(
        &mut self,
        stream: aclrtStream,
        queue: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.latest.is_some_and(|latest| latest != stream) {
            self.ended.wait(stream)?;
        }
        queue(self)?;
        self.ended.record(stream)?;
        self.latest = Some(stream);
        Ok(())
    }

    /// Puts this point of `stream` between the communicator's last call and its next.
    pub fn follow(&mut self, stream: aclrtStream) -> Result<()> {
        self.in_order(stream, |_| Ok(()))
    }

    /// Has `stream` compare the signatures of the latest launch, unless that has been done. The
    /// stream must already wait for that launch.
    pub fn compare(&mut self, stream: aclrtStream) -> Result<()> {
        let Some((kernel, record)) = self.comparison.take() else { return Ok(()) };
        self.device.acl.launch(kernel, &record, stream)
    }

    /// Launches the kernel at `entry` with `record` as its arguments.
    pub fn launch(
        &mut self,
        entry: Function,
        record: &mut KernelArgs,
        StreamThread { stream, thread, exported }: StreamThread,
        Basics { main, context, .. }: Basics,
    ) -> Result<()> {
        let longer =
            |by: u32| if context.timeout == 0 { 0 } else { context.timeout.saturating_add(by) };
        let kernel =
            LoadedKernel { entry, timeout: longer(KERNEL_GRACE).try_into().unwrap_or(u16::MAX) };
        let ahead = self.launch_stream.filter(|_| record.param().op_mode != OpMode::Graph);
        record.set_order(exported, ahead.map_or(0, |_| self.sequence + 1));

        self.in_order(stream, |this| {
            let (hcomm, on) = (this.comm.hcomm, ahead.unwrap_or(stream));
            hcomm.HcommThreadNotifyRecordOnThread(thread, main, context.start)?;
            match this.launch_stream {
                Some(_) => this.device.launch_in_turn(kernel, record, on, &this.returned)?,
                None => this.device.acl.launch(kernel, record, on)?,
            }
            ahead.map_or(Ok(()), |_| this.compare(stream))?;
            this.sequence += 1;
            this.comparison = Some((kernel, record.comparison(this.sequence + 1)));
            hcomm.HcommThreadNotifyWaitOnThread(thread, 0, longer(STREAM_GRACE))?;
            // The caller may destroy the communicator once its stream has finished.
            ahead.map_or(Ok(()), |_| this.returned.wait(stream))
        })
    }
}

//! Streams: tasks that run in order.

use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Instant;

use oxccl_cpu::{Driver, Work};
use oxccl_hccl::ffi::{Out, aclError, lock, report};
use oxccl_plan::{Error, Result};

use super::callback::Subscriber;
use super::demand::Demand;
use super::queue::{Task, TaskQueue};
use super::{
    RT_AICPU_EXCEPTION, RT_FEATURE_NOT_SUPPORT, RT_PARAM_INVALID, RT_STREAM_SYNC_TIMEOUT,
    aclrtStream, context, device, exhausted, one_of, timeout, unknown,
};
use crate::exports::exports;
use crate::handles::{Handle, Table};

type aclrtStreamStatus = u32;

/// The flags of streams whose tasks a model or a device starts, and not the host.
pub(crate) const NOT_FOR_THE_HOST: u32 = 0x34;

pub(crate) static STREAMS: Table<Stream, 0xc5> = Table::new();

#[derive(Debug)]
pub(crate) struct Stream {
    pub device: AtomicU32,
    handle: AtomicUsize,
    /// The model that it is being captured into.
    pub(super) capture: Mutex<Option<Handle>>,
    pub(super) subscriber: Mutex<Option<Subscriber>>,
    /// Whether there is a task or a failure on it. While there is neither, a call need not lock it.
    is_active: Arc<AtomicBool>,
    pub(super) demand: Arc<Demand>,
    driver: Driver<TaskQueue>,
}

impl Default for Stream {
    fn default() -> Self {
        let (is_active, demand) = (Arc::default(), Arc::default());
        Self {
            device: AtomicU32::new(0),
            handle: AtomicUsize::new(0),
            capture: Mutex::new(None),
            subscriber: Mutex::new(None),
            driver: Driver::new(TaskQueue::new(Arc::clone(&is_active), Arc::clone(&demand))),
            demand,
            is_active,
        }
    }
}

/// The driver's only error: the stream was inherited through a fork.
fn forked(error: Error) -> Error {
    report::error(RT_PARAM_INVALID, error)
}

impl Stream {
    /// Whether everything queued so far has ended well.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !self.is_active.load(Acquire)
    }

    /// Queues `tasks`, to run side by side, and returns the position after them. It waits only if
    /// the stream is full.
    pub fn push(&self, tasks: impl IntoIterator<Item = Task>) -> Result<u64> {
        let mut tasks = Some(tasks);
        let push = |queue: &mut TaskQueue| {
            if queue.is_full() {
                self.demand.raise(queue.end(), true);
                return None;
            }
            Some(queue.push(tasks.take()?))
        };
        self.driver.wait(push).map_err(forked)
    }

    pub fn handle(&self) -> Handle {
        self.handle.load(Relaxed).into()
    }

    /// Runs tasks until `outcome` gives a value, or until `deadline`.
    fn wait<T>(
        &self,
        deadline: Option<Instant>,
        mut outcome: impl FnMut(&mut TaskQueue) -> Option<T>,
    ) -> Result<Option<T>> {
        let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut end =
            |queue: &mut TaskQueue| outcome(queue).map(Some).or_else(|| is_late().then_some(None));
        // A wait with a deadline is no part of a deadlock, so the device need not know of it.
        let mut ended = Ok(None);
        let mut wait = || ended = self.driver.wait(&mut end).map_err(forked);
        match deadline {
            Some(_) => wait(),
            None => crate::device::get().synchronize(self.handle(), &mut wait)?,
        }
        ended
    }

    /// Works until the tasks before `position` have ended.
    pub fn reach(&self, position: u64) -> Result<()> {
        self.reach_by(position, None).map(drop)
    }

    /// As [`reach`](Self::reach), and says whether they had by `deadline`.
    pub fn reach_by(&self, position: u64, deadline: Option<Instant>) -> Result<bool> {
        self.demand.raise(position, deadline.is_none());
        Ok(self.wait(deadline, |queue| queue.has_reached(position).then_some(()))?.is_some())
    }

    /// Works until the tasks queued so far have ended, and reports the first that failed.
    #[inline(always)]
    fn synchronize(&self, deadline: Option<Instant>) -> Result<()> {
        if self.is_idle() { Ok(()) } else { self.drain(deadline) }
    }

    #[inline(never)]
    fn drain(&self, deadline: Option<Instant>) -> Result<()> {
        let mut end = None;
        let failure = self.wait(deadline, |queue| {
            let end = *end.get_or_insert_with(|| {
                self.demand.raise(queue.end(), deadline.is_none());
                queue.end()
            });
            queue.has_reached(end).then(|| queue.take_failure())
        });
        let late = || report::error(RT_STREAM_SYNC_TIMEOUT, "a stream did not finish in time");
        task_failure(failure?.ok_or_else(late)?)
    }

    /// Finishes its tasks, and leaves it as a new stream is, even if that reports a failure.
    fn close(&self) -> Result<()> {
        let outcome = self.synchronize(None);
        *lock(&self.subscriber) = None;
        self.driver.visit(|queue| queue.stops_on_failure = false).map_err(forked).and(outcome)
    }
}

fn task_failure(failure: Option<Error>) -> Result<()> {
    failure.map_or(Ok(()), |error| Err(error.with_status(RT_AICPU_EXCEPTION)))
}

pub(crate) fn create(device: u32) -> Result<Handle> {
    let handle = STREAMS.insert(|stream| {
        stream.device.store(device, Relaxed);
        *lock(&stream.capture) = None;
    });
    let handle = handle.ok_or_else(|| exhausted("streams"))?;
    STREAMS.get(handle).inspect(|stream| stream.handle.store(handle.into(), Relaxed));
    Ok(handle)
}

pub(crate) fn destroy(handle: Handle) -> Result<()> {
    STREAMS.remove(handle, Stream::close).ok_or_else(|| unknown("stream", handle))?
}

/// A stream that the library made for its own use. Dropping this destroys it.
#[derive(Debug)]
pub(crate) struct OwnedStream(pub Handle);

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // Its failure is also its communicator's, and the program may have destroyed it already.
        drop(destroy(self.0));
    }
}

/// `handle`, or if that is null, the default stream of the calling thread's context.
#[inline(always)]
fn resolve(handle: Handle) -> Result<Handle> {
    if handle == Handle::NULL { context::default_stream() } else { Ok(handle) }
}

#[inline(always)]
pub(crate) fn or_default(handle: Handle) -> Result<&'static Stream> {
    STREAMS.get(resolve(handle)?).ok_or_else(|| unknown("stream", handle))
}

pub(super) fn synchronize_device(device: u32, deadline: Option<Instant>) -> Result<()> {
    let streams = STREAMS.iter().filter(|(_, stream)| stream.device.load(Relaxed) == device);
    streams.map(|(_, stream)| stream.synchronize(deadline)).fold(Ok(()), Result::and)
}

exports! { aclError, "";
    fn aclrtCreateStream(result: Out<'_, aclrtStream>) {
        result.required("stream")?.write(create(device::current()?)?);
        Ok(())
    }

    // ACL ignores the priority too, and the other flags only trade memory for speed.
    fn aclrtCreateStreamWithConfig(result: Out<'_, aclrtStream>, _priority: u32, flags: u32) {
        let result = result.required("stream")?;
        if flags & NOT_FOR_THE_HOST != 0 {
            let expect = "none of ACL_STREAM_PERSISTENT, _CPU_SCHEDULE and _DEVICE_USE_ONLY";
            return Err(report::invalid(RT_FEATURE_NOT_SUPPORT, "flag", flags, expect));
        }
        result.write(create(device::current()?)?);
        Ok(())
    }

    fn aclrtDestroyStream(handle: aclrtStream) {
        destroy(handle)
    }

    fn aclrtDestroyStreamForce(handle: aclrtStream) {
        let stream = STREAMS.get(handle).ok_or_else(|| unknown("stream", handle))?;
        // Dropping a device's tasks would leave notifies set, which a later call would consume.
        if stream.driver.visit(|queue| queue.has_device_tasks()).map_err(forked)? {
            let text = "the stand-in cannot give up a kernel's tasks; synchronise the stream first";
            return Err(report::error(RT_FEATURE_NOT_SUPPORT, text));
        }
        let cancel = |stream: &Stream| {
            let error = report::error(RT_AICPU_EXCEPTION, "a stream was destroyed by force");
            let cancelled = stream.driver.visit(|queue| queue.cancel(error)).map_err(forked);
            // The failure that closing reports is the one that the caller asked for.
            drop(stream.close());
            cancelled
        };
        STREAMS.remove(handle, cancel).ok_or_else(|| unknown("stream", handle))?
    }

    fn aclrtSynchronizeStream(handle: aclrtStream) {
        or_default(handle)?.synchronize(None)
    }

    fn aclrtSynchronizeStreamWithTimeout(handle: aclrtStream, milliseconds: i32) {
        or_default(handle)?.synchronize(timeout::deadline(milliseconds)?)
    }

    // It reports a failure too, since a program that polls may never synchronise.
    fn aclrtStreamQuery(handle: aclrtStream, result: Out<'_, aclrtStreamStatus>) {
        let (stream, result) = (or_default(handle)?, result.required("status")?);
        let look = |queue: &mut TaskQueue| {
            stream.demand.raise(queue.end(), false);
            (queue.is_busy(), queue.failure())
        };
        let (is_busy, failure) = stream.driver.visit(look).map_err(forked)?;
        result.write(is_busy.into());
        task_failure(failure)
    }

    fn aclrtStreamGetId(handle: aclrtStream, result: Out<'_, i32>) {
        or_default(handle)?;
        result.required("streamId")?.write(resolve(handle)?.index() as i32);
        Ok(())
    }

    fn aclrtSetStreamFailureMode(handle: aclrtStream, mode: u64) {
        let stream = or_default(handle)?;
        one_of(mode.try_into().unwrap_or(u32::MAX), 1, "mode")?;
        stream.driver.visit(|queue| queue.stops_on_failure = mode == 1).map_err(forked)
    }
}

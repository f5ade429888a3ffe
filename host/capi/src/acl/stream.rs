//! Streams: tasks that run in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use oxccl_cpu::{Driver, Fault};
use oxccl_standin::StreamId;

use super::queue::{Queue, Task};
use super::{
    RT_AICPU_EXCEPTION, RT_PARAM_INVALID, aclrtStream, device, exhausted, one_of, out, unknown,
};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::handles::{Handle, Table};
use crate::standin;

pub(crate) static STREAMS: Table<Stream, 0xc5> = Table::new();

/// What a null handle stands for, by device.
static DEFAULTS: Mutex<BTreeMap<u32, Handle>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub(crate) struct Stream {
    pub device: AtomicU32,
    /// Its handle, and that of the model that it is being captured into.
    id: AtomicUsize,
    pub(super) capture: Mutex<Option<Handle>>,
    /// Whether there is a task or a failure on it. While there is neither, a call need not lock it.
    is_active: Arc<AtomicBool>,
    driver: Driver<Queue>,
}

impl Default for Stream {
    fn default() -> Self {
        let is_active = Arc::default();
        Self {
            device: AtomicU32::new(0),
            id: AtomicUsize::new(0),
            capture: Mutex::new(None),
            driver: Driver::new(Queue::new(Arc::clone(&is_active))),
            is_active,
        }
    }
}

fn forked(fault: impl AsRef<Fault>) -> Box<Problem> {
    Problem::new(RT_PARAM_INVALID, &fault.as_ref().message)
}

impl Stream {
    /// Whether everything queued so far has ended well.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !self.is_active.load(Acquire)
    }

    /// Queues `tasks`, to run side by side, and returns the position after them. It waits only if
    /// the stream is full.
    pub fn push(&self, tasks: impl IntoIterator<Item = Task>) -> Outcome<u64> {
        let mut tasks = Some(tasks);
        self.driver
            .wait(|queue| Some(queue.push(tasks.take_if(|_| !queue.is_full())?)))
            .map_err(forked)
    }

    pub fn id(&self) -> StreamId {
        StreamId(self.id.load(Relaxed))
    }

    /// Works until `outcome` gives one.
    fn wait<T>(&self, outcome: impl FnMut(&mut Queue) -> Option<T>) -> Outcome<T> {
        let wait = || self.driver.wait(outcome).map_err(forked);
        match standin::settings::is_on().then(standin::machine).flatten() {
            Some(machine) => machine.synchronizing(self.id(), wait),
            None => wait(),
        }
    }

    /// Works until the tasks before `position` have ended.
    pub fn reach(&self, position: u64) -> Outcome {
        self.wait(|queue| queue.has_reached(position).then_some(()))
    }

    /// Works until the tasks queued so far have ended, and reports the first that failed.
    #[inline(always)]
    fn synchronize(&self) -> Outcome {
        if self.is_idle() { Ok(()) } else { self.drain() }
    }

    #[inline(never)]
    fn drain(&self) -> Outcome {
        let mut end = None;
        let failure = self.wait(|queue| {
            queue.has_reached(*end.get_or_insert(queue.end())).then(|| queue.take_failure())
        });
        failure?.map_or(Ok(()), |problem| Err(problem.with_status(RT_AICPU_EXCEPTION)))
    }
}

fn create(device: u32) -> Outcome<Handle> {
    let handle = STREAMS.insert(|stream| {
        stream.device.store(device, Relaxed);
        *lock(&stream.capture) = None;
    });
    let handle = handle.ok_or_else(|| exhausted("streams"))?;
    STREAMS.get(handle).inspect(|stream| stream.id.store(StreamId::from(handle).0, Relaxed));
    Ok(handle)
}

/// `handle`, or if that is null, the default stream of the calling thread's device.
#[inline(always)]
fn resolve(handle: Handle) -> Outcome<Handle> {
    #[cold]
    fn default() -> Outcome<Handle> {
        let (device, mut defaults) = (device::current()?, lock(&DEFAULTS));
        let handle = match defaults.get(&device).filter(|&&handle| STREAMS.get(handle).is_some()) {
            Some(&handle) => handle,
            None => create(device)?,
        };
        defaults.insert(device, handle);
        Ok(handle)
    }
    if handle == Handle::NULL { default() } else { Ok(handle) }
}

#[inline(always)]
pub(crate) fn or_default(handle: Handle) -> Outcome<&'static Stream> {
    STREAMS.get(resolve(handle)?).ok_or_else(|| unknown("stream", handle))
}

pub(super) fn synchronize_device(device: u32) -> Outcome {
    let streams = STREAMS.iter().filter(|(_, stream)| stream.device.load(Relaxed) == device);
    streams.map(|(_, stream)| stream.synchronize()).fold(Ok(()), Result::and)
}

exports! { aclError, "";
    fn aclrtCreateStream(result: *mut aclrtStream) {
        // SAFETY: see the crate.
        unsafe { out(result, "stream") }?.write(create(device::current()?)?);
        Ok(())
    }

    fn aclrtDestroyStream(handle: aclrtStream) {
        let finish = |stream: &Stream| {
            // The stream is gone even if this reports a failure.
            let outcome = stream.synchronize();
            stream.driver.visit(|queue| queue.stops_on_failure = false).map_err(forked).and(outcome)
        };
        STREAMS.remove(handle, finish).ok_or_else(|| unknown("stream", handle))?
    }

    fn aclrtSynchronizeStream(handle: aclrtStream) {
        or_default(handle)?.synchronize()
    }

    fn aclrtStreamGetId(handle: aclrtStream, result: *mut i32) {
        or_default(handle)?;
        // SAFETY: see the crate.
        unsafe { out(result, "streamId") }?.write(resolve(handle)?.index() as i32);
        Ok(())
    }

    fn aclrtSetStreamFailureMode(handle: aclrtStream, mode: u64) {
        let stream = or_default(handle)?;
        one_of(mode.try_into().unwrap_or(u32::MAX), 1, "mode")?;
        stream.driver.visit(|queue| queue.stops_on_failure = mode == 1).map_err(forked)
    }
}

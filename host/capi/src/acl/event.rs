//! Events: points in a stream that other streams and the host can wait for, and time.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use super::queue::Task;
use super::stream::{self, Stream};
use super::{
    RT_AICPU_EXCEPTION, RT_PARAM_INVALID, aclrtEvent, aclrtStream, device, exhausted, out, unknown,
};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::handles::{Handle, Table};

/// `ACL_EVENT_SYNC`: a wait needs a record, even one that is queued after it, until the next reset.
pub(crate) const SYNC: u32 = 1;

static EVENTS: Table<Mutex<Event>, 0xce> = Table::new();

/// One `aclrtRecordEvent`. A wait is for a record, so recording the event again does not end it.
#[derive(Debug, Default)]
pub(crate) struct Record {
    /// Its stream, and its position there.
    place: OnceLock<(&'static Stream, u64)>,
    /// When it ran, and how the tasks before it had ended.
    end: OnceLock<(Instant, Outcome)>,
}

impl Record {
    pub fn complete(&self, outcome: Outcome) {
        self.end.get_or_init(|| (Instant::now(), outcome));
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Some(self.end.get()?.1.clone())
    }
}

/// The state that the calls so far will leave, whether or not their tasks have run.
#[derive(Debug, Default)]
struct Event {
    is_sync: bool,
    /// The last record, unless there has been a reset since.
    latest: Option<Arc<Record>>,
    /// Records that are awaited but not yet made, each with whether a reset follows its waits.
    promised: VecDeque<(Arc<Record>, bool)>,
}

impl Event {
    fn record(&mut self) -> Arc<Record> {
        let (record, is_reset) = self.promised.pop_front().unwrap_or_default();
        self.latest = (!is_reset).then(|| Arc::clone(&record));
        record
    }

    fn awaited(&mut self) -> Option<Arc<Record>> {
        if self.latest.is_some() || !self.is_sync {
            return self.latest.clone();
        }
        if self.promised.back().is_none_or(|&(_, is_reset)| is_reset) {
            self.promised.push_back(Default::default());
        }
        self.promised.back().map(|(record, _)| Arc::clone(record))
    }

    fn reset(&mut self) {
        self.latest = None;
        self.promised.back_mut().into_iter().for_each(|(_, is_reset)| *is_reset = true);
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        for (record, _) in &self.promised {
            record.complete(Err(Problem::new(
                RT_PARAM_INVALID,
                "an event was destroyed while a stream waited for it",
            )));
        }
    }
}

fn find(handle: Handle, name: &'static str) -> Outcome<MutexGuard<'static, Event>> {
    Ok(lock(EVENTS.get(handle).ok_or_else(|| unknown(name, handle))?))
}

/// # Safety
///
/// `result` is null or valid for writes.
unsafe fn create(result: *mut aclrtEvent, is_sync: bool) -> Outcome {
    // SAFETY: the caller's promise.
    let result = unsafe { out(result, "event") }?;
    device::current()?;
    let event = Event { is_sync, latest: None, promised: VecDeque::new() };
    result.write(EVENTS.insert(|slot| *lock(slot) = event).ok_or_else(|| exhausted("events"))?);
    Ok(())
}

fn time(handle: Handle, name: &'static str) -> Outcome<Instant> {
    let time = find(handle, name)?.latest.as_ref().and_then(|record| Some(record.end.get()?.0));
    time.ok_or_else(|| {
        Problem::argument(RT_PARAM_INVALID, name, handle, "an event whose record has run")
    })
}

exports! { aclError, "";
    fn aclrtCreateEvent(result: *mut aclrtEvent) {
        // SAFETY: see the crate.
        unsafe { create(result, false) }
    }

    // The other flags ask for what every event here can do.
    fn aclrtCreateEventWithFlag(result: *mut aclrtEvent, flag: u32) {
        // SAFETY: see the crate.
        unsafe { create(result, flag & SYNC != 0) }
    }

    // Such an event is never reset: a wait is for the latest record, if there is one.
    fn aclrtCreateEventExWithFlag(result: *mut aclrtEvent, _flag: u32) {
        // SAFETY: see the crate.
        unsafe { create(result, false) }
    }

    fn aclrtDestroyEvent(handle: aclrtEvent) {
        let clear = |slot| *lock(slot) = Event::default();
        EVENTS.remove(handle, clear).ok_or_else(|| unknown("event", handle))
    }

    fn aclrtRecordEvent(handle: aclrtEvent, on: aclrtStream) {
        let stream = stream::or_default(on)?;
        stream.refuse_capture()?;
        let record = find(handle, "event")?.record();
        let position = stream.push([Task::Record(Arc::clone(&record))])?;
        record.place.get_or_init(|| (stream, position));
        Ok(())
    }

    // Waits are bound to their records when they are queued, so a reset needs no task.
    fn aclrtResetEvent(handle: aclrtEvent, on: aclrtStream) {
        stream::or_default(on)?;
        find(handle, "event").map(|mut event| event.reset())
    }

    fn aclrtStreamWaitEvent(on: aclrtStream, handle: aclrtEvent) {
        let stream = stream::or_default(on)?;
        stream.refuse_capture()?;
        let record = find(handle, "event")?.awaited();
        stream.push(record.map(Task::Wait)).map(drop)
    }

    fn aclrtSynchronizeEvent(handle: aclrtEvent) {
        let Some(record) = find(handle, "event")?.latest.clone() else { return Ok(()) };
        record.place.get().map_or(Ok(()), |&(stream, position)| stream.reach(position))?;
        let outcome = record.outcome().unwrap_or(Ok(()));
        outcome.map_err(|problem| problem.with_status(RT_AICPU_EXCEPTION))
    }

    fn aclrtEventElapsedTime(milliseconds: *mut f32, start: aclrtEvent, end: aclrtEvent) {
        // SAFETY: see the crate.
        let milliseconds = unsafe { out(milliseconds, "ms") }?;
        let (start, end) = (time(start, "startEvent")?, time(end, "endEvent")?);
        milliseconds.write(1000.0 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()));
        Ok(())
    }
}

//! Events: points in a stream that other streams and the host can wait for, and time.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use oxccl_hccl::ffi::{Out, aclError, lock, report};
use oxccl_plan::Result;

use super::queue::Task;
use super::stream::{self, Stream};
use super::{
    RT_AICPU_EXCEPTION, RT_EVENT_SYNC_TIMEOUT, RT_FEATURE_NOT_SUPPORT, RT_PARAM_INVALID,
    aclrtEvent, aclrtStream, device, exhausted, timeout, unknown,
};
use crate::exports::exports;
use crate::handles::{Handle, Table};

type aclrtEventRecordedStatus = u32;
type aclrtEventWaitStatus = u32;

/// `ACL_EVENT_SYNC`. A wait for such an event, if it has not been recorded since its last reset,
/// lasts until it is.
pub(crate) const SYNC: u32 = 1;

static EVENTS: Table<Mutex<Event>, 0xce> = Table::new();

/// One `aclrtRecordEvent`. A wait is bound to one record, so a later record does not end it.
#[derive(Debug, Default)]
pub(crate) struct Record {
    /// Its stream, and its position there.
    place: OnceLock<(&'static Stream, u64)>,
    /// When it ran, and how the tasks before it had ended.
    end: OnceLock<(Instant, Result<()>)>,
}

impl Record {
    pub fn complete(&self, outcome: Result<()>) {
        self.end.get_or_init(|| (Instant::now(), outcome));
    }

    /// As [`Demand::raise`](super::demand::Demand::raise), for the tasks before the record.
    fn demand(&self, has_no_limit: bool) {
        self.place.get().inspect(|(stream, position)| stream.demand.raise(*position, has_no_limit));
    }

    pub fn outcome(&self) -> Option<Result<()>> {
        Some(self.end.get()?.1.clone())
    }
}

/// A stream's wait for a record.
#[derive(Debug)]
pub(crate) struct EventWait {
    record: Arc<Record>,
    limit: Option<Duration>,
    /// When its turn came, if it has a limit.
    since: Option<Instant>,
    /// Counts this wait in its event's [`Event::waits`].
    _counted: Option<Arc<()>>,
}

impl EventWait {
    /// A wait with no time limit, for a record that belongs to no event.
    pub fn new(record: Arc<Record>) -> Self {
        Self { record, limit: None, since: None, _counted: None }
    }

    /// How it ended, if it has. If it `is_awaited`, then so is the record.
    pub fn advance(&mut self, is_awaited: bool) -> Option<Result<()>> {
        self.record.demand(is_awaited && self.limit.is_none());
        if let Some(outcome) = self.record.outcome() {
            let is_forwarded = crate::device::properties().forwards_failures;
            return Some(if is_forwarded { outcome } else { Ok(()) });
        }
        let limit = self.limit?;
        (self.since.get_or_insert_with(Instant::now).elapsed() > limit).then(|| {
            let text =
                format!("EI0002: an event did not happen in aclrtSetOpWaitTimeout's {limit:?}");
            Err(report::error(RT_AICPU_EXCEPTION, text))
        })
    }
}

/// How an event was made.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum EventKind {
    #[default]
    Plain,
    /// With [`SYNC`].
    Sync,
    /// By `aclrtCreateEventExWithFlag`.
    Extended,
}

/// An event, in the state that it will have once the tasks queued so far have run.
#[derive(Debug, Default)]
struct Event {
    kind: EventKind,
    /// The last record, unless there has been a reset since.
    latest: Option<Arc<Record>>,
    /// Records that are awaited but not yet made, each with whether a reset follows its waits.
    promised: VecDeque<(Arc<Record>, bool)>,
    /// Shared with each wait that has not ended.
    waits: Arc<()>,
}

impl Event {
    fn record(&mut self) -> Arc<Record> {
        let (record, is_reset) = self.promised.pop_front().unwrap_or_default();
        self.latest = (!is_reset).then(|| Arc::clone(&record));
        record
    }

    fn awaited(&mut self) -> Option<Arc<Record>> {
        if self.latest.is_some() || self.kind != EventKind::Sync {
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
            record.complete(Err(report::error(
                RT_PARAM_INVALID,
                "an event was destroyed while a stream waited for it",
            )));
        }
    }
}

fn find(handle: Handle, name: &'static str) -> Result<MutexGuard<'static, Event>> {
    Ok(lock(EVENTS.get(handle).ok_or_else(|| unknown(name, handle))?))
}

fn create(result: Out<'_, aclrtEvent>, kind: EventKind) -> Result<()> {
    let result = result.required("event")?;
    device::current()?;
    let event = Event { kind, latest: None, promised: VecDeque::new(), waits: Arc::default() };
    result.write(EVENTS.insert(|slot| *lock(slot) = event).ok_or_else(|| exhausted("events"))?);
    Ok(())
}

fn time(handle: Handle, name: &'static str) -> Result<Instant> {
    let time = find(handle, name)?.latest.as_ref().and_then(|record| Some(record.end.get()?.0));
    time.ok_or_else(|| {
        report::invalid(RT_PARAM_INVALID, name, handle, "an event whose record has run")
    })
}

/// How the tasks before the event's latest record ended, if they have.
fn outcome(record: Option<&Record>) -> Option<Result<()>> {
    record.inspect(|record| record.demand(false));
    let outcome = record.map_or(Some(Ok(())), Record::outcome)?;
    Some(outcome.map_err(|error| error.with_status(RT_AICPU_EXCEPTION)))
}

fn synchronize(handle: Handle, deadline: Option<Instant>) -> Result<()> {
    let record = find(handle, "event")?.latest.clone();
    if let Some(&(stream, position)) = record.as_ref().and_then(|record| record.place.get())
        && !stream.reach_by(position, deadline)?
    {
        return Err(report::error(RT_EVENT_SYNC_TIMEOUT, "the event did not happen in time"));
    }
    outcome(record.as_deref()).unwrap_or(Ok(()))
}

exports! { aclError, "";
    fn aclrtCreateEvent(result: Out<'_, aclrtEvent>) {
        create(result, EventKind::Plain)
    }

    // All flags other than `ACL_EVENT_SYNC` ask for abilities that every event here has.
    fn aclrtCreateEventWithFlag(result: Out<'_, aclrtEvent>, flag: u32) {
        create(result, if flag & SYNC == 0 { EventKind::Plain } else { EventKind::Sync })
    }

    // Such an event is never reset: a wait is for the latest record, if there is one.
    fn aclrtCreateEventExWithFlag(result: Out<'_, aclrtEvent>, _flag: u32) {
        create(result, EventKind::Extended)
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
        let mut event = find(handle, "event")?;
        let (limit, _counted) = (timeout::of_event_waits(), Some(Arc::clone(&event.waits)));
        let wait = event.awaited().map(|record| EventWait { record, limit, since: None, _counted });
        drop(event);
        stream.push(wait.map(Task::Wait)).map(drop)
    }

    fn aclrtSynchronizeEvent(handle: aclrtEvent) {
        synchronize(handle, None)
    }

    fn aclrtSynchronizeEventWithTimeout(handle: aclrtEvent, milliseconds: i32) {
        synchronize(handle, timeout::deadline(milliseconds)?)
    }

    // It reports a failure too, since a program that polls may never synchronise.
    fn aclrtQueryEventStatus(handle: aclrtEvent, result: Out<'_, aclrtEventRecordedStatus>) {
        let result = result.required("status")?;
        let outcome = outcome(find(handle, "event")?.latest.as_deref());
        result.write(outcome.is_some().into());
        outcome.unwrap_or(Ok(()))
    }

    fn aclrtQueryEventWaitStatus(handle: aclrtEvent, result: Out<'_, aclrtEventWaitStatus>) {
        let result = result.required("status")?;
        let mut event = find(handle, "event")?;
        if event.kind == EventKind::Extended {
            let expect = "one that is not from aclrtCreateEventExWithFlag";
            return Err(report::invalid(RT_FEATURE_NOT_SUPPORT, "event", handle, expect));
        }
        result.write(Arc::get_mut(&mut event.waits).is_none().into());
        Ok(())
    }

    fn aclrtEventElapsedTime(milliseconds: Out<'_, f32>, start: aclrtEvent, end: aclrtEvent) {
        let milliseconds = milliseconds.required("ms")?;
        let (start, end) = (time(start, "startEvent")?, time(end, "endEvent")?);
        milliseconds.write(1000.0 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()));
        Ok(())
    }
}

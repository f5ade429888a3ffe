//! Events: points in a stream that other streams and the host can wait for, and time.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::queue::Task;
use super::stream::{self, Stream};
use super::{RT_PARAM_INVALID, aclrtEvent, aclrtStream, device, exhausted, out, unknown};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::handles::{Handle, Table};

/// `ACL_EVENT_SYNC`: a wait needs a record, even one that is queued after it, until the next reset.
pub(crate) const SYNC: u32 = 1;

/// A slot has a new event for each of its lives, because queued tasks keep the old one.
static EVENTS: Table<Mutex<Arc<Event>>, 0xce> = Table::new();

#[derive(Debug, Default)]
pub(crate) struct Event(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    is_sync: bool,
    /// Records queued, and the number of the latest that has run.
    recorded: u64,
    completed: u64,
    /// When that ran, unless there has been a reset since.
    time: Option<Instant>,
    /// The stream of the last record, and its position there.
    place: Option<(&'static Stream, u64)>,
}

impl Event {
    pub fn complete(&self, number: u64) {
        let mut state = lock(&self.0);
        (state.completed, state.time) = (state.completed.max(number), Some(Instant::now()));
    }

    pub fn reset(&self) {
        lock(&self.0).time = None;
    }

    /// Whether a wait that was queued after `number` records can end.
    pub fn is_signalled(&self, number: u64) -> bool {
        let state = lock(&self.0);
        state.completed >= number && (!state.is_sync || state.time.is_some())
    }
}

fn find(handle: Handle, name: &'static str) -> Outcome<Arc<Event>> {
    Ok(Arc::clone(&lock(EVENTS.get(handle).ok_or_else(|| unknown(name, handle))?)))
}

/// # Safety
///
/// `result` is null or valid for writes.
unsafe fn create(result: *mut aclrtEvent, is_sync: bool) -> Outcome {
    // SAFETY: the caller's promise.
    let result = unsafe { out(result, "event") }?;
    device::current()?;
    let event = Arc::new(Event(Mutex::new(State { is_sync, ..State::default() })));
    result.write(EVENTS.insert(|slot| *lock(slot) = event).ok_or_else(|| exhausted("events"))?);
    Ok(())
}

fn time(handle: Handle, name: &'static str) -> Outcome<Instant> {
    let event = find(handle, name)?;
    let state = lock(&event.0);
    let early =
        || Problem::argument(RT_PARAM_INVALID, name, handle, "an event whose record has run");
    state.time.filter(|_| state.completed == state.recorded).ok_or_else(early)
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

    fn aclrtDestroyEvent(handle: aclrtEvent) {
        EVENTS.remove(handle, |_| ()).ok_or_else(|| unknown("event", handle))
    }

    fn aclrtRecordEvent(handle: aclrtEvent, on: aclrtStream) {
        let (event, stream) = (find(handle, "event")?, stream::or_default(on)?);
        let number = {
            let mut state = lock(&event.0);
            state.recorded += 1;
            state.recorded
        };
        let position = stream.push([Task::Record(Arc::clone(&event), number)])?;
        lock(&event.0).place = Some((stream, position));
        Ok(())
    }

    fn aclrtResetEvent(handle: aclrtEvent, on: aclrtStream) {
        let event = find(handle, "event")?;
        stream::or_default(on)?.push([Task::Reset(event)]).map(drop)
    }

    fn aclrtStreamWaitEvent(on: aclrtStream, handle: aclrtEvent) {
        let (stream, event) = (stream::or_default(on)?, find(handle, "event")?);
        let number = lock(&event.0).recorded;
        stream.push([Task::Wait(event, number)]).map(drop)
    }

    fn aclrtSynchronizeEvent(handle: aclrtEvent) {
        let place = lock(&find(handle, "event")?.0).place;
        place.map_or(Ok(()), |(stream, position)| stream.reach(position))
    }

    fn aclrtEventElapsedTime(milliseconds: *mut f32, start: aclrtEvent, end: aclrtEvent) {
        // SAFETY: see the crate.
        let milliseconds = unsafe { out(milliseconds, "ms") }?;
        let (start, end) = (time(start, "startEvent")?, time(end, "endEvent")?);
        milliseconds.write(1000.0 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()));
        Ok(())
    }
}

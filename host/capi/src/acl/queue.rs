//! The tasks on a stream, and how they advance.
//!
//! Tasks that were queued together form a batch. They start in order and run side by side, and the
//! next batch starts when all have ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Release};

use oxccl::Status;
use oxccl::raw::{Idle, Pause};
use oxccl_cpu::{MAX_PENDING, Work};

use super::event::Event;
use super::memory::Copy;
use crate::boundary::{Outcome, Problem};
use crate::hccl::comm::{Comm, Queued};

#[derive(Debug)]
pub(crate) enum Task {
    Call(Queued),
    Copy(Copy),
    /// Completes the event's record of this number.
    Record(Arc<Event>, u64),
    /// Waits for that.
    Wait(Arc<Event>, u64),
    Reset(Arc<Event>),
}

// SAFETY: its pointers are to buffers that the program has lent until the task ends.
unsafe impl Send for Task {}

#[derive(Debug)]
pub(crate) struct Queue {
    /// Each with whether it is the last of its batch.
    tasks: VecDeque<(Task, bool)>,
    /// How many at the front have started, and whether the last of those ends a batch.
    started: usize,
    is_batch_whole: bool,
    /// The communicators that those run on.
    comms: Vec<&'static Comm>,
    /// Tasks that have ever ended.
    ended: u64,
    failure: Option<Box<Problem>>,
    /// Whether copies are skipped until a failure has been reported, since their data is wrong.
    pub stops_on_failure: bool,
    is_active: Arc<AtomicBool>,
}

impl Queue {
    pub fn new(is_active: Arc<AtomicBool>) -> Self {
        let (tasks, comms) = (VecDeque::with_capacity(8), Vec::with_capacity(1));
        Self {
            tasks,
            started: 0,
            is_batch_whole: false,
            comms,
            ended: 0,
            failure: None,
            stops_on_failure: false,
            is_active,
        }
    }

    pub fn is_full(&self) -> bool {
        self.tasks.len() >= MAX_PENDING
    }

    /// The position after the last task.
    pub fn end(&self) -> u64 {
        self.ended + self.tasks.len() as u64
    }

    pub fn has_reached(&self, position: u64) -> bool {
        self.ended >= position
    }

    pub fn take_failure(&mut self) -> Option<Box<Problem>> {
        let failure = self.failure.take();
        self.publish();
        failure
    }

    /// Adds a batch, starts it if it is the first, and returns the position after it.
    pub fn push(&mut self, batch: impl IntoIterator<Item = Task>) -> u64 {
        let was_empty = self.tasks.is_empty();
        self.tasks.extend(batch.into_iter().map(|task| (task, false)));
        if let Some((task, is_last)) = self.tasks.back_mut() {
            *is_last = true;
            // A copy may be long, and is left to whoever drives next.
            if was_empty && !matches!(task, Task::Copy(_)) {
                self.step();
            }
        }
        self.publish();
        self.end()
    }

    fn publish(&self) {
        self.is_active.store(!self.tasks.is_empty() || self.failure.is_some(), Release);
    }

    /// Starts what it can of the first batch, retires what has ended, and says whether it did
    /// either.
    fn step(&mut self) -> bool {
        let before = (self.started, self.ended);
        while !self.is_batch_whole
            && let Some((task, is_last)) = self.tasks.get_mut(self.started)
        {
            if let Task::Call(call) = task {
                if !self.comms.iter().any(|&comm| std::ptr::eq(comm, call.comm)) {
                    self.comms.push(call.comm);
                }
                if !call.start() {
                    break;
                }
            }
            (self.started, self.is_batch_whole) = (self.started + 1, *is_last);
        }
        while self.started > 0
            && let Some(outcome) = self.finish_first()
        {
            self.failure = self.failure.take().or(outcome.err());
            self.tasks.pop_front();
            (self.started, self.ended) = (self.started - 1, self.ended + 1);
        }
        if self.started == 0 && std::mem::take(&mut self.is_batch_whole) {
            self.comms.clear();
            self.publish();
        }
        (self.started, self.ended) != before
    }

    /// How the first task ended, if it has or can now.
    fn finish_first(&mut self) -> Option<Outcome> {
        match &mut self.tasks.front_mut()?.0 {
            Task::Call(call) => return call.outcome(),
            Task::Copy(_) if self.stops_on_failure && self.failure.is_some() => {}
            // SAFETY: the program keeps both ends valid until the copy has run.
            Task::Copy(copy) => unsafe { copy.run() },
            Task::Record(event, number) => event.complete(*number),
            Task::Wait(event, number) => event.is_signalled(*number).then_some(())?,
            Task::Reset(event) => event.reset(),
        }
        Some(Ok(()))
    }
}

impl Work for Queue {
    fn is_busy(&self) -> bool {
        !self.tasks.is_empty()
    }

    fn drive(&mut self, idle: &mut Idle) -> Pause {
        if let (&[comm], true) = (&self.comms[..], self.is_batch_whole) {
            let pause = comm.drive(idle);
            // Looked at even if nothing advanced: another stream may have finished the call.
            if !self.step() {
                return pause;
            }
        } else if !(self.comms.iter().fold(false, |changed, comm| comm.poll() | changed)
            | self.step())
        {
            // No one bell rings for several communicators, an event, or a call's turn.
            return idle.blind();
        }
        *idle = Idle::default();
        Pause::NONE
    }

    // Tasks run in order, so a new one is no reason to wake.
    fn rouse(&self) {}

    fn abandon(&mut self, error: &std::io::Error) {
        let text = format!(
            "EI0007: no thread could be started, so tasks ran only while waited for: {error}"
        );
        self.failure.get_or_insert(Problem::new(Status::Syscall, text));
    }
}

//! The tasks on a stream, and how they advance.
//!
//! Tasks that were queued together form a batch. They run side by side, and the
//! next batch starts when all have ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Release};

use oxccl::Status;
use oxccl::raw::{Idle, Pause};
use oxccl_cpu::Work;
use oxccl_hccl::ffi::report;
use oxccl_plan::{Error, Result};

use super::callback::Callback;
use super::demand::Demand;
use super::event::{EventWait, Record};
use super::memory::Copy;
use super::strided::StridedCopy;
use crate::comm::{Comm, QueuedCall};
use crate::device::DeviceTask;

/// The most unfinished tasks on one stream. A communicator limits only the calls that have begun.
const MAX_TASKS: usize = 1 << 20;

#[derive(Debug)]
pub(crate) enum Task {
    Call(QueuedCall),
    Copy(Copy),
    StridedCopy(Box<StridedCopy>),
    Record(Arc<Record>),
    Wait(EventWait),
    Callback(Callback),
    Device(Box<dyn DeviceTask>),
}

#[derive(Debug, Default)]
pub(crate) struct TaskQueue {
    /// Each with whether it is the last of its batch.
    tasks: VecDeque<(Task, bool)>,
    /// How many at the front are the running batch, and how many of those cannot start yet.
    batch: usize,
    waiting: usize,
    /// The communicators of the running batch.
    comms: Vec<&'static Comm>,
    /// How many tasks have ever ended, which is the position of the first.
    ended: u64,
    failure: Option<Error>,
    /// Whether copies and callbacks are skipped until a failure has been reported, since their data
    /// is wrong.
    pub stops_on_failure: bool,
    /// Tasks before this position are given up.
    cancelled: u64,
    is_active: Arc<AtomicBool>,
    demand: Arc<Demand>,
    /// Whether every call of the running batch reports the loss of its peer.
    is_batch_watched: bool,
}

impl TaskQueue {
    pub(super) fn new(is_active: Arc<AtomicBool>, demand: Arc<Demand>) -> Self {
        let (tasks, comms) = (VecDeque::with_capacity(8), Vec::with_capacity(1));
        Self { tasks, comms, is_active, demand, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.tasks.len() >= MAX_TASKS
    }

    /// The position after the last task.
    pub fn end(&self) -> u64 {
        self.ended + self.tasks.len() as u64
    }

    pub fn has_reached(&self, position: u64) -> bool {
        self.ended >= position
    }

    /// The failure that the next synchronisation will report.
    pub fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    pub fn has_device_tasks(&self) -> bool {
        self.tasks.iter().any(|(task, _)| matches!(task, Task::Device(_)))
    }

    /// Has every task end with `error`, and wait for nothing. Calls fail their communicators, as
    /// their peers would wait for them in vain.
    pub fn cancel(&mut self, error: Error) {
        for (task, _) in &self.tasks {
            if let Task::Call(call) = task {
                call.abort("a stream was destroyed with its call unfinished");
            }
        }
        self.cancelled = self.end();
        self.failure.get_or_insert(error);
        self.publish();
    }

    pub fn take_failure(&mut self) -> Option<Error> {
        let failure = self.failure.take();
        self.publish();
        failure
    }

    /// Adds a batch, starts it if it is the first, and returns the position after it.
    pub fn push(&mut self, batch: impl IntoIterator<Item = Task>) -> u64 {
        let (was_empty, start) = (self.tasks.is_empty(), self.end());
        for task in batch {
            // Other ranks or streams may wait for this task, and so for the tasks ahead of it.
            if !was_empty && matches!(task, Task::Call(_) | Task::Callback(_) | Task::Device(_)) {
                self.demand.raise(start, !matches!(task, Task::Callback(_)));
            }
            self.tasks.push_back((task, false));
        }
        self.tasks.back_mut().into_iter().for_each(|(_, is_last)| *is_last = true);
        if was_empty {
            self.step();
        }
        self.publish();
        self.end()
    }

    fn publish(&self) {
        self.is_active.store(!self.tasks.is_empty() || self.failure.is_some(), Release);
    }

    /// Starts what it can of the first batch, retires what has ended, and says whether anything
    /// changed.
    fn step(&mut self) -> bool {
        if self.batch == 0 {
            self.batch = self.tasks.iter().position(|task| task.1).map_or(0, |last| last + 1);
            (self.waiting, self.is_batch_watched) = (self.batch, false);
            self.comms.clear();
        }
        let before = (self.waiting, self.ended);
        if self.waiting > 0 {
            self.waiting = 0;
            for (task, _) in self.tasks.iter_mut().take(self.batch) {
                let Task::Call(call) = task else { continue };
                if !self.comms.iter().any(|&comm| std::ptr::eq(comm, call.comm)) {
                    self.comms.push(call.comm);
                }
                self.waiting += usize::from(!call.start());
            }
        }
        if !self.is_batch_watched && self.demand.is_watched(self.ended) {
            self.is_batch_watched = self.waiting == 0;
            for (task, _) in self.tasks.iter().take(self.batch) {
                if let Task::Call(call) = task {
                    call.watch();
                }
            }
        }
        let is_copying =
            matches!(self.tasks.front(), Some((Task::Copy(_) | Task::StridedCopy(_), _)));
        while self.batch > 0
            && let Some(outcome) = self.advance_first()
        {
            self.failure = self.failure.take().or(outcome.err());
            self.tasks.pop_front();
            (self.batch, self.ended) = (self.batch - 1, self.ended + 1);
        }
        self.publish();
        is_copying || (self.waiting, self.ended) != before
    }

    /// Does a little of the first task, and says how it ended if it has.
    fn advance_first(&mut self) -> Option<Result<()>> {
        let is_stopped = self.stops_on_failure && self.failure.is_some();
        let is_awaited = self.demand.is_awaited(self.ended);
        match &mut self.tasks.front_mut()?.0 {
            Task::Call(call) => return call.outcome(is_awaited),
            Task::Record(record) => record.complete(self.failure.clone().map_or(Ok(()), Err)),
            _ if self.ended < self.cancelled => {}
            Task::Wait(wait) => return wait.advance(is_awaited),
            Task::Device(task) => return task.advance(),
            Task::Copy(_) | Task::StridedCopy(_) | Task::Callback(_) if is_stopped => {}
            Task::Copy(copy) => copy.advance().then_some(())?,
            Task::StridedCopy(copy) => copy.advance().then_some(())?,
            Task::Callback(callback) => callback.post(),
        }
        Some(Ok(()))
    }
}

impl Work for TaskQueue {
    fn is_busy(&self) -> bool {
        !self.tasks.is_empty()
    }

    fn drive(&mut self, idle: &mut Idle) -> Pause {
        if let (&[comm], true) = (&self.comms[..], self.batch > 0 && self.waiting == 0) {
            let pause = comm.drive(idle);
            // Step even if the engine did not advance: another stream may have finished the call.
            if !self.step() {
                return pause;
            }
        } else if !(self.step()
            || self.comms.iter().fold(false, |changed, comm| comm.poll() | changed))
        {
            // No single doorbell covers several communicators, an event or a call's turn, so poll.
            return idle.blind();
        }
        *idle = Idle::default();
        Pause::NONE
    }

    // Tasks run in order, so a new task cannot unblock the thread that waits for an earlier one.
    fn wake(&self) {}

    fn abandon(&mut self, error: &std::io::Error) {
        let text = format!(
            "EI0007: no thread could be started, so tasks ran only while waited for: {error}"
        );
        self.failure.get_or_insert(report::error(Status::Syscall, text));
    }
}

//! Lets straight-line code stop at any task and resume there.
//!
//! The code is simply run again, and the tasks that the fabric has already taken are passed over.

use core::task::Poll;

use oxccl_shared::{Rank, Status};

use crate::fabric::{Fabric, Lane, Move, Notify, Payload, Progress, Signal, Signing};

/// Why code stopped before its end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Halt {
    Pending,
    Failed(Status),
}

impl From<Status> for Halt {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

pub(crate) type Flow = Result<(), Halt>;

/// A fabric, wrapped so that code which is run again passes over the tasks already taken.
pub(crate) struct Tasks<'a, F> {
    fabric: &'a mut F,
    /// Tasks so far on this run.
    given: u32,
    /// Tasks that the fabric took on earlier runs.
    taken: u32,
    /// The task at which to stop as pending, even if the fabric would take it.
    end: u32,
}

/// Runs `code`, which gives the same tasks every time, from task `at`. `at` is 0 at first, and
/// again once the code has finished.
#[inline]
pub(crate) fn resume<F: Fabric>(
    fabric: &mut F,
    at: &mut u32,
    code: impl FnOnce(&mut Tasks<'_, F>) -> Flow,
) -> Progress {
    resume_until(fabric, at, u32::MAX, code)
}

/// As [`resume`], but stops as pending at task `end`.
#[inline]
pub(crate) fn resume_until<F: Fabric>(
    fabric: &mut F,
    at: &mut u32,
    end: u32,
    code: impl FnOnce(&mut Tasks<'_, F>) -> Flow,
) -> Progress {
    let mut tasks = Tasks { fabric, given: 0, taken: core::mem::take(at), end };
    match code(&mut tasks) {
        Ok(()) => Poll::Ready(Ok(())),
        Err(Halt::Failed(status)) => Poll::Ready(Err(status)),
        Err(Halt::Pending) => {
            *at = tasks.given;
            Poll::Pending
        }
    }
}

impl<F: Fabric> Tasks<'_, F> {
    #[inline]
    fn give(&mut self, task: impl FnOnce(&mut F) -> Progress) -> Flow {
        if self.given >= self.taken && (self.given == self.end || task(self.fabric)?.is_pending()) {
            return Err(Halt::Pending);
        }
        self.given = self.given.saturating_add(1);
        Ok(())
    }

    #[inline]
    pub fn transfer(&mut self, lane: Lane, task: &Move<'_>) -> Flow {
        self.give(|fabric| fabric.transfer(lane, task))
    }

    #[inline]
    pub fn pack(&mut self, lane: Lane, task: &Move<'_>, reader: Rank) -> Flow {
        self.give(|fabric| fabric.pack(lane, task, reader))
    }

    #[inline]
    pub fn record(&mut self, lane: Lane, signal: Signal, payload: Payload) -> Flow {
        self.give(|fabric| fabric.record(lane, signal, payload))
    }

    #[inline]
    pub fn wait(&mut self, lane: Lane, signal: Signal) -> Flow {
        self.give(|fabric| fabric.wait(lane, signal))
    }

    #[inline]
    pub fn sign(&mut self, lane: Lane, task: Signing) -> Flow {
        self.give(|fabric| fabric.sign(lane, task))
    }

    /// Records `notify` for rank `to`, and waits for the same notify from rank `from`.
    pub fn pass(
        &mut self,
        lane: Lane,
        notify: Notify,
        from: Option<Rank>,
        to: Option<Rank>,
    ) -> Flow {
        let signal = |peer| Signal::Channel { peer, rail: 0, notify, count: 0 };
        to.map_or(Ok(()), |to| self.record(lane, signal(to), Payload::None))?;
        from.map_or(Ok(()), |from| self.wait(lane, signal(from)))
    }

    /// A barrier with two neighbours: "ready" travels backwards, then "done" forwards.
    pub fn barrier(&mut self, lane: Lane, previous: Option<Rank>, next: Option<Rank>) -> Flow {
        self.pass(lane, Notify::Ack, next, previous)?;
        self.pass(lane, Notify::Data, previous, next)
    }

    /// Starts lanes 1 to `lanes - 1` after the main one's earlier tasks.
    #[inline]
    pub fn fork(&mut self, lanes: u32) -> Flow {
        if lanes > 1 {
            self.give(|fabric| fabric.mark(0))?;
        }
        (1..lanes).try_for_each(|side| {
            let start = Signal::Lane { owner: side, index: 0 };
            self.record(0, start, Payload::None)?;
            self.wait(side, start)
        })
    }

    /// Holds the main lane until lanes 1 to `lanes - 1` have finished.
    #[inline]
    pub fn join(&mut self, lanes: u32) -> Flow {
        for side in 1..lanes {
            let end = Signal::Lane { owner: 0, index: side - 1 };
            self.record(side, end, Payload::None)?;
            self.wait(0, end)?;
        }
        if lanes > 1 { self.give(|fabric| fabric.mark(0)) } else { Ok(()) }
    }
}

//! A caller's wait. The engine is told of it, since a send or receive times out only in a wait.

use std::time::{Duration, Instant};

use super::shared::State;
use super::{Patience, Ticket, Waiter};

/// Says whether a time has passed since it was first asked. Most waits end before that.
pub(super) struct Stopwatch(Duration, Option<Instant>);

impl Stopwatch {
    pub fn new(patience: Duration) -> Self {
        Self(patience, None)
    }

    pub fn is_late(&mut self) -> bool {
        match self.0 {
            Duration::ZERO => true,
            Duration::MAX => false,
            patience => self.1.get_or_insert_with(Instant::now).elapsed() >= patience,
        }
    }
}

pub(super) struct Wait {
    /// `None` for a wait for all calls.
    pub ticket: Option<Ticket>,
    timer: Stopwatch,
    waiter: Option<Waiter>,
}

impl Wait {
    /// With a `patience` of [`Duration::MAX`], only the call's end or its timeout ends it.
    pub fn new(ticket: Option<Ticket>, patience: Duration) -> Self {
        Self { ticket, timer: Stopwatch::new(patience), waiter: None }
    }

    /// Begins the wait if it has not begun, and ends it if it `is_done` or its patience has run out.
    /// Says whether it is over.
    #[inline(always)]
    pub fn step(&mut self, state: &mut State, is_done: bool) -> bool {
        if is_done && self.waiter.is_none() {
            return true;
        }
        let unlimited = state.unlimited();
        let Ok(engine) = state.engine() else { return true };
        if !is_done && self.waiter.is_none() {
            let patience = match self.timer.0 {
                Duration::MAX => unlimited,
                limit => Patience::Limited(limit),
            };
            self.waiter = Some(engine.begin_wait(self.ticket, patience));
        }
        let is_over = is_done || self.timer.is_late();
        self.waiter.take_if(|_| is_over).into_iter().for_each(|waiter| engine.end_wait(waiter));
        is_over
    }
}

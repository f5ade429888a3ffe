//! A caller's wait. The engine is told of it, since a send or receive times out only in a wait.

use std::time::{Duration, Instant};

use oxccl_cpu::{Patience, Ticket, Waiter};

use super::Shared;
use super::calls::Calls;
use crate::Error;

/// Says whether a time has passed since it was first asked. Most waits end before that.
pub(super) struct Timer(Duration, Option<Instant>);

impl Timer {
    pub fn new(patience: Duration) -> Self {
        Self(patience, None)
    }

    pub fn is_late(&mut self) -> bool {
        self.0.is_zero() || self.1.get_or_insert_with(Instant::now).elapsed() >= self.0
    }
}

pub(super) struct Wait {
    /// `None` for a wait for all calls.
    ticket: Option<Ticket>,
    timer: Timer,
    waiter: Option<Waiter>,
}

impl Wait {
    /// With a `patience` of [`Duration::MAX`], only the call's end or its timeout ends it.
    pub fn new(ticket: Option<Ticket>, patience: Duration) -> Self {
        Self { ticket, timer: Timer::new(patience), waiter: None }
    }

    /// Begins the wait if it has not begun, and ends it if it `is_done` or its patience has run out.
    /// Says whether it is over.
    pub fn step(&mut self, calls: &mut Calls, is_done: bool) -> bool {
        let Some(engine) = calls.engine() else { return true };
        if !is_done && self.waiter.is_none() {
            let patience = match self.timer.0 {
                Duration::MAX => Patience::Unlimited,
                limit => Patience::Limited(limit),
            };
            self.waiter = Some(engine.begin_wait(self.ticket, patience));
        }
        let is_over = is_done || self.timer.is_late();
        self.waiter.take_if(|_| is_over).into_iter().for_each(|waiter| engine.end_wait(waiter));
        is_over
    }
}

impl Shared {
    /// Drives the calls until `wait` is over, and runs `check` after each `slice` of time.
    pub fn wait_in_slices<E: From<Error>>(
        &self,
        mut wait: Wait,
        slice: Duration,
        mut is_done: impl FnMut(&mut Calls) -> bool,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            let mut timer = Timer::new(slice);
            let is_over = self.until(|calls| {
                let is_done = is_done(calls);
                let is_over = wait.step(calls, is_done);
                (is_over || timer.is_late()).then_some(is_over)
            })?;
            if is_over {
                return Ok(());
            }
            if let Err(error) = check() {
                self.visit(|calls| wait.step(calls, true))?;
                return Err(error);
            }
        }
    }
}

//! Who drives the engine. A blocking call runs on its caller's thread, with no lock. While a
//! [`Stream`] is open, a [`Driver`] has the engine.

#![allow(unsafe_code)]

use std::io;
use std::time::{Duration, Instant};

use oxccl_shared::Block;

use crate::os::Generation;
use crate::queue::Engine;
use crate::{
    CheckedCall, Driver, Error, ErrorKind, Idle, Interest, Membership, Patience, Pause, Planner,
    Ticket, Work,
};

/// How a rank waits.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long its calls may go without progress.
    pub timeout: Duration,
    /// Whether ranks outnumber cores.
    pub is_crowded: bool,
}

/// The engine, while this is where it is.
#[derive(Debug)]
struct Seat(Option<Box<Engine>>);

impl Work for Seat {
    fn is_busy(&self) -> bool {
        self.0.as_ref().is_some_and(|engine| engine.is_busy())
    }

    fn drive(&mut self, idle: &mut Idle) -> Pause {
        self.0.as_mut().map_or(Pause::NONE, |engine| engine.drive(idle))
    }

    fn rouse(&self) {
        self.0.iter().for_each(|engine| engine.rouse());
    }

    fn abandon(&mut self, error: &io::Error) {
        if let Some(engine) = &mut self.0 {
            engine.abandon(ErrorKind::System, &format!("no thread could be started: {error}"));
        }
    }
}

/// One rank of one communicator.
#[derive(Debug)]
pub struct Runtime {
    /// Before the engine, so that its thread has stopped when the rank leaves.
    driver: Driver<Seat>,
    seat: Seat,
    generation: Generation,
}

impl Runtime {
    /// Starts the runtime of a rank that has joined.
    pub fn new(membership: Membership, planner: Box<dyn Planner>, settings: Settings) -> Self {
        let generation = membership.generation;
        let engine = Engine::new(membership, planner, settings.timeout, settings.is_crowded);
        Self { driver: Driver::new(Seat(None)), seat: Seat(Some(Box::new(engine))), generation }
    }

    /// The engine, for a caller that drives it itself.
    #[inline(always)]
    pub fn engine(&mut self) -> Result<&mut Engine, Error> {
        self.seat
            .0
            .as_deref_mut()
            .filter(|_| self.generation.is_current())
            .ok_or_else(Error::forked)
    }

    /// Whether the [engine](Self::engine) has calls that are unfinished and may yet finish.
    pub fn is_busy(&self) -> bool {
        self.seat.is_busy()
    }

    /// Ends the pause of any thread that drives the [engine](Self::engine) itself.
    pub fn rouse(&self) {
        self.seat.rouse();
    }

    /// Runs `call` to its end. Nothing touches its buffers once this has returned.
    ///
    /// # Safety
    ///
    /// The call and its `blocks` have been validated: the buffers are as long as they say, and
    /// overlap only as the operation allows. Nothing else writes them, or reads the output.
    #[inline(always)]
    pub unsafe fn run(&mut self, call: &CheckedCall, blocks: &[Block]) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.engine()?.run(call, blocks) }
    }

    /// Opens a stream, on which calls are queued.
    pub fn stream(&mut self) -> Stream<'_> {
        // In a child this fails, and so does each call on the stream.
        let _ = self.driver.visit(|seat| std::mem::swap(seat, &mut self.seat));
        Stream { runtime: self }
    }
}

/// Queues calls on a [`Runtime`]. Collectives run in order; messages run beside them. Dropping it
/// gives up the calls that are unfinished, which fails the communicator.
#[derive(Debug)]
pub struct Stream<'a> {
    runtime: &'a mut Runtime,
}

impl Stream<'_> {
    /// Drives the engine until `outcome` gives one.
    fn until<T>(
        &self,
        mut outcome: impl FnMut(&mut Engine) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        self.runtime.driver.wait(|seat| {
            seat.0.as_deref_mut().map_or_else(|| Some(Err(Error::forked())), &mut outcome)
        })?
    }

    /// As [`until`](Self::until), for a caller that waits for the call of `ticket`, or for all.
    fn wait_until<T>(
        &self,
        ticket: Option<Ticket>,
        mut outcome: impl FnMut(&mut Engine) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut waiter = None;
        self.until(|engine| {
            let outcome = outcome(engine);
            match (&outcome, waiter) {
                (None, None) => waiter = Some(engine.begin_wait(ticket, Patience::Exclusive)),
                (Some(_), Some(waiter)) => engine.end_wait(waiter),
                _ => {}
            }
            outcome
        })
    }

    /// As [`Engine::start`], but first waits while [`MAX_PENDING`](crate::MAX_PENDING) calls are
    /// unfinished.
    ///
    /// # Safety
    ///
    /// As [`Runtime::run`], until the call has ended or the stream is dropped.
    pub unsafe fn submit(
        &self,
        call: &CheckedCall,
        blocks: &[Block],
    ) -> Result<Option<Ticket>, Error> {
        self.wait_until(None, |engine| {
            // SAFETY: the caller's promise.
            (!engine.is_full()).then(|| unsafe { engine.start(call, blocks, false) })
        })
    }

    /// Does a bounded amount of work, and says whether the call of `ticket` has finished.
    pub fn test(&self, ticket: Ticket) -> Result<bool, Error> {
        self.until(|engine| {
            if engine.outcome(ticket).is_none() {
                engine.note_interest(ticket, Interest::Poll);
                engine.inspect();
            }
            Some(engine.outcome(ticket).transpose().map(|ended| ended.is_some()))
        })
    }

    /// Works until the call of `ticket` has ended.
    pub fn wait(&self, ticket: Ticket) -> Result<(), Error> {
        self.wait_until(Some(ticket), |engine| engine.outcome(ticket))
    }

    /// As [`Engine::set_call_timeout`].
    pub fn set_timeout(&self, ticket: Ticket, timeout: Duration) {
        let _ = self.until(|engine| {
            engine.set_call_timeout(ticket, timeout);
            Some(Ok(()))
        });
    }

    /// As [`Engine::cancel`].
    pub fn cancel(&self, ticket: Ticket) -> bool {
        self.until(|engine| Some(Ok(engine.cancel(ticket)))).unwrap_or(false)
    }

    /// For a caller that will queue no more of what it had planned: withdraws the receives that
    /// have not begun, and gives the other calls `grace` to end before it gives them up.
    pub fn wind_down(&self, grace: Duration) -> Result<(), Error> {
        let start = Instant::now();
        self.until(|engine| {
            engine.cancel_receives();
            Some(Ok(()))
        })?;
        self.wait_until(None, |engine| {
            if start.elapsed() > grace {
                engine.abandon(ErrorKind::PeerLost, "their queue ended in an error");
            }
            engine.outcome_of_all()
        })
    }

    /// Works until every call has ended.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.wait_until(None, |engine| engine.outcome_of_all())
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let Runtime { driver, seat: home, .. } = self.runtime;
        let _ = driver.visit(|seat| {
            if let Some(engine) = &mut seat.0 {
                engine.abandon(ErrorKind::PeerLost, "their queue was dropped");
            }
            // The thread may be asleep on this engine's doorbell, which it could not be woken by later.
            seat.rouse();
            std::mem::swap(seat, home);
        });
    }
}

//! Who drives the engine. Whoever waits does the work: a blocking call runs on its caller's thread,
//! with no lock, and a queued call is finished by whoever waits for it, or else in the background.

#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use oxccl_shared::Block;

use crate::background::{Background, Shared};
use crate::engine::Engine;
use crate::os::Generation;
use crate::{Call, Fault, FaultKind, Membership, Planner, Ticket};

/// How a rank waits.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long its calls may go without progress.
    pub timeout: Duration,
    /// Whether ranks outnumber cores.
    pub is_crowded: bool,
}

/// One rank of one communicator.
#[derive(Debug)]
pub struct Runtime {
    /// Before the engine, so that its thread has stopped when the rank leaves.
    background: OnceCell<Background>,
    /// With `shared` while a stream is open.
    engine: Option<Box<Engine>>,
    shared: Arc<Shared>,
    generation: Generation,
}

#[cold]
fn forked() -> Box<Fault> {
    let message = "this process is a fork of the one that owns the communicator; create a new one";
    Fault::new(FaultKind::Forked, None, message.into())
}

impl Runtime {
    /// Starts the runtime of a rank that has joined.
    pub fn new(membership: Membership, planner: Box<dyn Planner>, settings: Settings) -> Self {
        let (generation, shared) = (membership.generation, Arc::new(Shared::new(&membership)));
        let engine = Engine::new(membership, planner, settings.timeout, settings.is_crowded);
        Self { background: OnceCell::new(), engine: Some(Box::new(engine)), shared, generation }
    }

    /// Changes [`Settings::timeout`].
    pub fn set_timeout(&mut self, timeout: Duration) {
        if let Some(engine) = &mut self.engine {
            engine.set_timeout(timeout);
        }
    }

    /// Runs `call` to its end. Nothing touches its buffers once this has returned.
    ///
    /// # Safety
    ///
    /// The call and its `blocks` have been validated: the buffers are as long as they say, and
    /// overlap only as the operation allows. Nothing else writes them, or reads the output.
    #[inline(always)]
    pub unsafe fn run(&mut self, call: &Call, blocks: &[Block]) -> Result<(), Box<Fault>> {
        match &mut self.engine {
            // SAFETY: the caller's promise. A stream leaves no call unfinished.
            Some(engine) if self.generation.is_current() => unsafe { engine.run(call, blocks) },
            _ => Err(forked()),
        }
    }

    /// Opens a stream, on which calls are queued.
    pub fn stream(&mut self) -> Stream<'_> {
        if self.generation.is_current()
            && let Some(engine) = self.engine.take()
        {
            self.shared.visit().engine = Some(engine);
        }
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
    fn with<T>(
        &self,
        action: impl FnOnce(&mut Engine) -> Result<T, Box<Fault>>,
    ) -> Result<T, Box<Fault>> {
        // In a child the lock may be held by a thread that is not there.
        if !self.runtime.generation.is_current() {
            return Err(forked());
        }
        let mut state = self.runtime.shared.visit();
        let result = action(state.engine.as_mut().ok_or_else(forked)?);
        self.runtime.shared.leave(state, &self.runtime.background);
        result
    }

    /// Queues `call`, and does a bounded amount of work. It blocks only while
    /// [`MAX_PENDING`](crate::MAX_PENDING) calls are unfinished.
    ///
    /// # Safety
    ///
    /// As [`Runtime::run`], until the call has ended or the stream is dropped.
    pub unsafe fn submit(&self, call: &Call, blocks: &[Block]) -> Result<Ticket, Box<Fault>> {
        self.with(|engine| {
            engine.drive_while(Engine::is_full);
            // SAFETY: the caller's promise.
            unsafe { engine.submit(call, blocks) }
        })
    }

    /// Does a bounded amount of work, and says whether the call of `ticket` has finished.
    pub fn test(&self, ticket: Ticket) -> Result<bool, Box<Fault>> {
        self.with(|engine| {
            if engine.outcome(ticket).is_none() {
                engine.inspect();
            }
            Ok(engine.outcome(ticket).transpose()?.is_some())
        })
    }

    /// Works until the call of `ticket` has ended.
    pub fn wait(&self, ticket: Ticket) -> Result<(), Box<Fault>> {
        self.with(|engine| engine.wait(ticket))
    }

    /// Works until every call has ended.
    pub fn synchronize(&self) -> Result<(), Box<Fault>> {
        self.with(Engine::wait_all)
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        if self.runtime.generation.is_current()
            && let Some(mut engine) = self.runtime.shared.visit().engine.take()
        {
            engine.abandon(FaultKind::PeerLost, "their queue was dropped");
            self.runtime.engine = Some(engine);
        }
    }
}

//! What the threads that use an owned queue share: its communicator, and its callbacks.

use std::io;
use std::sync::Arc;

use oxccl_cpu::{Completion, Engine, Work};

use super::callbacks::Callbacks;
use super::request::Slot;
use crate::raw::{Call, Idle, Pause, Submission, Ticket};
use crate::{Communicator, Error, ErrorKind, Operation, Result};

#[derive(Debug)]
pub(super) struct Calls {
    /// Once it is closed, the error of later calls.
    communicator: Result<Communicator>,
    /// Kept until a visitor can drop them without holding the lock.
    ended: Vec<Arc<dyn Completion>>,
    pub callbacks: Callbacks,
}

impl Calls {
    pub fn new(communicator: Communicator) -> Self {
        Self { communicator: Ok(communicator), ended: Vec::new(), callbacks: Callbacks::default() }
    }

    pub fn communicator(&mut self) -> Result<&mut Communicator> {
        self.communicator.as_mut().map_err(|error| error.clone())
    }

    /// `None` once the queue is closed.
    pub fn engine(&mut self) -> Option<&mut Engine> {
        self.communicator.as_mut().ok()?.runtime.engine().ok()
    }

    pub fn is_closed(&self) -> bool {
        self.communicator.is_err()
    }

    pub fn is_full(&mut self) -> bool {
        self.engine().is_some_and(|engine| engine.is_full())
    }

    pub fn take_ended(&mut self) -> Vec<Arc<dyn Completion>> {
        std::mem::take(&mut self.ended)
    }

    /// # Safety
    ///
    /// As [`Communicator::call`], for as long as `slot` holds its buffers.
    pub unsafe fn start<B: Send + 'static>(
        &mut self,
        submission: &Submission<'_>,
        slot: &Arc<Slot<B>>,
    ) -> Result<Option<Ticket>> {
        let Communicator { runtime, validator, identity, .. } = self.communicator()?;
        let (call, any_source) = match *submission {
            Submission::Call(call) => (call, None),
            Submission::ReceiveAny(call) => {
                let (operation, root) = (Operation::Receive, validator.rank);
                (Call { operation, root, ..call }, Some(slot.source()))
            }
        };
        let (checked, blocks) =
            validator.check(&call).map_err(|error| identity.refused(call.operation, error))?;
        // SAFETY: the call has been validated, and the engine keeps the slot until it has ended.
        let started = runtime
            .engine()
            .and_then(|engine| unsafe { engine.submit(&checked, blocks, any_source, slot.clone()) })
            .map_err(|fault| identity.failed(&fault));
        // Starting one call advances the others too.
        self.reap();
        started
    }

    /// Runs `action` on the engine, unless the queue is closed, and collects the calls that it ends.
    pub fn with_engine<T>(&mut self, action: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        let result = self.engine().map(action);
        self.reap();
        result
    }

    /// Collects the calls that have ended, and says whether there were any.
    pub fn reap(&mut self) -> bool {
        let engine = self.communicator.as_mut().ok().and_then(|world| world.runtime.engine().ok());
        let before = self.ended.len();
        for (ticket, completion) in engine.into_iter().flat_map(Engine::completed) {
            self.callbacks.make_due(ticket);
            self.ended.push(completion);
        }
        let has_reaped = self.ended.len() > before;
        if has_reaped {
            // Another thread may have gone to sleep waiting for one of them.
            self.rouse();
        }
        has_reaped
    }

    /// Leaves the communicator, and fails the unfinished calls because of `reason`.
    pub fn close(&mut self, kind: ErrorKind, reason: &str) {
        self.reap();
        let unfinished = self.engine().map(Engine::detach_all).unwrap_or_default();
        let Ok(communicator) = &self.communicator else { return };
        let message = format!("the communicator is closed: {reason}");
        let fault = Error::new(kind, communicator.rank() as u32, message);
        let error = communicator.identity.introduce(fault.clone());
        self.rouse();
        // First, so that no peer takes a buffer for data once its owner has it back.
        self.communicator = Err(error);
        for (ticket, completion) in unfinished {
            completion.complete(Err(&fault));
            self.callbacks.make_due(ticket);
            self.ended.push(completion);
        }
        self.callbacks.wake_all();
    }
}

impl Work for Calls {
    fn is_busy(&self) -> bool {
        self.communicator.as_ref().is_ok_and(|communicator| communicator.runtime.is_busy())
    }

    fn drive(&mut self, idle: &mut Idle) -> Pause {
        let pause = self.engine().map_or(Pause::NONE, |engine| engine.drive(idle));
        if self.reap() { Pause::NONE } else { pause }
    }

    fn rouse(&self) {
        self.communicator.iter().for_each(|communicator| communicator.runtime.rouse());
    }

    fn abandon(&mut self, error: &io::Error) {
        self.close(ErrorKind::System, &format!("no thread could be started: {error}"));
    }
}

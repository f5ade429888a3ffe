//! The unfinished calls of an owned queue, and the communicator that they run on.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use oxccl_cpu::{ErrorKind, Fault, Work};

use super::callbacks::Runner;
use super::request::{Job, Slot};
use crate::raw::{Idle, Pause, Submission, Ticket};
use crate::{Communicator, Operation, Result};

#[derive(Debug)]
pub(super) struct Calls {
    /// Or what later calls fail with. First, so that it is dropped before the buffers that it uses.
    communicator: Result<Communicator>,
    /// In the order in which they end.
    collectives: VecDeque<(Ticket, Arc<dyn Job>)>,
    messages: Vec<(Ticket, Arc<dyn Job>)>,
    /// Kept until a visitor can drop them without holding the lock.
    ended: Vec<Arc<dyn Job>>,
    pub runners: Vec<Runner>,
}

impl Calls {
    pub fn new(communicator: Communicator) -> Self {
        Self {
            communicator: Ok(communicator),
            collectives: VecDeque::new(),
            messages: Vec::new(),
            ended: Vec::new(),
            runners: Vec::new(),
        }
    }

    pub fn communicator(&mut self) -> Result<&mut Communicator> {
        self.communicator.as_mut().map_err(|error| error.clone())
    }

    pub fn is_closed(&self) -> bool {
        self.communicator.is_err()
    }

    pub fn is_idle(&self) -> bool {
        self.collectives.is_empty() && self.messages.is_empty()
    }

    pub fn has_collectives(&self) -> bool {
        !self.collectives.is_empty()
    }

    pub fn take_ended(&mut self) -> Vec<Arc<dyn Job>> {
        std::mem::take(&mut self.ended)
    }

    /// # Safety
    ///
    /// As [`Communicator::call`], for as long as `slot` holds its buffers.
    pub unsafe fn start<B: Send + 'static>(
        &mut self,
        submission: &Submission<'_>,
        slot: &Arc<Slot<B>>,
    ) -> Result<()> {
        let communicator = self.communicator()?;
        // SAFETY: the caller's promise, and the slot is kept below until the call has ended.
        let (ticket, operation) = unsafe {
            match submission {
                Submission::Call(call) => (communicator.start(call, false)?, call.operation),
                Submission::ReceiveAny(call) => {
                    (communicator.start_from_any(call, slot.source())?, Operation::Receive)
                }
            }
        };
        match (ticket, operation) {
            (Some(ticket), Operation::Send | Operation::Receive) => {
                self.messages.push((ticket, slot.clone()));
            }
            (Some(ticket), _) => self.collectives.push_back((ticket, slot.clone())),
            (None, _) => slot.end(Ok(())),
        }
        // Starting one call advances the others too.
        self.reap();
        Ok(())
    }

    /// Makes one bounded attempt at progress.
    pub fn poll(&mut self) {
        if let Ok(communicator) = &mut self.communicator {
            communicator.poll();
        }
        self.reap();
    }

    /// Tells the calls that have ended so.
    pub fn reap(&mut self) {
        let before = self.ended.len();
        let mut settle = |(ticket, job): &mut (Ticket, Arc<dyn Job>)| {
            let outcome = match &mut self.communicator {
                Ok(communicator) => communicator.outcome(*ticket),
                Err(error) => Some(Err(error.clone())),
            };
            outcome.map(|outcome| job.end(outcome)).is_some()
        };
        while let Some((_, job)) = self.collectives.pop_front_if(&mut settle) {
            self.ended.push(job);
        }
        self.ended.extend(self.messages.extract_if(.., settle).map(|(_, job)| job));
        if self.ended.len() > before {
            // Another thread may have gone to sleep waiting for one of them.
            self.rouse();
        }
    }

    pub fn close(&mut self, kind: ErrorKind, reason: &str) {
        let Ok(communicator) = &self.communicator else { return };
        let (rank, message) =
            (communicator.rank() as u32, format!("the communicator is closed: {reason}"));
        let error = communicator.identity.failed(&Fault { kind, rank: Some(rank), message });
        self.rouse();
        self.communicator = Err(error);
        self.reap();
        self.runners.iter().for_each(Runner::wake);
    }
}

impl Work for Calls {
    fn is_busy(&self) -> bool {
        !self.is_idle()
    }

    fn drive(&mut self, idle: &mut Idle) -> Pause {
        let pause = self.communicator.as_mut().map_or(Pause::NONE, |world| world.drive(idle));
        let before = self.ended.len();
        self.reap();
        if self.ended.len() > before { Pause::NONE } else { pause }
    }

    fn rouse(&self) {
        self.communicator.iter().for_each(|communicator| communicator.runtime.rouse());
    }

    fn abandon(&mut self, error: &io::Error) {
        self.close(ErrorKind::System, &format!("no thread could be started: {error}"));
    }
}

//! The unfinished calls: their tickets, and who is told when each ends.

use std::fmt::Debug;
use std::num::NonZeroU64;
use std::sync::Arc;

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::Fault;

/// Names a queued call. It is one word, so that a call's result returns in registers.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Ticket(NonZeroU64);

impl Ticket {
    fn new(key: DefaultKey) -> Self {
        // A live key's version is odd, so the word is never 0.
        Self(NonZeroU64::new(key.data().as_ffi()).unwrap_or(NonZeroU64::MAX))
    }

    fn key(self) -> DefaultKey {
        KeyData::from_ffi(self.0.get()).into()
    }
}

/// The work that goes with a queued call. It runs on whichever thread drives the engine.
pub trait Completion: Debug + Send + Sync {
    /// Runs just before the call first reads its input. For a collective, every earlier one has
    /// completed by then.
    fn prepare(&self);

    /// Runs once, when the engine touches the call's buffers no more.
    fn complete(&self, outcome: Result<(), &Fault>);
}

/// A call that has a [`Completion`].
pub type Request = (Ticket, Arc<dyn Completion>);

#[derive(Debug)]
pub(super) struct Pending {
    calls: SlotMap<DefaultKey, Option<Arc<dyn Completion>>>,
    /// In the order in which they ended. Their owner drops them, since they may own buffers whose
    /// destructors must not run under its lock.
    pub completed: Vec<Request>,
}

impl Pending {
    pub fn new() -> Self {
        Self { calls: SlotMap::with_capacity(16), completed: Vec::new() }
    }

    pub fn issue(&mut self) -> Ticket {
        Ticket::new(self.calls.insert(None))
    }

    /// Gives the unfinished call of `ticket` its completion.
    pub fn attach(&mut self, ticket: Ticket, completion: Arc<dyn Completion>) {
        self.calls[ticket.key()] = Some(completion);
    }

    /// The call of `ticket` is about to begin.
    pub fn prepare(&self, ticket: Ticket) {
        if let Some(Some(completion)) = self.calls.get(ticket.key()) {
            completion.prepare();
        }
    }

    /// The call of `ticket` has succeeded.
    pub fn remove(&mut self, ticket: Ticket) {
        if let Some(Some(completion)) = self.calls.remove(ticket.key()) {
            completion.complete(Ok(()));
            self.completed.push((ticket, completion));
        }
    }

    /// Completes every unfinished call with `fault`. Their tickets stay, which marks them as failed.
    pub fn fail_all(&mut self, fault: &Fault) {
        for (ticket, completion) in self.detach_all() {
            completion.complete(Err(fault));
            self.completed.push((ticket, completion));
        }
    }

    /// Takes the completions of the unfinished calls.
    pub fn detach_all(&mut self) -> Vec<Request> {
        let calls = self.calls.iter_mut();
        calls.filter_map(|(key, completion)| Some((Ticket::new(key), completion.take()?))).collect()
    }

    pub fn contains(&self, ticket: Ticket) -> bool {
        self.calls.contains_key(ticket.key())
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }
}

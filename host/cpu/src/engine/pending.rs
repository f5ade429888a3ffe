//! The tickets of unfinished calls.

use std::num::NonZeroU64;

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

/// Names a queued call. It is one word, so that a call's result returns in registers.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Ticket(NonZeroU64);

impl Ticket {
    fn key(self) -> DefaultKey {
        KeyData::from_ffi(self.0.get()).into()
    }
}

#[derive(Debug)]
pub(super) struct Pending(SlotMap<DefaultKey, ()>);

impl Pending {
    pub fn new() -> Self {
        Self(SlotMap::with_capacity(16))
    }

    pub fn issue(&mut self) -> Ticket {
        // A live key's version is odd, so the word is never 0.
        Ticket(NonZeroU64::new(self.0.insert(()).data().as_ffi()).unwrap_or(NonZeroU64::MAX))
    }

    pub fn remove(&mut self, ticket: Ticket) {
        self.0.remove(ticket.key());
    }

    pub fn contains(&self, ticket: Ticket) -> bool {
        self.0.contains_key(ticket.key())
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

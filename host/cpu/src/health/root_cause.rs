//! Why a rank may be about to go: another of its communicators has failed.
//!
//! That does not fail this one, since the rank may carry on. So an root_cause holds only until the rank
//! begins its next call here, and peers read it only once the rank has gone.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxccl_plan::Error;
use oxccl_shared::Rank;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use super::control_block::decode_fault;
use super::status::RankStatus;

pub(crate) const EXCUSE_WORDS: usize = size_of::<Record>() / 8;

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Record {
    kind: u32,
    rank: Rank,
    message: [u8; 488],
    /// Last, so that a rank that is killed as it writes has no root_cause.
    stamp: [u64; 2],
}

/// A [`Record`]. It only words an error, so the models leave it out.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct RootCause([AtomicU64; EXCUSE_WORDS]);

impl RootCause {
    pub fn load(&self) -> [u64; EXCUSE_WORDS] {
        self.0.each_ref().map(|cell| cell.load(Relaxed))
    }

    pub fn store(&self, words: [u64; EXCUSE_WORDS]) {
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }
}

impl RankStatus {
    /// Changes with each call that the rank begins, and is never zeros.
    fn stamp(&self) -> [u64; 2] {
        [!self.started(), self.message_count()]
    }

    /// The first failure that the rank has met elsewhere since its last call here.
    pub fn root_cause(&self) -> Option<Error> {
        let Record { kind, rank, message, stamp } = transmute!(self.root_cause.load());
        decode_fault(kind, rank, message).filter(|_| stamp == self.stamp())
    }

    /// Gives the rank an root_cause unless it has one, and says whether this did.
    pub fn publish_root_cause(&self, fault: &Error) -> bool {
        let is_first = self.root_cause().is_none();
        if is_first {
            let (kind, rank) = (fault.kind() as u32, fault.culprit().unwrap_or(Rank::MAX));
            let mut record = Record { kind, rank, stamp: self.stamp(), ..Record::new_zeroed() };
            record
                .message
                .iter_mut()
                .zip(fault.message().bytes())
                .for_each(|(to, from)| *to = from);
            self.root_cause.store(transmute!(record));
        }
        is_first
    }
}

//! When a sender may write shared memory again.
//!
//! The kernel has a sender *reclaim* each offer. On a CPU that waits only if the peer was reading
//! the caller's own buffer. The release of a slot is just noted as *owed*, and the sender *settles*
//! what is owed when it next writes to its staging buffer. An eager buffer needs no release: it
//! becomes the receiver's.
//!
//! This is all of that bookkeeping, with no memory and no waiting in it, so that the verifier runs
//! the same code as the runtime.

use std::ops::Range;

use oxccl_device::fabric::{Buffer, Move, Slot};
use oxccl_shared::{OpParam, Operation, Rank};

use crate::Staging;

/// Says before which moves of a call its rank must settle.
#[derive(Debug, Default)]
pub struct Settlement {
    /// Whether the rank has settled, and has reclaimed no offer since.
    pub is_settled: bool,
}

impl Settlement {
    /// The peers to settle with before `task` of the call `param`, if there are any.
    #[inline]
    pub fn due(&self, param: &OpParam, task: &Move<'_>) -> Option<Range<Rank>> {
        let writes_staging = task.targets.iter().any(|target| {
            matches!(target.buffer, Buffer::Staging(Slot { owner, .. }) | Buffer::Work { owner, .. }
                if owner == param.rank)
        });
        (writes_staging && !self.is_settled).then(|| match param.operation {
            // A message has its receiver's slot, and must not wait for any other rank.
            Operation::Send => param.root..param.root + 1,
            _ => 0..param.rank_size,
        })
    }
}

/// The sender's memory that a header refers to.
#[derive(Clone, Copy, Debug, Default)]
pub enum Reference {
    /// None: the data is in an eager buffer, which goes with the header.
    #[default]
    Nothing,
    /// Its staging buffer. A header that names no place refers to the receiver's default slot.
    StagingSlot,
    /// The caller's buffer, which the peer reads in place.
    CallerBuffer,
}

/// What one peer may still be reading of a rank's memory. Headers are numbered from 1.
#[derive(Debug, Default)]
pub struct Unreleased {
    /// The header last posted for each bank.
    banks: [(u32, Reference); 2],
    /// The last header that referred to a slot and was reclaimed. Settling waits for its release,
    /// and then clears this.
    pub owed: Option<u32>,
}

impl Unreleased {
    /// Notes that header `number` has been posted, as the offer of `bank` if it has one.
    #[inline(always)]
    pub fn post(&mut self, number: u32, bank: Option<u8>, reference: Reference) {
        if let Some(bank) = bank {
            self.banks[usize::from(bank & 1)] = (number, reference);
        }
        // A header whose place in the ring has been reused is released. Its number is forgotten
        // before the count can wrap round to it.
        if self.owed == Some(number.wrapping_sub(Staging::RING_SLOTS)) {
            self.owed = None;
        }
    }

    /// Reclaims the offer of `bank`, and gives the header whose release must be awaited now.
    #[inline(always)]
    pub fn reclaim(&mut self, bank: u8) -> Option<u32> {
        match self.banks[usize::from(bank & 1)] {
            (number, Reference::CallerBuffer) => return Some(number),
            (number, Reference::StagingSlot) => self.owed = Some(number),
            (_, Reference::Nothing) => {}
        }
        None
    }
}

/// The eager buffers of a pair of ranks, as one of the two sees them.
#[derive(Debug)]
pub struct EagerPool<B> {
    /// The buffers that this rank holds, with the last one read on top.
    held: heapless::Vec<B, { Staging::EAGER_BUFFERS }>,
    /// The buffer that has been filled for the next header. Posting that header takes it.
    pub outgoing: Option<B>,
    /// The buffer that came with the last header, while it is read.
    pub incoming: Option<B>,
}

impl<B: Copy> EagerPool<B> {
    /// Each end starts with half of the buffers, one for each bank. `buffer` makes one by number.
    pub fn new(rank: Rank, peer: Rank, buffer: impl Fn(u8) -> B) -> Self {
        let half = Staging::EAGER_BUFFERS as u8 / 2;
        let first = if rank > peer { half } else { 0 };
        Self { held: (first..first + half).map(buffer).collect(), outgoing: None, incoming: None }
    }

    /// Makes a held buffer the outgoing one, if there is any.
    #[inline(always)]
    pub fn open(&mut self) -> Option<&mut B> {
        Some(self.outgoing.insert(self.held.pop()?))
    }

    /// Keeps the incoming buffer, as the header that brought it is released.
    #[inline(always)]
    pub fn keep(&mut self) {
        self.held.extend(self.incoming.take());
    }
}

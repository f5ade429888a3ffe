//! A communicator's [`SignatureLog`]: launches fill its ring, and later ones compare and free it.
//!
//! A launch that runs ahead may fill while another compares, so each of the two counts has one
//! writer, and neither launch takes a lock. An entry is a [`LogHead`] and the words that it counts.
//! None crosses the ring's end.

use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use oxccl_shared::{Comparison, Rank, Signature, SignatureLog, Status};
use zerocopy::transmute;

const COMPARISON_WORDS: usize = size_of::<Comparison>() / 8;
const SIGNATURE_WORDS: usize = size_of::<Signature>() / 8;

/// The first word of an entry: its launch's sequence number, then the words that follow, then
/// whether those are a [`Comparison`].
#[derive(Clone, Copy)]
struct LogHead(u64);

impl LogHead {
    const SEQUENCE_SHIFT: u32 = 20;

    fn new(sequence: u64, words: u64, is_comparison: bool) -> Self {
        Self(sequence << Self::SEQUENCE_SHIFT | words << 1 | u64::from(is_comparison))
    }

    fn sequence(self) -> u64 {
        self.0 >> Self::SEQUENCE_SHIFT
    }

    fn words(self) -> u64 {
        (self.0 & ((1 << Self::SEQUENCE_SHIFT) - 1)) >> 1
    }

    fn is_comparison(self) -> bool {
        self.0 & 1 == 1
    }
}

/// A [`SignatureLog`] and its ring, as one launch uses them.
#[derive(Debug)]
pub struct Signatures<'a> {
    filled: &'a AtomicU64,
    compared: &'a AtomicU64,
    has_mismatch: &'a AtomicU64,
    mismatch: &'a [AtomicU64; COMPARISON_WORDS],
    ring: &'a [AtomicU64],
    sequence: u64,
}

impl<'a> Signatures<'a> {
    /// Views the `words` of a log and its ring, for the launch with that `sequence` number. One
    /// launch at a time may fill the ring, and one at a time compare.
    pub fn new(words: &'a [AtomicU64], sequence: u64) -> Result<Self, Status> {
        let ([_capacity, filled, compared, has_mismatch, mismatch @ ..], ring @ [_, ..]) = words
            .split_first_chunk::<{ size_of::<SignatureLog>() / 8 }>()
            .ok_or(Status::Parameter)?
        else {
            return Err(Status::Parameter);
        };
        Ok(Self { filled, compared, has_mismatch, mismatch, ring, sequence })
    }

    /// The ring from word `index` to its end.
    fn rest(&self, index: u64) -> &'a [AtomicU64] {
        self.ring.get((index % self.ring.len() as u64) as usize..).unwrap_or_default()
    }

    /// Whether `words` are free.
    pub fn has_room(&self, words: u64) -> bool {
        self.filled.load(Relaxed) - self.compared.load(Acquire) + words <= self.ring.len() as u64
    }

    /// Adds an entry of `count` words, and gives their address.
    fn add(
        &self,
        count: usize,
        is_comparison: bool,
        words: impl IntoIterator<Item = u64>,
    ) -> Result<u64, Status> {
        let (mut at, count) = (self.filled.load(Relaxed), count as u64);
        let left = self.rest(at).len() as u64;
        let skipped = if count < left { 0 } else { left };
        if !self.has_room(skipped + 1 + count) {
            return Err(Status::Unavailable);
        }
        if skipped > 0 {
            store(self.rest(at), [LogHead::new(self.sequence, skipped - 1, false).0]);
            at += skipped;
        }
        let (entry, head) = (self.rest(at), LogHead::new(self.sequence, count, is_comparison));
        store(entry, [head.0].into_iter().chain(words));
        self.filled.store(at + 1 + count, Release);
        Ok(entry.as_ptr().wrapping_add(1) as u64)
    }

    /// See [`Queues::keep`](super::Queues::keep).
    pub fn keep(&self, all: impl ExactSizeIterator<Item = Signature>) -> Result<u64, Status> {
        let words = |signature: Signature| -> [u64; SIGNATURE_WORDS] { transmute!(signature) };
        self.add(SIGNATURE_WORDS * all.len(), false, all.flat_map(words))
    }

    /// See [`Queues::expect`](super::Queues::expect).
    pub fn expect(&self, peer: Rank, own: Signature) -> Result<u64, Status> {
        // The two start equal, since a launch that fails may never queue the task that fetches.
        let words: [u64; COMPARISON_WORDS] =
            transmute!(Comparison { own, theirs: own, peer, reserved: 0 });
        Ok(self.add(COMPARISON_WORDS, true, words)? + offset_of!(Comparison, theirs) as u64)
    }

    /// Compares and frees the entries of the launches before this one, which have finished.
    pub fn compare(&self) {
        let (mut at, end) = (self.compared.load(Relaxed), self.filled.load(Acquire));
        while at < end && self.has_mismatch.load(Relaxed) == 0 {
            let Some((head, words)) = self.rest(at).split_first() else { break };
            let head = LogHead(head.load(Relaxed));
            if self.sequence != 0 && head.sequence() >= self.sequence {
                break;
            }
            let found = words.first_chunk().filter(|_| head.is_comparison()).map(load);
            if let Some(found) = found.filter(|found| found.own != found.theirs) {
                let words: [u64; COMPARISON_WORDS] = transmute!(found);
                store(self.mismatch, words);
                self.has_mismatch.store(1, Release);
            }
            at += 1 + head.words();
        }
        self.compared.store(at, Release);
    }

    /// The first comparison that has failed.
    pub fn mismatch(&self) -> Option<Comparison> {
        (self.has_mismatch.load(Acquire) != 0).then(|| load(self.mismatch))
    }
}

fn store(cells: &[AtomicU64], words: impl IntoIterator<Item = u64>) {
    cells.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
}

fn load(cells: &[AtomicU64; COMPARISON_WORDS]) -> Comparison {
    let words = cells.each_ref().map(|cell| cell.load(Relaxed));
    transmute!(words)
}

//! A communicator's [`SignatureLog`]: launches fill its ring, and later ones compare and free it.
//!
//! A launch that runs ahead may fill while another compares, so each of the two counts has one
//! writer, and neither side takes a lock. An entry is a [`Head`] and the words that it counts. None
//! crosses the ring's end.

#![allow(unsafe_code)]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use oxccl_shared::{Comparison, Rank, Signature, SignatureLog, Status};

const COMPARISON_WORDS: u64 = size_of::<Comparison>() as u64 / 8;
const SIGNATURE_WORDS: u64 = size_of::<Signature>() as u64 / 8;

/// The first word of an entry: its launch's sequence number, then the words that follow, then
/// whether those are a [`Comparison`].
#[derive(Clone, Copy)]
struct Head(u64);

impl Head {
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

/// The log, as one launch uses it.
#[derive(Debug)]
pub struct Signatures {
    log: *mut SignatureLog,
    capacity: u64,
    sequence: u64,
}

impl Signatures {
    /// The log at `address`, for the launch with that `sequence` number.
    ///
    /// # Safety
    ///
    /// `address` is 0, or has a log that only launches write to. One at a time fills it, and one at
    /// a time compares.
    pub unsafe fn new(address: u64, sequence: u64) -> Result<Self, Status> {
        let log = address as *mut SignatureLog;
        if log.is_null() || !log.is_aligned() {
            return Err(Status::Pointer);
        }
        // SAFETY: the caller's promise.
        match unsafe { (*log).capacity } {
            0 => Err(Status::Parameter),
            capacity => Ok(Self { log, capacity, sequence }),
        }
    }

    /// The counts of words that have been filled and compared, and the flag of a mismatch.
    fn counters(&self) -> [&AtomicU64; 3] {
        // SAFETY: they are aligned, and only ever used as atomics.
        unsafe {
            let log = self.log;
            [&raw mut (*log).filled, &raw mut (*log).compared, &raw mut (*log).has_mismatch]
                .map(|word| AtomicU64::from_ptr(word))
        }
    }

    fn word(&self, index: u64) -> *mut u64 {
        self.log.wrapping_add(1).cast::<u64>().wrapping_add((index % self.capacity) as usize)
    }

    /// Whether `words` are free.
    pub fn has_room(&self, words: u64) -> bool {
        let [filled, compared, _] = self.counters();
        filled.load(Relaxed) - compared.load(Acquire) + words <= self.capacity
    }

    /// Adds an entry of `words`, which `fill` writes, and gives their address.
    fn add(
        &self,
        words: u64,
        is_comparison: bool,
        fill: impl FnOnce(*mut u64),
    ) -> Result<u64, Status> {
        let [filled, ..] = self.counters();
        let mut at = filled.load(Relaxed);
        let left = self.capacity - at % self.capacity;
        let skipped = if words < left { 0 } else { left };
        if !self.has_room(skipped + 1 + words) {
            return Err(Status::Unavailable);
        }
        // SAFETY: the words are free, and within the ring.
        unsafe {
            if skipped > 0 {
                self.word(at).write(Head::new(self.sequence, skipped - 1, false).0);
                at += skipped;
            }
            self.word(at).write(Head::new(self.sequence, words, is_comparison).0);
        }
        let start = self.word(at).wrapping_add(1);
        fill(start);
        filled.store(at + 1 + words, Release);
        Ok(start as u64)
    }

    /// See [`Queues::keep`](oxccl_device::lowering::Queues::keep).
    pub fn keep(&self, all: impl ExactSizeIterator<Item = Signature>) -> Result<u64, Status> {
        let count = all.len();
        self.add(SIGNATURE_WORDS * count as u64, false, |start| {
            for (index, signature) in all.take(count).enumerate() {
                // SAFETY: the entry has room for that many.
                unsafe { start.cast::<Signature>().add(index).write(signature) };
            }
        })
    }

    /// See [`Queues::expect`](oxccl_device::lowering::Queues::expect).
    pub fn expect(&self, peer: Rank, own: Signature) -> Result<u64, Status> {
        // Equal until a task says otherwise, since a launch that fails may never queue that task.
        let comparison = Comparison { own, theirs: own, peer, reserved: 0 };
        // SAFETY: the entry has room for it.
        let fill = |start: *mut u64| unsafe { start.cast::<Comparison>().write(comparison) };
        Ok(self.add(COMPARISON_WORDS, true, fill)?
            + core::mem::offset_of!(Comparison, theirs) as u64)
    }

    /// Compares and frees the entries of the launches before this one, which have finished.
    pub fn compare(&self) {
        let [filled, compared, has_mismatch] = self.counters();
        let (mut at, end) = (compared.load(Relaxed), filled.load(Acquire));
        while at < end && has_mismatch.load(Relaxed) == 0 {
            // SAFETY: `add` wrote the entry. Its tasks wrote to it from outside this core, and
            // have finished. Nothing reads the mismatch before its flag is set.
            unsafe {
                let head = Head(self.word(at).read());
                if self.sequence != 0 && head.sequence() >= self.sequence {
                    break;
                }
                if head.is_comparison() {
                    let found = self.word(at).add(1).cast::<Comparison>().read_volatile();
                    if found.own != found.theirs {
                        (&raw mut (*self.log).mismatch).write(found);
                        has_mismatch.store(1, Release);
                    }
                }
                at += 1 + head.words();
            }
        }
        compared.store(at, Release);
    }

    /// The first comparison that has failed.
    pub fn mismatch(&self) -> Option<Comparison> {
        let [.., has_mismatch] = self.counters();
        // SAFETY: once the flag is set, nothing writes the mismatch.
        (has_mismatch.load(Acquire) != 0).then(|| unsafe { (*self.log).mismatch })
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;

    fn signature(count: u64) -> Signature {
        Signature { count, ..Signature::default() }
    }

    /// Each launch runs two ahead of the one that is compared, round a ring of every odd length.
    #[test]
    fn a_mismatch_shows_only_once_its_launch_is_compared() {
        for capacity in (61..90).step_by(2) {
            let mut words = std::vec![0; size_of::<SignatureLog>() / 8 + capacity];
            let _ = words.first_mut().map(|first| *first = capacity as u64);
            let address = words.as_mut_ptr() as u64;
            // SAFETY: the words are a log.
            let launch = |sequence| unsafe { Signatures::new(address, sequence) };
            let run = || -> Result<u64, Status> {
                for sequence in 1..100 {
                    let log = launch(sequence)?;
                    let kept = log.keep([signature(1), signature(sequence)].into_iter())?;
                    let theirs = log.expect(7, signature(sequence.min(50)))?;
                    // SAFETY: both are within the words.
                    unsafe { *(theirs as *mut Signature) = *(kept as *const Signature).add(1) };
                    launch(sequence.saturating_sub(1).max(1))?.compare();
                    if let Some(Comparison { own, theirs, peer, .. }) = log.mismatch() {
                        assert_eq!((own.count, theirs.count, peer), (50, 51, 7));
                        return Ok(sequence);
                    }
                }
                Ok(0)
            };
            assert_eq!(run(), Ok(53), "{capacity}");
        }
    }
}

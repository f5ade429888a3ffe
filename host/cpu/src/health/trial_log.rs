//! How the ranks of one host come to the same view of what they have timed, with no waiting.
//!
//! They make the same collectives in the same order, so they also reach the same *check points*. The
//! first rank to reach one writes a [`Finding`], and all take that one. Each entry is a single word
//! that says which it is, so no access needs an ordering.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use oxccl_plan::Staging;
use oxccl_shared::Rank;

use super::Apart;

/// The most timed calls whose times may be outstanding.
pub(crate) const TRIALS: usize = 8;

/// The findings that the log holds for each rank, so that none is replaced before all have read it.
///
/// Check points are in calls of the flat mesh. A rank can finish one that another has not begun
/// only if it is rooted, and then leaves a header unread in a ring to or from its root. So no rank
/// is ahead by more than two rings, and a call, for each root.
const FINDINGS: usize = 4 * Staging::RING_SLOTS as usize;

/// An entry has the low bits of its number above its value.
const NUMBER_SHIFT: u32 = 40;

/// What a rank saw at a check point.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Finding {
    /// Whether its core shared a cache with its peers'.
    pub is_near: bool,
    /// Whether its call had a buffer in library memory.
    pub is_mapped: bool,
    /// The nanoseconds of the oldest outstanding trial, if all ranks had finished that.
    pub nanoseconds: Option<u32>,
}

impl Finding {
    fn pack(self) -> u64 {
        let time = self.nanoseconds.map_or(0, |time| 1 << 32 | u64::from(time));
        u64::from(self.is_near) << 34 | u64::from(self.is_mapped) << 33 | time
    }

    fn unpack(word: u64) -> Self {
        let bit = |number: u32| word >> number & 1 == 1;
        Self { is_near: bit(34), is_mapped: bit(33), nanoseconds: bit(32).then_some(word as u32) }
    }
}

/// One rank's share of the log. It is valid as zeros.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct TrialLogPart {
    /// When the rank began and ended its recent trials.
    spans: Apart<[[AtomicU64; 2]; TRIALS]>,
    findings: [AtomicU64; FINDINGS],
}

/// The parts of all ranks. Trials and check points are numbered from 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrialLog<'a>(pub(super) &'a [TrialLogPart]);

fn entry(number: u64, value: u64) -> u64 {
    number << NUMBER_SHIFT | value & ((1 << NUMBER_SHIFT) - 1)
}

/// How many numbers `word` is past `number`, or before it if negative.
fn lead(word: u64, number: u64) -> i64 {
    word.wrapping_sub(number << NUMBER_SHIFT) as i64 >> NUMBER_SHIFT
}

impl TrialLog<'_> {
    /// The finding of check point `number`, which is what `find` gives if there is none yet. It is
    /// `None` only if it has been replaced.
    pub fn agree(self, number: u64, find: impl FnOnce() -> Finding) -> Option<Finding> {
        let index = (number % (self.0.len() * FINDINGS) as u64) as usize;
        let cell = &self.0[index / FINDINGS].findings[index % FINDINGS];
        let mut word = cell.load(Relaxed);
        if lead(word, number) < 0 {
            let own = entry(number, find().pack());
            word = cell.compare_exchange(word, own, Relaxed, Relaxed).err().unwrap_or(own);
        }
        (lead(word, number) == 0).then(|| Finding::unpack(word))
    }

    /// Notes when `rank` began and ended trial `number`, in nanoseconds of the host's clock.
    pub fn stamp(self, rank: Rank, number: u64, span: [u64; 2]) {
        let cells = &self.0[rank as usize].spans.0[number as usize % TRIALS];
        cells.iter().zip(span).for_each(|(cell, time)| cell.store(entry(number, time), Relaxed));
    }

    /// The time from the last rank's start of trial `number` to the last one's end, if all have
    /// ended it. So a rank's lateness does not count. `now` is the clock's reading.
    pub fn nanoseconds(self, number: u64, now: u64) -> Option<u32> {
        // Only a time's low bits are kept, so it is compared by its age.
        let age = |word: u64| entry(0, now.wrapping_sub(word).wrapping_add(1 << 32));
        let mut youngest = [u64::MAX; 2];
        for part in self.0 {
            for (cell, youngest) in part.spans.0[number as usize % TRIALS].iter().zip(&mut youngest)
            {
                let word = Some(cell.load(Relaxed)).filter(|&word| lead(word, number) == 0)?;
                *youngest = age(word).min(*youngest);
            }
        }
        Some(youngest[0].saturating_sub(youngest[1]).try_into().unwrap_or(u32::MAX))
    }
}

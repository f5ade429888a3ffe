//! Which tags a rank has sent, or queued, for one peer.
//!
//! Messages cross in order, so a receiver sees only the first. It reads this to learn whether one
//! that it wants lies behind, and only then takes the others into memory of its own. The log only
//! steers that choice, so it needs no ordering. It is valid as zeros.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const BUCKETS: usize = 16;

/// A serial number counts as ahead of another by up to this, so that the numbers can wrap.
const HORIZON: u32 = 1 << 24;

/// A copy of a log, for another host.
pub(crate) type Snapshot = [[u64; 2]; BUCKETS];

/// Each bucket has the tag and serial number of its last message, and then the serial number of its
/// last message with any other tag.
#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct SendLog([[AtomicU64; 2]; BUCKETS]);

impl SendLog {
    /// Notes message number `serial`. They count from 1.
    #[inline(always)]
    pub fn note(&self, tag: u32, serial: u32) {
        let [last, displaced] = &self.0[bucket(tag)];
        let before = last.load(Relaxed);
        if (before >> 32) as u32 != tag {
            displaced.store(before, Relaxed);
        }
        last.store(u64::from(tag) << 32 | u64::from(serial), Relaxed);
    }

    /// Whether a message that `is_wanted` may come after number `serial`. `wanted` lists the same
    /// tags. It can give a wrong yes, but only when two later messages with other tags share a
    /// bucket.
    pub fn has_after(
        &self,
        serial: u32,
        is_wanted: impl Fn(u32) -> bool,
        mut wanted: impl Iterator<Item = u32>,
    ) -> bool {
        let is_after = |entry: u64| (1..HORIZON).contains(&(entry as u32).wrapping_sub(serial));
        let log = self.load();
        log.iter().any(|&[last, _]| is_after(last) && is_wanted((last >> 32) as u32))
            || log.iter().any(|&[_, displaced]| is_after(displaced))
                && wanted.any(|tag| is_after(log[bucket(tag)][1]))
    }

    pub fn load(&self) -> Snapshot {
        self.0.each_ref().map(|bucket| bucket.each_ref().map(|word| word.load(Relaxed)))
    }

    pub fn store(&self, snapshot: &Snapshot) {
        let words = self.0.as_flattened().iter().zip(snapshot.as_flattened());
        words.for_each(|(word, &value)| word.store(value, Relaxed));
    }
}

#[inline(always)]
fn bucket(tag: u32) -> usize {
    (tag.wrapping_mul(0x9e37_79b9) >> (32 - BUCKETS.ilog2())) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_is_missed_and_one_tag_hides_no_other() {
        let mut random = fastrand::Rng::with_seed(0);
        for first in [0, u32::MAX - 20] {
            let log = SendLog(Default::default());
            let tags: Vec<u32> = (0..60).map(|_| random.u32(..40)).chain([3; 40]).collect();
            let serial = |index: usize| first.wrapping_add(index as u32 + 1);
            tags.iter().enumerate().for_each(|(index, &tag)| log.note(tag, serial(index)));
            for (index, tag) in
                (0..tags.len()).flat_map(|index| (0..40).map(move |tag| (index, tag)))
            {
                let (found, is_there) = (
                    log.has_after(serial(index), |other| other == tag, [tag].into_iter()),
                    tags[index + 1..].contains(&tag),
                );
                assert!(found == is_there || found && index < 60, "tag {tag} after {index}");
            }
        }
    }
}

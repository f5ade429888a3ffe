//! The plan cache: the tapes of recent calls. Its size is fixed, and a look-up takes constant time.

use oxccl_shared::Block;

use super::tape::Tape;
use crate::{Call, Placement};

const WAYS: usize = 4;

/// All that a call's tasks depend on, but its blocks. No call has the default key.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct Key {
    signature: u64,
    /// The count, with the placement above it.
    shape: u64,
}

impl Key {
    #[inline(always)]
    pub fn new(call: &Call, Placement { modes, is_near }: Placement) -> Self {
        let switches =
            u64::from(modes.bits()) << 2 | u64::from(is_near) << 1 | u64::from(call.in_place);
        let shape = call.count | switches << 52;
        Self { signature: call.signature().0, shape }
    }
}

#[derive(Debug, Default)]
pub(super) struct Entry {
    key: Key,
    blocks: Vec<Block>,
    pub tape: Tape,
    /// Whether the tape holds the whole call.
    pub is_whole: bool,
}

#[derive(Debug)]
pub(super) struct Cache {
    entries: Box<[Entry]>,
    evictions: usize,
}

impl Cache {
    /// A cache of `sets`, a power of two, of a few entries each.
    pub fn new(sets: usize) -> Self {
        Self { entries: (0..sets * WAYS).map(|_| Entry::default()).collect(), evictions: 0 }
    }

    /// The index of the entry for a call. If that is new, it takes the place and the memory of
    /// another.
    #[inline(always)]
    pub fn find(&mut self, key: Key, blocks: &[Block]) -> usize {
        let mix = |hash: u64, word: u64| {
            (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let hash =
            blocks.iter().fold(mix(key.signature, key.shape), |hash, block| mix(hash, block.count));
        let first = ((hash >> 48) as usize * WAYS) & (self.entries.len() - 1);
        let is_match =
            |entry: &Entry| entry.key == key && (blocks.is_empty() || entry.blocks == blocks);
        match self.entries[first..first + WAYS].iter().position(is_match) {
            Some(way) => first + way,
            None => self.evict(first, key, blocks),
        }
    }

    #[cold]
    fn evict(&mut self, first: usize, key: Key, blocks: &[Block]) -> usize {
        self.evictions += 1;
        let unused =
            self.entries[first..first + WAYS].iter().position(|entry| entry.key == Key::default());
        let index = first + unused.unwrap_or(self.evictions % WAYS);
        let entry = &mut self.entries[index];
        (entry.key, entry.is_whole) = (key, false);
        blocks.clone_into(&mut entry.blocks);
        index
    }

    #[inline(always)]
    pub fn entry(&mut self, index: usize) -> &mut Entry {
        &mut self.entries[index]
    }
}

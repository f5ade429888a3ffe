//! The plan cache: the commands of recent calls, end to end in one list.
//!
//! Its memory is reserved once, so no call allocates, cached or not. A look-up takes constant time.
//! When the list runs out the cache starts again, empty.

use std::ops::Range;

use oxccl_plan::{CheckedCall, Tactic};
use oxccl_shared::{Block, Modes};

use super::commands::CommandList;

const WAYS: usize = 4;

/// All that a call's commands depend on, but its blocks. No call has the default key.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct PlanKey {
    signature: u64,
    /// The count, with the mapped buffers and the tactic above it.
    shape: u64,
}

impl PlanKey {
    #[inline(always)]
    pub fn new(call: &CheckedCall, mapped: Modes, joint: Option<Tactic>) -> Self {
        let code = joint.map_or(0, Tactic::shared_code);
        let switches = code << 3 | mapped.bits() | u32::from(call.in_place);
        Self { signature: call.signature().0, shape: call.count | u64::from(switches) << 52 }
    }
}

#[derive(Clone, Debug, Default)]
struct CachedPlan {
    key: PlanKey,
    commands: Range<u32>,
    /// Where the call's blocks start in the cache's own. The key implies how many there are.
    blocks: u32,
}

#[derive(Debug)]
pub(super) struct Cache {
    pub list: CommandList,
    /// The lengths of the list's commands and operands that belong to entries.
    kept: (usize, usize),
    blocks: Vec<Block>,
    /// In each set, the newest entry is first.
    sets: Box<[[CachedPlan; WAYS]]>,
    /// The most commands that are recorded at a time.
    window: usize,
}

impl Cache {
    /// A cache of `sets` for calls that involve `peers`.
    pub fn new(sets: usize, peers: usize) -> Self {
        // Room for any call that is a single chunk. Most need a small part of it.
        let window = 64 + 12 * peers;
        let commands = window * (1 + sets / 2);
        Self {
            list: CommandList {
                commands: Vec::with_capacity(commands),
                operands: Vec::with_capacity(2 * commands),
            },
            kept: (0, 0),
            blocks: Vec::with_capacity(commands),
            sets: vec![Default::default(); sets].into(),
            window,
        }
    }

    #[inline(always)]
    fn set(&self, key: PlanKey, blocks: &[Block]) -> usize {
        let mix = |hash: u64, word: u64| {
            (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let hash =
            blocks.iter().fold(mix(key.signature, key.shape), |hash, block| mix(hash, block.count));
        (((hash >> 32) * self.sets.len() as u64) >> 32) as usize
    }

    /// Where a call's commands are in the list.
    #[inline(always)]
    pub fn find(&self, key: PlanKey, blocks: &[Block]) -> Option<Range<usize>> {
        for entry in &self.sets[self.set(key, blocks)] {
            if entry.key == key
                && (blocks.is_empty() || self.blocks[entry.blocks as usize..].starts_with(blocks))
            {
                return Some(entry.commands.start as usize..entry.commands.end as usize);
            }
        }
        None
    }

    /// Drops every entry.
    pub fn clear(&mut self) {
        self.sets.fill(Default::default());
        self.blocks.clear();
        self.kept = (0, 0);
    }

    /// Clears the part of the list that the next commands go in, and returns it.
    pub fn open(&mut self) -> Range<usize> {
        // A window has no more than two operands a command, and a call fewer blocks than a window.
        let (commands, operands) = self.kept;
        if commands + self.window > self.list.commands.capacity()
            || operands + 2 * self.window > self.list.operands.capacity()
            || self.blocks.len() + self.window > self.blocks.capacity()
        {
            self.clear();
        }
        self.list.commands.truncate(self.kept.0);
        self.list.operands.truncate(self.kept.1);
        self.kept.0..self.kept.0 + self.window
    }

    /// Keeps the commands recorded since [`open`](Self::open), which are the whole of a call.
    pub fn keep(&mut self, key: PlanKey, blocks: &[Block]) {
        let commands = self.kept.0 as u32..self.list.commands.len() as u32;
        let set = &mut self.sets[self.set(key, blocks)];
        set.rotate_right(1);
        set[0] = CachedPlan { key, commands, blocks: self.blocks.len() as u32 };
        self.blocks.extend_from_slice(blocks);
        self.kept = (self.list.commands.len(), self.list.operands.len());
    }
}

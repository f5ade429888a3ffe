//! Recursive halving and doubling.
//!
//! A *block* of `b` members, the largest power of two that fits, trades halves, then quarters, and
//! so on: log₂ b steps and `n (b - 1) / b` bytes. The first `2e` members, where `e = p - b`, form
//! pairs, and one of each pair stands in the block for both. Its partner gives it everything first,
//! which costs a step and `n` bytes more, and is handed its own slice last. The root is always in
//! the block.

use oxccl_shared::Rank;

use super::{Exchange, Group, Schedule, Slices, Transfer};

/// What the block does.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum HalvingDoubling {
    /// A reduce-scatter to all members.
    ReduceScatter,
    /// A reduce-scatter of `b` equal slices to the block alone: the first half of an all-reduce.
    Halving,
    /// A scatter from the root.
    Scatter,
}

/// The block. Its members have *virtual ranks*, from 0 to `b - 1`.
#[derive(Clone, Copy)]
struct PowerOfTwoBlock {
    size: u32,
    pairs: u32,
    /// Which of a pair is in the block: 0 for the even one.
    parity: u32,
}

impl PowerOfTwoBlock {
    fn new(Group { size: members, root, .. }: Group) -> Self {
        let size = 1 << members.ilog2();
        let pairs = members - size;
        Self { size, pairs, parity: if root < 2 * pairs { root % 2 } else { 0 } }
    }

    /// The first member that `virtual_rank` stands for.
    fn start(self, virtual_rank: u32) -> Rank {
        virtual_rank + virtual_rank.min(self.pairs)
    }

    fn member(self, virtual_rank: u32) -> Rank {
        self.start(virtual_rank) + if virtual_rank < self.pairs { self.parity } else { 0 }
    }

    /// The virtual rank that stands for `member`.
    fn virtual_rank(self, member: Rank) -> u32 {
        if member < 2 * self.pairs { member / 2 } else { member - self.pairs }
    }
}

impl HalvingDoubling {
    /// Whether the pairs have a step before the block's, and one after.
    fn pair_steps(self, block: PowerOfTwoBlock) -> [u32; 2] {
        [self != Self::Scatter, self != Self::Halving].map(|has| u32::from(has && block.pairs > 0))
    }
}

impl Schedule for HalvingDoubling {
    fn steps(&self, group: Group) -> u32 {
        let block = PowerOfTwoBlock::new(group);
        block.size.ilog2() + self.pair_steps(block).iter().sum::<u32>()
    }

    fn slices(&self, group: Group) -> u32 {
        if *self == Self::Halving { PowerOfTwoBlock::new(group).size } else { group.size }
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let (block, rank) = (PowerOfTwoBlock::new(group), group.rank);
        let virtual_rank = block.virtual_rank(rank);
        let is_in_block = block.member(virtual_rank) == rank;
        // From the pair's member that is in the block to its partner.
        let outwards = |slices| {
            let transfer =
                (virtual_rank < block.pairs).then_some(Transfer { peer: rank ^ 1, slices });
            if is_in_block { Exchange::new(transfer, None) } else { Exchange::new(None, transfer) }
        };
        let Some(halvings) = step.checked_sub(self.pair_steps(block)[0]) else {
            return outwards(Slices::run(0, self.slices(group))).mirrored();
        };
        let half = block.size >> (halvings + 1);
        if half == 0 {
            return Exchange {
                hands_over: true,
                ..outwards(Slices::run(block.member(virtual_rank) ^ 1, 1))
            };
        }

        // The slices of the aligned run of `half` virtual ranks that holds `keeper`.
        let trade = |keeper: u32| {
            let start = |virtual_rank| {
                if *self == Self::Halving { virtual_rank } else { block.start(virtual_rank) }
            };
            let (first, end) = (start(keeper & !(half - 1)), start((keeper | (half - 1)) + 1));
            let holds = |virtual_rank: u32| {
                (virtual_rank ^ block.virtual_rank(group.root)).is_multiple_of(2 * half)
            };
            (is_in_block && (*self != Self::Scatter || holds(keeper ^ half))).then(|| Transfer {
                peer: block.member(virtual_rank ^ half),
                slices: Slices::run(first, end - first),
            })
        };
        Exchange::new(trade(virtual_rank ^ half), trade(virtual_rank))
    }
}

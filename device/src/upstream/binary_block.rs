//! Halving and doubling in binary blocks, for all-reduce.
//!
//! The members form one block for each bit of `p`, the largest first. Every block halves the whole
//! buffer among its own members. Then each passes its sums to the next larger, from the smallest
//! up, so the largest ends with the result. No member moves the whole buffer twice, as the pairs of
//! [`HalvingDoubling`](crate::schedule::HalvingDoubling) do, unless it is a block on its own.

use crate::schedule::{Exchange, Group, Schedule, Slices, Strand, Transfer};

/// A reduce-scatter to the members of the largest block.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct BinaryBlock;

impl Schedule for BinaryBlock {
    fn steps(&self, Group { size, .. }: Group) -> u32 {
        size.ilog2() + size.count_ones() - 1
    }

    fn slices(&self, group: Group) -> u32 {
        1 << group.size.ilog2()
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let Group { rank, size, .. } = group;
        // A member's block is the highest bit in which it differs from `size`.
        let block = 1 << (rank ^ size).ilog2();
        let (index, smaller) = (rank % block, size % block);
        let start = rank - index;
        // The slices that `count` members of this block own, once it has halved.
        let share = self.slices(group) / block;
        let owned = |first, count| Slices::run(first * share, count * share);

        let Some(pass) = step.checked_sub(size.ilog2()) else {
            let half = block >> (step + 1);
            let trade = |keeper: u32| {
                (half > 0).then(|| Transfer {
                    peer: rank ^ half,
                    slices: owned(keeper & !(half - 1), half),
                })
            };
            return Exchange::new(trade(index ^ half), trade(index));
        };
        if pass == smaller.count_ones() {
            let larger = 1 << start.trailing_zeros();
            let (fan, share) = (larger / block, self.slices(group) / larger);
            let slices = Slices::run(index * fan * share, share);
            let first = Transfer { peer: start - larger + index * fan, slices };
            Exchange::new(Strand::fan(fan, first, share), None)
        } else if pass + 1 == smaller.count_ones() {
            let peer = start + block + (index << smaller.ilog2()) / block;
            Exchange::new(None, Transfer { peer, slices: owned(index, 1) })
        } else {
            Exchange::default()
        }
    }
}

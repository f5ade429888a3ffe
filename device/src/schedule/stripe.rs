//! Two rings at once, each with a part of every slice.
//!
//! A double ring uses both directions of every link, which halves the time that the bytes take.
//! AnyPath uses two fabrics between the same neighbours, in proportion to their speeds.

use oxccl_shared::Rank;

use super::{Exchange, Group, Part, Ring, Schedule, Strand, Transfer};

/// The ring 0, 1, …, p − 1 beside the ring 0, p − 1, …, 1.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct DoubleRing(pub Ring);

impl Schedule for DoubleRing {
    fn steps(&self, group: Group) -> u32 {
        self.0.steps(group)
    }

    fn steps_to_connect(&self, group: Group) -> u32 {
        self.0.steps_to_connect(group)
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let forwards = self.0.exchange(group, step);
        // With two members, the two rings are one.
        if group.size == 2 {
            return forwards;
        }
        let flip = |member: Rank| (group.size - member) % group.size;
        let flipped = Group { rank: flip(group.rank), root: flip(group.root), ..group };
        let back = |[strand, _]: [Strand; 2]| {
            strand.iter().next().map(|it| Transfer::one(flip(it.peer), flip(it.slices.first())))
        };
        let Exchange { sends, receives, .. } = self.0.exchange(flipped, step);
        let backwards = Exchange::new(back(sends), back(receives));
        forwards.only(Part::FirstHalf).beside(backwards.only(Part::SecondHalf))
    }
}

/// One ring on two fabrics.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct AnyPath(pub Ring);

impl Schedule for AnyPath {
    fn steps(&self, group: Group) -> u32 {
        self.0.steps(group)
    }

    fn steps_to_connect(&self, group: Group) -> u32 {
        self.0.steps_to_connect(group)
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let exchange = self.0.exchange(group, step);
        exchange.only(Part::FirstFabric).beside(exchange.only(Part::SecondFabric))
    }
}

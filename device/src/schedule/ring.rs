//! Ring: each member sends only to the next, for `p - 1` steps.
//!
//! Slice `j` sets out from member `j + 1` and takes in one more operand at each stop, so it is
//! finished when it reaches `j`. Every link carries `n (p - 1) / p` bytes, the least there can be,
//! at the price of a latency a member.
//!
//! A scatter has the same steps, but only the root's slices travel: the farthest leaves first, and
//! each member's own arrives last.

use super::{Cost, Exchange, Group, Schedule, Transfer};

/// What goes around the ring.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ring {
    /// Every slice, to its owner.
    ReduceScatter,
    /// The root's slices, to their owners.
    Scatter,
    /// One unsliced buffer, from the member after the root all the way to the root.
    Reduce,
}

impl Schedule for Ring {
    fn steps(&self, group: Group) -> u32 {
        group.size - 1
    }

    fn steps_to_connect(&self, group: Group) -> u32 {
        if *self == Self::ReduceScatter { 1 } else { self.steps(group) }
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let sends_now = |depth| match self {
            Self::ReduceScatter => true,
            Self::Scatter => depth <= step,
            Self::Reduce => depth == step + 1,
        };
        let previous = Group { rank: group.behind(1), ..group };
        let transfer = |sender: Group, peer| {
            sends_now(sender.depth()).then(|| Transfer::one(peer, sender.behind(1 + step)))
        };
        Exchange::new(transfer(group, group.ahead(1)), transfer(previous, previous.rank))
    }

    fn cost(&self, group: Group) -> Cost {
        let steps = self.steps(group);
        Cost { steps, transfers: steps, link: steps.into(), port: steps.into() }
    }
}

//! Binomial trees around a root: ⌈log₂ p⌉ steps.
//!
//! In a scatter the members that have data double at each step. The one at depth `d` gives the one
//! at `d + 2ᵏ` the slices of that member's subtree, so the root sends `n (p - 1) / p` bytes.

use super::{Exchange, Group, Schedule, Slices, Transfer};

/// The scatter, by the way that depth is counted from the root.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Binomial {
    /// Upwards, as NB does.
    Forwards,
    /// Downwards, as NHR does.
    Backwards,
}

impl Schedule for Binomial {
    fn steps(&self, group: Group) -> u32 {
        group.doublings()
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let (size, root, distance) = (group.size, Group { rank: group.root, ..group }, 1 << step);
        let (depth, stride) = match self {
            Self::Forwards => (group.depth(), 2 << step),
            Self::Backwards => (root.behind(group.rank), -(2 << step)),
        };
        let member = |depth| if stride > 0 { root.ahead(depth) } else { root.behind(depth) };
        let subtree =
            |top| Slices::cycle(size, member(top), (size - top).div_ceil(2 * distance), stride);

        let child = Some(depth + distance).filter(|&child| depth < distance && child < size);
        let parent = depth.checked_sub(distance).filter(|&parent| parent < distance);
        Exchange::new(
            child.map(|child| Transfer { peer: member(child), slices: subtree(child) }),
            parent.map(|parent| Transfer { peer: member(parent), slices: subtree(depth) }),
        )
    }
}

/// A reduction of an unsliced buffer: `n` bytes a step. It has the fewest transfers, so it suits
/// small calls.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Tree;

impl Schedule for Tree {
    fn steps(&self, group: Group) -> u32 {
        group.doublings()
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let (depth, distance) = (group.depth(), 1 << step);
        let is_child = depth % (2 * distance) == distance;
        let is_parent = depth.is_multiple_of(2 * distance) && depth + distance < group.size;
        Exchange::new(
            is_child.then(|| Transfer::one(group.behind(distance), 0)),
            is_parent.then(|| Transfer::one(group.ahead(distance), 0)),
        )
    }
}

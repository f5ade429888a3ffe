//! NB, nonuniform Bruck: ⌈log₂ p⌉ steps and `n (p - 1) / p` bytes, for any `p`.
//!
//! Its reduce-scatter is [NHR](super::Nhr)'s, turned the other way around the group. Its all-gather
//! is not the mirror of that: a member passes on all that it has, which is one run of slices.

use super::nhr::count;
use super::{Exchange, Group, Schedule, Slices, Transfer};

/// The reduce-scatter.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Nb;

/// The all-gather.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Bruck;

impl Schedule for Nb {
    fn steps(&self, group: Group) -> u32 {
        group.doublings()
    }

    fn steps_to_connect(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let (to, from) = (group.ahead(1 << step), group.behind(1 << step));
        let of = |receiver| Slices::cycle(group.size, receiver, count(group.size, step), 2 << step);
        let sent = Transfer { peer: to, slices: of(to) };
        Exchange::new(sent, Transfer { peer: from, slices: of(group.rank) })
    }
}

impl Schedule for Bruck {
    fn steps(&self, group: Group) -> u32 {
        group.doublings()
    }

    fn steps_to_connect(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let (size, distance) = (group.size, 1 << step);
        let (from, count) = (group.behind(distance), distance.min(size - distance));
        let up_to = |sender| Slices::cycle(size, sender + size + 1 - count, count, 1);
        let sent = Transfer { peer: group.ahead(distance), slices: up_to(group.rank) };
        Exchange::new(sent, Transfer { peer: from, slices: up_to(from) })
    }
}

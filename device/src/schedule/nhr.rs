//! NHR, the nonuniform hierarchical ring: ⌈log₂ p⌉ steps and `n (p - 1) / p` bytes, for any `p`.
//!
//! Each slice goes to its owner along a binomial tree, and the `p` trees are rotations of one
//! another. At step `k` a member sends to the one 2ᵏ behind it that member's slice, and those
//! behind that at a stride of 2ᵏ⁺¹. The largest transfers go to the nearest members.

use super::{Exchange, Group, Schedule, Slices, Transfer};

/// The slices in a transfer of `step`: the tree's nodes at an odd multiple of 2ᵏ from its root.
pub(super) const fn count(size: u32, step: u32) -> u32 {
    (size - 1 + (1 << step)) >> (step + 1)
}

/// One step. `slices` gives a transfer's slices from the number of its receiver.
fn exchange(group: Group, step: u32, slices: impl Fn(u32) -> Slices) -> Exchange {
    let (to, from) = (group.behind(1 << step), group.ahead(1 << step));
    let sent = Transfer { peer: to, slices: slices(to) };
    Exchange::new(sent, Transfer { peer: from, slices: slices(group.rank) })
}

/// The reduce-scatter.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Nhr;

impl Schedule for Nhr {
    fn steps(&self, group: Group) -> u32 {
        group.doublings()
    }

    fn steps_to_connect(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let count = count(group.size, step);
        exchange(group, step, |receiver| Slices::cycle(group.size, receiver, count, -(2 << step)))
    }
}

/// NHR's reduce-scatter, with the slices reordered so that more of a transfer is one run. An
/// all-reduce can use it, since it does not matter there which member owns which slice.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct PackedNhr;

impl PackedNhr {
    /// Where `slice` lies among `size`: upstream's `GetRankMapping`.
    ///
    /// Write `size` as 2ᵃ m with m odd. The slices are sorted by their low `a` bits, lowest first,
    /// into runs of m. Within a run the even places go ahead of the odd ones, unless m is so small
    /// that they only ever travel alone.
    pub const fn place(size: u32, slice: u32) -> u32 {
        let bits = size.trailing_zeros();
        let (odd, index) = (size >> bits, slice >> bits);
        let run = slice.reverse_bits().unbounded_shr(u32::BITS - bits);
        run * odd + if odd > 3 { (index + index % 2 * odd) / 2 } else { index }
    }
}

impl Schedule for PackedNhr {
    fn steps(&self, group: Group) -> u32 {
        group.doublings()
    }

    fn steps_to_connect(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let (count, bits) = (count(group.size, step), group.size.trailing_zeros());
        exchange(group, step, |receiver| {
            let place = Self::place(group.size, receiver);
            let Some(beyond) = step.checked_sub(bits) else {
                return Slices::run(place - place % count, count);
            };
            let (odd, stride) = (group.size >> bits, 1 << beyond);
            let first = place + odd - (count - 1) * stride % odd;
            Slices::cycle(odd, first, count, stride.into()).shifted(place - place % odd)
        })
    }
}

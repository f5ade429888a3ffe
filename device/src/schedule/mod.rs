//! Who exchanges which slices at each step.
//!
//! A schedule is written once, in the direction of a reduce-scatter. Its mirror image, run
//! backwards with every arrow reversed, is the all-gather; likewise gather mirrors scatter, and
//! broadcast mirrors reduce.
//!
//! The files here write `p` for the members of a group, `r` for a member's own number, `k` for the
//! step and `n` for the bytes in the whole buffer. Numbers of members and slices are modulo `p`.

mod binomial;
mod cost;
mod exchange;
mod halving;
mod mesh;
mod nb;
mod nhr;
mod pair;
mod pairwise;
mod pipeline;
mod ring;
mod stripe;

pub use binomial::{Binomial, Tree};
pub use cost::Cost;
pub use exchange::{Exchange, Part, Slices, Strand, Transfer};
pub use halving::HalvingDoubling;
pub use mesh::{AllToAll, Mesh};
pub use nb::{Bruck, Nb};
pub use nhr::{Nhr, PackedNhr};
use oxccl_shared::Rank;
pub use pair::{Receive, Send};
pub use pairwise::Pairwise;
pub use pipeline::Pipeline;
pub use ring::Ring;
pub use stripe::{AnyPath, DoubleRing};

/// One member's view of the ranks that take part. They are numbered from 0, whatever their ranks.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Group {
    /// Its own number, below `size`.
    pub rank: Rank,
    /// How many there are: at least 1.
    pub size: u32,
    /// The root or the peer, or 0 if the call has neither.
    pub root: Rank,
    /// For a template that spans two levels, the size of the lower one. Otherwise 1.
    pub inner: u32,
}

impl Group {
    /// A group on one level.
    pub const fn new(rank: Rank, size: u32, root: Rank) -> Self {
        Self { rank, size, root, inner: 1 }
    }

    /// The member `distance` places after this one, around the group.
    pub const fn ahead(self, distance: u32) -> Rank {
        (self.rank + distance) % self.size
    }

    /// The member `distance` places before this one.
    pub const fn behind(self, distance: u32) -> Rank {
        self.ahead(self.size - distance % self.size)
    }

    /// How many places this member is after the root.
    pub const fn depth(self) -> u32 {
        self.behind(self.root)
    }

    /// The steps that doubling takes to cover the group: ⌈log₂ p⌉.
    pub const fn doublings(self) -> u32 {
        self.size.next_power_of_two().ilog2()
    }
}

/// The pattern of an algorithm.
///
/// What one member sends to another at a step, the other must receive at that step, with the
/// slices in the same order. A member does not receive a slice at the step that it sends it, and
/// has at most one transfer each way with a peer on each fabric. `oxccl verify` checks all this.
/// The same arguments must always give the same answer.
pub trait Schedule: core::fmt::Debug + Sync {
    /// Its steps, which do not depend on the member or the root.
    fn steps(&self, group: Group) -> u32;

    /// What one member sends and receives at `step`.
    fn exchange(&self, group: Group, step: u32) -> Exchange;

    /// The slices that it cuts the buffer into. That is one a member, except in a template's
    /// `halving`.
    fn slices(&self, group: Group) -> u32 {
        group.size
    }

    /// Whether members pass on what they have received. Then the data is copied to the staging
    /// buffer, and worked on there.
    ///
    /// A schedule that does not takes one step, straight from the source to the target, with one
    /// whole slice a transfer. It lists a member's transfer to itself like any other, which becomes
    /// a local copy, or the member's own operand in a reduction.
    fn relays(&self) -> bool {
        true
    }

    /// The first steps whose transfers alone connect all members, which by default is all of them.
    /// On a card, ranks compare their calls in those steps, at one more task a transfer.
    fn steps_to_connect(&self, group: Group) -> u32 {
        self.steps(group)
    }

    /// What it costs. By default, what it costs the root.
    fn cost(&self, group: Group) -> Cost {
        Cost::of_root(self, group)
    }
}

/// The mirror image of a schedule.
#[derive(Clone, Copy, Debug)]
pub struct Mirror<S>(pub S);

impl<S: Schedule> Schedule for Mirror<S> {
    fn steps(&self, group: Group) -> u32 {
        self.0.steps(group)
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        self.0.exchange(group, self.steps(group).saturating_sub(step + 1)).mirrored()
    }

    fn slices(&self, group: Group) -> u32 {
        self.0.slices(group)
    }

    fn relays(&self) -> bool {
        self.0.relays()
    }
}

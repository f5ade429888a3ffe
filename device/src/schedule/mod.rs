//! Who exchanges which slices at each step.
//!
//! A schedule is written once, in the direction of a reduce-scatter. Its mirror image, run
//! backwards with every arrow reversed, is the all-gather; likewise gather mirrors scatter.
//!
//! A rank's transfer to itself is listed like any other. It becomes a local copy, or the rank's own
//! operand in a reduction.

mod mesh;
mod pair;

pub use mesh::{AllToAll, Mesh};
use oxccl_shared::Rank;
pub use pair::{Receive, Send};

/// One rank's view of the ranks that take part.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Group {
    /// Its own number, below `size`.
    pub rank: Rank,
    /// How many there are.
    pub size: u32,
    /// The root or the peer, if the schedule has one.
    pub root: Rank,
}

/// The pattern of an algorithm.
pub trait Schedule: core::fmt::Debug + Sync {
    /// Steps for a group of `size`.
    fn steps(&self, size: u32) -> u32;

    /// What one rank sends and receives at `step`.
    fn exchange(&self, group: Group, step: u32) -> Exchange;
}

/// The mirror image of a schedule.
#[derive(Clone, Copy, Debug)]
pub struct Mirror<S>(pub S);

impl<S: Schedule> Schedule for Mirror<S> {
    fn steps(&self, size: u32) -> u32 {
        self.0.steps(size)
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let last = self.steps(group.size).saturating_sub(1);
        let Exchange { sends, receives } = self.0.exchange(group, last.saturating_sub(step));
        Exchange { sends: receives, receives: sends }
    }
}

/// One rank's part in one step.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Exchange {
    /// What leaves.
    pub sends: Transfers,
    /// What arrives. A reduction takes its operands in this order.
    pub receives: Transfers,
}

/// One slice crossing one channel.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Transfer {
    /// The rank at the other end.
    pub peer: Rank,
    /// The slice's number in this rank's buffer.
    pub slice: u32,
    /// The slot of the sender's staging buffer that it crosses by. Both ends name the same one.
    pub slot: u32,
}

/// Transfers in arithmetic progression, so that a step of any width takes no storage.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Transfers {
    /// How many there are.
    pub count: u32,
    /// The first.
    pub first: Transfer,
    /// What each field grows by from one to the next.
    pub stride: Transfer,
}

impl Transfers {
    /// A single transfer.
    pub fn one(first: Transfer) -> Self {
        Self { count: 1, first, stride: Transfer::default() }
    }

    /// Transfer `index`.
    pub fn get(self, index: u32) -> Transfer {
        let Self { first, stride, .. } = self;
        let nth = |first: u32, stride: u32| first.wrapping_add(stride.wrapping_mul(index));
        Transfer {
            peer: nth(first.peer, stride.peer),
            slice: nth(first.slice, stride.slice),
            slot: nth(first.slot, stride.slot),
        }
    }

    /// All of them, in order.
    pub fn iter(self) -> impl Iterator<Item = Transfer> {
        (0..self.count).map(move |index| self.get(index))
    }

    /// The first transfer with `peer`.
    pub fn with(self, peer: Rank) -> Option<Transfer> {
        self.iter().find(|transfer| transfer.peer == peer)
    }
}

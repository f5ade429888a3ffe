//! One member's part in one step. All lists are arithmetic progressions, so a step of any width
//! takes no storage.

use oxccl_shared::Rank;

/// What leaves a member and what reaches it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Exchange {
    /// What leaves.
    pub sends: [Strand; 2],
    /// What arrives. In a reduction a strand's transfers are the operands of one result, in order.
    pub receives: [Strand; 2],
    /// Whether what arrives is finished, and replaces the member's own value even in a reduction.
    pub hands_over: bool,
}

impl Exchange {
    /// A step with one strand each way. A [`Transfer`], or an `Option` of one, will do for either.
    pub fn new(sends: impl Into<Strand>, receives: impl Into<Strand>) -> Self {
        let (sends, receives) = ([sends.into(), Strand::NONE], [receives.into(), Strand::NONE]);
        Self { sends, receives, hands_over: false }
    }

    /// This step, with the first strands of `other` as its second strands.
    #[must_use]
    pub fn beside(self, other: Self) -> Self {
        let sends = [self.sends[0], other.sends[0]];
        Self { sends, receives: [self.receives[0], other.receives[0]], ..self }
    }

    /// This step with every arrow reversed.
    #[must_use]
    pub fn mirrored(self) -> Self {
        Self { sends: self.receives, receives: self.sends, ..self }
    }

    /// This step, for one part of each slice.
    #[must_use]
    pub fn only(self, part: Part) -> Self {
        let cut = |strands: [Strand; 2]| strands.map(|strand| Strand { part, ..strand });
        Self { sends: cut(self.sends), receives: cut(self.receives), ..self }
    }
}

/// Transfers with consecutive peers.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Strand {
    /// How many there are.
    pub count: u32,
    /// The first.
    pub first: Transfer,
    /// How far each transfer's slices are past those of the transfer before.
    pub shift: u32,
    /// The part of each slice that moves.
    pub part: Part,
}

impl Strand {
    /// No transfer.
    pub const NONE: Self = Self::fan(0, Transfer::one(0, 0), 0);

    /// `count` transfers from `first` on.
    pub const fn fan(count: u32, first: Transfer, shift: u32) -> Self {
        Self { count, first, shift, part: Part::Whole }
    }

    /// Transfer `index`.
    pub fn get(self, index: u32) -> Transfer {
        let Transfer { peer, slices } = self.first;
        let base = slices.base.wrapping_add(self.shift.wrapping_mul(index));
        Transfer { peer: peer.wrapping_add(index), slices: Slices { base, ..slices } }
    }

    /// All of them, in order.
    pub fn iter(self) -> impl Iterator<Item = Transfer> {
        (0..self.count).map(move |index| self.get(index))
    }

    /// The transfer with `peer`.
    pub fn with(self, peer: Rank) -> Option<Transfer> {
        let index = peer.checked_sub(self.first.peer).filter(|&index| index < self.count)?;
        Some(self.get(index))
    }
}

impl From<Transfer> for Strand {
    fn from(transfer: Transfer) -> Self {
        Self::fan(1, transfer, 0)
    }
}

impl From<Option<Transfer>> for Strand {
    fn from(transfer: Option<Transfer>) -> Self {
        transfer.map_or(Self::NONE, Self::from)
    }
}

/// Slices crossing one channel.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Transfer {
    /// The member at the other end.
    pub peer: Rank,
    /// Their numbers in this member's buffer.
    pub slices: Slices,
}

impl Transfer {
    /// A transfer of one slice.
    pub const fn one(peer: Rank, slice: u32) -> Self {
        Self { peer, slices: Slices::run(slice, 1) }
    }
}

/// A part of a slice, for algorithms that stripe it over two links.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Part {
    /// All of it.
    #[default]
    Whole,
    /// Its first half.
    FirstHalf,
    /// The rest.
    SecondHalf,
    /// The route's percentage of it.
    FirstFabric,
    /// The rest, which takes the second channel to the peer.
    SecondFabric,
}

/// Slice numbers at a fixed stride, around a cycle.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Slices {
    /// The cycle is the `period` numbers from `base`. `first` and `stride` are within it.
    base: u32,
    period: u32,
    first: u32,
    count: u32,
    stride: u32,
}

impl Slices {
    /// `count` consecutive slices.
    pub const fn run(first: u32, count: u32) -> Self {
        Self { base: first, period: count, first: 0, count, stride: 1 }
    }

    /// `count` slices from `first`, `stride` apart, modulo `period`, which is not 0.
    pub const fn cycle(period: u32, first: u32, count: u32, stride: i64) -> Self {
        let stride = stride.rem_euclid(period as i64) as u32;
        Self { base: 0, period, first: first % period, count, stride }
    }

    /// The slices `distance` further on, with their cycle.
    #[must_use]
    pub const fn shifted(self, distance: u32) -> Self {
        Self { base: self.base + distance, ..self }
    }

    /// How many there are.
    pub const fn count(self) -> u32 {
        self.count
    }

    /// The first one's number.
    pub const fn first(self) -> u32 {
        self.base.wrapping_add(self.first)
    }

    /// Their numbers, in order.
    pub fn iter(self) -> impl Iterator<Item = u32> {
        self.runs(false).map(|(first, _)| first)
    }

    /// The first number and the length of each run. Neighbours make one run if they may `merge`.
    pub(crate) fn runs(self, merge: bool) -> impl Iterator<Item = (u32, u32)> {
        let Self { base, period, first: mut at, count: mut left, stride } = self;
        core::iter::from_fn(move || {
            let length = if merge && stride == 1 { left.min(period - at) } else { left.min(1) };
            let run = (length > 0).then_some((base.wrapping_add(at), length))?;
            left -= length;
            let (next, room) = (stride * length, period - at);
            at = if next < room { at + next } else { next - room };
            Some(run)
        })
    }
}

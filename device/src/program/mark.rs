//! The order of a program's rounds.
//!
//! Between unequal groups a phase runs once for each *piece*, as AHC has it. Member `i` of a group
//! of `h` is in charge of the fraction from `i / h` to `(i + 1) / h` of every group's data. Cutting
//! at all of those bounds gives pieces that each have exactly one owner in every group.

use oxccl_shared::GroupRange;
use oxccl_shared::limits::MAX_KERNEL_RANKS;

use super::{Phase, Program};
use crate::fabric::Bank;
use crate::slice::gcd;

/// A bound of a piece, from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fraction {
    pub above: u32,
    pub below: u32,
}

impl Default for Fraction {
    fn default() -> Self {
        Self { above: 0, below: 1 }
    }
}

impl Fraction {
    /// The member of a group of `size` whose share this lies in.
    pub fn owner(self, size: u32) -> u32 {
        self.above * size / self.below
    }

    /// The next bound of any of `groups`.
    pub fn next(self, groups: &[GroupRange]) -> Self {
        let bounds = groups
            .iter()
            .map(|range| Self { above: self.owner(range.size) + 1, below: range.size });
        let least = bounds.min_by(|a, b| (a.above * b.below).cmp(&(b.above * a.below)));
        least.unwrap_or(Self { above: 1, below: 1 })
    }
}

/// The pieces that member 0 of a group of `size` owns, in time nearly linear in the ranks.
///
/// In lowest terms, the bounds of a group are the fractions whose denominators divide its size. So
/// those below `1 / size` are counted once for each such denominator.
pub(super) fn first_pieces(groups: &[GroupRange], size: u32) -> u32 {
    let mut seen = [0u64; MAX_KERNEL_RANKS as usize / 64];
    let is_new = |&below: &u32| {
        let (word, bit) = (seen.get_mut((below as usize - 1) / 64), 1 << ((below - 1) % 64));
        word.is_some_and(|word| core::mem::replace(word, *word | bit) & bit == 0)
    };
    let divisors = |range: &GroupRange| {
        let size = range.size;
        (1..=size).filter(move |&below| size.is_multiple_of(below))
    };
    let bounds = |below: u32| (0..below.div_ceil(size)).filter(|&it| gcd([it, below]) == 1).count();
    groups.iter().flat_map(divisors).filter(is_new).map(bounds).sum::<usize>() as u32
}

/// Names one round. The default is the first.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    pub chunk: u64,
    pub phase: u8,
    /// Where the piece starts, in a phase between unequal groups.
    pub piece: Fraction,
    pub step: u32,
    is_odd: bool,
}

impl Mark {
    pub fn is_first(&self) -> bool {
        (self.chunk, self.phase, self.piece.above, self.step) == (0, 0, 0, 0)
    }

    /// The bank of the round's notifies.
    pub fn bank(&self) -> Bank {
        if self.is_odd { Bank::Odd } else { Bank::Even }
    }
}

impl Program<'_> {
    pub fn is_between_groups(&self, phase: &Phase) -> bool {
        phase.depth == 1 && !self.coordinates.groups.is_empty()
    }

    /// The round after `mark`, unless that was the last.
    pub fn after(&self, mark: Mark) -> Option<Mark> {
        let phase = self.phases.get(usize::from(mark.phase))?;
        let next = Mark { step: 0, is_odd: !mark.is_odd, ..mark };
        if mark.step + 1 < phase.steps {
            return Some(Mark { step: mark.step + 1, ..next });
        }
        if self.is_between_groups(phase) {
            let piece = mark.piece.next(self.coordinates.groups);
            if piece.above < piece.below {
                return Some(Mark { piece, ..next });
            }
        }
        let next = Mark { piece: Fraction::default(), ..next };
        if usize::from(mark.phase) + 1 < self.phases.len() {
            return Some(Mark { phase: mark.phase + 1, ..next });
        }
        (mark.chunk + 1 < self.chunks).then_some(Mark { chunk: mark.chunk + 1, phase: 0, ..next })
    }
}

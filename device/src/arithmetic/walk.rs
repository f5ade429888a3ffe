//! The order in which a loop takes its blocks.

use super::FoldOperands;

/// The offsets of the whole blocks in a range, taken from several parts of it in turn.
///
/// A processor fetches only so far ahead of one run of addresses. Where each line comes from a far
/// cache, several runs keep more of them in flight.
#[derive(Clone, Debug)]
pub struct Walk {
    at: usize,
    /// Where the first part has got to, and where it ends.
    first: usize,
    first_end: usize,
    part: usize,
    /// Where the last whole block ends.
    pub end: usize,
}

impl Walk {
    /// Two parts gain about half as much as four, and eight gain no more.
    const PARTS: usize = 4;

    /// A shorter part ends before the prefetcher has started on it.
    const SHORTEST_PART: usize = 1024;

    /// Walks `start..end` of so many `sources`. More than two already keep enough lines in flight,
    /// so their range is not split.
    #[inline(always)]
    pub fn new(start: usize, end: usize, sources: usize) -> Self {
        Self::of(start, end, sources <= 2)
    }

    /// Walks `start..end`, in order unless it `may_split`.
    #[inline(always)]
    pub fn of(start: usize, end: usize, may_split: bool) -> Self {
        let blocks = (end - start) / FoldOperands::BLOCK;
        let is_split = may_split && end - start >= Self::PARTS * Self::SHORTEST_PART;
        // An odd number of blocks, so that the parts do not fall in the same cache sets.
        let part =
            if is_split { blocks.div_ceil(Self::PARTS) | 1 } else { 1 } * FoldOperands::BLOCK;
        let end = start + blocks * FoldOperands::BLOCK;
        Self { at: start, first: start, first_end: start + part, part, end }
    }
}

impl Iterator for Walk {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.at >= self.end {
            self.first += FoldOperands::BLOCK;
            if self.first >= self.first_end {
                return None;
            }
            self.at = self.first;
        }
        self.at += self.part;
        Some(self.at - self.part)
    }
}

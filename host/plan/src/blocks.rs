//! How an uneven buffer is divided between ranks.

/// Each rank's part of a buffer, in elements. A list of counts converts to [`Blocks::packed`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Blocks<'a> {
    pub(crate) counts: &'a [usize],
    pub(crate) displacements: Option<&'a [usize]>,
}

impl<'a> Blocks<'a> {
    /// Rank `i` has `counts[i]` elements, and the blocks lie back to back in rank order.
    pub const fn packed(counts: &'a [usize]) -> Self {
        Self { counts, displacements: None }
    }

    /// Rank `i` has `counts[i]` elements, starting at `displacements[i]`. Elements in no block are
    /// left alone. Blocks that are written must not overlap.
    pub const fn placed(counts: &'a [usize], displacements: &'a [usize]) -> Self {
        Self { counts, displacements: Some(displacements) }
    }

    /// Each rank's count.
    pub const fn counts(&self) -> &'a [usize] {
        self.counts
    }

    /// Each rank's displacement, unless the blocks are packed.
    pub const fn displacements(&self) -> Option<&'a [usize]> {
        self.displacements
    }
}

impl<'a, C: AsRef<[usize]> + ?Sized> From<&'a C> for Blocks<'a> {
    fn from(counts: &'a C) -> Self {
        Self::packed(counts.as_ref())
    }
}

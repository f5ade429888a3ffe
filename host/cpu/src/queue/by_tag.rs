//! Queues of receives or messages, one for each tag.

use std::collections::BTreeMap;

/// A later entry has a higher number. All operations take logarithmic time, and a
/// queue that stays short allocates only once.
#[derive(Debug)]
pub(super) struct ByTag<T>(BTreeMap<(u32, u64), T>);

impl<T> Default for ByTag<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ByTag<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, tag: u32, number: u64, entry: T) {
        self.0.insert((tag, number), entry);
    }

    pub fn remove(&mut self, tag: u32, number: u64) -> Option<T> {
        self.0.remove(&(tag, number))
    }

    /// The key of the oldest entry of the lowest tag from `tag` on.
    fn first_from(&self, tag: u32) -> Option<(u32, u64)> {
        self.0.range((tag, 0)..).next().map(|(&key, _)| key)
    }

    pub fn contains(&self, tag: u32) -> bool {
        self.first_from(tag).is_some_and(|(found, _)| found == tag)
    }

    /// Takes the oldest with `tag`.
    pub fn pop(&mut self, tag: u32) -> Option<T> {
        let (_, number) = self.first_from(tag)?;
        self.remove(tag, number)
    }

    /// The tags that have entries, each once.
    pub fn tags(&self) -> impl Iterator<Item = u32> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let (tag, _) = self.first_from(next?)?;
            next = tag.checked_add(1);
            Some(tag)
        })
    }
}

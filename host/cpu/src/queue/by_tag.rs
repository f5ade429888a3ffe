//! Queues of receives or messages, one for each tag.

use std::collections::BTreeMap;

use super::Tag;

/// A later entry has a higher number. All operations take logarithmic time, and a
/// queue that stays short allocates only once.
#[derive(Debug)]
pub(super) struct ByTag<T>(BTreeMap<(Tag, u64), T>);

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

    pub fn push(&mut self, tag: Tag, number: u64, entry: T) {
        self.0.insert((tag, number), entry);
    }

    pub fn remove(&mut self, tag: Tag, number: u64) -> Option<T> {
        self.0.remove(&(tag, number))
    }

    /// The key of the oldest entry of the lowest tag from `tag` on.
    fn first_from(&self, tag: Tag) -> Option<(Tag, u64)> {
        self.0.range((tag, 0)..).next().map(|(&key, _)| key)
    }

    /// The key of the oldest entry with `tag` or with any tag.
    pub fn oldest(&self, tag: u32) -> Option<(Tag, u64)> {
        let exact = self.first_from(Tag::Only(tag)).filter(|key| key.0 == Tag::Only(tag));
        let any = self.0.keys().next().copied().filter(|key| key.0 == Tag::Any);
        exact.into_iter().chain(any).min_by_key(|&(_, number)| number)
    }

    /// The number of the oldest with `tag` or with any tag, and that entry.
    pub fn peek(&self, tag: u32) -> Option<(u64, &T)> {
        let key = self.oldest(tag)?;
        Some((key.1, &self.0[&key]))
    }

    pub fn contains(&self, tag: u32) -> bool {
        self.oldest(tag).is_some()
    }

    /// Takes the oldest with `tag` or with any tag.
    pub fn pop(&mut self, tag: u32) -> Option<T> {
        let (tag, number) = self.oldest(tag)?;
        self.remove(tag, number)
    }

    /// The lowest tag that has an entry.
    pub fn first_tag(&self) -> Option<Tag> {
        self.0.keys().next().map(|&(tag, _)| tag)
    }

    /// The particular tags that have entries, each once.
    pub fn tags(&self) -> impl Iterator<Item = u32> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let (Tag::Only(tag), _) = self.first_from(Tag::Only(next?))? else { return None };
            next = tag.checked_add(1);
            Some(tag)
        })
    }
}

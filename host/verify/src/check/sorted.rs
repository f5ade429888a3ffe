//! A map from offsets, for finding the entry at or before one.
//!
//! That look-up is the verifier's innermost loop, and `BTreeMap` has it only as a range, which
//! costs two searches and a third to insert beside the result.

/// A leaf is halved when it reaches this length, so an insertion moves little.
const LEAF: usize = 32;

/// Where an entry is, until the next insertion or removal before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spot {
    leaf: usize,
    index: usize,
}

/// It always has an entry at 0.
#[derive(Debug)]
pub(super) struct Sorted<T> {
    /// The first key of each leaf.
    firsts: Vec<u64>,
    leaves: Vec<Vec<(u64, T)>>,
}

impl<T> Sorted<T> {
    pub fn new(first: T) -> Self {
        Self { firsts: vec![0], leaves: vec![vec![(0, first)]] }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(u64, T)> {
        self.leaves.iter().flatten()
    }

    /// The last entry at or before `key`.
    #[inline]
    pub fn floor(&self, key: u64) -> Spot {
        let leaf = self.firsts.partition_point(|&first| first <= key) - 1;
        // A scan, since its loads do not wait for each other as those of a search would.
        Spot {
            leaf,
            index: self.leaves[leaf][1..].iter().take_while(|entry| entry.0 <= key).count(),
        }
    }

    #[inline]
    pub fn get(&mut self, Spot { leaf, index }: Spot) -> (u64, &mut T) {
        let (key, value) = &mut self.leaves[leaf][index];
        (*key, value)
    }

    /// Adds the entry that follows the one at `spot`. Returns where the two then are.
    pub fn insert_after(&mut self, Spot { leaf, index }: Spot, key: u64, value: T) -> [Spot; 2] {
        self.leaves[leaf].insert(index + 1, (key, value));
        let mut kept = LEAF;
        if self.leaves[leaf].len() == LEAF {
            kept = LEAF / 2;
            let upper = self.leaves[leaf].split_off(kept);
            self.firsts.insert(leaf + 1, upper[0].0);
            self.leaves.insert(leaf + 1, upper);
        }
        [index, index + 1].map(|index| Spot { leaf: leaf + index / kept, index: index % kept })
    }

    /// Removes an entry other than that at 0.
    pub fn remove(&mut self, Spot { leaf, index }: Spot) {
        self.leaves[leaf].remove(index);
        if let Some(first) = self.leaves[leaf].first() {
            self.firsts[leaf] = first.0;
        } else {
            self.leaves.remove(leaf);
            self.firsts.remove(leaf);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree() {
        let (mut sorted, mut tree) = (Sorted::new(0), BTreeSet::from([0]));
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..20_000 {
            let key = random.u64(..2000);
            let (spot, floor) = (sorted.floor(key), *tree.range(..=key).next_back().unwrap());
            assert_eq!(*sorted.get(spot).1, floor);
            // It grows for a while, and then shrinks.
            if round / 2500 % 2 == 0 && tree.insert(key) {
                let spots = sorted.insert_after(spot, key, key);
                assert_eq!(spots.map(|spot| sorted.get(spot).0), [floor, key]);
            } else if floor > 0 {
                tree.remove(&floor);
                sorted.remove(spot);
            }
        }
        assert!(sorted.iter().map(|entry| entry.0).eq(tree));
    }
}

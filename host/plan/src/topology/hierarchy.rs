//! Ranks as mixed-radix numbers, with a digit for each level.

use oxccl_device::slice::gcd;
use oxccl_shared::Rank;

use super::Topology;
use crate::refuse;
use crate::{Result, validate};

/// The levels that a topology is cut into.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Layout {
    /// Each rank alone at level 0, and all of them at level 1.
    Flattened,
    /// A2's: inside a module, then between modules.
    Modules,
    /// A3's: inside a server, between the servers of a pod, then between pods.
    Pods,
}

impl Layout {
    /// Its number of levels.
    pub fn levels(self) -> usize {
        if self == Self::Pods { 3 } else { 2 }
    }
}

/// A topology cut into levels whose groups are all of one size.
///
/// A rank's *position* is `x0 + s0 * (x1 + s1 * x2)`, for coordinates `x` and sizes `s`. Its group at a
/// level is the ranks that differ from it in that coordinate alone.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Hierarchy {
    layout: Layout,
    sizes: [u32; 3],
    /// The rank at each position, and the position of each rank.
    ranks: Vec<Rank>,
    positions: Vec<u32>,
}

impl Topology {
    /// Cuts the ranks into the levels of `layout`. Unequal groups are split into runs as long as
    /// the greatest common divisor of their sizes, so that no group spans a slower link.
    pub fn hierarchy(&self, layout: Layout) -> Hierarchy {
        let (size, len) = (self.size(), |group: &[Rank]| group.len() as u32);
        let (inner, middle) = match layout {
            Layout::Flattened => (1, size),
            Layout::Modules => (gcd(self.modules().map(len)), size),
            Layout::Pods => (gcd(self.servers().map(len)), gcd(self.pods().map(len))),
        };
        let ranks = match layout {
            Layout::Flattened => (0..size).collect(),
            _ => self.order.to_vec(),
        };
        let mut positions = vec![0; ranks.len()];
        ranks.iter().zip(0..).for_each(|(&rank, position)| positions[rank as usize] = position);
        Hierarchy { layout, sizes: [inner, middle / inner, size / middle], ranks, positions }
    }
}

impl Hierarchy {
    /// The layout that gave its levels.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The ranks in a group at each level: 1 at a level that the layout lacks.
    pub fn sizes(&self) -> [u32; 3] {
        self.sizes
    }

    /// The rank at each position.
    pub fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    /// The index of `rank` in its group at each level.
    pub fn coordinates(&self, rank: Rank) -> Result<[u32; 3]> {
        validate::rank(rank as usize, "rank", self.positions.len())?;
        let position = self.positions[rank as usize];
        Ok([0, 1, 2].map(|level| position / self.stride(level) % self.sizes[level]))
    }

    /// The index of `rank` in its group at `level`: HCCL's `GetSubCommRankByUserRank`.
    pub fn index(&self, rank: Rank, level: usize) -> Result<u32> {
        let levels = self.layout.levels();
        if level >= levels {
            refuse!("level", "is {level}, but there are {levels} levels");
        }
        Ok(self.coordinates(rank)?[level])
    }

    /// The ranks of `rank`'s group at `level`, by their index.
    pub fn group(&self, rank: Rank, level: usize) -> Result<impl Iterator<Item = Rank>> {
        let (index, stride) = (self.index(rank, level)?, self.stride(level));
        let first = self.positions[rank as usize] - index * stride;
        Ok((0..self.sizes[level]).map(move |index| self.ranks[(first + index * stride) as usize]))
    }

    /// The rank at `index` of `rank`'s group at `level`: HCCL's `GetUserRankBySubCommRank`.
    pub fn member(&self, rank: Rank, level: usize, index: u32) -> Result<Rank> {
        match self.group(rank, level)?.nth(index as usize) {
            Some(member) => Ok(member),
            None => refuse!("index", "is {index}, but the group has {} ranks", self.sizes[level]),
        }
    }

    fn stride(&self, level: usize) -> u32 {
        self.sizes[..level].iter().product()
    }
}

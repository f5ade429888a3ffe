//! The way that a collective takes: its levels, and the algorithm on each.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::header::pin_layout;
use crate::limits::LEVELS;
use crate::{Rank, Stage};

/// The id of a template. The kernel's registry has its name and its schedules.
#[derive(
    Clone,
    Copy,
    Debug,
    Eq,
    Hash,
    Ord,
    PartialEq,
    PartialOrd,
    FromBytes,
    Immutable,
    IntoBytes,
    KnownLayout,
)]
#[repr(transparent)]
pub struct Algorithm(pub u32);

impl Algorithm {
    /// Every pair talks directly, and each rank takes charge of one slice.
    pub const MESH: Self = Self(0);
    /// Slices travel from neighbour to neighbour.
    pub const RING: Self = Self(1);
    /// Nonuniform Bruck: log₂ p steps for any p.
    pub const NB: Self = Self(2);
    /// Nonuniform hierarchical ring: log₂ p steps for any p.
    pub const NHR: Self = Self(3);
    /// [`RING`](Self::RING), whose last step lands in the caller's buffer.
    pub const RING_DIRECT: Self = Self(4);
    /// Two rings in opposite directions, each with half of every slice.
    pub const DOUBLE_RING: Self = Self(5);
    /// Recursive halving and doubling.
    pub const HALVING_DOUBLING: Self = Self(6);
    /// Halving and doubling in blocks whose sizes are powers of two.
    pub const BINARY_BLOCK: Self = Self(7);
    /// All-to-all with one peer at a time.
    pub const PAIRWISE: Self = Self(8);
    /// A ring on its level, overlapped with a mesh on the level below.
    pub const PIPELINE: Self = Self(9);
    /// The root talks to every rank directly.
    pub const STAR: Self = Self(10);
    /// A ring whose slices are split between two fabrics.
    pub const ANY_PATH: Self = Self(11);
    /// Every rank sends all of its input to all.
    pub const MESH_ONE_SHOT: Self = Self(12);
    /// Whole buffers travel along one binomial tree.
    pub const TREE: Self = Self(13);
    /// Whole buffers travel from neighbour to neighbour.
    pub const CHAIN: Self = Self(14);

    /// The forms of a mesh, which alone reduce in rank order. Of two that cost the same, the first
    /// is preferred.
    pub const MESHES: [Self; 3] = [Self::MESH_ONE_SHOT, Self::STAR, Self::MESH];

    /// The ids that users' templates may take.
    pub const CUSTOM: core::ops::RangeInclusive<u32> = 1000..=1999;
}

/// How a collective is composed. All ranks must give the same.
///
/// Each rank has a *position*: its rank, unless the call has a rank map. A position is a number
/// with a digit a level, level 0 fastest, and a level's groups are found by varying its digit.
///
/// Groups of unequal size are listed as [`GroupRange`]s instead. Level 0 then runs inside each, and
/// level 1 between them.
#[derive(Clone, Copy, Debug, Eq, Immutable, IntoBytes, KnownLayout, PartialEq, TryFromBytes)]
#[repr(C)]
pub struct Route {
    /// Members of a group on each level. They multiply to the number of ranks. Ignored if the tail
    /// lists unequal groups.
    pub sizes: [u32; LEVELS],
    /// The template of each level. It is ignored on a level with one member.
    pub algorithms: [Algorithm; LEVELS],
    /// The part of an all-reduce that runs.
    pub stage: Stage,
    /// A bit for each member of a level 0 group that owns a NIC, or 0 if all do. Members without
    /// one get no slice of an all-reduce, reduce or broadcast, and take no part above level 0.
    pub nics: u32,
    /// The share of each slice that [`Algorithm::ANY_PATH`] gives its first fabric.
    pub percent: u32,
    /// The all-reduce's own slices in the tail: none, or a [`Block`](crate::Block) a rank.
    pub slices: u32,
    /// [`RankMapEntry`]s in the tail: none, or one a rank.
    pub rank_map: u32,
    /// [`GroupRange`]s in the tail.
    pub groups: u32,
}

pin_layout!(Route, size 48, align 4, {
    sizes @ 0, algorithms @ 12, stage @ 24, nics @ 28, percent @ 32, slices @ 36, rank_map @ 40,
    groups @ 44,
});

impl Route {
    /// The usual [`percent`](Self::percent), at which RoCE finishes its share with the bus.
    pub const PERCENT: u32 = 87;

    /// `algorithm` on one level of `size` ranks.
    pub const fn flat(size: u32, algorithm: Algorithm) -> Self {
        Self::new([size, 1, 1], [algorithm, Algorithm::MESH, Algorithm::MESH])
    }

    /// A whole call over levels of `sizes`, on which every rank owns a NIC.
    pub const fn new(sizes: [u32; LEVELS], algorithms: [Algorithm; LEVELS]) -> Self {
        let stage = Stage::Whole;
        Self {
            sizes,
            algorithms,
            stage,
            nics: 0,
            percent: Self::PERCENT,
            slices: 0,
            rank_map: 0,
            groups: 0,
        }
    }
}

/// Entry `i` of a *rank map*: an order of the ranks, beside its inverse.
#[derive(
    Clone, Copy, Debug, Default, Eq, PartialEq, FromBytes, Immutable, IntoBytes, KnownLayout,
)]
#[repr(C, align(8))]
pub struct RankMapEntry {
    /// The rank at position `i`.
    pub rank: Rank,
    /// The position of rank `i`.
    pub position: u32,
}

pin_layout!(RankMapEntry, size 8, align 8, { rank @ 0, position @ 4 });

impl RankMapEntry {
    /// The rank map that puts the ranks in `order`, which names each of them once.
    ///
    /// # Panics
    ///
    /// If `order` names a rank past its own length.
    pub fn map<M: FromIterator<Self> + AsMut<[Self]>>(order: &[Rank]) -> M {
        let mut map: M = order.iter().map(|&rank| Self { rank, position: 0 }).collect();
        for (position, &rank) in (0..).zip(order) {
            map.as_mut()[rank as usize].position = position;
        }
        map
    }
}

/// A group of consecutive positions. A call's groups cover all positions, in order.
#[derive(
    Clone, Copy, Debug, Default, Eq, PartialEq, FromBytes, Immutable, IntoBytes, KnownLayout,
)]
#[repr(C, align(8))]
pub struct GroupRange {
    /// Its first position.
    pub first: u32,
    /// Its number of positions: at least 1.
    pub size: u32,
}

pin_layout!(GroupRange, size 8, align 8, { first @ 0, size @ 4 });

//! Mesh: every pair of members talks directly, in one step.
//!
//! Slice `j` belongs to member `j`, and each sender gives it straight to its owner. That is one
//! latency, and `n (p - 1) / p` bytes out of and into each member. Star is the mesh with a root.
//!
//! | Form | As written | Mirrored |
//! |---|---|---|
//! | [`Mesh::Full`] | reduce-scatter | all-gather |
//! | [`Mesh::FromRoot`] | scatter | gather |
//! | [`Mesh::ToRoot`] | reduce | broadcast |

use super::{Exchange, Group, Schedule, Strand, Transfer};

/// The mesh, whole or cut down to one root.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mesh {
    /// All send and all receive.
    Full,
    /// Only the root sends.
    FromRoot,
    /// Only the root receives.
    ToRoot,
}

impl Schedule for Mesh {
    fn steps(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, Group { rank, size, root, .. }: Group, _step: u32) -> Exchange {
        let to_all = Strand::fan(size, Transfer::one(0, 0), 1);
        let from_all = Strand::fan(size, Transfer::one(0, rank), 0);
        let at_root = |strand| if rank == root { strand } else { Strand::NONE };
        match self {
            Self::Full => Exchange::new(to_all, from_all),
            Self::FromRoot => Exchange::new(at_root(to_all), Transfer::one(root, rank)),
            Self::ToRoot => Exchange::new(Transfer::one(root, root), at_root(from_all)),
        }
    }

    fn relays(&self) -> bool {
        false
    }
}

/// The full mesh, with what arrives from member `j` kept apart as slice `j`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct AllToAll;

impl Schedule for AllToAll {
    fn steps(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, group: Group, _step: u32) -> Exchange {
        let each = Strand::fan(group.size, Transfer::one(0, 0), 1);
        Exchange::new(each, each)
    }

    fn relays(&self) -> bool {
        false
    }
}

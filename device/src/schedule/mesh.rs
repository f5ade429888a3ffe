//! Mesh: every pair of ranks talks directly, in one step.
//!
//! Slice `j` belongs to rank `j`, and each sender gives it straight to its owner. With `p` ranks
//! and `n` bytes that is one latency, and `n (p - 1) / p` bytes out of and into each rank.
//!
//! | Form | As written | Mirrored |
//! |---|---|---|
//! | [`Mesh::Full`] | reduce-scatter | all-gather |
//! | [`Mesh::FromRoot`] | scatter | gather |
//! | [`Mesh::ToRoot`] | reduce | broadcast |
//!
//! A slice crosses by the slot of its own number. So in the mirror, where a rank sends one slice to
//! all, it is staged once.

use oxccl_shared::Rank;

use super::{Exchange, Group, Schedule, Transfer, Transfers};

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
    fn steps(&self, _size: u32) -> u32 {
        1
    }

    fn exchange(&self, Group { rank, size, root }: Group, _step: u32) -> Exchange {
        let transfer = |peer: Rank, slice: u32| Transfer { peer, slice, slot: slice };
        let to_all = Transfers { count: size, first: transfer(0, 0), stride: transfer(1, 1) };
        let from_all = Transfers { count: size, first: transfer(0, rank), stride: transfer(1, 0) };
        let at_root = |transfers| if rank == root { transfers } else { Transfers::default() };
        let (sends, receives) = match self {
            Self::Full => (to_all, from_all),
            Self::FromRoot => (at_root(to_all), Transfers::one(transfer(root, rank))),
            Self::ToRoot => (Transfers::one(transfer(root, root)), at_root(from_all)),
        };
        Exchange { sends, receives }
    }
}

/// The full mesh, with what arrives from rank `j` kept apart as slice `j`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct AllToAll;

impl Schedule for AllToAll {
    fn steps(&self, _size: u32) -> u32 {
        1
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let mut exchange = Mesh::Full.exchange(group, step);
        exchange.receives.first.slice = 0;
        exchange.receives.stride.slice = 1;
        exchange
    }
}

//! A route that the user writes out.

use std::ops::Range;
use std::sync::Arc;

use oxccl_shared::limits::MAX_BYTES;
use oxccl_shared::{Block, Rank, Route, Stage};

use super::levels::{Levels, Path, Tail};
use super::settings::check_registered;
use crate::refuse;
use crate::{Algorithm, Operation, Result};

/// The templates of an operation, and their parameters. They are checked when it is
/// [forced](super::Settings::force) on a selector, or
/// given to `Communicator::set_route`.
///
/// ```
/// use oxccl_plan::select::{RouteSpec, Stage};
///
/// // The reduce-scatter half of a ring 0, 2, 1, over elements 8..20.
/// let spec = RouteSpec::flat(oxccl_plan::Algorithm::RING)
///     .ring_order([0, 2, 1])
///     .slices(8, [0..2, 2..2, 2..12])
///     .stage(Stage::ReduceScatter);
/// ```
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
#[must_use]
pub struct RouteSpec {
    algorithms: [Algorithm; 3],
    is_flat: bool,
    ring_order: Option<Vec<usize>>,
    slices: Option<(usize, Vec<Range<usize>>)>,
    nic_ranks: Option<Vec<usize>>,
    stage: Stage,
    percent: Option<u32>,
}

impl RouteSpec {
    /// `algorithm` on one level of all ranks, wherever they are.
    pub fn flat(algorithm: Algorithm) -> Self {
        Self { is_flat: true, ..Self::levels([algorithm, Algorithm::MESH, Algorithm::MESH]) }
    }

    /// An algorithm for each level of the topology. That of a level with one member is ignored.
    pub fn levels(algorithms: [Algorithm; 3]) -> Self {
        let (ring_order, slices, nic_ranks, percent) = (None, None, None, None);
        let stage = Stage::Whole;
        Self { algorithms, is_flat: false, ring_order, slices, nic_ranks, stage, percent }
    }

    /// The order in which the members of each level 0 group stand: a permutation of their indices,
    /// which on a flat route are the ranks. It changes who talks to whom, not who gets what.
    pub fn ring_order(self, order: impl IntoIterator<Item = usize>) -> Self {
        Self { ring_order: Some(order.into_iter().collect()), ..self }
    }

    /// The elements of an all-reduce that each rank takes charge of, counted from element `base`.
    /// They may be empty or leave gaps, but may not overlap.
    pub fn slices(self, base: usize, slices: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self { slices: Some((base, slices.into_iter().collect())), ..self }
    }

    /// The indices of the members of each level 0 group that own a NIC. The others get no slice of
    /// an all-reduce, reduce or broadcast, and take no part above level 0.
    pub fn nic_ranks(self, members: impl IntoIterator<Item = usize>) -> Self {
        Self { nic_ranks: Some(members.into_iter().collect()), ..self }
    }

    /// The half of an all-reduce that runs alone.
    pub fn stage(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    /// The share of each slice, 0 to 100, that [`Algorithm::ANY_PATH`] gives its first fabric.
    pub fn percent(self, percent: u32) -> Self {
        Self { percent: Some(percent), ..self }
    }

    /// The ways to lay this over `levels`, best first. The kernel has yet to accept one.
    pub(super) fn paths(&self, operation: Operation, levels: &Levels) -> Result<Vec<Path>> {
        if operation != Operation::AllReduce {
            if self.stage != Stage::Whole {
                refuse!("stage", "is {}, but only all_reduce has stages", self.stage);
            } else if self.slices.is_some() {
                refuse!("slices", "are given, but only all_reduce takes slices");
            }
        }
        if let Some(percent @ 101..) = self.percent {
            refuse!("percent", "is {percent}, not 0 to 100");
        }
        self.algorithms.into_iter().try_for_each(check_registered)?;
        let slices = self.blocks(levels.size())?;
        let mut path = match self.is_flat {
            true => levels.in_rank_order(self.algorithms[0]),
            false => levels.nested(self.algorithms),
        };
        let group = path.route.sizes[0] as usize;
        let order = self.order(group)?;
        path.route.nics = self.nics(operation, &order)?;
        if !order.is_sorted() {
            let rank = |position: usize| path.tail.rank(position as u32);
            let ranks =
                (0..levels.size() as usize).map(|at| rank(at - at % group + order[at % group]));
            path.tail = Arc::new(Tail::in_order(&ranks.collect::<Vec<Rank>>()));
        }
        // Indices of members mean nothing in groups of unequal size.
        let is_plain = !self.is_flat && self.ring_order.is_none() && self.nic_ranks.is_none();
        let [inside, between, _] = self.algorithms;
        let unequal = levels.unequal_modules(inside, between).filter(|_| is_plain);
        let finish = |Path { route, tail }| Path {
            route: Route {
                stage: self.stage,
                percent: self.percent.unwrap_or(route.percent),
                ..route
            },
            tail: Arc::new(Tail { slices: slices.clone(), ..Arc::unwrap_or_clone(tail) }),
        };
        Ok(unequal.into_iter().chain([path]).map(finish).collect())
    }

    fn order(&self, group: usize) -> Result<Vec<usize>> {
        let Some(order) = &self.ring_order else { return Ok((0..group).collect()) };
        if order.len() != group {
            refuse!("ring_order", "has {} entries, but the ring has {group} members", order.len());
        }
        distinct("ring_order", order, group)?;
        Ok(order.clone())
    }

    /// A bit for each place in `order` whose member owns a NIC.
    fn nics(&self, operation: Operation, order: &[usize]) -> Result<u32> {
        let Some(members) = &self.nic_ranks else { return Ok(0) };
        let group = order.len();
        if !matches!(operation, Operation::AllReduce | Operation::Reduce | Operation::Broadcast) {
            refuse!("nic_ranks", "are given, but in {operation} every rank has a block");
        } else if self.slices.is_some() {
            refuse!("nic_ranks", "are given with `slices`, which already say who owns what");
        } else if members.is_empty() {
            refuse!("nic_ranks", "is empty, but some member must own a NIC");
        } else if group > u32::BITS as usize {
            refuse!("nic_ranks", "are given for groups of {group}, and the limit is {}", u32::BITS);
        }
        distinct("nic_ranks", members, group)?;
        Ok((0..group).filter(|&at| members.contains(&order[at])).map(|at| 1 << at).sum())
    }

    fn blocks(&self, size: u32) -> Result<Vec<Block>> {
        let Some((base, slices)) = &self.slices else { return Ok(Vec::new()) };
        if slices.len() != size as usize {
            refuse!("slices", "has {} entries, but there are {size} ranks", slices.len());
        }
        for (rank, slice) in slices.iter().enumerate() {
            if slice.start > slice.end {
                refuse!("slices", "gives rank {rank} {slice:?}, which ends before it starts");
            } else if base.checked_add(slice.end).is_none_or(|end| end as u64 > MAX_BYTES) {
                refuse!("slices", "gives rank {rank} {slice:?} from {base} on, which overflows");
            }
        }
        let mut filled: Vec<usize> = (0..slices.len()).filter(|&i| !slices[i].is_empty()).collect();
        filled.sort_by_key(|&rank| slices[rank].start);
        if let Some(&[a, b]) = filled.windows(2).find(|w| slices[w[0]].end > slices[w[1]].start) {
            refuse!("slices", "places ranks {a} and {b} over each other");
        }
        let block = |slice: &Range<usize>| Block {
            count: slice.len() as u64,
            displacement: (base + slice.start) as u64,
        };
        Ok(slices.iter().map(block).collect())
    }
}

/// Checks that the argument `name` lists members of a group of `size`, each at most once.
fn distinct(name: &'static str, members: &[usize], size: usize) -> Result<()> {
    let mut is_seen = vec![false; size];
    for &member in members {
        match is_seen.get_mut(member).map(|seen| std::mem::replace(seen, true)) {
            None => refuse!(name, "has {member}, but the group has {size} members"),
            Some(true) => refuse!(name, "has {member} twice"),
            Some(false) => {}
        }
    }
    Ok(())
}

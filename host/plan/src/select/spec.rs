//! Checks a route that the user has written out, and lays it over a topology.

use std::ops::Range;
use std::sync::Arc;

use oxccl_shared::limits::MAX_BYTES;
use oxccl_shared::{Block, Rank, Route, Stage};

use super::levels::{Levels, Path, Tail};
use crate::refuse;
use crate::settings::{RouteSpec, check_registered};
use crate::{Operation, Result};

impl RouteSpec {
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
        if !operation.is_sliced() {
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

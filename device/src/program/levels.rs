//! The levels of a route, and a rank's group on each.

use oxccl_shared::limits::{LEVELS, MAX_KERNEL_RANKS};
use oxccl_shared::{Algorithm, GroupRange, Operation, Route, Status};

use crate::registry::{self, Template};
use crate::require::require;

/// One level that has something to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    /// Its number in the route.
    pub number: u8,
    pub template: &'static Template,
    /// Members of a group. Where groups are unequal, of the largest.
    pub size: u32,
    /// Positions from one member to the next.
    pub stride: u32,
    /// See [`Group::inner`](crate::schedule::Group::inner).
    pub inner: u32,
}

pub(crate) type Levels = heapless::Vec<Level, LEVELS>;

/// The number of ranks that a route covers, if it is well formed.
pub(crate) fn ranks(route: &Route, groups: &[GroupRange]) -> Result<u32, Status> {
    let ranks = if groups.is_empty() {
        route.sizes.iter().try_fold(1u32, |product, &size| product.checked_mul(size))
    } else {
        let follow = |end: u32, range: &GroupRange| {
            end.checked_add(range.size).filter(|_| range.first == end && range.size > 0)
        };
        groups.iter().try_fold(0, follow)
    };
    ranks.filter(|ranks| (1..=MAX_KERNEL_RANKS).contains(ranks)).ok_or(Status::Parameter)
}

/// Fills `levels` with the levels of a well-formed route, in the order in which they cut the data
/// of `operation`.
pub(crate) fn list(
    operation: Operation,
    route: &Route,
    groups: &[GroupRange],
    levels: &mut Levels,
) -> Result<(), Status> {
    let sizes = match groups.iter().map(|range| range.size).max() {
        Some(largest) => [largest, groups.len() as u32, 1],
        None => route.sizes,
    };
    let mut stride = 1;
    for (number, (size, id)) in (0..).zip(sizes.into_iter().zip(route.algorithms)) {
        if size == 1 && (groups.is_empty() || number == 2) {
            continue;
        }
        let template = registry::find(id).ok_or(Status::NotSupported)?;
        let mut level = Level { number, template, size, stride, inner: 1 };
        stride = stride.saturating_mul(size);
        if template.spans_levels {
            require(groups.is_empty() && route.nics == 0)?;
            if let Some(lower) = levels.pop() {
                level = Level {
                    size: size * lower.size,
                    stride: lower.stride,
                    inner: lower.size,
                    ..level
                };
            }
        }
        levels.push(level).map_err(|_| Status::Internal)?;
    }
    // Only a communicator of one rank has no level with work. Its call is a copy.
    if levels.is_empty() {
        let copy = match operation {
            Operation::AllReduce => Algorithm::MESH_ONE_SHOT,
            Operation::Reduce | Operation::Broadcast => Algorithm::STAR,
            _ => Algorithm::MESH,
        };
        levels.push(flat(copy, 1)?).map_err(|_| Status::Internal)?;
    }
    // The root's own link is the narrowest, whatever the level: let it carry the fewest transfers.
    if matches!(operation, Operation::Scatter | Operation::Gather) {
        levels.reverse();
    }
    Ok(())
}

/// The one level of a flat route.
pub(crate) fn flat(algorithm: Algorithm, size: u32) -> Result<Level, Status> {
    let template = registry::find(algorithm).ok_or(Status::Internal)?;
    Ok(Level { number: 0, template, size, stride: 1, inner: 1 })
}

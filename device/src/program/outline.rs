//! A route's phases, for cost functions and for people.

use oxccl_shared::{Algorithm, GroupRange, Operation, Route, Status};

use super::compose::{Phases, compose};
use super::{Role, levels, mark};
use crate::schedule::{Cost, Group};

/// One phase of a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leg {
    /// The level that it runs on. For a template that covers two levels, the upper one.
    pub level: usize,
    /// That level's template.
    pub algorithm: Algorithm,
    /// What its groups do.
    pub operation: Operation,
    /// The members of a group, or of the largest.
    pub members: u32,
    /// Whether it copies its data to the staging buffer and works on it there.
    pub relays: bool,
    /// Its cost, with `link` and `port` as shares of the whole buffer: the one buffer of an
    /// all-reduce, reduce or broadcast, or else a block for every rank.
    pub cost: Cost,
}

/// The phases of a collective on `route`, in order.
///
/// # Errors
///
/// [`Status::Parameter`] for a malformed route, and [`Status::NotSupported`] if a level's template
/// does not serve the operation there.
pub fn outline(
    operation: Operation,
    route: &Route,
    groups: &[GroupRange],
) -> Result<impl Iterator<Item = Leg> + use<>, Status> {
    levels::ranks(route, groups)?;
    let (mut levels, mut phases) = (levels::Levels::new(), Phases::new());
    levels::list(operation, route, groups, &mut levels)?;
    compose(operation, &levels, !groups.is_empty(), &mut phases)?;
    // The member of the smallest group is in charge of the most pieces, one after another.
    let smallest = groups.iter().map(|range| range.size).min();
    let pieces = smallest.map_or(1, |smallest| mark::first_pieces(groups, smallest));

    Ok(phases.into_iter().filter_map(move |phase| {
        let (outer, rest) = levels.split_at_checked(phase.depth.into())?;
        let level = rest.first()?;
        let group = Group { inner: level.inner, ..Group::new(0, level.size, 0) };
        let cuts = match smallest {
            _ if phase.role == Role::AllToAll || outer.is_empty() => 1,
            Some(smallest) => smallest,
            None => outer.iter().map(|level| level.size).product(),
        };
        let slices = if phase.is_unsliced() { 1 } else { phase.schedule.slices(group) };
        let (cost, share) = (phase.schedule.cost(group), 1.0 / f64::from(cuts) / f64::from(slices));
        let repeats = if outer.is_empty() { 1 } else { pieces };
        Some(Leg {
            level: level.number.into(),
            algorithm: level.template.id,
            operation: match (phase.role, phase.is_mirror) {
                (Role::ReduceScatter | Role::Halving, false) => Operation::ReduceScatter,
                (Role::ReduceScatter | Role::Halving, true) => Operation::AllGather,
                (Role::Scatter, false) => Operation::Scatter,
                (Role::Scatter, true) => Operation::Gather,
                (Role::Reduce, false) => Operation::Reduce,
                (Role::Reduce, true) => Operation::Broadcast,
                (Role::AllReduce, _) => Operation::AllReduce,
                (Role::AllToAll | Role::Message, _) => operation,
            },
            members: level.size,
            relays: phase.relays,
            cost: Cost {
                steps: cost.steps.saturating_mul(repeats),
                transfers: cost.transfers.saturating_mul(repeats),
                link: cost.link * share,
                port: cost.port * share,
            },
        })
    }))
}

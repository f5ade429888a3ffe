//! What a program can force on a single operation.

use std::ops::Range;

use oxccl_device::registry;
use oxccl_shared::{Algorithm, Operation, Stage};

use super::Settings;
use crate::configurator::AlgType;
use crate::{Result, refuse};

/// What a user asks of one operation.
#[derive(Clone, Debug, PartialEq)]
pub enum Forced {
    /// One algorithm, on every level that it can serve.
    Algorithm(Algorithm),
    /// HCCL's algorithm for each level, in place of the configurator's.
    AlgType(AlgType),
    /// The whole route.
    Route(RouteSpec),
}

impl From<Algorithm> for Forced {
    fn from(algorithm: Algorithm) -> Self {
        Self::Algorithm(algorithm)
    }
}

impl From<AlgType> for Forced {
    fn from(alg_type: AlgType) -> Self {
        Self::AlgType(alg_type)
    }
}

impl From<RouteSpec> for Forced {
    fn from(spec: RouteSpec) -> Self {
        Self::Route(spec)
    }
}

/// The templates of an operation, and their parameters. They are checked when it is
/// [forced](Settings::force) on a selector, or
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
    pub(crate) algorithms: [Algorithm; 3],
    pub(crate) is_flat: bool,
    pub(crate) ring_order: Option<Vec<usize>>,
    pub(crate) slices: Option<(usize, Vec<Range<usize>>)>,
    pub(crate) nic_ranks: Option<Vec<usize>>,
    pub(crate) stage: Stage,
    pub(crate) percent: Option<u32>,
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
}

impl Settings {
    /// These settings, with `operation` forced. A selector fails if the operation cannot run so.
    #[must_use]
    pub fn force(mut self, operation: Operation, forced: impl Into<Forced>) -> Self {
        self.set_forced(operation, Some(forced.into()));
        self
    }

    /// Replaces or takes back what is forced on `operation`.
    pub fn set_forced(&mut self, operation: Operation, forced: Option<Forced>) {
        self.forced.retain(|entry| entry.0 != operation);
        self.forced.extend(forced.map(|forced| (operation, forced)));
    }

    /// What is forced on `operation`.
    pub fn forced(&self, operation: Operation) -> Option<&Forced> {
        self.forced.iter().find(|entry| entry.0 == operation).map(|entry| &entry.1)
    }
}

/// Refuses an algorithm that is not registered, which would otherwise just serve no operation.
pub fn check_registered(id: Algorithm) -> Result<()> {
    if registry::find(id).is_none() {
        refuse!("algorithm", "has id {}, under which no template is registered", id.0);
    }
    Ok(())
}

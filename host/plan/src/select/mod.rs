//! Chooses the route of a call, and describes the call to the kernel. The CPU runtime, the Ascend
//! platform and the tools all choose here.
//!
//! ```
//! use oxccl_plan::select::{Arguments, DeviceType, Platform, Selector, Settings};
//! use oxccl_plan::{DataType, Operation};
//!
//! let topology = "2x8".parse()?;
//! let platform = Platform::new(DeviceType::A2, &topology);
//! let selector = Selector::new(platform, topology, Settings::default())?;
//!
//! let choice = selector.select(Operation::AllReduce, 4096)?;
//! let mut record = Vec::new();
//! choice.write(&Arguments::new(0, 1024, DataType::Fp32), &mut record);
//! # Ok::<(), oxccl_plan::Error>(())
//! ```
//!
//! Settings become routes when a [`Selector`] is made, in three steps for each operation:
//!
//! 1. `hccl` translates the [configurator](crate::configurator)'s choice into templates.
//! 2. `policy` adds what the user has forced, and decides what beats what.
//! 3. `candidates` lists the routes that the policy leaves, and `cost` prices each.
//!
//! A call then only compares a few costs, and allocates nothing. Its choice depends only on what all
//! ranks share. `tuning` has the rules for CPUs.

#![forbid(unsafe_code)]

mod candidates;
mod cost;
pub(crate) mod cpu;
mod hccl;
mod levels;
mod platform;
mod policy;
mod record;
mod spec;
mod tuning;

use std::borrow::Borrow;

use candidates::{Candidate, Candidates, Search};
use cost::CostModel;
pub use cost::{PricedPhase, blocks};
use hccl::Translator;
use levels::{Levels, Tail};
pub use oxccl_device::costs::{Costs, Link, Sharing};
pub use oxccl_shared::{Block, DeviceType, GroupRange, RankMapEntry, Route, Stage};
pub use platform::Platform;
use policy::Policy;
pub use record::Arguments;
use strum::{Display, VariantArray};

use crate::configurator::{Configurator, Determinism};
use crate::overrides::{Override, PerOperation};
use crate::refuse;
pub use crate::settings::{Forced, RouteSpec, Settings};
use crate::topology::Topology;
use crate::{Algorithm, MAX_RANKS, Operation, Result};

/// An uneven call is priced as if its blocks were this long, as its ranks share no one count.
const UNEVEN_BYTES: u64 = 256 << 10;

/// Why a call takes its route.
#[derive(Clone, Copy, Debug, Default, Display, Eq, PartialEq)]
pub enum Reason {
    /// The user forced it.
    #[strum(to_string = "it is forced")]
    Forced,
    /// It is the cheapest form of the flat mesh, which alone reduces in rank order.
    #[strum(to_string = "strict mode needs the flat mesh in rank order")]
    Strict,
    /// The configurator and `HCCL_ALGO` leave no other.
    #[default]
    #[strum(to_string = "the configurator leaves no other")]
    Configured,
    /// It costs the least of the candidates at this size.
    #[strum(to_string = "it is the cheapest at this size")]
    Cheapest,
}

/// A route for one call, with its tail.
#[derive(Clone, Copy, Debug)]
pub struct Choice<'a> {
    /// The levels and their templates. It holds the lengths of the next three lists.
    pub route: Route,
    /// The order of the ranks, unless it is that of their numbers.
    pub rank_map: &'a [RankMapEntry],
    /// The groups, if they are unequal.
    pub groups: &'a [GroupRange],
    /// An all-reduce's explicit slices.
    pub slices: &'a [Block],
    /// Why the selector chose it.
    pub reason: Reason,
    /// The cost function's estimate.
    pub seconds: f64,
    /// The operation that it runs.
    pub operation: Operation,
    selector: &'a Selector,
    bytes: u64,
    /// The limit that a [`Tactic`](crate::Tactic) sets, in place of the rule for CPUs.
    longest_chunk: Option<u64>,
}

impl Choice<'_> {
    /// The phases of a collective, in order. A message has none.
    pub fn phases(&self) -> Vec<PricedPhase> {
        self.selector.model.phases(self.operation, &self.route, self.groups).unwrap_or_default()
    }

    /// The template of the outermost level.
    pub fn algorithm(&self) -> Algorithm {
        let top = self.route.sizes.iter().rposition(|&size| size > 1).unwrap_or(0);
        self.route.algorithms[if self.groups.is_empty() { top } else { 1 }]
    }
}

/// The choices of one communicator, which are the same on all its ranks.
#[derive(Clone, Debug)]
pub struct Selector {
    topology: Topology,
    configurator: Configurator,
    model: CostModel,
    candidates: PerOperation<Candidates>,
    is_strict: bool,
}

impl Selector {
    /// Runs the configurator, and prices each operation's candidates.
    ///
    /// # Errors
    ///
    /// If the configurator refuses the hardware, an algorithm is not registered, or an operation
    /// cannot run as it is [forced](Settings::forced) to.
    pub fn new(
        platform: Platform,
        topology: Topology,
        settings: impl Borrow<Settings>,
    ) -> Result<Self> {
        let (settings, hardware) = (settings.borrow(), &platform.hardware);
        let mut configurator = Configurator::new(hardware, &topology, &settings.hccl_algo)?;
        let levels = Levels::new(&topology, hardware.layout());
        let model = CostModel::new(&platform, &topology);
        let mut candidates = PerOperation::default();
        for &operation in Operation::VARIANTS {
            if let Some(&Forced::AlgType(alg_type)) = settings.forced(operation) {
                configurator.set_alg_type(operation, alg_type)?;
            }
            let (entry, sizes) = (configurator.entry(operation), levels.sizes);
            let policy = Policy::new(settings, &Translator { operation, entry, hardware, sizes });
            candidates[operation] =
                Search { policy: &policy, levels: &levels, model: &model }.candidates()?;
        }
        let is_strict = settings.determinism == Some(Determinism::Strict);
        Ok(Self { topology, configurator, model, candidates, is_strict })
    }

    /// The route of `operation`, where `bytes` is the call's count times the size of an element:
    /// one rank's block, or all of an all-reduce, reduce or broadcast.
    ///
    /// # Errors
    ///
    /// If no route is within the kernel's limits.
    pub fn select(&self, operation: Operation, bytes: u64) -> Result<Choice<'_>> {
        let Candidates { usual, reason, .. } = &self.candidates[operation];
        self.cheapest((operation, bytes), usual, *reason)
    }

    /// As [`select`](Self::select) in strict mode, for an operator that needs all operands at once.
    pub fn select_in_order(&self, operation: Operation, bytes: u64) -> Result<Choice<'_>> {
        let Candidates { in_rank_order, .. } = &self.candidates[operation];
        match operation.shape().reduces {
            true => self.cheapest((operation, bytes), in_rank_order, Reason::Strict),
            false => self.select(operation, bytes),
        }
    }

    /// Every route that [`select`](Self::select) weighs, with its own among them.
    pub fn rivals(&self, operation: Operation, bytes: u64) -> impl Iterator<Item = Choice<'_>> {
        let Candidates { usual, reason, .. } = &self.candidates[operation];
        self.choices((operation, bytes), usual, *reason)
    }

    /// What the user has asked of each operation, unless that is nothing of any.
    pub fn overrides(&self) -> Option<Box<PerOperation<Override>>> {
        let mut all = PerOperation::default();
        // A message has one route, and its two ends are different operations that must sign alike.
        for &operation in Operation::VARIANTS {
            if !matches!(operation, Operation::Send | Operation::Receive) {
                all[operation] = self.candidates[operation].asked;
            }
        }
        (all != PerOperation::default()).then(|| Box::new(all))
    }

    /// The machine.
    pub fn platform(&self) -> &Platform {
        &self.model.platform
    }

    /// Where the ranks are.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Whether every reduction runs in rank order.
    pub fn is_strict(&self) -> bool {
        self.is_strict
    }

    /// The choices that do not depend on a call's size.
    pub fn configurator(&self) -> &Configurator {
        &self.configurator
    }

    /// The candidates that are offered at this size, with their costs.
    fn choices<'a>(
        &'a self,
        (operation, bytes): (Operation, u64),
        candidates: &'a [Candidate],
        reason: Reason,
    ) -> impl Iterator<Item = Choice<'a>> {
        let priced = if operation.shape().is_uneven() { UNEVEN_BYTES } else { bytes };
        let (is_inline, selector) = (priced <= self.platform().inline_bytes, self);
        candidates.iter().filter(move |one| one.least_bytes <= priced).map(move |one| {
            let (route, seconds) = (one.path.route(), one.cost.at(priced, is_inline));
            let Tail { rank_map, groups, slices } = &*one.path.tail;
            Choice {
                route,
                rank_map,
                groups,
                slices,
                reason,
                seconds,
                selector,
                operation,
                bytes,
                longest_chunk: None,
            }
        })
    }

    fn cheapest<'a>(
        &'a self,
        call @ (operation, _): (Operation, u64),
        candidates: &'a [Candidate],
        reason: Reason,
    ) -> Result<Choice<'a>> {
        let (size, choices) = (self.topology.size(), self.choices(call, candidates, reason));
        match choices.min_by(|a, b| a.seconds.total_cmp(&b.seconds)) {
            Some(choice) => Ok(choice),
            None if reason == Reason::Strict => {
                refuse!("topology", "has {size} ranks, and strict mode takes at most {MAX_RANKS}")
            }
            None => refuse!("topology", "has {size} ranks, too many for {operation}"),
        }
    }
}

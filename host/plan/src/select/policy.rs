//! What the settings and the hardware leave open for one operation, in the selector's own terms.
//!
//! This file alone decides which of the [`Settings`] beats which. HCCL's names are
//! [translated](super::hccl) before they get here.

use oxccl_shared::{Algorithm, Operation};

use super::hccl::Translator;
use crate::configurator::Determinism;
use crate::settings::{Forced, RouteSpec, Settings};

/// What a user asks one operation to run.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wish<'a> {
    /// A template that was asked of many operations. One that it cannot serve ignores it.
    Preferred(Algorithm),
    /// A template that was asked of this operation, and must serve it.
    Required(Algorithm),
    /// A whole route, which must serve it.
    Route(&'a RouteSpec),
}

/// The templates among which the cost function chooses, if the user has no [`Wish`]. The earlier
/// wins a tie.
#[derive(Clone, Debug, Default)]
pub(super) struct Allowed {
    /// Templates over one level of all ranks.
    pub flat: Vec<Algorithm>,
    /// Templates over the topology's levels.
    pub nested: Option<Nested>,
    /// The shortest block from which a pipeline over a mesh is a candidate too.
    pub pipeline_bytes: Option<u64>,
}

/// The templates that each level may take.
#[derive(Clone, Debug)]
pub(super) struct Nested {
    pub level0: Algorithm,
    pub level1: Vec<Algorithm>,
    pub level2: Vec<Algorithm>,
    /// Whether unequal groups must run whole where they can, and not be split into equal runs.
    pub keeps_groups_whole: bool,
    /// Templates over one level of all ranks, which must be cheaper than the levels to win.
    pub flat_rivals: Vec<Algorithm>,
}

/// The routes that one operation may take.
#[derive(Clone, Debug)]
pub(super) struct Policy<'a> {
    pub operation: Operation,
    /// Whether it must reduce in rank order, which beats the next two.
    pub is_strict: bool,
    pub wish: Option<Wish<'a>>,
    pub allowed: Allowed,
    /// Level 0's template, under a wished one that serves only the levels above.
    pub level0: Algorithm,
    /// A number for what was asked of the levels, by which ranks see that they differ.
    pub levels_code: u16,
}

impl<'a> Policy<'a> {
    pub fn new(settings: &'a Settings, hccl: &Translator<'_>) -> Self {
        let (operation, determinism) = (hccl.operation, settings.determinism.unwrap_or_default());
        let wish = match settings.forced(operation) {
            Some(Forced::Route(spec)) => Some(Wish::Route(spec)),
            Some(&Forced::Algorithm(algorithm)) => Some(Wish::Required(algorithm)),
            // The configurator has taken this one, so it is in what is allowed.
            Some(Forced::AlgType(_)) => None,
            None => settings.algorithm.or(hccl.named(&settings.hccl_algo)).map(Wish::Preferred),
        };
        Self {
            operation,
            is_strict: determinism == Determinism::Strict && operation.shape().reduces,
            wish,
            allowed: hccl.allowed(determinism),
            level0: hccl.level0(),
            levels_code: hccl.code() as u16,
        }
    }
}

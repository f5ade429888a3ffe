//! What a user can ask of the selector.

use super::RouteSpec;
use crate::configurator::{AlgType, Determinism, HcclAlgo};
use crate::refuse;
use crate::{Algorithm, Operation, Result, registry};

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

/// What a user asks of a communicator's algorithms. By default nothing, and each call gets the
/// cheapest. Of these, strict mode counts first, and the rest from the last to the first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// `HCCL_DETERMINISTIC`.
    pub determinism: Determinism,
    /// `HCCL_ALGO`, under the communicator's own value.
    pub hccl_algo: HcclAlgo,
    /// An algorithm for all the operations that it can serve.
    pub algorithm: Option<Algorithm>,
    /// What single operations must take. One that cannot is an error. The first entry counts.
    pub forced: Vec<(Operation, Forced)>,
}

impl Settings {
    /// These settings, with `operation` forced.
    #[must_use]
    pub fn force(mut self, operation: Operation, forced: impl Into<Forced>) -> Self {
        self.set(operation, forced);
        self
    }

    /// As [`force`](Self::force), in place.
    pub fn set(&mut self, operation: Operation, forced: impl Into<Forced>) {
        self.release(operation);
        self.forced.push((operation, forced.into()));
    }

    /// Takes back what [`force`](Self::force) asked of `operation`.
    pub fn release(&mut self, operation: Operation) {
        self.forced.retain(|entry| entry.0 != operation);
    }

    /// What [`force`](Self::force) asked of `operation`.
    pub fn forced(&self, operation: Operation) -> Option<&Forced> {
        self.forced.iter().find(|entry| entry.0 == operation).map(|entry| &entry.1)
    }

    /// Refuses an algorithm that is not registered, which would otherwise just serve no operation.
    pub fn check(&self) -> Result<()> {
        self.algorithm.map_or(Ok(()), check_registered)
    }
}

pub(super) fn check_registered(id: Algorithm) -> Result<()> {
    if registry::find(id).is_none() {
        refuse!("algorithm", "has id {}, under which no template is registered", id.0);
    }
    Ok(())
}

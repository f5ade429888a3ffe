//! Which of a template's schedules make up each operation. What a template serves, and the phases
//! of a call, both follow from this one table.
//!
//! | Operation | Phases, on three levels |
//! |---|---|
//! | Reduce-scatter | reduce-scatter 0, 1, 2 |
//! | Scatter | scatter 2, 1, 0 |
//! | All-to-all | all-to-all 0, 1, 2 |
//! | All-reduce | reduce-scatter 0, 1; all-reduce 2; all-gather 1, 0 |
//! | Reduce | reduce-scatter 0, 1; reduce 2; gather 1, 0 |
//!
//! All-gather, gather and broadcast are the mirror images. So a byte crosses each outer level as
//! seldom as it can.

use oxccl_shared::{Algorithm, Operation};

use crate::registry::{Pattern, Template};

/// Which of a template's schedules a phase runs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Role {
    ReduceScatter,
    Halving,
    Scatter,
    Reduce,
    AllReduce,
    AllToAll,
    Message,
}

/// A role, or its mirror image.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Pass {
    pub role: Role,
    pub is_mirror: bool,
}

impl Pass {
    const fn of(role: Role) -> Self {
        Self { role, is_mirror: false }
    }

    const fn mirrored(self) -> Self {
        Self { is_mirror: true, ..self }
    }
}

const REDUCE_SCATTER: Pass = Pass::of(Role::ReduceScatter);
const ALL_GATHER: Pass = REDUCE_SCATTER.mirrored();
const HALVING: Pass = Pass::of(Role::Halving);
const DOUBLING: Pass = HALVING.mirrored();
const SCATTER: Pass = Pass::of(Role::Scatter);
const GATHER: Pass = SCATTER.mirrored();
const REDUCE: Pass = Pass::of(Role::Reduce);
const BROADCAST: Pass = REDUCE.mirrored();
const ALL_REDUCE: Pass = Pass::of(Role::AllReduce);
const ALL_TO_ALL: Pass = Pass::of(Role::AllToAll);

/// How a collective is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decomposition {
    /// What each lower level runs before the top level, and after it. An operation with neither can
    /// only run flat.
    pub before: Option<Pass>,
    pub after: Option<Pass>,
    /// What the top level may run, the best first.
    tops: &'static [&'static [Pass]],
}

impl Decomposition {
    /// The decomposition of a collective. A message has none.
    #[inline]
    pub fn of(operation: Operation) -> Option<Self> {
        use Operation::*;
        let (before, tops, after): (_, &[&[Pass]], _) = match operation {
            ReduceScatter | ReduceScatterV => (Some(REDUCE_SCATTER), &[&[REDUCE_SCATTER]], None),
            // A barrier is an all-gather of nothing.
            AllGather | AllGatherV | Barrier => (None, &[&[ALL_GATHER]], Some(ALL_GATHER)),
            Scatter => (Some(SCATTER), &[&[SCATTER]], None),
            Gather => (None, &[&[GATHER]], Some(GATHER)),
            AllToAll => (Some(ALL_TO_ALL), &[&[ALL_TO_ALL]], None),
            // Always flat, since a rank would not know the counts of the blocks that it relayed.
            AllToAllV => (None, &[&[ALL_TO_ALL]], None),
            AllReduce => (
                Some(REDUCE_SCATTER),
                &[
                    &[ALL_REDUCE],
                    &[HALVING, DOUBLING],
                    &[REDUCE_SCATTER, ALL_GATHER],
                    &[REDUCE, BROADCAST],
                ],
                Some(ALL_GATHER),
            ),
            Reduce => (Some(REDUCE_SCATTER), &[&[REDUCE], &[REDUCE_SCATTER, GATHER]], Some(GATHER)),
            Broadcast => (Some(SCATTER), &[&[BROADCAST], &[SCATTER, ALL_GATHER]], Some(ALL_GATHER)),
            Send | Receive | BatchSendReceive => return None,
        };
        Some(Self { before, after, tops })
    }

    /// Whether it can have levels below the top one.
    pub fn nests(&self) -> bool {
        self.before.or(self.after).is_some()
    }

    /// What `template` runs on the top level. Unequal groups cannot be cut by halving.
    #[inline]
    pub fn top(&self, template: &Template, is_unequal: bool) -> Option<&'static [Pass]> {
        let can = |&pass: &Pass| template.has(pass) && !(is_unequal && pass == HALVING);
        self.tops.iter().copied().find(|passes| passes.iter().all(can))
    }
}

impl Template {
    /// Whether it can run `operation` on a flat route, or on the top level of a hierarchy.
    pub fn serves(&self, operation: Operation) -> bool {
        match Decomposition::of(operation) {
            Some(decomposition) => decomposition.top(self, false).is_some(),
            // A message is one edge of the mesh.
            None => self.id == Algorithm::MESH,
        }
    }

    /// Whether it can run `operation` on a level with another above it.
    pub fn serves_below(&self, operation: Operation) -> bool {
        Decomposition::of(operation).is_some_and(|decomposition| {
            decomposition.nests()
                && decomposition
                    .before
                    .into_iter()
                    .chain(decomposition.after)
                    .all(|it| self.has(it))
        })
    }

    /// The schedule that the template has for the mirrored `pass` itself, if any. It runs forwards.
    pub(crate) fn forwards(&self, pass: Pass) -> Pattern {
        self.all_gather.filter(|_| pass == ALL_GATHER)
    }

    /// The schedule of `pass`.
    #[inline]
    pub(crate) fn pattern(&self, pass: Pass) -> Pattern {
        self.forwards(pass).or(match pass.role {
            Role::ReduceScatter => self.reduce_scatter,
            Role::Halving => self.halving,
            Role::Scatter => self.scatter,
            Role::Reduce => self.reduce,
            Role::AllReduce => self.all_reduce,
            Role::AllToAll => self.all_to_all,
            Role::Message => None,
        })
    }

    fn has(&self, pass: Pass) -> bool {
        self.pattern(pass).is_some()
    }
}

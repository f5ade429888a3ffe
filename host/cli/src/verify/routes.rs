//! The routes that a case takes: the selector's, and those that a user could write out.

use anyhow::Result;
use fastrand::Rng;
use oxccl::configurator::Determinism;
use oxccl::select::{Block, Platform, Route, Selector, Settings, Stage};
use oxccl::{Algorithm, Operation, registry};
use oxccl_shared::RankMapEntry;
use oxccl_verify::{Case, RoutedCase};

use super::Algo;
use super::matrix::Suite;
use crate::simulate;

/// The most ranks at which a case takes more routes than the selector's choice.
const VARIED: u32 = 24;

#[derive(Debug)]
pub(super) struct Router<'a> {
    suite: &'a Suite,
    selector: Selector,
    strict: Option<Selector>,
}

impl<'a> Router<'a> {
    pub fn new(suite: &'a Suite) -> Result<Self> {
        let platform = Platform::new(suite.soc, &suite.topology);
        let selector = |settings| Selector::new(platform, suite.topology.clone(), settings);
        let strict = Settings { determinism: Some(Determinism::Strict), ..Settings::default() };
        let (algorithm, strict) = match suite.algo {
            Algo::Template(id) => (Some(id), None),
            Algo::Auto => (None, Some(selector(strict)?)),
        };
        Ok(Self {
            suite,
            selector: selector(Settings { algorithm, ..Settings::default() })?,
            strict,
        })
    }

    /// `case` as a communicator would run it. A template that was asked for is always used, even
    /// where the selector would pass over it because the kernel refuses it.
    pub fn chosen(&self, case: Case) -> Result<RoutedCase> {
        let choice =
            self.selector.select(case.operation, case.count as u64 * case.data_type.size())?;
        Ok(match self.suite.algo {
            Algo::Template(id) if !levels(&choice.route).any(|level| level == id) => {
                RoutedCase::flat(case, id)
            }
            _ => simulate::call(&choice, case),
        })
    }

    /// `case` on every route of this suite.
    pub fn all(&self, case: Case, random: &mut Rng) -> Result<Vec<RoutedCase>> {
        let mut calls = vec![self.chosen(case)?];
        if case.size > VARIED {
            return Ok(calls);
        }
        if let Algo::Template(id) = self.suite.algo {
            calls.push(RoutedCase::flat(case, id));
            calls.push(mixed(&calls[0], random));
        } else {
            // Some rivals are offered only to large calls.
            calls.extend(
                self.selector
                    .rivals(case.operation, 1 << 40)
                    .map(|choice| simulate::call(&choice, case)),
            );
        }
        if let Some(strict) = self.strict.as_ref().filter(|_| case.operation.shape().reduces) {
            let choices = strict.rivals(case.operation, 0);
            calls.extend(
                choices
                    .map(|choice| RoutedCase { is_strict: true, ..simulate::call(&choice, case) }),
            );
        }
        // Of two calls on the same route the later is kept, as it may be strict.
        let mut distinct: Vec<RoutedCase> = Vec::new();
        for call in calls {
            distinct.retain(|other| {
                (other.route, &other.rank_map, &other.groups)
                    != (call.route, &call.rank_map, &call.groups)
            });
            distinct.push(call);
        }
        Ok(distinct)
    }
}

/// The templates of the levels that have work to do, from the lowest.
pub(super) fn levels(route: &Route) -> impl Iterator<Item = Algorithm> {
    let is_alone = route.sizes == [1; 3];
    let is_used = move |&level: &usize| {
        if route.groups > 0 {
            level < 2
        } else {
            route.sizes[level] > 1 || (is_alone && level == 0)
        }
    };
    (0..3).filter(is_used).map(|level| route.algorithms[level])
}

fn spans_levels(route: &Route) -> bool {
    levels(route).filter_map(registry::find).any(|template| template.spans_levels)
}

/// `call` with other templates on the levels below its top.
fn mixed(call: &RoutedCase, random: &mut Rng) -> RoutedCase {
    let (mut call, operation) = (call.clone(), call.case.operation);
    let top = if call.groups.is_empty() {
        call.route.sizes.iter().rposition(|&size| size > 1).unwrap_or(0)
    } else {
        1
    };
    if !spans_levels(&call.route) {
        let lower: Vec<_> = registry::all()
            .filter(|template| {
                template.serves_below(operation)
                    && !template.spans_levels
                    && !template.has_two_rails
            })
            .collect();
        for algorithm in &mut call.route.algorithms[..top] {
            *algorithm = random.choice(&lower).map_or(*algorithm, |template| template.id);
        }
    }
    call
}

/// Gives `call` some of a template's parameters: an order of the ranks, owners of NICs, AnyPath's
/// share, a stage, and slices of its own.
pub(super) fn twist(call: &mut RoutedCase, random: &mut Rng) {
    let Case { operation, size, count, .. } = call.case;
    if operation == Operation::BatchSendReceive || call.is_strict {
        return;
    }
    if random.bool() {
        let mut order: Vec<u32> = (0..size).collect();
        random.shuffle(&mut order);
        call.rank_map = RankMapEntry::map(&order);
    }
    call.route.percent = random.choice([0, 50, 87, 90, 100]).unwrap_or_default();
    let nests = levels(&call.route)
        .all(|id| registry::find(id).is_some_and(|template| template.serves_below(operation)));
    if !nests {
        return;
    }
    let members = call.route.sizes[0];
    let has_nics = members < 32 && call.groups.is_empty() && !spans_levels(&call.route);
    if operation.is_sliced() && has_nics && random.u32(..3) == 0 {
        call.route.nics = random.u32(1..1 << members);
    } else if operation == Operation::AllReduce {
        call.route.stage = random
            .choice([Stage::Whole, Stage::ReduceScatter, Stage::AllGather])
            .unwrap_or(Stage::Whole);
        if random.bool() {
            call.slices = slices(size, count as u64, random);
        }
    }
}

/// Ragged slices of `count` elements, out of order and with gaps. Some are empty.
fn slices(size: u32, count: u64, random: &mut Rng) -> Vec<Block> {
    let share = count / u64::from(size);
    let slice = |index: u64| {
        let (gap, count) = (random.u64(..=share / 4), random.u64(..=share - share / 4));
        Block {
            count: if random.u32(..5) == 0 { 0 } else { count },
            displacement: index * share + gap,
        }
    };
    let mut slices: Vec<Block> = (0..size.into()).map(slice).collect();
    random.shuffle(&mut slices);
    slices
}

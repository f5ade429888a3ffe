//! What a user has asked of each operation, in the form that the CPU's ranks compare.

use strum::VariantArray;

use super::{Forced, SLOTS, Selector, slot};
use crate::configurator::{AlgType, Determinism, Level0, Level1, Level2};
use crate::{Algorithm, Operation};

/// Ranks agree on a written-out route when they set it, so here it need only be marked.
const ROUTE: u16 = 1;
const STRICT: u16 = 2;
const FLAGS: u16 = 4;

/// What is asked of one operation. Ranks with equal steering make equal choices.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Steering {
    /// The algorithm, if one is forced.
    pub algorithm: Option<Algorithm>,
    /// See [`crate::CheckedCall::settings`].
    pub settings: u16,
    /// The end of the last explicit slice, in elements.
    pub least_count: u64,
}

impl Steering {
    pub(crate) fn is_route(self) -> bool {
        self.settings & ROUTE != 0
    }
}

impl Selector {
    /// The steering of each operation, unless nothing is asked of any operation.
    pub fn steerings(&self) -> Option<Box<[Steering; SLOTS]>> {
        let mut all = [Steering::default(); SLOTS];
        // A message has one route, and its two ends are different operations.
        let is_collective =
            |&&one: &&Operation| !matches!(one, Operation::Send | Operation::Receive);
        for &operation in Operation::VARIANTS.iter().filter(is_collective) {
            all[slot(operation)] = self.steering(operation);
        }
        all.iter().any(|one| *one != Steering::default()).then(|| Box::new(all))
    }

    fn steering(&self, operation: Operation) -> Steering {
        let entry = self.configurator.entry(operation);
        let AlgType(level0, level1, level2) = entry.alg_type;
        let digits = [
            (level0 as usize, Level0::VARIANTS.len()),
            (level1 as usize, Level1::VARIANTS.len()),
            (level2 as usize, Level2::VARIANTS.len()),
        ];
        // A digit a level, which is 0 if nothing was asked of it.
        let levels =
            digits.into_iter().zip(entry.is_asked).fold(0, |code, ((digit, base), asked)| {
                code * (base + 1) + if asked { digit + 1 } else { 0 }
            });
        let is_route = matches!(self.settings.forced(operation), Some(Forced::Route(_)));
        let is_strict =
            self.settings.determinism == Some(Determinism::Strict) && operation.shape().reduces;
        let menu = self.menu(operation);
        let slices = menu.candidates.iter().flat_map(|candidate| &candidate.path.tail.slices);
        let ends =
            slices.filter(|slice| slice.count > 0).map(|slice| slice.displacement + slice.count);
        Steering {
            algorithm: menu.algorithm,
            settings: levels as u16 * FLAGS
                + u16::from(is_route) * ROUTE
                + u16::from(is_strict) * STRICT,
            least_count: ends.max().unwrap_or(0),
        }
    }
}

const _: () = {
    let levels = (Level0::VARIANTS.len() + 1) * (Level1::VARIANTS.len() + 1);
    let codes = levels * (Level2::VARIANTS.len() + 1) * FLAGS as usize;
    assert!(codes <= 1 << crate::CheckedCall::SETTINGS_BITS);
};

//! What a user has asked of each operation, in the form that the CPU's ranks compare.

use super::candidates::Candidates;
use super::hccl::CODES;
use super::policy::{Policy, Wish};
use super::{SLOTS, Selector, slot};
use crate::{Algorithm, CheckedCall, Operation};

/// The low bits of [`Steering::settings`]. Ranks compare a whole route when they set it, so here one
/// bit is enough.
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

    pub(super) fn new(policy: &Policy<'_>, candidates: &Candidates) -> Self {
        let slices = candidates.usual.iter().flat_map(|candidate| &candidate.path.tail.slices);
        let ends = slices.filter(|it| it.count > 0).map(|it| it.displacement + it.count);
        Self {
            algorithm: candidates.wished,
            settings: policy.levels_code as u16 * FLAGS
                + u16::from(matches!(policy.wish, Some(Wish::Route(_)))) * ROUTE
                + u16::from(policy.is_strict) * STRICT,
            least_count: ends.max().unwrap_or(0),
        }
    }
}

impl Selector {
    /// Each operation's steering, unless nothing is asked of any.
    pub fn steerings(&self) -> Option<Box<[Steering; SLOTS]>> {
        let mut all = self.steerings;
        // A message has one route, and its two ends are different operations.
        all[slot(Operation::Send)] = Steering::default();
        all[slot(Operation::Receive)] = Steering::default();
        (all != [Steering::default(); SLOTS]).then(|| Box::new(all))
    }
}

const _: () = assert!(CODES * FLAGS as usize <= 1 << CheckedCall::SETTINGS_BITS);

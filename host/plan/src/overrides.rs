//! What a user has asked of each operation, in the form that validation checks and that the ranks
//! of a CPU communicator compare.

use std::ops::{Index, IndexMut};

use oxccl_shared::{Algorithm, Operation};

/// The low bits of [`Override::code`]. Ranks compare a whole route when they set it, so one bit is
/// enough for that here.
const ROUTE: u16 = 1;
const STRICT: u16 = 2;
pub(crate) const LOW_BITS: u32 = 2;

/// What is asked of one operation. Ranks with equal overrides make equal choices.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Override {
    /// The template, if one is forced.
    pub(crate) algorithm: Option<Algorithm>,
    /// A number for all else that is asked: a call's [`settings`](crate::CheckedCall::settings).
    pub(crate) code: u16,
    /// The end of the route's last explicit slice, in elements.
    pub(crate) least_count: u64,
}

impl Override {
    /// `levels` is a number for the algorithms that were asked of the levels.
    pub(crate) fn code(levels: u16, is_route: bool, is_strict: bool) -> u16 {
        levels << LOW_BITS | (u16::from(is_route) * ROUTE) | (u16::from(is_strict) * STRICT)
    }

    /// Whether the user has written out a whole route.
    pub(crate) fn is_route(self) -> bool {
        self.code & ROUTE != 0
    }
}

/// A table with a `T` for each operation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerOperation<T>([T; LEN]);

const LEN: usize = {
    let (mut len, mut rest) = (0, <Operation as strum::VariantArray>::VARIANTS);
    while let [operation, others @ ..] = rest {
        len = if index(*operation) < len { len } else { index(*operation) + 1 };
        rest = others;
    }
    len
};

/// A barrier's number is far above the others, and no operation has the number 0.
#[inline(always)]
const fn index(operation: Operation) -> usize {
    if matches!(operation, Operation::Barrier) { 0 } else { operation as usize }
}

impl<T> Index<Operation> for PerOperation<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, operation: Operation) -> &T {
        &self.0[index(operation)]
    }
}

impl<T> IndexMut<Operation> for PerOperation<T> {
    fn index_mut(&mut self, operation: Operation) -> &mut T {
        &mut self.0[index(operation)]
    }
}

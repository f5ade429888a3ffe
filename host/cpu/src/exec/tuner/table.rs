//! A search for each kind of call.

use oxccl_plan::{CheckedCall, Menu, PerOperation, Placement, Tactic};
use oxccl_shared::Operation;
use strum::VariantArray;

use super::search::{Search, Step};

/// A class for each power of two of a block's bytes. No cache holds the blocks of the last.
const SIZES: usize = 14;

/// What a call's speed depends on besides its operation and length.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct Situation {
    pub is_near: bool,
    pub is_mapped: bool,
}

impl Situation {
    #[inline(always)]
    pub fn of(placement: Placement) -> Self {
        Self { is_near: placement.is_near, is_mapped: !placement.modes.is_empty() }
    }

    #[inline(always)]
    fn index(self) -> usize {
        2 * usize::from(self.is_near) + usize::from(self.is_mapped)
    }
}

/// The calls of one operation whose lengths are within a factor of two.
#[derive(Debug, Default)]
pub(super) struct Class {
    searches: [Option<Search>; 4],
    /// What the last check point found.
    pub situation: Situation,
    /// The calls left before the next check point.
    pub countdown: u32,
    /// The step of the next call, if the last only warmed the caches for it.
    pub prepared: Option<Step>,
    pub pinned: Option<Tactic>,
}

impl Class {
    #[inline(always)]
    pub fn best(&self, situation: Situation) -> Option<Tactic> {
        self.searches[situation.index()].as_ref().map(|search| search.best)
    }

    pub fn search(&mut self, situation: Situation) -> &mut Option<Search> {
        &mut self.searches[situation.index()]
    }
}

/// Names a class.
#[derive(Clone, Copy, Debug)]
pub(super) struct ClassKey {
    operation: Operation,
    size: u8,
}

impl ClassKey {
    /// The class of `call`, and the bytes that put it there, unless it is too short to have one.
    #[inline(always)]
    pub fn of(call: &CheckedCall) -> Option<(Self, u64)> {
        let bytes = match call.operation.shape().is_uneven() {
            true => call.input.len().max(call.output.len()) as u64,
            false => call.block_bytes(),
        };
        let size = (bytes / Tactic::LEAST_BYTES).checked_ilog2()?.min(SIZES as u32 - 1) as u8;
        Some((Self { operation: call.operation, size }, bytes))
    }
}

/// Its memory is reserved once, so no call allocates. Only the classes in use are touched.
#[derive(Debug)]
pub(super) struct Table {
    indices: PerOperation<[Option<u8>; SIZES]>,
    classes: Vec<Class>,
}

const _: () = assert!(Operation::VARIANTS.len() * SIZES <= 1 << u8::BITS);

impl Table {
    pub fn new() -> Self {
        let classes = Vec::with_capacity(Operation::VARIANTS.len() * SIZES);
        Self { indices: PerOperation::default(), classes }
    }

    pub fn get(&self, ClassKey { operation, size }: ClassKey) -> Option<&Class> {
        let index = (*self.indices[operation].get(usize::from(size))?)?;
        Some(&self.classes[usize::from(index)])
    }

    #[inline(always)]
    pub fn class(&mut self, ClassKey { operation, size }: ClassKey) -> &mut Class {
        let index = self.indices[operation][usize::from(size)].get_or_insert_with(|| {
            self.classes.push(Class::default());
            (self.classes.len() - 1) as u8
        });
        &mut self.classes[usize::from(*index)]
    }

    /// The best tactic so far. A class that has none takes after a neighbour, but in its chunks.
    pub fn best(&self, key: ClassKey, situation: Situation, menu: &Menu) -> Tactic {
        let at = |step| {
            let size = key.size.wrapping_add_signed(step);
            self.get(ClassKey { size, ..key })?.best(situation)
        };
        let chunk_log2 = menu.first.chunk_log2;
        let inherited =
            || [-1, 1, -2, 2].into_iter().find_map(at).map(|it| Tactic { chunk_log2, ..it });
        menu.nearest(at(0).or_else(inherited).unwrap_or(menu.first))
    }
}

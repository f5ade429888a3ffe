//! Makes a call's copies and reductions with the stores that its tactic names.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::time::{Duration, Instant};

use oxccl_device::arithmetic::FoldOperands;
use oxccl_plan::{Stores, Tactic};

use super::commands::Target;
use super::in_default_float_mode;
use super::kernels::{self, Kernels, Pair, ReduceFn};

/// A shorter move takes vector stores. No call whose data is inline has a longer one, so such a
/// call need not set its mover.
const SHORTEST_TUNED: usize = Tactic::LEAST_BYTES as usize;

/// A *glimpse* tries other stores on one part in this many of each move.
const GLIMPSE_PARTS: usize = 4;

/// A reduction, and the addresses of its sources and then its targets.
#[derive(Debug)]
pub(super) struct Fold<'a> {
    pub kernel: ReduceFn,
    pub addresses: &'a mut [*mut u8],
    pub sources: usize,
}

/// The stores for each [`Target`].
type ByTarget = [Stores; 3];

#[derive(Debug, Default)]
pub(super) struct Mover {
    stores: ByTarget,
    glimpse: Option<ByTarget>,
    /// The time that long moves have taken, if it is wanted.
    spent: Option<Cell<Duration>>,
}

impl Mover {
    #[inline(always)]
    pub fn new(tactic: Tactic, glimpse: Option<Tactic>, is_timed: bool) -> Self {
        let stores = |tactic: Tactic| [tactic.staging, tactic.output, Stores::Vector];
        let (glimpse, spent) = (glimpse.map(stores), is_timed.then(Cell::default));
        Self { stores: stores(tactic), glimpse, spent }
    }

    pub fn spent(&self) -> Duration {
        self.spent.as_ref().map_or(Duration::ZERO, Cell::get)
    }

    /// How to write a piece for one reader, to lines that this core has just read or has not.
    #[inline(always)]
    pub fn packing(&self, is_cached: bool) -> Target {
        // But cached stores to a far core's lines would hold up the output's streaming stores.
        let keeps_lines =
            matches!(self.stores, [Stores::Streaming, Stores::String | Stores::Vector, _]);
        if is_cached && keeps_lines { Target::Work } else { Target::Staging }
    }

    /// Copies `bytes` to a `target`, and then to staging if there is a second pair.
    ///
    /// # Safety
    ///
    /// As the [`Kernels`]' copies.
    #[inline(always)]
    pub unsafe fn copy(
        &self,
        kernels: &Kernels,
        (first, second): (Pair, Option<Pair>),
        bytes: usize,
        target: Target,
    ) {
        let part = |start: usize, bytes: usize, stores: ByTarget| {
            let at = |(from, to): Pair| (from.wrapping_add(start), to.wrapping_add(start));
            let (own, staging) = (stores[target as usize], stores[Target::Staging as usize]);
            // SAFETY: the part lies within the pairs, and the second is copied after the first.
            unsafe {
                match second {
                    Some(second) if own != Stores::String && staging == Stores::Vector => (kernels
                        .copy_both)(
                        [first, second].map(at),
                        bytes,
                        own == Stores::Streaming,
                    ),
                    _ => {
                        (kernels.copy)(at(first), bytes, own);
                        second.inspect(|&second| (kernels.copy)(at(second), bytes, staging));
                    }
                }
            }
        };
        self.in_parts(bytes, part);
    }

    /// Reduces `bytes` to a `target`.
    ///
    /// # Safety
    ///
    /// As the fold's kernel.
    #[inline(always)]
    pub unsafe fn fold(
        &self,
        Fold { kernel, addresses, sources }: Fold<'_>,
        bytes: usize,
        target: Target,
    ) {
        let part = |start: usize, bytes: usize, stores: ByTarget| {
            if start > 0 {
                addresses.iter_mut().for_each(|address| *address = address.wrapping_add(start));
            }
            let (from, targets) = addresses.split_at(sources);
            let streaming = stores[target as usize] == Stores::Streaming;
            // SAFETY: the two kinds of pointer have one layout, and the part is whole elements
            // within the operands.
            unsafe {
                let sources = std::slice::from_raw_parts(from.as_ptr().cast(), from.len());
                let operands = &FoldOperands { sources, targets, bytes, streaming };
                in_default_float_mode(move || kernel(operands));
            }
        };
        self.in_parts(bytes, part);
    }

    /// Gives `part` the start, length and stores of the one or two parts of a move of `bytes`.
    #[inline(always)]
    fn in_parts(&self, bytes: usize, mut part: impl FnMut(usize, usize, ByTarget)) {
        if bytes < SHORTEST_TUNED {
            part(0, bytes, ByTarget::default());
        } else {
            self.in_long_parts(bytes, &mut part);
        }
    }

    #[inline(always)]
    fn in_long_parts(&self, bytes: usize, part: &mut impl FnMut(usize, usize, ByTarget)) {
        let timer = self.spent.as_ref().map(|spent| (spent, Instant::now()));
        let mut start = 0;
        if let Some(stores) = self.glimpse {
            start = (bytes / GLIMPSE_PARTS).next_multiple_of(FoldOperands::BLOCK);
            part(0, start, stores);
        }
        part(start, bytes - start, self.stores);
        if self.stores.contains(&Stores::Streaming) || self.glimpse.is_some() {
            kernels::finish_streaming();
        }
        timer.inspect(|(spent, begun)| spent.update(|spent| spent + begun.elapsed()));
    }
}

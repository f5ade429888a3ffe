//! The one reduction loop: any number of sources to any number of targets, in a single pass.

#![allow(unsafe_code)]

use super::element::map;
use super::{Element, Machine, Number, Operator, Walk};

/// The memory of one [`fold`]. Raw, because a target may also be a source. No alignment is needed.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    /// Reduced from left to right.
    pub sources: &'a [*const u8],
    /// Each gets the result.
    pub targets: &'a [*mut u8],
    /// The length of each operand.
    pub bytes: usize,
    /// Whether the first target is too large to be worth caching.
    pub streaming: bool,
}

impl Operands<'_> {
    /// Bytes in a cache line. Streaming stores fill whole ones.
    pub const LINE: usize = 64;

    /// Bytes of each operand that a pass of a main loop handles.
    pub const BLOCK: usize = 128;

    /// The bytes to handle first, so that the stores to `target` that follow split no cache line.
    /// Below a few KiB that saves less than it costs.
    #[inline(always)]
    pub fn head(target: *const u8, bytes: usize) -> usize {
        if bytes < 2048 { 0 } else { target.addr().wrapping_neg() % Self::LINE }
    }
}

/// Reduces `operands`. An element's result does not depend on its position or on the length.
///
/// # Safety
///
/// Every source is valid for reads of `bytes`, and every target for writes. Any two operands are
/// the same or do not overlap.
#[inline(always)]
pub unsafe fn fold<T: Element, O: Operator, M: Machine>(operands: &Operands<'_>) {
    // SAFETY: the caller's promise. The arms differ only in what the compiler knows: with two ranks
    // it keeps the pointers in registers, and has no inner loops.
    unsafe {
        match (operands.sources, operands.targets) {
            (&[a, b], &[x]) => {
                sweep::<T, O, M>(Operands { sources: &[a, b], targets: &[x], ..*operands })
            }
            (&[a, b], &[x, y]) => {
                sweep::<T, O, M>(Operands { sources: &[a, b], targets: &[x, y], ..*operands })
            }
            _ => sweep::<T, O, M>(*operands),
        }
    }
}

/// # Safety
///
/// As [`fold`].
#[inline(always)]
unsafe fn sweep<T: Element, O: Operator, M: Machine>(operands: Operands<'_>) {
    let unit = size_of::<T::Stored>();
    let Some(&main) = operands.targets.first() else { return };
    let head = Operands::head(main, operands.bytes) / unit * unit;
    let streaming = operands.streaming && (main.addr() + head).is_multiple_of(Operands::LINE);
    let (mut at, mut end) = (0, if head > 0 { head } else { operands.bytes });
    // The head, if there is one, then the rest. Each is whole blocks, then ever narrower ones.
    while at + unit <= operands.bytes {
        macro_rules! widths {
            ($($elements:literal)*) => {$(
                // Constant, so that a width that the type does not use is never compiled.
                if const { $elements * size_of::<T::Stored>() == Operands::BLOCK } {
                    let walk = Walk::new(at, end, operands.sources.len());
                    at = walk.end;
                    for at in walk {
                        // SAFETY: the caller's promise. Whole blocks start after the head.
                        unsafe { block::<T, O, M, $elements>(&operands, at, streaming) };
                    }
                }
            )*};
        }
        if at + Operands::BLOCK <= end {
            widths!(128 64 32 16);
        }
        if at + 8 * unit <= end {
            // SAFETY: the caller's promise.
            unsafe { block::<T, O, M, 8>(&operands, at, false) };
            at += 8 * unit;
        } else if at + unit <= end {
            // SAFETY: the caller's promise.
            unsafe { block::<T, O, M, 1>(&operands, at, false) };
            at += unit;
        } else {
            end = operands.bytes;
        }
    }
}

/// Reduces the `N` elements at offset `at`.
///
/// # Safety
///
/// As [`fold`] for those elements, and if `streaming`, as [`Machine::stream`].
#[inline(always)]
unsafe fn block<T: Element, O: Operator, M: Machine, const N: usize>(
    operands: &Operands<'_>,
    at: usize,
    streaming: bool,
) {
    let (Some((first, sources)), Some((main, copies))) =
        (operands.sources.split_first(), operands.targets.split_first())
    else {
        return;
    };
    // SAFETY: the caller's promise. All of the block is read before any of it is written.
    unsafe {
        let mut result = T::widen::<M, N>(first.add(at).cast::<[T::Stored; N]>().read_unaligned());
        for source in sources {
            let block = T::widen::<M, N>(source.add(at).cast::<[T::Stored; N]>().read_unaligned());
            for (result, operand) in result.iter_mut().zip(&block) {
                *result = O::apply(*result, *operand);
            }
        }
        let result = map(result, |wide| O::finish(wide, operands.sources.len()).canonical());
        let result = T::narrow::<M, N>(result);
        for copy in copies {
            copy.add(at).cast::<[T::Stored; N]>().write_unaligned(result);
        }
        let target = main.add(at).cast::<[T::Stored; N]>();
        if streaming { M::stream(target, result) } else { target.write_unaligned(result) }
    }
}

//! The one reduction loop: any number of sources to any number of targets, in a single pass.

#![allow(unsafe_code)]

use super::element::map;
use super::{Element, Machine, Number, Operator};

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
    /// Streaming stores fill whole cache lines.
    pub const STREAM_ALIGN: usize = 64;
}

/// Bytes of each operand that a pass of the main loop handles.
const BLOCK_BYTES: usize = 128;

/// Reduces `operands`. An element's result does not depend on its position or on the length.
///
/// # Safety
///
/// Every source is valid for reads of `bytes`, and every target for writes. Any two operands are
/// the same or do not overlap.
#[inline(always)]
pub unsafe fn fold<T: Element, O: Operator, M: Machine>(operands: &Operands<'_>) {
    let (unit, end) = (size_of::<T::Stored>(), operands.bytes);
    let gap =
        operands.targets.first().map_or(0, |t| t.addr().wrapping_neg() % Operands::STREAM_ALIGN);
    let streaming = operands.streaming && gap.is_multiple_of(unit);
    // SAFETY: the caller's promise. Each run stays below `end`, and streaming starts at `gap`.
    unsafe {
        let mut at = 0;
        if streaming {
            at = run::<T, O, M, 1>(operands, at, gap.min(end), false);
        }
        at = match unit {
            1 => run::<T, O, M, BLOCK_BYTES>(operands, at, end, streaming),
            2 => run::<T, O, M, { BLOCK_BYTES / 2 }>(operands, at, end, streaming),
            4 => run::<T, O, M, { BLOCK_BYTES / 4 }>(operands, at, end, streaming),
            _ => run::<T, O, M, { BLOCK_BYTES / 8 }>(operands, at, end, streaming),
        };
        at = run::<T, O, M, 8>(operands, at, end, false);
        run::<T, O, M, 1>(operands, at, end, false);
    }
}

/// Reduces whole blocks of `N` elements between the offsets `at` and `end`, and returns the offset
/// that it reached.
///
/// # Safety
///
/// As [`fold`] up to `end`, and if `streaming`, as [`Machine::stream`] from `at`.
#[inline(always)]
unsafe fn run<T: Element, O: Operator, M: Machine, const N: usize>(
    operands: &Operands<'_>,
    mut at: usize,
    end: usize,
    streaming: bool,
) -> usize {
    let (Some((first, sources)), Some((main, copies))) =
        (operands.sources.split_first(), operands.targets.split_first())
    else {
        return end;
    };
    let (first, main, block_bytes) = (*first, *main, size_of::<[T::Stored; N]>());
    while at + block_bytes <= end {
        // SAFETY: the block lies below `end`. All of it is read before any of it is written.
        unsafe {
            let mut result =
                T::widen::<M, N>(first.add(at).cast::<[T::Stored; N]>().read_unaligned());
            for source in sources {
                let block =
                    T::widen::<M, N>(source.add(at).cast::<[T::Stored; N]>().read_unaligned());
                for (result, operand) in result.iter_mut().zip(&block) {
                    *result = O::apply(*result, *operand);
                }
            }
            let result = T::narrow::<M, N>(map(result, Number::canonical));
            for copy in copies {
                copy.add(at).cast::<[T::Stored; N]>().write_unaligned(result);
            }
            let target = main.add(at).cast::<[T::Stored; N]>();
            if streaming { M::stream(target, result) } else { target.write_unaligned(result) }
        }
        at += block_bytes;
    }
    at
}

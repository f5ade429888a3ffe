//! The one reduction loop: any number of sources to any number of targets, in a single pass.

#![allow(unsafe_code)]

use oxccl_shared::{DataType, ReduceOp};

use super::element::map;
use super::{Element, Instantiate, Instructions, Number, Operator, Portable, Walk, instantiate};

/// The memory of one [`fold`]. Raw, because a target may also be a source. No alignment is needed.
#[derive(Clone, Copy, Debug)]
pub struct FoldOperands<'a> {
    /// Reduced from left to right.
    pub sources: &'a [*const u8],
    /// Each gets the result.
    pub targets: &'a [*mut u8],
    /// The length of each operand.
    pub bytes: usize,
    /// Whether the first target is too large to be worth caching.
    pub streaming: bool,
}

impl FoldOperands<'_> {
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
pub unsafe fn fold<T: Element, O: Operator, M: Instructions>(operands: &FoldOperands<'_>) {
    // SAFETY: every arm passes the same operands. They differ only in what the compiler knows:
    // with two ranks it keeps the pointers in registers, and has no inner loops.
    unsafe {
        match (operands.sources, operands.targets) {
            (&[a, b], &[x]) => {
                sweep::<T, O, M>(FoldOperands { sources: &[a, b], targets: &[x], ..*operands })
            }
            (&[a, b], &[x, y]) => {
                sweep::<T, O, M>(FoldOperands { sources: &[a, b], targets: &[x, y], ..*operands })
            }
            _ => sweep::<T, O, M>(*operands),
        }
    }
}

/// `target = target op source`, on as many elements as both have.
pub type Accumulate = fn(target: &mut [u8], source: &[u8]);

/// The [`fold`] of two operands for a type and operator of HCCL's, if the type has arithmetic.
pub fn accumulator(data_type: DataType, op: ReduceOp) -> Option<Accumulate> {
    struct TwoOperands;

    impl Instantiate for TwoOperands {
        type Output = Accumulate;

        fn instantiate<T: Element, O: Operator>() -> Accumulate {
            |target, source| {
                let (bytes, target) = (target.len().min(source.len()), target.as_mut_ptr());
                let (sources, targets) = (&[target.cast_const(), source.as_ptr()], &[target]);
                let operands = FoldOperands { sources, targets, bytes, streaming: false };
                // SAFETY: both slices have `bytes`, and their borrows keep them apart.
                unsafe { fold::<T, O, Portable>(&operands) }
            }
        }
    }
    instantiate::<TwoOperands>(data_type, op)
}

/// # Safety
///
/// As [`fold`].
#[inline(always)]
unsafe fn sweep<T: Element, O: Operator, M: Instructions>(operands: FoldOperands<'_>) {
    let unit = size_of::<T::Stored>();
    let Some(&main) = operands.targets.first() else { return };
    let head = FoldOperands::head(main, operands.bytes) / unit * unit;
    let streaming = operands.streaming && (main.addr() + head).is_multiple_of(FoldOperands::LINE);
    let (mut at, mut end) = (0, if head > 0 { head } else { operands.bytes });
    // The head, if there is one, then the rest. Each is whole blocks, then ever narrower ones.
    while at + unit <= operands.bytes {
        macro_rules! widths {
            ($($elements:literal)*) => {$(
                // Constant, so that a width that the type does not use is never compiled.
                if const { $elements * size_of::<T::Stored>() == FoldOperands::BLOCK } {
                    let walk = Walk::new(at, end, operands.sources.len());
                    at = walk.end;
                    for at in walk {
                        // SAFETY: the walk stays below `end`, and starts at a line if streaming.
                        unsafe { block::<T, O, M, $elements>(&operands, at, streaming) };
                    }
                }
            )*};
        }
        if at + FoldOperands::BLOCK <= end {
            widths!(128 64 32 16);
        }
        if at + 8 * unit <= end {
            // SAFETY: 8 elements fit before `end`, which is within the operands.
            unsafe { block::<T, O, M, 8>(&operands, at, false) };
            at += 8 * unit;
        } else if at + unit <= end {
            // SAFETY: an element fits before `end`, which is within the operands.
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
/// As [`fold`] for those elements, and if `streaming`, as [`Instructions::stream`].
#[inline(always)]
unsafe fn block<T: Element, O: Operator, M: Instructions, const N: usize>(
    operands: &FoldOperands<'_>,
    at: usize,
    streaming: bool,
) {
    let (Some((first, sources)), Some((main, copies))) =
        (operands.sources.split_first(), operands.targets.split_first())
    else {
        return;
    };
    // SAFETY: each operand has the block, all of which is read before any is written.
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

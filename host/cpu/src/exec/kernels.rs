//! The kernel's arithmetic, compiled for each set of vector instructions and chosen at run time.
//! NEON is part of every aarch64 processor, so there the plain build has it.

#![allow(unsafe_code)]

use multiversion::target::{match_target, target_cfg};
use multiversion::{inherit_target, multiversion};
use oxccl_device::arithmetic::{
    self, Element, FoldOperands, Instantiate, Instructions, Operator, Walk,
};
use oxccl_plan::Stores;
use oxccl_shared::{DataType, ReduceOp};

use super::in_default_float_mode;

/// An instance of [`arithmetic::fold`], with its safety rules.
pub(super) type ReduceFn = unsafe fn(&FoldOperands<'_>);

/// A shorter copy would spend longer on the ends of its loop than libc does on all of it.
const SHORTEST_LOOPED: usize = 512;

/// A source and its target.
pub(super) type Pair = (*const u8, *mut u8);

/// The loops compiled for one set of instructions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kernels {
    /// The name of the instructions.
    pub name: fn() -> &'static str,
    /// The reduction for a type and operator, if the type has arithmetic.
    pub fold: fn(DataType, ReduceOp) -> Option<ReduceFn>,
    /// [`copy`] of one pair.
    pub copy: unsafe fn(Pair, usize, Stores),
    /// [`copy`] of two pairs, streaming the first or not.
    pub copy_both: unsafe fn([Pair; 2], usize, bool),
}

/// The best loops that this processor can run.
#[multiversion(targets("x86_64+avx2+f16c+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2+f16c"))]
pub(super) fn select() -> Kernels {
    #[target_cfg(target_feature = "avx2")]
    type Here = avx2::Avx2;
    #[target_cfg(not(target_feature = "avx2"))]
    type Here = arithmetic::Portable;

    #[inherit_target]
    unsafe fn fold<T: Element, O: Operator>(operands: &FoldOperands<'_>) {
        // SAFETY: this is the same function, compiled for the processor's instructions.
        unsafe { arithmetic::fold::<T, O, Here>(operands) };
    }

    #[inherit_target]
    unsafe fn copy_one(pair: Pair, bytes: usize, stores: Stores) {
        // SAFETY: the conditions of `copy` cover libc's too.
        unsafe {
            if bytes < SHORTEST_LOOPED {
                return pair.1.copy_from_nonoverlapping(pair.0, bytes);
            }
            match stores {
                Stores::String => copy_string(pair, bytes),
                _ => copy::<Here, 1>([pair], bytes, stores == Stores::Streaming),
            }
        }
    }

    #[inherit_target]
    unsafe fn copy_both(pairs: [Pair; 2], bytes: usize, streaming: bool) {
        // SAFETY: this is the same function, compiled for the processor's instructions.
        unsafe { copy::<Here, 2>(pairs, bytes, streaming) };
    }

    struct Folds;
    impl Instantiate for Folds {
        type Output = ReduceFn;

        fn instantiate<T: Element, O: Operator>() -> ReduceFn {
            fold::<T, O>
        }
    }
    let name = || {
        match_target! {
            "x86_64+avx512f" => "AVX-512",
            "x86_64+avx2" => "AVX2",
            "x86_64" => "SSE2",
            "aarch64" => "NEON",
            _ => "none",
        }
    };
    Kernels { name, fold: arithmetic::instantiate_all::<Folds>, copy: copy_one, copy_both }
}

/// The vector instructions that reductions and copies use on this processor.
pub fn vector_instructions() -> &'static str {
    (select().name)()
}

/// Reduces `bytes` at each of `sources`, left to right, into each of `targets`.
///
/// # Safety
///
/// The operator [takes](ReduceOp::takes) the type, and there is a source. Sources are valid for
/// reads and targets for writes, and any two are the same or apart.
pub unsafe fn fold(
    data_type: DataType,
    op: ReduceOp,
    sources: &[*const u8],
    targets: &[*mut u8],
    bytes: usize,
) {
    if let Some(kernel) = (select().fold)(data_type, op) {
        let operands = FoldOperands { sources, targets, bytes, streaming: false };
        // SAFETY: this function's conditions are the kernel's.
        in_default_float_mode(|| unsafe { kernel(&operands) });
    }
}

/// Replaces each element of `right` with the reduction of `left`'s and its own. It does nothing if
/// the operator does not [take](ReduceOp::takes) the type.
pub fn accumulate(data_type: DataType, op: ReduceOp, left: &[u8], right: &mut [u8]) {
    let (bytes, right) = (left.len().min(right.len()), right.as_mut_ptr());
    // SAFETY: both slices have `bytes`, and their borrows keep them apart.
    unsafe { fold(data_type, op, &[left.as_ptr(), right], &[right], bytes) };
}

/// Copies `bytes` for each pair, all in one pass. With `streaming`, the first target bypasses the
/// caches.
///
/// Two copies in one pass keep reads and writes to memory in flight together.
///
/// # Safety
///
/// Every source is valid for reads, and every target for writes. A pair's two do not overlap, and
/// any other two are the same or do not overlap.
#[inline(always)]
unsafe fn copy<M: Instructions, const N: usize>(pairs: [Pair; N], bytes: usize, streaming: bool) {
    type Block = [u64; FoldOperands::BLOCK / 8];
    let head = FoldOperands::head(pairs[0].1, bytes);
    let streaming = streaming && (pairs[0].1.addr() + head).is_multiple_of(FoldOperands::LINE);
    // Streaming stores are a quarter faster in one run of addresses than in several.
    let walk = Walk::of(head, bytes, !streaming);
    let tail = walk.end;
    // SAFETY: each part lies within `bytes`, and has its pairs done in order.
    unsafe {
        let edge = |start: usize, end: usize| {
            for (source, target) in pairs.into_iter().filter(|_| start < end) {
                target.add(start).copy_from_nonoverlapping(source.add(start), end - start);
            }
        };
        edge(0, head);
        for at in walk {
            for (index, (source, target)) in pairs.into_iter().enumerate() {
                let (block, target) =
                    (source.add(at).cast::<Block>().read_unaligned(), target.add(at).cast());
                if streaming && index == 0 {
                    M::stream(target, block)
                } else {
                    target.write_unaligned(block)
                }
            }
        }
        edge(tail, bytes);
    }
}

/// Copies by the processor's own means, which may write a whole line without first fetching it.
///
/// # Safety
///
/// As [`copy`].
#[inline(always)]
unsafe fn copy_string((source, target): Pair, bytes: usize) {
    // SAFETY: the instruction touches only the two ranges, and the ABI keeps its direction upwards.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rsi") source => _,
            inout("rdi") target => _,
            inout("rcx") bytes => _,
            options(nostack, preserves_flags),
        );
    }
    // SAFETY: the conditions of `copy` cover libc's.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        target.copy_from_nonoverlapping(source, bytes);
    }
}

/// Orders streaming stores before what follows, as other stores already are.
#[inline(always)]
pub(super) fn finish_streaming() {
    // SAFETY: every x86-64 processor has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use oxccl_device::arithmetic::{Instructions, Portable, by_eights};

    /// Named only inside functions that are compiled for AVX2 and F16C.
    pub(super) struct Avx2;

    impl Instructions for Avx2 {
        #[inline(always)]
        fn widen_f16<const N: usize>(halves: [u16; N]) -> [f32; N] {
            if !N.is_multiple_of(8) {
                return Portable::widen_f16(halves);
            }
            by_eights(
                halves,
                #[inline(always)]
                |halves| {
                    // SAFETY: the processor has F16C, and every bit pattern is a value.
                    unsafe { transmute(_mm256_cvtph_ps(transmute::<[u16; 8], __m128i>(halves))) }
                },
            )
        }

        #[inline(always)]
        fn narrow_f16<const N: usize>(floats: [f32; N]) -> [u16; N] {
            if !N.is_multiple_of(8) {
                return Portable::narrow_f16(floats);
            }
            by_eights(
                floats,
                #[inline(always)]
                |floats| {
                    // SAFETY: the processor has F16C, and every bit pattern is a value.
                    unsafe {
                        let floats = transmute::<[f32; 8], __m256>(floats);
                        transmute(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats))
                    }
                },
            )
        }

        #[inline(always)]
        unsafe fn stream<B: Copy>(target: *mut B, block: B) {
            let (from, to) = ((&raw const block).cast::<__m256i>(), target.cast::<__m256i>());
            for vector in 0..size_of::<B>() / size_of::<__m256i>() {
                // SAFETY: the target is an aligned block, and the processor has AVX.
                unsafe { _mm256_stream_si256(to.add(vector), from.add(vector).read_unaligned()) };
            }
        }
    }
}

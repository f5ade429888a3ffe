//! The kernel's arithmetic, compiled for each set of vector instructions and chosen at run time.
//! NEON is part of every aarch64 processor, so there the plain build has it.

#![allow(unsafe_code)]

use multiversion::target::target_cfg;
use multiversion::{inherit_target, multiversion};
use oxccl_device::arithmetic::{self, Element, Instantiate, Operands, Operator};
use oxccl_shared::{DataType, ReduceOp};

/// An instance of [`arithmetic::fold`], with its safety rules.
pub(super) type Kernel = unsafe fn(&Operands<'_>);

/// The best kernel that this processor can run, if the type has arithmetic.
#[multiversion(targets("x86_64+avx2+f16c+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2+f16c"))]
pub(super) fn select(data_type: DataType, op: ReduceOp) -> Option<Kernel> {
    #[target_cfg(target_feature = "avx2")]
    type Machine = avx2::Avx2;
    #[target_cfg(not(target_feature = "avx2"))]
    type Machine = arithmetic::Portable;

    #[inherit_target]
    unsafe fn kernel<T: Element, O: Operator>(operands: &Operands<'_>) {
        // SAFETY: the caller's promise.
        unsafe { arithmetic::fold::<T, O, Machine>(operands) };
    }

    struct Here;
    impl Instantiate for Here {
        type Output = Kernel;

        fn instantiate<T: Element, O: Operator>() -> Kernel {
            kernel::<T, O>
        }
    }
    arithmetic::instantiate::<Here>(data_type, op)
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

/// The bytes of output a rank can write before they are better kept out of the last-level cache,
/// which also holds its input and the other ranks' buffers.
pub(super) fn streaming_bytes(ranks: u32) -> u64 {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    if let cache @ 1.. = unsafe { libc::sysconf(libc::_SC_LEVEL3_CACHE_SIZE) } {
        return cache as u64 / u64::from(ranks.min(8));
    }
    u64::MAX
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use oxccl_device::arithmetic::{Machine, Portable};

    /// Named only inside functions that are compiled for AVX2 and F16C.
    pub(super) struct Avx2;

    impl Machine for Avx2 {
        #[inline(always)]
        fn widen_f16<const N: usize>(halves: [u16; N]) -> [f32; N] {
            if !N.is_multiple_of(8) {
                return Portable::widen_f16(halves);
            }
            let mut floats = [0.0; N];
            for (to, from) in floats.chunks_exact_mut(8).zip(halves.chunks_exact(8)) {
                // SAFETY: each chunk is one vector long, and the processor has F16C.
                unsafe {
                    _mm256_storeu_ps(
                        to.as_mut_ptr(),
                        _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().cast())),
                    )
                };
            }
            floats
        }

        #[inline(always)]
        fn narrow_f16<const N: usize>(floats: [f32; N]) -> [u16; N] {
            if !N.is_multiple_of(8) {
                return Portable::narrow_f16(floats);
            }
            let mut halves = [0; N];
            for (to, from) in halves.chunks_exact_mut(8).zip(floats.chunks_exact(8)) {
                // SAFETY: each chunk is one vector long, and the processor has F16C.
                unsafe {
                    let rounded = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(
                        from.as_ptr(),
                    ));
                    _mm_storeu_si128(to.as_mut_ptr().cast(), rounded);
                }
            }
            halves
        }

        #[inline(always)]
        unsafe fn stream<B: Copy>(target: *mut B, block: B) {
            let (from, to) = ((&raw const block).cast::<__m256i>(), target.cast::<__m256i>());
            for vector in 0..size_of::<B>() / size_of::<__m256i>() {
                // SAFETY: the caller's promise, and the processor has AVX.
                unsafe { _mm256_stream_si256(to.add(vector), from.add(vector).read_unaligned()) };
            }
        }
    }
}

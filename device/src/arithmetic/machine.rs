//! The few instructions that the compiler cannot find by itself.

#![allow(unsafe_code)]

use super::element::map;
use super::float16;

/// Instructions that a processor may have its own form of.
pub trait Instructions {
    /// Widens IEEE half-precision floats, given as bits.
    #[inline(always)]
    fn widen_f16<const N: usize>(halves: [u16; N]) -> [f32; N] {
        #[cfg(target_arch = "aarch64")]
        if N.is_multiple_of(8) {
            return by_eights(halves, neon::widen);
        }
        map(halves, float16::widen)
    }

    /// Rounds to the nearest IEEE half-precision floats, ties to even.
    #[inline(always)]
    fn narrow_f16<const N: usize>(floats: [f32; N]) -> [u16; N] {
        #[cfg(target_arch = "aarch64")]
        if N.is_multiple_of(8) {
            return by_eights(floats, neon::narrow);
        }
        map(floats, float16::narrow)
    }

    /// Stores a block that will not be read soon, past the caches if the processor can.
    ///
    /// # Safety
    ///
    /// `target` is valid for writes, and it and the block's size are multiples of
    /// [`FoldOperands::LINE`](super::FoldOperands::LINE).
    #[inline(always)]
    unsafe fn stream<B: Copy>(target: *mut B, block: B) {
        // SAFETY: `target` is valid, and a line is aligned enough for any block.
        unsafe { target.write(block) }
    }
}

/// Converts a block whose length is a multiple of 8, a vector at a time.
#[inline(always)]
pub fn by_eights<A: Copy, B: Copy + Default, const N: usize>(
    from: [A; N],
    convert: impl Fn([A; 8]) -> [B; 8],
) -> [B; N] {
    let mut to = [B::default(); N];
    for (to, from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        *to = convert(*from);
    }
    to
}

/// The machine with only what every processor of its architecture has.
#[derive(Clone, Copy, Debug)]
pub struct Portable;

impl Instructions for Portable {}

/// The half-precision conversions that every aarch64 processor has. They take whole vectors of 8.
#[cfg(target_arch = "aarch64")]
mod neon {
    use core::arch::aarch64::{float32x4_t, uint16x8_t};
    use core::arch::asm;
    use core::mem::transmute;

    #[inline(always)]
    pub fn widen(halves: [u16; 8]) -> [f32; 8] {
        let (low, high): (float32x4_t, float32x4_t);
        // SAFETY: the instructions only convert registers, and every bit pattern is a value.
        unsafe {
            asm!(
                "fcvtl {low:v}.4s, {halves:v}.4h",
                "fcvtl2 {high:v}.4s, {halves:v}.8h",
                halves = in(vreg) transmute::<[u16; 8], uint16x8_t>(halves),
                low = out(vreg) low,
                high = lateout(vreg) high,
                options(pure, nomem, nostack),
            );
            transmute([low, high])
        }
    }

    #[inline(always)]
    pub fn narrow(floats: [f32; 8]) -> [u16; 8] {
        let halves: uint16x8_t;
        // SAFETY: the instructions only convert registers, and every bit pattern is a value.
        unsafe {
            let [low, high] = transmute::<[f32; 8], [float32x4_t; 2]>(floats);
            asm!(
                "fcvtn {halves:v}.4h, {low:v}.4s",
                "fcvtn2 {halves:v}.8h, {high:v}.4s",
                low = in(vreg) low,
                high = in(vreg) high,
                halves = out(vreg) halves,
                options(pure, nomem, nostack),
            );
            transmute(halves)
        }
    }
}

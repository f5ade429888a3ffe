//! The half-precision conversions that every aarch64 processor has. They take whole vectors of 8.

#![allow(unsafe_code)]

use core::arch::aarch64::{float32x4_t, uint16x8_t};
use core::arch::asm;
use core::mem::transmute;

#[inline(always)]
pub(super) fn widen(halves: [u16; 8]) -> [f32; 8] {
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
pub(super) fn narrow(floats: [f32; 8]) -> [u16; 8] {
    let halves: uint16x8_t;
    // SAFETY: as above.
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

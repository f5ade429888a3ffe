//! Conversions between `f32` and the 16-bit floats, with selects in place of branches so that they
//! vectorise. None makes or reads a subnormal `f32`, so flush-to-zero modes do not change them.

/// The exponents' biases differ by this, in an `f32`'s exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// The bits that an `f32`'s fraction has beyond an `f16`'s.
const EXTRA: u32 = 23 - 10;
/// The smallest normal `f16`.
const SMALLEST_NORMAL: f32 = 1.0 / 16384.0;

/// Adds what makes dropping the low `bits` of `value` round to nearest, with ties to even.
#[inline(always)]
fn nudge(value: u32, bits: u32) -> u32 {
    let is_odd = (value >> bits) & 1;
    value.wrapping_add((1 << (bits - 1)) - 1 + is_odd)
}

#[inline(always)]
pub(super) fn widen(half: u16) -> f32 {
    let (sign, magnitude) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff));
    let normal = (magnitude << EXTRA) + REBIAS;
    let subnormal = (magnitude as i32 as f32 * (SMALLEST_NORMAL / 1024.0)).to_bits();
    let finite = if magnitude < 0x0400 { subnormal } else { normal };
    f32::from_bits(sign | if magnitude >= 0x7c00 { normal + REBIAS } else { finite })
}

#[inline(always)]
pub(super) fn narrow(float: f32) -> u16 {
    let magnitude = float.abs();
    let normal = (nudge(magnitude.to_bits().wrapping_sub(REBIAS), EXTRA) >> EXTRA).min(0x7c00);
    // Beside 0.5 an f32's last place is an f16 subnormal's, so the addition does the rounding.
    let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let number = if magnitude < SMALLEST_NORMAL { subnormal } else { normal };
    ((float.to_bits() >> 16) & 0x8000 | if float.is_nan() { 0x7e00 } else { number }) as u16
}

/// The bits of `float`, with its upper half rounded to the nearest `bf16`. A NaN must be the
/// canonical one, whose low bits are 0 and so cannot round it to something else.
#[inline(always)]
pub(super) fn round_bf16(float: f32) -> u32 {
    nudge(float.to_bits(), 16)
}

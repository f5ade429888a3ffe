//! Conversions of the 8-bit floats that have a sign, with PyTorch's results.

use super::ScalarType;
use crate::DataType;

const SIGN: u8 = 0x80;

#[derive(Clone, Copy, Debug)]
pub(super) struct Float8 {
    mantissa_bits: i32,
    /// The exponent of the least normal number.
    least_exponent: i32,
    /// The bits of the greatest finite number.
    greatest: u8,
    /// The bits, but for the sign, of what is greater still.
    overflow: u8,
    /// Whether the bits of −0 stand for NaN.
    has_unsigned_zero: bool,
}

impl Float8 {
    pub fn of(scalar_type: ScalarType) -> Option<Self> {
        let (mantissa_bits, least_exponent, greatest, overflow) = match scalar_type {
            ScalarType::FP8E4M3FNUZ => (3, -7, 0x7f, SIGN),
            ScalarType::FP8E5M2FNUZ => (2, -15, 0x7f, SIGN),
            _ if scalar_type.data_type() == DataType::Fp8e4m3 => (3, -6, 0x7e, 0x7e),
            _ if scalar_type.data_type() == DataType::Fp8e5m2 => (2, -14, 0x7b, 0x7c),
            _ => return None,
        };
        let has_unsigned_zero = overflow == SIGN;
        Some(Self { mantissa_bits, least_exponent, greatest, overflow, has_unsigned_zero })
    }

    pub fn negate(self, bits: u8) -> u8 {
        if self.has_unsigned_zero && bits & !SIGN == 0 { bits } else { bits ^ SIGN }
    }

    #[inline]
    pub fn widen(self, bits: u8) -> f32 {
        let (magnitude, one) = (bits & !SIGN, 1 << self.mantissa_bits);
        let value = if self.has_unsigned_zero && bits == SIGN {
            f32::NAN
        } else if magnitude > self.greatest {
            if magnitude == self.overflow { f32::INFINITY } else { f32::NAN }
        } else {
            let binades = (i32::from(magnitude) / one - 1).max(0);
            let exponent = self.least_exponent + binades - self.mantissa_bits;
            let step = f32::from_bits(((exponent + 127) << 23) as u32);
            (i32::from(magnitude) - binades * one) as f32 * step
        };
        if bits & SIGN == 0 { value } else { -value }
    }

    /// The nearest number, ties to even.
    #[inline]
    pub fn narrow(self, value: f32) -> u8 {
        let (sign, bits) = ((value.to_bits() >> 24) as u8 & SIGN, value.abs().to_bits());
        let exponent = (bits >> 23) as i32 - 127;
        let binades = (exponent - self.least_exponent).max(0);
        // The significand's bits that do not fit: more for a subnormal, and all for a tiny number.
        let cut = (23 - self.mantissa_bits + (self.least_exponent - exponent).max(0)).min(31);
        let significand = bits & 0x7f_ffff | 1 << 23;
        let steps = (significand + (1 << (cut - 1)) - 1 + (significand >> cut & 1)) >> cut;
        match (binades << self.mantissa_bits) as u32 + steps {
            _ if value.is_nan() && self.has_unsigned_zero => SIGN,
            _ if value.is_nan() => sign | !SIGN,
            0 if self.has_unsigned_zero => 0,
            magnitude if magnitude > self.greatest.into() => sign | self.overflow,
            magnitude => sign | magnitude as u8,
        }
    }
}

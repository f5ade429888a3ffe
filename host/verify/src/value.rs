//! Elements as bits, one at a time, by the plainest means.

use half::{bf16, f16};
use oxccl_shared::{DataType, ReduceOp};

/// An element, in the low bits.
pub(crate) type Bits = u128;

/// Runs `$body` with `$bytes` cut to a constant length, so that it needs no loop.
macro_rules! by_size {
    ($bytes:expr, $size:ident => $body:expr) => {
        by_size!($bytes, $size => $body, 1 2 4 8 16)
    };
    ($bytes:expr, $size:ident => $body:expr, $($each:literal)*) => {
        match $bytes.len() {
            $($each => { let $size = $each; $body })*
            other => unreachable!("no element has {other} bytes"),
        }
    };
}

#[inline(always)]
pub(crate) fn read(bytes: &[u8]) -> Bits {
    let mut all = [0; 16];
    by_size!(bytes, size => all[..size].copy_from_slice(&bytes[..size]));
    Bits::from_le_bytes(all)
}

#[inline(always)]
pub(crate) fn write(bytes: &mut [u8], bits: Bits) {
    by_size!(bytes, size => bytes[..size].copy_from_slice(&bits.to_le_bytes()[..size]));
}

fn mask(data_type: DataType) -> Bits {
    Bits::MAX >> (128 - 8 * data_type.size())
}

/// A value made from `noise`. Floats lie between 0.5 and 2 with full fractions, so that the order
/// of a sum shows in its bits and a product does not overflow. Integers are odd, so that a product
/// is never 0.
#[inline(always)]
pub(crate) fn sample(data_type: DataType, noise: u64) -> Bits {
    // The sign, the fraction and the exponent's last bit come from the noise.
    let float = |kept: u64, half: u64| Bits::from(noise & kept | half);
    match data_type {
        DataType::Fp64 => float(0x801f_ffff_ffff_ffff, 0.5f64.to_bits()),
        DataType::Fp32 => float(0x80ff_ffff, 0.5f32.to_bits().into()),
        DataType::Fp16 => float(0x87ff, 0x3800),
        DataType::Bf16 => float(0x80ff, 0x3f00),
        DataType::Bool => Bits::from(noise & 1),
        _ => (Bits::from(noise.rotate_left(29)) << 64 | Bits::from(noise | 1)) & mask(data_type),
    }
}

/// As [`sample`], but a float is ±1 or, unless it is a factor, ±2.
pub(crate) fn whole(data_type: DataType, op: ReduceOp, noise: u64) -> Bits {
    let float =
        [1.0f32, -1.0, 2.0, -2.0][noise as usize % if op == ReduceOp::Prod { 2 } else { 4 }];
    match data_type {
        DataType::Fp64 => f64::from(float).to_bits().into(),
        DataType::Fp32 | DataType::Fp16 | DataType::Bf16 => narrow(data_type, float),
        _ => sample(data_type, noise),
    }
}

#[inline(always)]
fn widen(data_type: DataType, bits: Bits) -> f32 {
    match data_type {
        DataType::Fp16 => f16::from_bits(bits as u16).to_f32(),
        DataType::Bf16 => bf16::from_bits(bits as u16).to_f32(),
        _ => f32::from_bits(bits as u32),
    }
}

#[inline(always)]
fn narrow(data_type: DataType, float: f32) -> Bits {
    match data_type {
        DataType::Fp16 => f16::from_f32(float).to_bits().into(),
        DataType::Bf16 => bf16::from_f32(float).to_bits().into(),
        _ => float.to_bits().into(),
    }
}

/// Reduces `values`, none of them NaN, from left to right. Half-precision floats are rounded once.
#[inline(always)]
pub(crate) fn reduce(
    data_type: DataType,
    op: ReduceOp,
    values: impl ExactSizeIterator<Item = Bits>,
) -> Bits {
    use std::ops::{Add, BitAnd, BitOr, BitXor, Mul};

    use ReduceOp as Op;
    let logic: Option<fn(Bits, Bits) -> Bits> = match (op, data_type) {
        (Op::BitAnd, _) | (Op::Prod | Op::Min, DataType::Bool) => Some(Bits::bitand),
        (Op::BitOr, _) | (Op::Sum | Op::Max, DataType::Bool) => Some(Bits::bitor),
        (Op::BitXor, _) => Some(Bits::bitxor),
        (Op::Sum | Op::Prod | Op::Max | Op::Min | Op::Avg, _) => None,
    };
    if let Some(logic) = logic {
        return values.reduce(logic).unwrap_or_default();
    }
    // Only floats have an average.
    let divisor = if op == Op::Avg { values.len() as f32 } else { 1.0 };
    macro_rules! fold {
        ($values:expr, $sum:expr, $product:expr) => {
            $values
                .reduce(|a, b| match op {
                    Op::Prod => $product(a, b),
                    Op::Max => a.max(b),
                    Op::Min => a.min(b),
                    _ => $sum(a, b),
                })
                .unwrap_or_default()
        };
    }
    let spare = 128 - 8 * data_type.size();
    match data_type {
        DataType::Fp64 => {
            let total = fold!(values.map(|v| f64::from_bits(v as u64)), f64::add, f64::mul);
            (total / f64::from(divisor)).to_bits().into()
        }
        DataType::Fp32 | DataType::Fp16 | DataType::Bf16 => narrow(
            data_type,
            fold!(values.map(|v| widen(data_type, v)), f32::add, f32::mul) / divisor,
        ),
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => {
            let signed = values.map(|v| (v << spare) as i128 >> spare);
            fold!(signed, i128::wrapping_add, i128::wrapping_mul) as Bits & mask(data_type)
        }
        _ => fold!(values, u128::wrapping_add, u128::wrapping_mul) & mask(data_type),
    }
}

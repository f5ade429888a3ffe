//! Elements as bits, one at a time, by the plainest means.

use half::{bf16, f16};
use oxccl_shared::{DataType, ReduceOp};

/// An element, in the low bits.
pub(crate) type Bits = u128;

pub(crate) fn read(bytes: &[u8]) -> Bits {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | Bits::from(byte))
}

pub(crate) fn write(bytes: &mut [u8], bits: Bits) {
    for (index, byte) in bytes.iter_mut().enumerate() {
        *byte = (bits >> (8 * index)) as u8;
    }
}

fn mask(data_type: DataType) -> Bits {
    Bits::MAX >> (128 - 8 * data_type.size())
}

/// A value made from `noise`. Floats are near 1 with full fractions, so that the order of a sum shows
/// in its bits, and a product does not overflow. Integers are odd, so that a product is never 0.
pub(crate) fn sample(data_type: DataType, noise: u64) -> Bits {
    let magnitude = 0.5 + (noise >> 11) as f64 * (1.5 / (1u64 << 53) as f64);
    let float = if noise & 1 == 0 { magnitude } else { -magnitude };
    match data_type {
        DataType::Fp64 => float.to_bits().into(),
        DataType::Fp32 | DataType::Fp16 | DataType::Bf16 => narrow(data_type, float as f32),
        _ => (Bits::from(noise) << 64 | Bits::from(noise.rotate_left(29) | 1)) & mask(data_type),
    }
}

fn widen(data_type: DataType, bits: Bits) -> f32 {
    match data_type {
        DataType::Fp16 => f16::from_bits(bits as u16).to_f32(),
        DataType::Bf16 => bf16::from_bits(bits as u16).to_f32(),
        _ => f32::from_bits(bits as u32),
    }
}

fn narrow(data_type: DataType, float: f32) -> Bits {
    match data_type {
        DataType::Fp16 => f16::from_f32(float).to_bits().into(),
        DataType::Bf16 => bf16::from_f32(float).to_bits().into(),
        _ => float.to_bits().into(),
    }
}

/// Reduces `values`, none of them NaN, from left to right. Half-precision floats are rounded once.
pub(crate) fn reduce(
    data_type: DataType,
    op: ReduceOp,
    values: impl Iterator<Item = Bits>,
) -> Bits {
    macro_rules! fold {
        ($values:expr, $sum:expr, $product:expr) => {
            $values
                .reduce(|a, b| match op {
                    ReduceOp::Sum => $sum(a, b),
                    ReduceOp::Prod => $product(a, b),
                    ReduceOp::Max => a.max(b),
                    ReduceOp::Min => a.min(b),
                })
                .unwrap_or_default()
        };
    }
    use std::ops::{Add, Mul};
    let spare = 128 - 8 * data_type.size();
    match data_type {
        DataType::Fp64 => {
            fold!(values.map(|v| f64::from_bits(v as u64)), f64::add, f64::mul).to_bits().into()
        }
        DataType::Fp32 | DataType::Fp16 | DataType::Bf16 => {
            narrow(data_type, fold!(values.map(|v| widen(data_type, v)), f32::add, f32::mul))
        }
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => {
            let signed = values.map(|v| (v << spare) as i128 >> spare);
            fold!(signed, i128::wrapping_add, i128::wrapping_mul) as Bits & mask(data_type)
        }
        _ => fold!(values, u128::wrapping_add, u128::wrapping_mul) & mask(data_type),
    }
}

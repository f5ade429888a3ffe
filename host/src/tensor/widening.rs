//! To and from the wider floats in which 8-bit floats and premultiplied sums are reduced, and from
//! a sum of integers to their average.
//!
//! Every slice is aligned for its numbers, and the two of a conversion hold equally many.

use oxccl_cpu::in_default_float_mode;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ScalarType;
use super::float8::Float8;
use crate::{DataType, bf16, f16, premultiply, round};

fn numbers<T: FromBytes + Immutable + IntoBytes>(bytes: &mut [u8]) -> &mut [T] {
    <[T]>::mut_from_bytes(bytes).expect("whole, aligned numbers")
}

/// Writes `narrow` times `factor` to `wide`.
pub(super) fn widen(scalar_type: ScalarType, narrow: &mut [u8], factor: f64, wide: &mut [u8]) {
    match (scalar_type.data_type(), Float8::of(scalar_type)) {
        (_, Some(format)) => in_default_float_mode(|| {
            let pairs = numbers::<f32>(wide).iter_mut().zip(narrow);
            pairs.for_each(|(term, bits)| *term = format.widen(*bits) * factor as f32);
        }),
        (DataType::Fp16, _) => premultiply::<f16>(numbers(narrow), factor, numbers(wide)),
        (DataType::Bf16, _) => premultiply::<bf16>(numbers(narrow), factor, numbers(wide)),
        (DataType::Fp32, _) => premultiply::<f32>(numbers(narrow), factor, numbers(wide)),
        _ => premultiply::<f64>(numbers(narrow), factor, numbers(wide)),
    }
}

/// Rounds `wide` into `narrow`.
pub(super) fn narrow(scalar_type: ScalarType, wide: &mut [u8], narrow: &mut [u8]) {
    match (scalar_type.data_type(), Float8::of(scalar_type)) {
        (_, Some(format)) => {
            let pairs = narrow.iter_mut().zip(numbers(wide));
            pairs.for_each(|(bits, result)| *bits = format.narrow(*result));
        }
        (DataType::Fp16, _) => round::<f16>(numbers(wide), numbers(narrow)),
        (DataType::Bf16, _) => round::<bf16>(numbers(wide), numbers(narrow)),
        _ => narrow.copy_from_slice(wide),
    }
}

/// Divides `sums` by `ranks`, toward zero.
pub(super) fn divide(scalar_type: ScalarType, sums: &mut [u8], ranks: usize) {
    macro_rules! divide {
        ($($name:ident: $integer:ty as $wide:ty),*) => {
            match scalar_type.data_type() {
                $(DataType::$name => numbers::<$integer>(sums)
                    .iter_mut()
                    .for_each(|sum| *sum = (*sum as $wide / ranks as $wide) as $integer),)*
                other => unreachable!("{other} is no integer"),
            }
        };
    }
    // The number of ranks need not fit in a narrow type.
    divide!(
        Int8: i8 as i32, Int16: i16 as i32, Int32: i32 as i32, Int64: i64 as i64,
        Uint8: u8 as u32, Uint16: u16 as u32, Uint32: u32 as u32, Uint64: u64 as u64
    );
}

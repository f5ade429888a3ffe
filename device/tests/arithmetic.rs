//! The portable arithmetic, at the edges of each type.

#![allow(unsafe_code)]

use std::cmp::{Ordering, max_by, min_by};

use half::{bf16, f16};
use oxccl_device::arithmetic::*;
use oxccl_shared::{DataType, ReduceOp};
use strum::VariantArray;
use zerocopy::{FromBytes, Immutable, IntoBytes};

struct Plain;

impl Instantiate for Plain {
    type Output = unsafe fn(&FoldOperands<'_>);

    fn instantiate<T: Element, O: Operator>() -> Self::Output {
        fold::<T, O, Portable>
    }
}

fn reduce<T: Copy + FromBytes + Immutable + IntoBytes>(
    data_type: DataType,
    op: ReduceOp,
    inputs: &[&[T]],
) -> Vec<T> {
    let mut output = inputs[0].to_vec();
    let sources: Vec<_> = inputs.iter().map(|input| input.as_bytes().as_ptr()).collect();
    let (bytes, targets) = (size_of_val(inputs[0]), &[output.as_mut_bytes().as_mut_ptr()]);
    // SAFETY: the tests give inputs of one length.
    unsafe {
        instantiate_all::<Plain>(data_type, op).unwrap()(&FoldOperands {
            sources: &sources,
            targets,
            bytes,
            streaming: false,
        })
    };
    output
}

#[test]
fn an_operator_has_code_for_exactly_the_types_that_it_takes() {
    for &data_type in DataType::VARIANTS {
        for &op in ReduceOp::VARIANTS {
            let is_hccl = op.is_hccl() && data_type.is_hccl();
            assert_eq!(instantiate_all::<Plain>(data_type, op).is_some(), op.takes(data_type));
            assert_eq!(
                instantiate::<Plain>(data_type, op).is_some(),
                is_hccl && op.takes(data_type)
            );
        }
    }
}

#[test]
fn an_average_is_divided_before_it_is_rounded() {
    let large = [f16::from_f32(60000.0).to_bits(); 67];
    assert_eq!(reduce(DataType::Fp16, ReduceOp::Avg, &[&large[..]; 4]), large);
    let thirds = reduce(DataType::Fp32, ReduceOp::Avg, &[&[1f32, 5.0], &[2.0, 0.0], &[3.0, 0.0]]);
    assert_eq!(thirds, [2.0, 5.0 / 3.0]);
}

#[test]
fn bits_and_truths_combine() {
    let words: &[&[i32]] = &[&[0b1100 << 20, -1], &[0b1010 << 20, 5]];
    assert_eq!(reduce(DataType::Int32, ReduceOp::BitAnd, words), [0b1000 << 20, 5]);
    assert_eq!(reduce(DataType::Int32, ReduceOp::BitOr, words), [0b1110 << 20, -1]);
    assert_eq!(reduce(DataType::Int32, ReduceOp::BitXor, words), [0b0110 << 20, !5]);
    let truths: &[&[u8]] = &[&[1, 1, 0], &[1, 0, 0]];
    assert_eq!(reduce(DataType::Bool, ReduceOp::Sum, truths), [1, 1, 0]);
    assert_eq!(reduce(DataType::Bool, ReduceOp::Prod, truths), [1, 0, 0]);
    assert_eq!(reduce(DataType::Bool, ReduceOp::BitXor, truths), [0, 1, 0]);
}

#[test]
fn integers_wrap_and_compare_by_their_sign() {
    let inputs: &[&[i8]] = &[&[127, -128, -1], &[1, -1, 1]];
    assert_eq!(reduce(DataType::Int8, ReduceOp::Sum, inputs), [-128, 127, 0]);
    assert_eq!(reduce(DataType::Int8, ReduceOp::Prod, inputs), [127, -128, -1]);
    assert_eq!(reduce(DataType::Int8, ReduceOp::Max, inputs), [127, -1, 1]);
    assert_eq!(reduce(DataType::Uint8, ReduceOp::Max, inputs), [127, -1, -1]);
}

#[test]
fn floats_are_reduced_from_the_left() {
    assert_eq!(
        reduce(DataType::Fp32, ReduceOp::Sum, &[&[1e8f32, 1.0], &[-1e8, 1e8], &[1.0, -1e8]]),
        [1.0, 0.0]
    );
    let opposed = reduce(DataType::Fp64, ReduceOp::Sum, &[&[f64::INFINITY], &[f64::NEG_INFINITY]]);
    assert_eq!(opposed[0].to_bits(), f64::NAN.to_bits());
}

type Order = fn(&f32, &f32) -> Ordering;

fn extreme(a: f32, b: f32, pick: fn(f32, f32, Order) -> f32) -> f32 {
    if a.is_nan() || b.is_nan() { f32::NAN } else { pick(a, b, f32::total_cmp) }
}

#[test]
fn min_and_max_are_those_of_ieee_754() {
    let magnitudes = [0.0, 1.5, f32::INFINITY, f32::NAN];
    let edges = magnitudes.into_iter().flat_map(|edge| [edge, -edge]);
    for (a, b) in edges.clone().flat_map(|a| edges.clone().map(move |b| (a, b))) {
        let expected =
            [(ReduceOp::Max, extreme(a, b, max_by)), (ReduceOp::Min, extreme(a, b, min_by))];
        for (op, expected) in expected {
            // Long enough for every width of the loop.
            macro_rules! check {
                ($data_type:ident, $convert:expr) => {
                    let [a, b, expected] = [a, b, expected].map(|x| [$convert(x).to_bits(); 75]);
                    assert_eq!(reduce(DataType::$data_type, op, &[&a, &b]), expected, "{op}");
                };
            }
            check!(Fp64, f64::from);
            check!(Fp32, f32::from);
            check!(Fp16, f16::from_f32);
            check!(Bf16, bf16::from_f32);
        }
    }
}

#[test]
fn every_half_precision_value_agrees_with_the_half_crate() {
    let all: Vec<u16> = (0..=u16::MAX).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        // Half the partners are near in value, so that sums round, cancel and go subnormal.
        let others: Vec<u16> = all
            .iter()
            .map(|&bits| bits ^ random.u16(..) & if random.bool() { 0x8fff } else { !0 })
            .collect();
        macro_rules! check {
            ($half:ty, $data_type:expr, $op:expr, $apply:expr) => {
                for (index, found) in
                    reduce($data_type, $op, &[&all, &others]).into_iter().enumerate()
                {
                    let [a, b] =
                        [all[index], others[index]].map(|bits| <$half>::from_bits(bits).to_f32());
                    let exact: f32 = $apply(a, b);
                    let expected =
                        if exact.is_nan() { <$half>::NAN } else { <$half>::from_f32(exact) };
                    assert_eq!(found, expected.to_bits(), "{a:e} {} {b:e}", $op);
                }
            };
        }
        check!(f16, DataType::Fp16, ReduceOp::Sum, |a, b| a + b);
        check!(f16, DataType::Fp16, ReduceOp::Prod, |a, b| a * b);
        check!(bf16, DataType::Bf16, ReduceOp::Sum, |a, b| a + b);
        check!(bf16, DataType::Bf16, ReduceOp::Prod, |a, b| a * b);
        check!(f16, DataType::Fp16, ReduceOp::Max, |a, b| extreme(a, b, max_by));
        check!(f16, DataType::Fp16, ReduceOp::Min, |a, b| extreme(a, b, min_by));
        check!(bf16, DataType::Bf16, ReduceOp::Max, |a, b| extreme(a, b, max_by));
        check!(bf16, DataType::Bf16, ReduceOp::Min, |a, b| extreme(a, b, min_by));
    }
}

#[test]
fn a_walk_takes_every_whole_block_once() {
    for (sources, end) in [2, 3].into_iter().flat_map(|n| (40..9000).map(move |end| (n, end))) {
        let mut taken: Vec<_> = Walk::new(40, end, sources).collect();
        assert_eq!(taken.is_sorted(), sources == 3 || end < 40 + 4096, "{end}");
        taken.sort_unstable();
        let starts = (40..).step_by(FoldOperands::BLOCK);
        assert_eq!(taken, Vec::from_iter(starts.take_while(|at| at + FoldOperands::BLOCK <= end)));
    }
}

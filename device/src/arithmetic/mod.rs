//! Element arithmetic: every type and operator, written once.
//!
//! Integers wrap. Half-precision floats are widened to `f32`, reduced there and rounded once. Min
//! and max are IEEE 754's `minimum` and `maximum`: NaN wins, and −0 is below +0. Every NaN result
//! has the same bits, on any processor.
//!
//! The code is plain Rust on arrays, which the compiler turns into the vector instructions of
//! whatever function it is inlined into. A [`Instructions`] supplies the few instructions that the
//! compiler cannot find.

mod beyond_hccl;
mod element;
mod float16;
mod fold;
mod machine;
mod walk;

pub(crate) use beyond_hccl::check;
pub use beyond_hccl::instantiate_all;
pub use element::{Element, Number};
pub use fold::{Accumulate, FoldOperands, accumulator, fold};
pub use machine::{Instructions, Portable, by_eights};
use oxccl_shared::{DataType, ReduceOp};
pub use walk::Walk;

use self::element::{BF16_NANS, Bf16, F16, F16_NANS, Ordinal};

/// A way to combine two numbers.
pub trait Operator {
    /// Combines the running result with the next operand.
    fn apply<N: Number>(left: N, right: N) -> N;

    /// Turns the combination of `operands` numbers into the result.
    #[inline(always)]
    fn finish<N: Number>(combined: N, _operands: usize) -> N {
        combined
    }
}

macro_rules! operators {
    ($($name:ident => $method:ident),*) => {$(
        struct $name;

        impl $crate::arithmetic::Operator for $name {
            #[inline(always)]
            fn apply<N: Number>(left: N, right: N) -> N {
                left.$method(right)
            }
        }
    )*};
}
operators!(Sum => sum, Prod => product, Max => larger, Min => smaller);
use operators;

/// Something made for each type and operator, usually a pointer to an instance of [`fold()`].
pub trait Instantiate {
    /// What is made.
    type Output;

    /// Makes it for one pair.
    fn instantiate<T: Element, O: Operator>() -> Self::Output;
}

/// What `I` makes for a type and operator of HCCL's, if the type has arithmetic. A binary that
/// calls this and not [`instantiate_all`] holds no code for the others.
pub fn instantiate<I: Instantiate>(data_type: DataType, op: ReduceOp) -> Option<I::Output> {
    /// The operators of a type that adds and multiplies as `T`, and compares as the other two.
    fn each<I: Instantiate, T: Element, ForMax: Element, ForMin: Element>(
        op: ReduceOp,
    ) -> Option<I::Output> {
        match op {
            ReduceOp::Sum => Some(I::instantiate::<T, Sum>()),
            ReduceOp::Prod => Some(I::instantiate::<T, Prod>()),
            ReduceOp::Max => Some(I::instantiate::<ForMax, Max>()),
            ReduceOp::Min => Some(I::instantiate::<ForMin, Min>()),
            ReduceOp::Avg | ReduceOp::BitAnd | ReduceOp::BitOr | ReduceOp::BitXor => None,
        }
    }
    fn of<I: Instantiate, T: Element>(op: ReduceOp) -> Option<I::Output> {
        each::<I, T, T, T>(op)
    }
    match data_type {
        // Sums and products wrap to the same bits with or without a sign, so they share their code.
        DataType::Int8 => each::<I, u8, i8, i8>(op),
        DataType::Int16 => each::<I, u16, i16, i16>(op),
        DataType::Int32 => each::<I, u32, i32, i32>(op),
        DataType::Int64 => each::<I, u64, i64, i64>(op),
        DataType::Uint8 => of::<I, u8>(op),
        DataType::Uint16 => of::<I, u16>(op),
        DataType::Uint32 => of::<I, u32>(op),
        DataType::Uint64 => of::<I, u64>(op),
        DataType::Fp16 => each::<I, F16, Ordinal<{ -F16_NANS }>, Ordinal<F16_NANS>>(op),
        DataType::Bf16 => each::<I, Bf16, Ordinal<{ -BF16_NANS }>, Ordinal<BF16_NANS>>(op),
        DataType::Fp32 => of::<I, f32>(op),
        DataType::Fp64 => of::<I, f64>(op),
        DataType::Int128
        | DataType::Hif8
        | DataType::Fp8e4m3
        | DataType::Fp8e5m2
        | DataType::Fp8e8m0
        | DataType::Bool => None,
    }
}

//! The types that can be reduced, and the numbers that they are reduced as.

use core::convert::identity;

use super::{Machine, float16};

/// A number with every operator.
pub trait Number: Copy + Default {
    /// The sum. Integers wrap.
    fn sum(self, other: Self) -> Self;
    /// The product. Integers wrap.
    fn product(self, other: Self) -> Self;
    /// The larger, or NaN if either is. Of two equal numbers, `self`.
    fn larger(self, other: Self) -> Self;
    /// The smaller, or NaN if either is. Of two equal numbers, `self`.
    fn smaller(self, other: Self) -> Self;
    /// The one NaN in place of any other. Which operand's payload survives an operation depends on
    /// the processor, and on how the compiler ordered them.
    fn canonical(self) -> Self;
    /// Divided by `count`, which is at least 1.
    fn share(self, count: usize) -> Self;
    /// The bits that both have.
    fn and(self, other: Self) -> Self;
    /// The bits that either has.
    fn or(self, other: Self) -> Self;
    /// The bits that only one has.
    fn xor(self, other: Self) -> Self;
}

/// A type as buffers hold it.
pub trait Element {
    /// Its bits. Every bit pattern is a value.
    type Stored: Copy;
    /// What a reduction accumulates in.
    type Wide: Number;

    /// Converts exactly.
    fn widen<M: Machine, const N: usize>(block: [Self::Stored; N]) -> [Self::Wide; N];
    /// Rounds to nearest, ties to even.
    fn narrow<M: Machine, const N: usize>(block: [Self::Wide; N]) -> [Self::Stored; N];
}

/// `array::map`, in a form that always inlines and so gets the caller's vector instructions.
#[inline(always)]
pub(super) fn map<A: Copy, B: Copy + Default, const N: usize>(
    from: [A; N],
    convert: impl Fn(A) -> B,
) -> [B; N] {
    let mut to = [B::default(); N];
    for (to, from) in to.iter_mut().zip(&from) {
        *to = convert(*from);
    }
    to
}

macro_rules! numbers {
    (
        $($number:ty),* => |$a:ident, $b:ident|
        $sum:expr, $product:expr, $larger:expr, $smaller:expr, $canonical:expr,
        $to_bits:expr, $from_bits:expr
    ) => {$(
        impl Number for $number {
            #[inline(always)]
            fn sum(self, $b: Self) -> Self {
                let $a = self;
                $sum
            }
            #[inline(always)]
            fn product(self, $b: Self) -> Self {
                let $a = self;
                $product
            }
            #[inline(always)]
            fn larger(self, $b: Self) -> Self {
                let $a = self;
                $larger
            }
            #[inline(always)]
            fn smaller(self, $b: Self) -> Self {
                let $a = self;
                $smaller
            }
            #[inline(always)]
            fn canonical(self) -> Self {
                let $a = self;
                $canonical
            }
            #[inline(always)]
            fn share(self, count: usize) -> Self {
                self / count as Self
            }
            #[inline(always)]
            fn and(self, other: Self) -> Self {
                $from_bits($to_bits(self) & $to_bits(other))
            }
            #[inline(always)]
            fn or(self, other: Self) -> Self {
                $from_bits($to_bits(self) | $to_bits(other))
            }
            #[inline(always)]
            fn xor(self, other: Self) -> Self {
                $from_bits($to_bits(self) ^ $to_bits(other))
            }
        }

        impl Element for $number {
            type Stored = Self;
            type Wide = Self;

            #[inline(always)]
            fn widen<M: Machine, const N: usize>(block: [Self; N]) -> [Self; N] {
                block
            }
            #[inline(always)]
            fn narrow<M: Machine, const N: usize>(block: [Self; N]) -> [Self; N] {
                block
            }
        }
    )*};
}

numbers!(i8, i16, i32, i64, u8, u16, u32, u64 => |a, b|
    a.wrapping_add(b),
    a.wrapping_mul(b),
    if b > a { b } else { a },
    if b < a { b } else { a },
    a,
    identity, identity
);

numbers!(f32, f64 => |a, b|
    a + b,
    a * b,
    if (b > a) | b.is_nan() { b } else { a },
    if (b < a) | b.is_nan() { b } else { a },
    // On the bits, because the compiler may treat one NaN as good as another.
    Self::from_bits(if a.is_nan() { Self::NAN.to_bits() } else { a.to_bits() }),
    Self::to_bits, Self::from_bits
);

pub(super) struct F16;

impl Element for F16 {
    type Stored = u16;
    type Wide = f32;

    #[inline(always)]
    fn widen<M: Machine, const N: usize>(block: [u16; N]) -> [f32; N] {
        M::widen_f16(block)
    }
    #[inline(always)]
    fn narrow<M: Machine, const N: usize>(block: [f32; N]) -> [u16; N] {
        M::narrow_f16(block)
    }
}

pub(super) struct Bf16;

impl Element for Bf16 {
    type Stored = u16;
    type Wide = f32;

    #[inline(always)]
    fn widen<M: Machine, const N: usize>(block: [u16; N]) -> [f32; N] {
        map(block, float16::widen_bf16)
    }
    #[inline(always)]
    fn narrow<M: Machine, const N: usize>(block: [f32; N]) -> [u16; N] {
        map(block, float16::narrow_bf16)
    }
}

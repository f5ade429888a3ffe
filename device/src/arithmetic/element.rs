//! The types that can be reduced, and the numbers that they are reduced as.

use core::convert::identity;

use zerocopy::IntoBytes;

use super::{Instructions, float16};

/// A number with every operator.
pub trait Number: Copy + Default {
    /// The sum. Integers wrap.
    fn sum(self, other: Self) -> Self;
    /// The product. Integers wrap.
    fn product(self, other: Self) -> Self;
    /// The larger, or NaN if either is. +0 is larger than −0.
    fn larger(self, other: Self) -> Self;
    /// The smaller, or NaN if either is. +0 is larger than −0.
    fn smaller(self, other: Self) -> Self;
    /// Replaces any NaN by the canonical one. Which operand's payload survives an operation depends
    /// on the processor, and on how the compiler ordered them.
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

    /// Converts exactly, into any order that [`narrow`](Self::narrow) undoes. `N` is 1 or even.
    fn widen<M: Instructions, const N: usize>(block: [Self::Stored; N]) -> [Self::Wide; N];
    /// Rounds to nearest, ties to even.
    fn narrow<M: Instructions, const N: usize>(block: [Self::Wide; N]) -> [Self::Stored; N];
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
            fn widen<M: Instructions, const N: usize>(block: [Self; N]) -> [Self; N] {
                block
            }
            #[inline(always)]
            fn narrow<M: Instructions, const N: usize>(block: [Self; N]) -> [Self; N] {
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
    // Each selection is one instruction, and keeps a NaN on its right. With no NaN, the two differ
    // at most in the sign of a zero.
    {
        let (one, other) = (if b > a { b } else { a }, if a > b { a } else { b });
        one.and(other).or(one.xor(other).abs())
    },
    if b < a { b } else { a }.or(if a < b { a } else { b }),
    // Done on the bits, because the compiler may swap one NaN for another.
    Self::from_bits(if a.is_nan() { Self::NAN.to_bits() } else { a.to_bits() }),
    Self::to_bits, Self::from_bits
);

pub(super) struct F16;

impl Element for F16 {
    type Stored = u16;
    type Wide = f32;

    #[inline(always)]
    fn widen<M: Instructions, const N: usize>(block: [u16; N]) -> [f32; N] {
        M::widen_f16(block)
    }
    #[inline(always)]
    fn narrow<M: Instructions, const N: usize>(block: [f32; N]) -> [u16; N] {
        M::narrow_f16(block)
    }
}

pub(super) struct Bf16;

impl Element for Bf16 {
    type Stored = u16;
    type Wide = f32;

    #[inline(always)]
    fn widen<M: Instructions, const N: usize>(block: [u16; N]) -> [f32; N] {
        if N == 1 {
            return map(block, |half| f32::from_bits(u32::from(half) << 16));
        }
        // The even elements, then the odd ones, so that no lane moves.
        let mut wide = [0.0; N];
        let (evens, odds) = wide.split_at_mut(N / 2);
        for ((even, odd), pair) in evens.iter_mut().zip(odds).zip(block.as_bytes().as_chunks().0) {
            let pair = u32::from_le_bytes(*pair);
            (*even, *odd) = (f32::from_bits(pair << 16), f32::from_bits(pair & 0xffff_0000));
        }
        wide
    }
    #[inline(always)]
    fn narrow<M: Instructions, const N: usize>(block: [f32; N]) -> [u16; N] {
        if N == 1 {
            return map(block, |float| (float16::round_bf16(float) >> 16) as u16);
        }
        let (mut narrow, (evens, odds)) = ([0; N], block.split_at(N / 2));
        for ((even, odd), pair) in
            evens.iter().zip(odds).zip(narrow.as_mut_bytes().as_chunks_mut().0)
        {
            *pair = (float16::round_bf16(*even) >> 16 | float16::round_bf16(*odd) & 0xffff_0000)
                .to_le_bytes();
        }
        narrow
    }
}

/// A half-precision float as an integer of the same order, so that min and max need no `f32`.
///
/// The NaNs of each sign lie beyond its infinity. Adding `TURN`, which is their number, wraps one
/// sign's NaNs round to join the other's: at the top if `TURN` is negative, and otherwise at the
/// bottom.
pub(super) struct Ordinal<const TURN: i16>;

/// The NaNs that a half-precision type has of each sign.
pub(super) const F16_NANS: i16 = (1 << 10) - 1;
pub(super) const BF16_NANS: i16 = (1 << 7) - 1;

/// Converts between sign and magnitude, and two's complement with −0 as −1. It is its own inverse.
#[inline(always)]
fn mirror(bits: i16) -> i16 {
    bits ^ (bits >> 15) & i16::MAX
}

impl<const TURN: i16> Element for Ordinal<TURN> {
    type Stored = i16;
    type Wide = i16;

    #[inline(always)]
    fn widen<M: Instructions, const N: usize>(block: [i16; N]) -> [i16; N] {
        map(block, |bits| mirror(bits).wrapping_add(TURN))
    }
    #[inline(always)]
    fn narrow<M: Instructions, const N: usize>(block: [i16; N]) -> [i16; N] {
        let infinity = i16::MAX - TURN.abs();
        map(block, |ordinal| {
            let is_nan =
                if TURN < 0 { ordinal > infinity + TURN } else { ordinal < !infinity + TURN };
            if is_nan { infinity | infinity >> 1 } else { mirror(ordinal.wrapping_sub(TURN)) }
        })
    }
}

//! Sums to which each rank brings a factor of its own: NCCL's and PyTorch's `PREMUL_SUM`.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use oxccl_cpu::in_default_float_mode;

use crate::Element;

/// An [`Element`] that is a float.
pub trait Float: Element + Default {
    /// What it is summed as: `f32` for the 16-bit floats, and otherwise itself.
    type Wide: Element + Default;

    #[doc(hidden)]
    fn premultiply(values: &[Self], factor: f64, terms: &mut [Self::Wide]);
    #[doc(hidden)]
    fn round(sums: &[Self::Wide], values: &mut [Self]);
}

macro_rules! floats {
    ($($float:ty => $wide:ty),* ; $widen:expr, $narrow:ident) => {$(
        impl Float for $float {
            type Wide = $wide;

            fn premultiply(values: &[Self], factor: f64, terms: &mut [$wide]) {
                let widen: fn(&[Self], &mut [$wide]) = $widen;
                widen(values, terms);
                terms.iter_mut().for_each(|term| *term *= factor as $wide);
            }

            fn round(sums: &[$wide], values: &mut [Self]) {
                values.$narrow(sums);
            }
        }
    )*};
}

floats!(f16 => f32, bf16 => f32; |from, to| from.convert_to_f32_slice(to), convert_from_f32_slice);
floats!(f32 => f32, f64 => f64; |from, to| to.copy_from_slice(from), copy_from_slice);

/// Writes `values` times `factor` to `terms`. Sum those with any reduction, and [`round`] the
/// result. Then 16-bit floats are rounded once, and cannot overflow on the way.
///
/// ```
/// use oxccl::{ReduceOp, f16, premultiply, round};
///
/// # let mut world = oxccl::Communicator::local(1)?.remove(0);
/// let (mut gradients, mut terms) = ([f16::from_f32(60000.0); 4], [0f32; 4]);
/// premultiply(&gradients, 0.25, &mut terms);
/// world.all_reduce_in_place(&mut terms, ReduceOp::Sum)?;
/// round(&terms, &mut gradients);
/// # assert_eq!(gradients[3].to_f32(), 15000.0);
/// # Ok::<(), oxccl::Error>(())
/// ```
///
/// # Panics
///
/// If the slices differ in length.
pub fn premultiply<T: Float>(values: &[T], factor: f64, terms: &mut [T::Wide]) {
    in_default_float_mode(|| T::premultiply(values, factor, terms));
}

/// Writes the nearest `values` to `sums`, ties to even.
///
/// # Panics
///
/// If the slices differ in length.
pub fn round<T: Float>(sums: &[T::Wide], values: &mut [T]) {
    in_default_float_mode(|| T::round(sums, values));
}

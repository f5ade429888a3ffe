//! The types of tensors' elements.

use std::fmt;

use oxccl_plan::{Alias, Intent, Purpose};

use crate::{DataType, ReduceOp, Result};
use oxccl_plan::refuse;

/// A [`DataType`], or a type of array libraries that is stored as one.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ScalarType {
    data_type: DataType,
    alias: Alias,
    /// How many of `data_type` make an element.
    parts: u32,
}

impl From<DataType> for ScalarType {
    #[inline]
    fn from(data_type: DataType) -> Self {
        Self::plain(data_type)
    }
}

impl ScalarType {
    /// Two `f16`.
    pub const COMPLEX32: Self = Self::aliased(DataType::Fp16, Alias::Complex32);
    /// Two `f32`.
    pub const COMPLEX64: Self = Self::aliased(DataType::Fp32, Alias::Complex64);
    /// Two `f64`.
    pub const COMPLEX128: Self = Self::aliased(DataType::Fp64, Alias::Complex128);
    /// PyTorch's `float8_e4m3fnuz`.
    pub const FP8E4M3FNUZ: Self = Self::aliased(DataType::Fp8e4m3, Alias::Fp8e4m3fnuz);
    /// PyTorch's `float8_e5m2fnuz`.
    pub const FP8E5M2FNUZ: Self = Self::aliased(DataType::Fp8e5m2, Alias::Fp8e5m2fnuz);

    /// The bytes of a serialized object.
    pub const OBJECT: Self = Self::aliased(DataType::Uint8, Alias::Object);

    /// `data_type` itself.
    pub const fn plain(data_type: DataType) -> Self {
        Self::aliased(data_type, Alias::None)
    }

    /// Any other type, whose elements are `bytes` long. It can be moved, but not reduced.
    pub const fn opaque(bytes: u32) -> Self {
        Self { data_type: DataType::Uint8, alias: Alias::Opaque, parts: bytes }
    }

    /// The type that travels as `data_type` under `alias`, as a [`MessageInfo`](crate::MessageInfo)
    /// has them. An [opaque](Self::opaque) type's length does not travel.
    pub const fn aliased(data_type: DataType, alias: Alias) -> Self {
        let is_complex = matches!(alias, Alias::Complex32 | Alias::Complex64 | Alias::Complex128);
        Self { data_type, alias, parts: if is_complex { 2 } else { 1 } }
    }

    /// What an element is stored as, or each half of a complex one.
    #[inline]
    pub fn data_type(self) -> DataType {
        self.data_type
    }

    /// Whether an element is a real part and then an imaginary one.
    #[inline]
    pub fn is_complex(self) -> bool {
        matches!(self.alias, Alias::Complex32 | Alias::Complex64 | Alias::Complex128)
    }

    /// The bytes in an element.
    #[inline]
    pub fn size(self) -> usize {
        self.data_type.size() as usize * self.parts as usize
    }

    /// Whether it is an 8-bit float with a sign, which is reduced as `f32`.
    pub(super) fn is_float8(self) -> bool {
        matches!(self.data_type, DataType::Fp8e4m3 | DataType::Fp8e5m2)
    }

    /// Whether it is an integer, signed or not, that can be reduced.
    pub(super) fn is_integer(self) -> bool {
        let data_type = self.data_type;
        let is_number = data_type.is_reducible() && data_type != DataType::Bool;
        self.alias == Alias::None && is_number && !data_type.is_float()
    }

    /// The same numbers in at least 32 bits each, if they are floats.
    pub(super) fn widened(self) -> Self {
        let narrow = match self.data_type {
            DataType::Fp8e4m3 => Alias::Fp8e4m3,
            DataType::Fp8e5m2 => Alias::Fp8e5m2,
            DataType::Fp16 => Alias::Fp16,
            DataType::Bf16 => Alias::Bf16,
            _ => return self,
        };
        let alias = if self.alias == Alias::None { narrow } else { self.alias };
        Self::aliased(DataType::Fp32, alias)
    }

    /// What a call on it that is a step of `purpose` must agree on with its peers.
    #[inline]
    pub fn intent(self, purpose: Purpose) -> Intent {
        Intent::new(self.alias, purpose)
    }

    /// Refuses an operator that does not work on the two parts of a complex number separately,
    /// and any operator on an [opaque](Self::opaque) type.
    #[inline]
    pub fn check_operator(self, op: ReduceOp) -> Result<()> {
        let is_linear = matches!(op, ReduceOp::Sum | ReduceOp::Avg);
        if self.alias == Alias::Opaque || (self.is_complex() && !is_linear) {
            refuse!("op", "is {op}, which does not take {self}");
        }
        Ok(())
    }
}

/// Its name in NumPy or PyTorch.
impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.alias, self.data_type) {
            (Alias::Fp8e4m3fnuz, _) => "float8_e4m3fnuz",
            (Alias::Fp8e5m2fnuz, _) => "float8_e5m2fnuz",
            (Alias::None, DataType::Fp8e4m3) => "float8_e4m3fn",
            (Alias::None, DataType::Fp8e5m2) => "float8_e5m2",
            (Alias::None, DataType::Fp8e8m0) => "float8_e8m0fnu",
            (Alias::None, DataType::Bf16) => "bfloat16",
            (Alias::None, DataType::Fp16) => "float16",
            (Alias::None, DataType::Fp32) => "float32",
            (Alias::None, DataType::Fp64) => "float64",
            (Alias::None, data_type) => data_type.into(),
            (Alias::Opaque, _) => return write!(f, "an unknown type of {} bytes", self.parts),
            (alias, _) => return alias.fmt(f),
        })
    }
}

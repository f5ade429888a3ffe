//! What a call's type and operator do not say, but ranks must agree on all the same.

use strum::{Display, FromRepr};

/// The caller's type of elements, where they travel as another.
#[derive(Clone, Copy, Debug, Default, Display, Eq, FromRepr, PartialEq)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Alias {
    /// They travel as what they are.
    #[default]
    None,
    /// Pairs of `f16`.
    Complex32,
    /// Pairs of `f32`.
    Complex64,
    /// Pairs of `f64`.
    Complex128,
    /// As `Fp8e4m3`, with no −0 and a bias of 8.
    Fp8e4m3fnuz,
    /// As `Fp8e5m2`, with no −0 or infinity and a bias of 16.
    Fp8e5m2fnuz,
    /// Widened for a reduction.
    Fp8e4m3,
    /// Widened for a reduction.
    Fp8e5m2,
    /// Widened for a premultiplied sum.
    Fp16,
    /// Widened for a premultiplied sum.
    Bf16,
    /// Of a type that the library does not know, and so moves as bytes.
    Opaque,
    /// The bytes of a serialized object.
    Object,
}

/// What a call is a step of.
#[derive(Clone, Copy, Debug, Default, Display, Eq, FromRepr, PartialEq)]
#[repr(u8)]
pub enum Purpose {
    /// Nothing: it is the user's own call.
    #[default]
    #[strum(to_string = "a call")]
    User,
    /// A sum whose terms each rank has multiplied by its own factor. Of integers, which take no
    /// factor, a sum that each rank then divides for an average.
    #[strum(to_string = "a premultiplied sum")]
    PremulSum,
    /// Making sub-communicators.
    #[strum(to_string = "a split")]
    Split,
    /// Agreeing on a route.
    #[strum(to_string = "setting a route")]
    Routing,
    /// A process group's call on several tensors.
    #[strum(to_string = "a call on a list")]
    List,
    /// The sum of sparse tensors.
    #[strum(to_string = "a sparse sum")]
    Sparse,
    /// A scan that includes each rank's own input.
    #[strum(to_string = "a scan")]
    Scan,
    /// A scan that does not.
    #[strum(to_string = "an exclusive scan")]
    ExclusiveScan,
}

/// An [`Alias`] and a [`Purpose`]. Calls that differ in either do not match.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Intent(pub(crate) u8);

impl Intent {
    /// A user's own call, on elements that travel as what they are.
    pub const PLAIN: Self = Self(0);
    pub(crate) const BITS: u32 = 7;

    /// The intent with these parts.
    pub const fn new(alias: Alias, purpose: Purpose) -> Self {
        Self(alias as u8 | (purpose as u8) << 4)
    }

    /// The caller's type of elements.
    pub fn alias(self) -> Alias {
        Alias::from_repr(self.0 & 0xf).unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn is_scan(self) -> bool {
        matches!(self.purpose(), Purpose::Scan | Purpose::ExclusiveScan)
    }

    #[inline]
    pub(crate) fn purpose(self) -> Purpose {
        Purpose::from_repr(self.0 >> 4).unwrap_or_default()
    }
}

impl From<Purpose> for Intent {
    fn from(purpose: Purpose) -> Self {
        Self::new(Alias::None, purpose)
    }
}

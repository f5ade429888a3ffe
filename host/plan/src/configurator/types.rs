//! HCCL's names for algorithms and topologies, with its numbers.

use std::fmt;

use strum::{Display, EnumString, FromRepr, IntoStaticStr, VariantArray};

/// Defines enums whose variants print as HCCL spells them.
macro_rules! named {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident $text:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        #[derive(Display, EnumString, FromRepr, VariantArray)]
        #[repr(u32)]
        pub enum $name {$(
            #[doc = concat!("`", $text, "`.")]
            #[strum(serialize = $text)]
            $variant,
        )*}
    )*};
}

named! {
    /// The algorithm inside a module: `AlgTypeLevel0`.
    Level0 {
        WholeRing "WHOLE_RING",
        Ring8 "8P_RING",
        Mesh4 "4P_MESH",
        Mesh2 "2P_MESH",
        Mesh1 "1P_MESH",
        Ring4 "4P_RING",
        SingleRing "NP_SINGLE_RING",
        DoubleRing "NP_DOUBLE_RING",
        Mesh "NP_MESH",
        HalvingDoubling "NP_HD",
        Star "NP_STAR",
        Pairwise "PAIRWISE",
        Reserved "RESERVED",
    }

    /// The algorithm between modules: `AlgTypeLevel1`.
    Level1 {
        WholeRing "WHOLE_RING",
        HalvingDoubling "HD",
        Ring "RING",
        Pipeline "PIPELINE",
        Star "STAR",
        Nhr "NHR",
        NhrV1 "NHR_V1",
        Nb "NB",
        Ahc "AHC",
        AhcBroke "AHC_BROKE",
        Reserved "RESERVED",
    }

    /// The algorithm between pods: `AlgTypeLevel2`.
    Level2 {
        WholeRing "WHOLE_RING",
        HalvingDoubling "HD",
        Ring "RING",
        Nhr "NHR",
        Nb "NB",
        Pipeline "PIPELINE",
        Reserved "RESERVED",
    }

    /// How the devices of a module are joined.
    TopoType {
        Common "COMMON",
        Ring8 "8P_RING",
        Mesh4 "4P_MESH",
        Mesh2 "2P_MESH",
        Mesh1 "1P_MESH",
        Ring4 "4P_RING",
        SingleRing "NP_SINGLE_RING",
        Mesh8 "8P_MESH",
        Mesh "NP_MESH",
        DoubleRing "NP_DOUBLE_RING",
        Heterogeneous "HETEROG",
        EsMesh "ES_MESH",
        Reserved "RESERVED",
    }

    /// What `HCCL_ALGO` can ask of a level.
    Name {
        Default "NA",
        Null "null",
        Ring "ring",
        Pipeline "pipeline",
        FullMesh "fullmesh",
        HalvingDoubling "H-D_R",
        Pairwise "pairwise",
        Nhr "NHR",
        NhrV1 "NHR_V1",
        Ahc "AHC",
        AhcBroke "AHC_BROKE",
        Nb "NB",
    }
}

/// One algorithm a level.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct AlgType(pub Level0, pub Level1, pub Level2);

impl Default for AlgType {
    fn default() -> Self {
        Self(Level0::WholeRing, Level1::WholeRing, Level2::WholeRing)
    }
}

impl fmt::Display for AlgType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.0, self.1, self.2)
    }
}

impl Level0 {
    /// The topology that it implies. `NP_HD` and `PAIRWISE` imply none.
    pub fn topo_type(self) -> Option<TopoType> {
        Some(match self {
            Self::WholeRing | Self::Reserved => TopoType::Common,
            Self::Ring8 => TopoType::Ring8,
            Self::Mesh4 => TopoType::Mesh4,
            Self::Mesh2 => TopoType::Mesh2,
            Self::Mesh1 => TopoType::Mesh1,
            Self::Ring4 => TopoType::Ring4,
            Self::SingleRing => TopoType::SingleRing,
            Self::DoubleRing => TopoType::DoubleRing,
            Self::Mesh => TopoType::Mesh,
            Self::Star => TopoType::EsMesh,
            Self::HalvingDoubling | Self::Pairwise => return None,
        })
    }

    /// Whether every pair in a module has a link.
    pub fn is_mesh(self) -> bool {
        matches!(self, Self::Mesh | Self::Mesh4 | Self::Mesh2 | Self::Mesh1)
    }
}

/// What the order of a reduction may depend on: `HCCL_DETERMINISTIC`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Eq,
    Hash,
    PartialEq,
    Display,
    EnumString,
    FromRepr,
    IntoStaticStr,
    VariantArray,
)]
#[strum(ascii_case_insensitive)]
#[repr(u32)]
pub enum Determinism {
    /// Nothing is asked for. Every template repeats bit for bit all the same.
    #[default]
    #[strum(serialize = "false")]
    Off,
    /// The same bits on every run with the same machines, settings and count.
    #[strum(serialize = "true")]
    On,
    /// Every element is reduced left to right in rank order, on any topology and platform.
    #[strum(serialize = "strict")]
    Strict,
}

//! The variables of the stand-in for an Ascend chip.

use oxccl::Topology;
use oxccl_shared::chip::Chip;
use oxccl_shared::limits::MAX_RANKS;

use super::{BadVariable, Variables};

/// What the stand-in is told to be.
#[derive(Clone, Debug)]
pub struct StandIn {
    /// `OXCCL_SOC`.
    pub chip: Chip,
    /// `OXCCL_TOPOLOGY`.
    pub topology: Topology,
    /// `OXCCL_SEED`.
    pub seed: u64,
    /// `OXCCL_HCOMM_VERSION`.
    pub hcomm_version: i32,
}

impl StandIn {
    /// HCOMM 9.2.0, as `aclsysGetVersionNum` gives it.
    pub const HCOMM_VERSION: i32 = 90_200_000;

    /// As [`Environment::parse`](super::Environment::parse). Without `OXCCL_SOC` there is none.
    pub fn parse(lookup: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, BadVariable> {
        let variables = Variables(lookup);
        let chip = variables.read("OXCCL_SOC", "A2, A3 or 950", super::chip_named);
        let Some(chip) = chip? else { return Ok(None) };
        let expected = "a shape of at most 512 devices, such as 1x8, 2x8, 2x4x8 or 3+5";
        let shape = |text: &str| text.parse().ok().filter(|it: &Topology| it.size() <= MAX_RANKS);
        let topology = variables.read("OXCCL_TOPOLOGY", expected, shape)?.or_else(|| shape("1x8"));
        let hcomm_version = variables
            .read("OXCCL_HCOMM_VERSION", "a number such as 90200000", |text| text.parse().ok())?
            .unwrap_or(Self::HCOMM_VERSION);
        let seed = variables.read("OXCCL_SEED", "a whole number", |text| text.parse().ok())?;
        Ok(topology.map(|topology| Self { chip, topology, seed: seed.unwrap_or(0), hcomm_version }))
    }
}

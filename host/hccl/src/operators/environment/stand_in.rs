//! The variables of the stand-in for an Ascend chip.

use oxccl_plan::Topology;
use oxccl_shared::chip::{Chip, FULL_QUEUE_SECONDS, Network};
use oxccl_shared::limits::MAX_RANKS;

use super::{BadVariable, Variables};

const MODE: &str = "HCCL_OP_EXPANSION_MODE";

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
    /// `OXCCL_FULL_QUEUE_SECONDS`.
    pub full_queue_seconds: u32,
    /// HCCL's variables for the links.
    pub network: Network,
    /// `HCCL_OP_EXPANSION_MODE`, as it is written.
    mode: Option<String>,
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
        let full_queue_seconds = variables
            .read("OXCCL_FULL_QUEUE_SECONDS", "whole seconds, from 1", |text| {
                text.parse().ok().filter(|&it| it > 0)
            })?
            .unwrap_or(FULL_QUEUE_SECONDS);
        let (seed, network, mode) =
            (seed.unwrap_or(0), super::card::network(&variables), variables.get(MODE));
        Ok(topology.map(|topology| Self {
            chip,
            topology,
            seed,
            hcomm_version,
            full_queue_seconds,
            network,
            mode,
        }))
    }

    /// Refuses an expansion mode that only other chips have.
    pub fn check_expansion_mode(&self) -> Result<(), BadVariable> {
        let (others, expected): (&[&str], _) = match self.chip {
            Chip::Ascend950 => (&["HOST", "HOST_TS"], "on a 950, neither HOST nor HOST_TS"),
            _ => (
                &["AICPU_TS", "CCU_MS", "CCU_SCHED"],
                "on A2 and A3, neither AICPU_TS nor a CCU mode",
            ),
        };
        match self.mode.clone().filter(|mode| others.contains(&mode.as_str())) {
            Some(value) => Err(BadVariable { name: MODE, value, expected }),
            None => Ok(()),
        }
    }
}

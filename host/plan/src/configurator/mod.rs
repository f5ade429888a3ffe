//! HCCL's `AlgConfigurator`: the algorithm that each operation gets at each level, whatever its
//! size. The [selector](crate::select) starts from this.

#![forbid(unsafe_code)]

mod hardware;
mod hccl_algo;
mod rules;
mod types;

pub use hardware::Hardware;
pub use hccl_algo::HcclAlgo;
use oxccl_shared::DeviceType;
use rules::{Rules, check_pair};
use strum::{Display, VariantArray};
pub use types::{AlgType, Determinism, Level0, Level1, Level2, Name, TopoType};

use crate::topology::Topology;
use crate::{Operation, Result};

/// Why an operation has its [`AlgType`]. The first that applies counts.
#[derive(Clone, Copy, Debug, Display, Eq, PartialEq)]
pub enum Basis {
    /// [`Configurator::set_alg_type`] set the algorithms.
    #[strum(to_string = "it was set")]
    Set,
    /// A heterogeneous communicator keeps `WHOLE_RING`.
    #[strum(to_string = "the communicator is heterogeneous")]
    Heterogeneous,
    /// 310P3 devices that a host drives take `WHOLE_RING`.
    #[strum(to_string = "a host drives 310P3 devices")]
    Hosted310p3,
    /// Equal modules in unequal pods take AHC, where it serves.
    #[strum(to_string = "the pods are unequal")]
    UnequalPods,
    /// On equal modules in unequal A3 pods, all-to-all takes `WHOLE_RING`, unless level 0 or 1 is asked for.
    #[strum(to_string = "the pods are unequal")]
    UnequalPodsAllToAll,
    /// Other unequal modules or pods take `WHOLE_RING`.
    #[strum(to_string = "the servers or pods are unequal")]
    Asymmetric,
    /// A CPU among devices takes Star.
    #[strum(to_string = "a CPU is a rank among devices")]
    CpuRank,
    /// Level 0 follows the links, and the other levels follow `HCCL_ALGO` or the number of modules.
    #[strum(to_string = "by the links and the number of modules")]
    Regular,
}

impl Basis {
    /// Whether it is one of those for unequal modules or pods.
    pub fn is_asymmetric(self) -> bool {
        matches!(self, Self::UnequalPods | Self::UnequalPodsAllToAll | Self::Asymmetric)
    }
}

/// What the configurator holds for one operation.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Entry {
    /// The algorithms.
    pub alg_type: AlgType,
    /// For each level, whether the user asked for its algorithm.
    pub is_asked: [bool; 3],
    /// Why the algorithms were chosen.
    pub rule: Basis,
}

/// The choices that are made once for a communicator.
#[derive(Clone, Debug)]
pub struct Configurator {
    entries: Vec<(Operation, Entry)>,
    topo_type: TopoType,
    is_one_a2_mesh: bool,
    warnings: Vec<String>,
}

impl Configurator {
    /// Applies HCCL's tables and its validity checks.
    pub fn new(hardware: &Hardware, topology: &Topology, hccl_algo: &HcclAlgo) -> Result<Self> {
        let mut rules = Rules::new(hardware, topology);
        let mut entry = |operation| rules.entry(operation, hccl_algo.levels(operation));
        let level0 = entry(None)?.alg_type.0;
        let entries = Operation::VARIANTS.iter().map(|&one| Ok((one, entry(Some(one))?)));
        Ok(Self {
            entries: entries.collect::<Result<_>>()?,
            topo_type: match hardware.is_heterogeneous {
                true => TopoType::Heterogeneous,
                false => level0.topo_type().unwrap_or(TopoType::Reserved),
            },
            is_one_a2_mesh: hardware.device_type == DeviceType::A2
                && level0.is_mesh()
                && rules.modules == 1
                && rules.devices > 2,
            warnings: rules.warnings,
        })
    }

    /// The algorithms of `operation`, and why it has them.
    pub fn entry(&self, operation: Operation) -> Entry {
        self.entries[self.position(operation)].1
    }

    /// The algorithms of `operation`.
    pub fn alg_type(&self, operation: Operation) -> AlgType {
        self.entry(operation).alg_type
    }

    /// Replaces the algorithms of `operation`.
    pub fn set_alg_type(&mut self, operation: Operation, alg_type: AlgType) -> Result<()> {
        check_pair(alg_type)?;
        let position = self.position(operation);
        self.entries[position].1 = Entry { alg_type, is_asked: [true; 3], rule: Basis::Set };
        Ok(())
    }

    /// Whether level 1 of `operation` was left at its default, so that a call's size may change it.
    pub fn is_level1_default(&self, operation: Operation) -> bool {
        !self.entry(operation).is_asked[1]
    }

    /// How the devices of a module are joined.
    pub fn topo_type(&self) -> TopoType {
        self.topo_type
    }

    /// HCCL's `SupportDeterministicOptim`: one A2 mesh of more than 2, in a deterministic mode.
    pub fn supports_deterministic_optim(&self, determinism: Determinism) -> bool {
        self.is_one_a2_mesh && determinism != Determinism::Off
    }

    /// The parts of `HCCL_ALGO` that were ignored, and why.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn position(&self, operation: Operation) -> usize {
        self.entries.iter().take_while(|entry| entry.0 != operation).count()
    }
}

//! The tables by which HCCL gives an operation an algorithm for each level.

use oxccl_shared::{DeviceType, OpMode};

use super::{AlgType, Basis, Entry, Hardware, Level0, Level1, Level2, Name};
use crate::refuse;
use crate::topology::{Layout, Topology};
use crate::{Operation, Result};

/// What the tables look at, and the warnings that they give.
pub(super) struct Rules<'a> {
    hardware: &'a Hardware,
    /// Devices in a module, which is the greatest common divisor where they differ.
    pub devices: u32,
    pub modules: u32,
    has_unequal_modules: bool,
    has_unequal_pods: bool,
    pub warnings: Vec<String>,
}

/// Whether AHC serves `operation`. `None` is the communicator as a whole.
fn has_ahc(operation: Option<Operation>) -> bool {
    use Operation::{AllGather, AllReduce, ReduceScatter};
    matches!(operation, None | Some(AllGather | AllReduce | ReduceScatter))
}

fn is_all_to_all(operation: Option<Operation>) -> bool {
    matches!(operation, Some(Operation::AllToAll | Operation::AllToAllV))
}

/// Refuses the one pair of levels 0 and 1 that HCCL cannot run.
pub(super) fn check_pair(alg_type: AlgType) -> Result<()> {
    if let AlgType(Level0::WholeRing, Level1::HalvingDoubling, _) = alg_type {
        refuse!("algorithm", "is HD at level 1, which cannot follow WHOLE_RING at level 0");
    }
    Ok(())
}

impl<'a> Rules<'a> {
    pub fn new(hardware: &'a Hardware, topology: &Topology) -> Self {
        let [devices, modules, _] = topology.hierarchy(Layout::Modules).sizes();
        Self {
            hardware,
            devices,
            modules,
            // HCCL cuts the modules of mixed devices down to a common size.
            has_unequal_modules: topology.has_unequal_modules() && !hardware.has_mixed_devices,
            has_unequal_pods: topology.has_unequal_pods(),
            warnings: Vec::new(),
        }
    }

    fn is(&self, device_type: DeviceType) -> bool {
        self.hardware.device_type == device_type
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn rule(&self, operation: Option<Operation>, level0: Name) -> Basis {
        let (hardware, is_a3) = (self.hardware, self.is(DeviceType::A3));
        let (modules, pods) = (self.has_unequal_modules, self.has_unequal_pods);
        let is_exempt = is_a3 && !pods && operation.is_some() && has_ahc(operation);
        if hardware.is_heterogeneous {
            Basis::Heterogeneous
        } else if self.is(DeviceType::Cpu) {
            Basis::Regular
        } else if hardware.is_hosted_310p3 && !hardware.has_cpu_rank {
            Basis::Hosted310p3
        } else if pods && !modules && has_ahc(operation) {
            Basis::UnequalPods
        } else if pods && !modules && is_a3 && is_all_to_all(operation) {
            Basis::UnequalPodsAllToAll
        } else if (modules || pods) && level0 != Name::Null && !is_exempt {
            Basis::Asymmetric
        } else if hardware.has_cpu_rank {
            Basis::CpuRank
        } else {
            Basis::Regular
        }
    }

    /// The choice for `operation`, where `HCCL_ALGO` gives `names` for its levels.
    pub fn entry(&mut self, operation: Option<Operation>, names: [Name; 3]) -> Result<Entry> {
        let rule = self.rule(operation, names[0]);
        let fixed = |level0, level1| {
            let alg_type = AlgType(level0, level1, Level2::WholeRing);
            Ok(Entry { alg_type, is_asked: [false; 3], rule })
        };
        let is_unasked = names[..2] == [Name::Default; 2];
        match rule {
            Basis::CpuRank => return fixed(Level0::Star, Level1::Star),
            Basis::Asymmetric if !is_unasked => {
                self.warn("HCCL_ALGO is ignored, as the servers or pods are unequal".into());
                return fixed(Level0::WholeRing, Level1::WholeRing);
            }
            Basis::UnequalPodsAllToAll if !is_unasked => {}
            Basis::UnequalPods | Basis::Regular => {}
            _ => return fixed(Level0::WholeRing, Level1::WholeRing),
        }

        let level0 = self.level0(names[0])?;
        let level1 = match (rule, names[1]) {
            (Basis::UnequalPods, Name::Ahc | Name::AhcBroke) => Some(Level1::Ahc),
            (Basis::UnequalPods, _) => None,
            (_, name) => self.asked_level1(operation, name),
        };
        let level2 = asked_level2(names[2]);
        let default1 =
            if rule == Basis::UnequalPods { Level1::Ahc } else { self.level1(level0, operation) };
        let alg_type = AlgType(level0, level1.unwrap_or(default1), level2.unwrap_or(Level2::Nhr));
        check_pair(alg_type)?;
        if rule != Basis::UnequalPodsAllToAll {
            self.check_nics(level0)?;
        }
        let is_asked = [level0 == Level0::Reserved, level1.is_some(), level2.is_some()];
        Ok(Entry { alg_type, is_asked, rule })
    }

    fn level0(&mut self, name: Name) -> Result<Level0> {
        match name {
            Name::Null => return Ok(Level0::Reserved),
            Name::Default => {}
            _ => self.warn(format!("HCCL_ALGO's level0:{name} is ignored; level 0 takes only NA")),
        }
        let (hardware, devices) = (self.hardware, self.devices);
        if hardware.is_standard_card {
            return match devices {
                2 if !self.is(DeviceType::A2) => Ok(Level0::Mesh2),
                1..=8 => Ok(Level0::SingleRing),
                _ => refuse!("topology", "has {devices} standard cards in a server, not 1 to 8"),
            };
        }
        let pairs = devices * (devices - 1);
        let is_paired = devices > 2
            && (hardware.switched_links, hardware.sio_links) == (pairs - devices, devices);
        Ok(match (hardware.device_type, devices) {
            (DeviceType::Cpu | DeviceType::Ascend950 | DeviceType::Ascend960, _) => Level0::Mesh,
            (DeviceType::A3, _) if is_paired => Level0::DoubleRing,
            (DeviceType::A3, _) => Level0::SingleRing,
            (DeviceType::A2, _) if [pairs, 2 * pairs].contains(&hardware.hccs_links) => {
                Level0::Mesh
            }
            (_, 8) => Level0::Ring8,
            (_, 4) => Level0::Mesh4,
            (_, 1 | 2) => Level0::SingleRing,
            _ => Level0::WholeRing,
        })
    }

    fn level1(&self, level0: Level0, operation: Option<Operation>) -> Level1 {
        if self.is(DeviceType::Cpu) && self.has_unequal_modules && has_ahc(operation) {
            return Level1::Ahc;
        }
        // HCCL would pair HD with WHOLE_RING here, and then refuse its own choice.
        if !matches!(self.modules, 2 | 4 | 8..) || level0 == Level0::WholeRing {
            return Level1::Ring;
        }
        match self.hardware.layout() {
            Layout::Pods => Level1::Nhr,
            _ => Level1::HalvingDoubling,
        }
    }

    fn asked_level1(&mut self, operation: Option<Operation>, name: Name) -> Option<Level1> {
        let can_pipeline = self.hardware.op_mode == OpMode::Single
            && [DeviceType::A2, DeviceType::A3, DeviceType::Cpu].iter().any(|&one| self.is(one));
        Some(match name {
            Name::Ring => Level1::Ring,
            Name::HalvingDoubling => Level1::HalvingDoubling,
            Name::Nhr => Level1::Nhr,
            Name::NhrV1 => Level1::NhrV1,
            Name::Nb => Level1::Nb,
            Name::Ahc if has_ahc(operation) => Level1::Ahc,
            Name::AhcBroke if has_ahc(operation) => Level1::AhcBroke,
            Name::Pipeline if can_pipeline => Level1::Pipeline,
            // The selector gives an all-to-all these two, which no `Level1` names.
            Name::FullMesh | Name::Pairwise if is_all_to_all(operation) => return None,
            Name::Pipeline | Name::FullMesh | Name::Pairwise => {
                self.warn(format!("HCCL_ALGO's level1:{name} is not offered; the default is used"));
                return None;
            }
            Name::Default | Name::Null | Name::Ahc | Name::AhcBroke => return None,
        })
    }

    fn check_nics(&self, level0: Level0) -> Result<()> {
        let Hardware { is_standard_card, has_mixed_devices, nics, .. } = *self.hardware;
        let is_exempt = is_standard_card || has_mixed_devices || self.is(DeviceType::A2);
        if !is_exempt && self.devices == 8 && nics != 8 && level0 != Level0::Ring8 {
            refuse!("hardware", "has {nics} NICs for 8 devices, which {level0} cannot work with");
        }
        Ok(())
    }
}

fn asked_level2(name: Name) -> Option<Level2> {
    match name {
        Name::Ring => Some(Level2::Ring),
        Name::HalvingDoubling => Some(Level2::HalvingDoubling),
        Name::Nhr => Some(Level2::Nhr),
        Name::Nb => Some(Level2::Nb),
        Name::Pipeline => Some(Level2::Pipeline),
        _ => None,
    }
}

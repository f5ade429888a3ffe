//! Translates the configurator's choices from HCCL's names into templates. No other part of the
//! selector knows those names.

use oxccl_device::registry;
use oxccl_shared::{Algorithm as A, DeviceType, OpMode, Operation};
use strum::VariantArray;

use super::levels::meshes;
use super::policy::{Allowed, Nested};
use crate::CheckedCall;
use crate::configurator::{
    AlgType, Basis, Determinism, Entry, Hardware, HcclAlgo, Level0, Level1, Level2, Name,
};
use crate::overrides::LOW_BITS;

/// The most tasks that HCCL lets a pipelined call have.
const PIPELINE_TASKS: u64 = 65535;

/// The number of values that [`Translator::code`] can have.
const CODES: usize =
    (Level0::VARIANTS.len() + 1) * (Level1::VARIANTS.len() + 1) * (Level2::VARIANTS.len() + 1);

const _: () = assert!(CODES << LOW_BITS <= 1 << CheckedCall::SETTINGS_BITS);

/// Translates the configurator's `entry` for one operation.
pub(super) struct Translator<'a> {
    pub operation: Operation,
    pub entry: Entry,
    pub hardware: &'a Hardware,
    /// The members of a group at each level.
    pub sizes: [u32; 3],
}

impl Translator<'_> {
    /// The template that `hccl_algo` gives an all-to-all, by a name that no [`Level1`] has.
    pub fn named(&self, hccl_algo: &HcclAlgo) -> Option<A> {
        let named = match hccl_algo.levels(Some(self.operation))[1] {
            Name::Pairwise => A::PAIRWISE,
            Name::FullMesh => A::MESH,
            _ => return None,
        };
        let is_all_to_all = matches!(self.operation, Operation::AllToAll | Operation::AllToAllV);
        // Under the other rules, the configurator ignores `HCCL_ALGO`.
        let is_heeded = matches!(self.entry.rule, Basis::Regular | Basis::UnequalPodsAllToAll);
        (is_all_to_all && is_heeded && !self.is_one_group()).then_some(named)
    }

    /// Level 0's template.
    pub fn level0(&self) -> A {
        let ring = if self.is(DeviceType::A3) { A::RING_DIRECT } else { A::RING };
        let own = match self.entry.alg_type.0 {
            Level0::WholeRing | Level0::Ring8 | Level0::Ring4 | Level0::SingleRing => ring,
            Level0::DoubleRing => A::DOUBLE_RING,
            Level0::Mesh | Level0::Mesh4 | Level0::Mesh2 | Level0::Mesh1 => return A::MESH,
            Level0::HalvingDoubling => A::HALVING_DOUBLING,
            Level0::Star => A::STAR,
            Level0::Pairwise => A::PAIRWISE,
            Level0::Reserved => A::NHR,
        };
        let serves = |&one: &A| {
            registry::find(one).is_some_and(|template| match self.is_one_group() {
                true => template.serves(self.operation),
                false => template.serves_below(self.operation),
            })
        };
        [own, ring].into_iter().find(serves).unwrap_or(A::MESH)
    }

    /// The templates that the entry leaves open.
    pub fn allowed(&self, determinism: Determinism) -> Allowed {
        let Entry { alg_type: AlgType(level0, level1, _), is_asked, rule } = self.entry;
        let is_whole_ring = (level0, level1) == (Level0::WholeRing, Level1::WholeRing);
        let is_ahc = matches!(level1, Level1::Ahc | Level1::AhcBroke);
        let (flat, nested) = if (level0, level1) == (Level0::Star, Level1::Star) {
            (vec![A::STAR], None)
        } else if is_whole_ring && is_asked[1] {
            (vec![A::RING], None)
        } else if self.is_one_group() && level0 != Level0::Reserved {
            (if level0.is_mesh() { meshes(self.operation) } else { vec![self.level0()] }, None)
        } else if is_whole_ring && !rule.is_asymmetric() {
            (vec![A::RING], None)
        } else if level0 == Level0::Reserved && !is_ahc {
            (self.upper_level(1), None)
        } else {
            let flat = if is_whole_ring { vec![A::RING, A::NHR] } else { Vec::new() };
            (flat, Some(self.nested(is_whole_ring, is_ahc)))
        };
        Allowed { flat, nested, pipeline_bytes: self.pipeline_bytes(determinism) }
    }

    /// A number for the algorithms that were asked of the levels, or 0 if none was.
    pub fn code(&self) -> usize {
        let AlgType(level0, level1, level2) = self.entry.alg_type;
        let digits = [
            (level0 as usize, Level0::VARIANTS.len()),
            (level1 as usize, Level1::VARIANTS.len()),
            (level2 as usize, Level2::VARIANTS.len()),
        ];
        digits.into_iter().zip(self.entry.is_asked).fold(0, |code, ((digit, base), is_asked)| {
            code * (base + 1) + if is_asked { digit + 1 } else { 0 }
        })
    }

    fn is(&self, device_type: DeviceType) -> bool {
        self.hardware.device_type == device_type
    }

    fn is_one_group(&self) -> bool {
        self.sizes[1..] == [1, 1]
    }

    fn nested(&self, is_whole_ring: bool, is_ahc: bool) -> Nested {
        let (is_asked, is_cpu) = (self.entry.is_asked, self.is(DeviceType::Cpu));
        // Where HCCL gives up on the levels, a module's links are still worth using.
        let is_meshed = is_whole_ring && self.is(DeviceType::A2) && !self.hardware.is_standard_card;
        // With one rank a server, the levels are flat already.
        let is_flat = self.sizes[0] * self.sizes[2] == 1;
        let flat_rivals = match self.operation {
            _ if is_flat || is_asked != [false; 3] => Vec::new(),
            operation if is_cpu => [meshes(operation), vec![A::TREE, A::NHR]].concat(),
            Operation::AllToAll => vec![A::MESH],
            _ => Vec::new(),
        };
        Nested {
            level0: if is_meshed { A::MESH } else { self.level0() },
            level1: self.upper_level(1),
            level2: self.upper_level(2),
            keeps_groups_whole: is_asked[1] || (is_ahc && !is_cpu),
            flat_rivals,
        }
    }

    /// The templates that level 1 or 2 may take: the one that was asked for, or else all that are
    /// worth pricing.
    fn upper_level(&self, level: usize) -> Vec<A> {
        let AlgType(_, level1, level2) = self.entry.alg_type;
        let (own, fallback) = match level {
            1 => (template1(level1), A::RING),
            _ => (template2(level2), A::NHR),
        };
        if self.entry.is_asked[level] {
            let serves = |&one: &A| registry::serves(one, self.operation);
            return vec![[own, fallback].into_iter().find(serves).unwrap_or(A::MESH)];
        }
        let mut templates = match self.operation {
            _ if !self.is(DeviceType::A2) => vec![own, A::RING, A::NHR, A::TREE],
            Operation::Reduce | Operation::Broadcast => vec![A::RING, A::HALVING_DOUBLING],
            _ => vec![A::RING, A::NHR, A::HALVING_DOUBLING],
        };
        // For a mesh a device needs a channel to every server, which only all-to-all has anyway.
        if self.is(DeviceType::Cpu) || self.operation == Operation::AllToAll {
            templates.extend(A::MESHES);
        }
        templates
    }

    /// The block from which HCCL takes A2's pipeline, if it ever does.
    fn pipeline_bytes(&self, determinism: Determinism) -> Option<u64> {
        let [devices, modules, _] = self.sizes.map(u64::from);
        let (is_lite, is_ordered) = (self.hardware.has_rdma_lite, determinism != Determinism::Off);
        let (kib, passes) = match (self.operation, is_lite, is_ordered) {
            (Operation::AllReduce, false, false) => (2048 * devices * modules, 2),
            (Operation::AllReduce, ..) => (1024 * devices * modules, 2),
            (Operation::AllGather | Operation::ReduceScatter, false, _) => (2048, 1),
            (Operation::ReduceScatter, true, true) => (256, 1),
            (Operation::AllGather | Operation::ReduceScatter, true, _) => (32, 1),
            _ => return None,
        };
        let tasks = passes * (modules * (5 * (devices - 1) + 8) + 5);
        let is_offered = self.is(DeviceType::A2)
            && self.hardware.op_mode == OpMode::Single
            && self.entry.alg_type.0.is_mesh()
            && !self.entry.is_asked[1]
            && (devices > 1 && modules > 1 && tasks <= PIPELINE_TASKS);
        is_offered.then_some(kib << 10)
    }
}

/// Huawei publishes no rules for `NHR_V1` and `AHC_BROKE`, so they run as `NHR` and `AHC`. AHC runs
/// NHR between its groups.
fn template1(level1: Level1) -> A {
    match level1 {
        Level1::WholeRing | Level1::Ring | Level1::Reserved => A::RING,
        Level1::HalvingDoubling => A::HALVING_DOUBLING,
        Level1::Pipeline => A::PIPELINE,
        Level1::Star => A::STAR,
        Level1::Nhr | Level1::NhrV1 | Level1::Ahc | Level1::AhcBroke => A::NHR,
        Level1::Nb => A::NB,
    }
}

fn template2(level2: Level2) -> A {
    match level2 {
        Level2::WholeRing | Level2::Ring => A::RING,
        Level2::HalvingDoubling => A::HALVING_DOUBLING,
        Level2::Nhr | Level2::Reserved => A::NHR,
        Level2::Nb => A::NB,
        Level2::Pipeline => A::PIPELINE,
    }
}

//! The candidates of an operation on which no one algorithm is forced.

use oxccl_shared::{DeviceType, OpMode};

use super::candidates::{Candidate, Lister};
use super::cost::blocks;
use super::levels::Path;
use crate::configurator::{AlgType, Determinism, Entry, Hardware, Level0, Level1, Level2};
use crate::{Algorithm as A, Operation, registry};

/// The most tasks that HCCL lets a pipelined call have.
const PIPELINE_TASKS: u64 = 65535;

/// Across CPU hosts, a rank talks directly to a group of more than this only with a share of at
/// least these bytes for each. So a job of small calls opens sockets that grow as log N.
const FEW_MEMBERS: u32 = 8;
const WORTHWHILE_BYTES: u64 = 16 << 10;

impl Lister<'_> {
    /// What the configurator leaves open, or failing that a flat route.
    pub fn configured(&self) -> Vec<Candidate> {
        let mut candidates = self.allowed();
        if candidates.is_empty() {
            candidates = self.first([A::MESH, A::NHR].map(|one| self.levels.flat(one)));
        }
        if self.platform.is_cpu() && candidates.iter().any(|one| !self.is_wide(&one.path)) {
            let size = self.levels.size();
            let least_bytes = WORTHWHILE_BYTES * u64::from(size / blocks(self.operation, size));
            for candidate in candidates.iter_mut().filter(|one| self.is_wide(&one.path)) {
                candidate.least_bytes = least_bytes;
            }
        }
        candidates.extend(self.pipeline());
        candidates
    }

    /// Whether it has a rank talk directly to many on other hosts.
    fn is_wide(&self, path: &Path) -> bool {
        let phases = self.pricer.phases(self.operation, &path.route(), &path.tail.groups);
        let mut across = phases.into_iter().flatten().filter(|phase| phase.reach > 0);
        across.any(|phase| !phase.leg.relays && phase.leg.members > FEW_MEMBERS)
    }

    /// Level 0's template.
    pub fn inside(&self) -> A {
        let is_a3 = self.platform.hardware.device_type == DeviceType::A3;
        let ring = if is_a3 { A::RING_DIRECT } else { A::RING };
        let first = match self.entry.alg_type.0 {
            Level0::WholeRing | Level0::Ring8 | Level0::Ring4 | Level0::SingleRing => ring,
            Level0::DoubleRing => A::DOUBLE_RING,
            Level0::Mesh | Level0::Mesh4 | Level0::Mesh2 | Level0::Mesh1 => return A::MESH,
            Level0::HalvingDoubling => A::HALVING_DOUBLING,
            Level0::Star => A::STAR,
            Level0::Pairwise => A::PAIRWISE,
            Level0::Reserved => A::NHR,
        };
        let serves = |&one: &A| match (registry::find(one), self.is_one_group()) {
            (Some(template), true) => template.serves(self.operation),
            (Some(template), false) => template.serves_below(self.operation),
            (None, _) => false,
        };
        [first, ring].into_iter().find(serves).unwrap_or(A::MESH)
    }

    /// The templates that `level` may take: the one that was asked for, or else all worth a price.
    fn options(&self, level: usize) -> Vec<A> {
        let AlgType(_, level1, level2) = self.entry.alg_type;
        let (own, fallback) = match level {
            1 => (family1(level1), A::RING),
            _ => (family2(level2), A::NHR),
        };
        let is_a2 = self.platform.hardware.device_type == DeviceType::A2;
        let is_rooted = matches!(self.operation, Operation::Reduce | Operation::Broadcast);
        let mut options = if self.entry.is_asked[level] {
            let serves = |&one: &A| registry::serves(one, self.operation);
            return vec![[own, fallback].into_iter().find(serves).unwrap_or(A::MESH)];
        } else if is_a2 && is_rooted {
            vec![A::RING, A::HALVING_DOUBLING]
        } else if is_a2 {
            vec![A::RING, A::NHR, A::HALVING_DOUBLING]
        } else {
            vec![own, A::RING, A::NHR, A::TREE]
        };
        // Devices would need a channel to every server for a mesh, and all-to-all needs that
        // anyway.
        if self.platform.is_cpu() || self.operation == Operation::AllToAll {
            options.extend(A::MESHES);
        }
        options
    }

    /// What the configurator's entry allows.
    fn allowed(&self) -> Vec<Candidate> {
        let (levels, inside, is_cpu) = (self.levels, self.inside(), self.platform.is_cpu());
        let Entry { alg_type: AlgType(level0, level1, _), is_asked, .. } = self.entry;
        let flat = |algorithms: &[A]| algorithms.iter().map(|&one| levels.flat(one)).collect();
        let is_whole_ring = (level0, level1) == (Level0::WholeRing, Level1::WholeRing);
        let is_star = (level0, level1) == (Level0::Star, Level1::Star);
        let is_ahc = matches!(level1, Level1::Ahc | Level1::AhcBroke);
        let paths: Vec<Path> = if is_star || (is_whole_ring && is_asked[1]) {
            flat(&[if is_star { A::STAR } else { A::RING }])
        } else if self.is_one_group() && level0 != Level0::Reserved {
            if level0.is_mesh() { self.meshes() } else { flat(&[inside]) }
        } else if is_whole_ring && !self.entry.rule.is_asymmetric() {
            flat(&[A::RING])
        } else if level0 == Level0::Reserved && !is_ahc {
            flat(&self.options(1))
        } else {
            let (middles, tops) = (self.options(1), self.options(2));
            // Where HCCL gives up on the levels, a module's links are still worth using.
            let Hardware { device_type, is_standard_card, .. } = self.platform.hardware;
            let is_meshed = is_whole_ring && device_type == DeviceType::A2 && !is_standard_card;
            let inside = if is_meshed { A::MESH } else { inside };
            let mut unequal: Vec<Path> = Vec::new();
            for &between in &middles {
                unequal.extend(levels.unequal_modules(inside, between));
                unequal.extend(levels.unequal_pods(family1(Level1::Ahc), between));
            }
            if is_asked[1] || (is_ahc && !is_cpu) {
                let unequal = self.all(unequal.clone());
                if !unequal.is_empty() {
                    return unequal;
                }
            }
            let mut paths = if is_whole_ring { flat(&[A::RING, A::NHR]) } else { Vec::new() };
            paths.extend(unequal);
            for (&middle, &top) in middles.iter().flat_map(|m| tops.iter().map(move |t| (m, t))) {
                // A pipeline overlaps its ring with a mesh, whatever the level below would be.
                let below = |above, own| if above == A::PIPELINE { A::MESH } else { own };
                let top = if levels.sizes[2] > 1 { top } else { A::MESH };
                let middle = below(top, middle);
                paths.push(levels.nested([below(middle, inside), middle, top]));
            }
            // With one rank a server, the levels are flat already.
            let is_free = is_asked == [false; 3] && levels.sizes[1] < levels.size();
            if is_free && is_cpu {
                paths.extend(self.meshes().into_iter().chain(flat(&[A::TREE, A::NHR])));
            } else if is_free && self.operation == Operation::AllToAll {
                paths.push(levels.flat(A::MESH));
            }
            paths
        };
        self.all(paths)
    }

    /// A2's pipeline, from the size at which HCCL takes it.
    fn pipeline(&self) -> Option<Candidate> {
        let (hardware, [devices, modules, _]) = (&self.platform.hardware, self.levels.sizes);
        let (is_lite, is_ordered) = (
            hardware.has_rdma_lite,
            self.settings.determinism.unwrap_or_default() != Determinism::Off,
        );
        let (kib_a_rank, blocks, passes) = match (self.operation, is_lite, is_ordered) {
            (Operation::AllReduce, false, false) => (2048, self.levels.size(), 2),
            (Operation::AllReduce, ..) => (1024, self.levels.size(), 2),
            (Operation::AllGather | Operation::ReduceScatter, false, _) => (2048, 1, 1),
            (Operation::ReduceScatter, true, true) => (256, 1, 1),
            (Operation::AllGather | Operation::ReduceScatter, true, _) => (32, 1, 1),
            _ => return None,
        };
        let tasks = passes * (u64::from(modules) * (5 * u64::from(devices - 1) + 8) + 5);
        let is_offered = (hardware.device_type, hardware.op_mode)
            == (DeviceType::A2, OpMode::Single)
            && self.entry.alg_type.0.is_mesh()
            && !self.entry.is_asked[1]
            && (devices > 1 && modules > 1 && tasks <= PIPELINE_TASKS);
        let path = is_offered.then(|| self.levels.nested([A::MESH, A::PIPELINE, A::MESH]))?;
        Some(Candidate { least_bytes: (kib_a_rank << 10) * u64::from(blocks), ..self.price(path)? })
    }
}

/// `NHR_V1` and `AHC_BROKE` have no published rules, and get their families'. AHC runs NHR between
/// its groups.
fn family1(level1: Level1) -> A {
    match level1 {
        Level1::WholeRing | Level1::Ring | Level1::Reserved => A::RING,
        Level1::HalvingDoubling => A::HALVING_DOUBLING,
        Level1::Pipeline => A::PIPELINE,
        Level1::Star => A::STAR,
        Level1::Nhr | Level1::NhrV1 | Level1::Ahc | Level1::AhcBroke => A::NHR,
        Level1::Nb => A::NB,
    }
}

fn family2(level2: Level2) -> A {
    match level2 {
        Level2::WholeRing | Level2::Ring => A::RING,
        Level2::HalvingDoubling => A::HALVING_DOUBLING,
        Level2::Nhr | Level2::Reserved => A::NHR,
        Level2::Nb => A::NB,
        Level2::Pipeline => A::PIPELINE,
    }
}

//! The routes that an operation may take. The cost function then chooses, and the first wins a tie.

use oxccl_shared::{DeviceType, OpMode};

use super::cost::{Line, Pricer};
use super::levels::{Levels, Path, is_direct};
use super::{Forced, Platform, Reason, Settings};
use crate::configurator::{AlgType, Determinism, Entry, Level0, Level1, Level2, Name};
use crate::error::refuse;
use crate::{Algorithm as A, Operation, Result, registry};

/// The most tasks that HCCL lets a pipelined call have.
const PIPELINE_TASKS: u64 = 65535;

/// The forms of a mesh, in order of preference.
const MESHES: [A; 3] = [A::MESH_ONE_SHOT, A::STAR, A::MESH];

/// A route that the kernel accepts, and its cost.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub path: Path,
    pub line: Line,
    /// The shortest block for which it is offered.
    pub least_bytes: u64,
}

/// An operation's candidates.
#[derive(Clone, Debug)]
pub(super) struct Menu {
    pub candidates: Vec<Candidate>,
    pub reason: Reason,
    /// The candidates of a call that must reduce in rank order.
    pub ordered: Vec<Candidate>,
    /// The one algorithm that was asked for, if it serves.
    pub algorithm: Option<A>,
}

impl Menu {
    pub const EMPTY: Self = Self {
        candidates: Vec::new(),
        ordered: Vec::new(),
        reason: Reason::Configured,
        algorithm: None,
    };
}

/// Makes the menu of one operation.
pub(super) struct Lister<'a> {
    pub platform: &'a Platform,
    pub settings: &'a Settings,
    pub levels: &'a Levels,
    pub pricer: &'a Pricer,
    pub operation: Operation,
    pub entry: Entry,
}

impl Lister<'_> {
    /// The menu is empty if the operation cannot run here, and an error if it cannot run as forced.
    pub fn menu(&self) -> Result<Menu> {
        let (operation, size) = (self.operation, self.levels.size());
        let forced = self.settings.forced(operation);
        let (algorithm, paths) = match forced {
            Some(Forced::Route(spec)) => (None, spec.paths(operation, self.levels)?),
            Some(Forced::AlgType(_)) => (None, Vec::new()),
            Some(&Forced::Algorithm(algorithm)) => (Some(algorithm), Vec::new()),
            None => (self.preferred(), Vec::new()),
        };
        let asked = self.first(algorithm.map_or(paths, |algorithm| self.everywhere(algorithm)));
        let algorithm = algorithm.filter(|_| !asked.is_empty());
        let ordered = if operation.shape().reduces { self.all(self.meshes()) } else { Vec::new() };
        let menu = |reason, candidates| {
            Ok(Menu { candidates, reason, ordered: ordered.clone(), algorithm })
        };
        match forced {
            Some(Forced::Route(_)) if asked.is_empty() => {
                refuse!("route", "has a template that cannot serve {operation} where it stands")
            }
            Some(Forced::Algorithm(A::ANY_PATH)) if self.platform.is_cpu() => {
                refuse!("algorithm", "is any_path, which needs two fabrics, and CPUs have one")
            }
            Some(&Forced::Algorithm(algorithm)) if asked.is_empty() => {
                let name = registry::name(algorithm);
                refuse!("algorithm", "is {name}, which does not serve {operation} on {size} ranks")
            }
            _ => {}
        }
        if self.settings.determinism == Determinism::Strict && operation.shape().reduces {
            let is_strict = |Candidate { path: Path { route, tail }, .. }: &Candidate| {
                MESHES.contains(&route.algorithms[0])
                    && route.sizes[0] == size
                    && (tail.seats.is_empty() && tail.spans.is_empty())
            };
            return match (asked.first().is_some_and(is_strict), forced) {
                (true, _) => menu(Reason::Forced, asked),
                (false, Some(Forced::Route(_))) => {
                    refuse!("route", "is not the flat mesh in rank order that strict mode needs")
                }
                (false, _) => menu(Reason::Strict, ordered.clone()),
            };
        }
        if !asked.is_empty() {
            return menu(Reason::Forced, asked);
        }
        let mut candidates = self.configured();
        if candidates.is_empty() {
            candidates = self.first([A::MESH, A::NHR].map(|one| self.levels.flat(one)));
        }
        candidates.extend(self.pipeline());
        menu(if candidates.len() > 1 { Reason::Cheapest } else { Reason::Configured }, candidates)
    }

    /// The algorithm that is asked of many operations, of which this may not be one.
    fn preferred(&self) -> Option<A> {
        let is_all_to_all = matches!(self.operation, Operation::AllToAll | Operation::AllToAllV);
        let named = match self.settings.hccl_algo.levels(Some(self.operation))[1] {
            Name::Pairwise => Some(A::PAIRWISE),
            Name::FullMesh => Some(A::MESH),
            _ => None,
        };
        self.settings.algorithm.or(named.filter(|_| is_all_to_all && !self.is_one_group()))
    }

    fn is_one_group(&self) -> bool {
        self.levels.sizes[0] == self.levels.size()
    }

    fn price(&self, path: Path) -> Option<Candidate> {
        let line = self.pricer.line(self.operation, &path)?;
        Some(Candidate { path, line, least_bytes: 0 })
    }

    /// Those of `paths` that the kernel accepts, once each.
    fn all(&self, paths: impl IntoIterator<Item = Path>) -> Vec<Candidate> {
        let mut all: Vec<Candidate> = Vec::new();
        for path in paths {
            if all.iter().all(|other| other.path != path) {
                all.extend(self.price(path));
            }
        }
        all
    }

    /// The first of them.
    fn first(&self, paths: impl IntoIterator<Item = Path>) -> Vec<Candidate> {
        paths.into_iter().find_map(|path| self.price(path)).into_iter().collect()
    }

    fn meshes(&self) -> Vec<Path> {
        // Through a root, these would take two steps where the mesh takes one.
        let is_useful = |&one: &A| {
            one != A::STAR || matches!(self.operation, Operation::Reduce | Operation::Broadcast)
        };
        MESHES.into_iter().filter(is_useful).map(|one| self.levels.flat(one)).collect()
    }

    /// `algorithm` on as many levels as it can serve, and then on fewer.
    fn everywhere(&self, algorithm: A) -> Vec<Path> {
        let (levels, inside) = (self.levels, self.inside());
        let flat = levels.flat(algorithm);
        if self.is_one_group() || (is_direct(algorithm) && algorithm != A::MESH) {
            return vec![flat];
        }
        let lower = match algorithm {
            A::PIPELINE | A::ANY_PATH => {
                vec![[inside, algorithm, A::NHR], [A::MESH, algorithm, A::NHR]]
            }
            _ => vec![[algorithm; 3], [inside, algorithm, algorithm], [inside, A::NHR, algorithm]],
        };
        let unequal = lower.iter().filter_map(|one| levels.unequal_modules(one[0], one[1]));
        let paths = unequal.chain(lower.iter().map(|&one| levels.nested(one))).chain([flat]);
        paths
            .filter(|path| algorithm == A::MESH || path.route.algorithms.contains(&algorithm))
            .collect()
    }

    /// Level 0's template.
    fn inside(&self) -> A {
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
            options.extend(MESHES);
        }
        options
    }

    /// What the configurator's entry allows.
    fn configured(&self) -> Vec<Candidate> {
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
            let is_meshed = is_whole_ring && self.platform.hardware.hccs_links > 0;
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
        let (is_lite, is_ordered) =
            (hardware.has_rdma_lite, self.settings.determinism != Determinism::Off);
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

//! The shapes, processors, templates and operations that are checked.

use std::hash::{Hash, Hasher};

use anyhow::Result;
use fastrand::Rng;
use oxccl::select::DeviceType;
use oxccl::{Algorithm, MAX_RANKS, Operation, Topology, registry};
use strum::VariantArray;

use super::{Algo, Verify};
use crate::exit::require;
use crate::options::{check_topology, soc_name, socs};

/// The most ranks at which a dimension that is left open takes all its values.
pub(super) const SMALL: u32 = 128;

/// The shapes of HCCL's own system tests that have more than one server, and A2's A+X servers.
const CLUSTERS: &str = "2x1 3x1 4x1 5x1 6x1 7x1 8x1 2x2 2x3 2x4 2x5 2x6 2x7 2x8 3x2 3x3 3x4 4x2 4x3 4x4 \
    4x8 8x8 2x1x1 3x1x1 4x1x1 2x1x2 2x1x4 3x1x8 2x2x1 2x4x1 2x2x2 2x2x4 2x2x8 2x3x4 2x4x4 2x8x8 4x8x8 \
    1+3 2+4+6+8 1+7+3+3+2+1 8+7+6+5+4+3+2 8+7+6+5+4+3+2+1 2+3+4+5+6+7+8+1 2+3/4+5 5+2+3/4 \
    7x3 13x1 2x2/3x2 2x4:4";

/// The cases that share a selector.
#[derive(Debug)]
pub(super) struct Suite {
    pub topology: Topology,
    pub soc: DeviceType,
    pub algo: Algo,
    pub operations: Vec<Operation>,
    /// Whether it is one large call, and not a sweep.
    pub is_single: bool,
}

impl Suite {
    /// The options that choose `operation` of this suite alone.
    pub fn options(&self, operation: Operation) -> String {
        let (topology, algo, soc) = (&self.topology, self.algo.name(), soc_name(self.soc));
        format!("--topology {topology} --op {operation} --algo {algo} --soc {soc}")
    }

    /// A case draws the same numbers whichever others are run beside it.
    pub fn random(&self, operation: Operation, seed: u64) -> Rng {
        let mut hasher = rustc_hash::FxHasher::default();
        (self.options(operation), seed).hash(&mut hasher);
        Rng::with_seed(hasher.finish())
    }
}

impl Verify {
    /// Largest first, so that the threads finish together.
    pub(super) fn suites(&self) -> Result<Vec<Suite>> {
        self.check_options()?;
        let mut topologies: Vec<Topology> = match &self.topology {
            Some(topology) => vec![topology.clone()],
            None => {
                let servers = (1..=33).chain([64, 65]).map(Topology::single);
                servers
                    .chain(CLUSTERS.split_whitespace().map(str::parse))
                    .collect::<oxccl::Result<_>>()?
            }
        };
        topologies.sort_by_key(|topology| std::cmp::Reverse(topology.size()));

        let mut suites = Vec::new();
        for topology in topologies {
            let is_large = topology.size() > SMALL;
            let usual = if topology.pods().count() > 1 { DeviceType::A3 } else { DeviceType::A2 };
            // The matrix's own large shapes get every template and operation.
            let is_single = is_large && self.topology.is_some();
            let socs = values(self.soc.or(is_large.then_some(usual)), socs());
            let algos = values(self.algo.or(is_single.then_some(Algo::Auto)), Algo::all());
            // Lone sends and receives are checked as a batch that is launched message by message.
            let listed =
                Operation::VARIANTS.iter().copied().filter(|&operation| !operation.is_message());
            let operations = values(self.op.or(is_single.then_some(Operation::AllReduce)), listed);
            for (&soc, &algo) in
                socs.iter().flat_map(|soc| algos.iter().map(move |algo| (soc, algo)))
            {
                let topology = topology.clone();
                let mut suite = Suite { topology, soc, algo, operations: Vec::new(), is_single };
                let is_wanted = |&operation: &Operation| {
                    serves(algo, operation)
                        && runs_on(algo, soc)
                        && self.suits(operation, soc)
                        && suite.random(operation, !self.seed).u64(..self.sample) == 0
                };
                suite.operations = operations.iter().copied().filter(is_wanted).collect();
                suites.extend(Some(suite).filter(|suite| !suite.operations.is_empty()));
            }
        }
        Ok(suites)
    }

    /// Whether `soc` has `operation` for the type that was asked.
    fn suits(&self, operation: Operation, soc: DeviceType) -> bool {
        let can_reduce =
            |data_type| super::trials::can_reduce(soc, data_type, oxccl::ReduceOp::Sum);
        !operation.shape().reduces || self.datatype.is_none_or(can_reduce)
    }

    fn check_options(&self) -> Result<()> {
        if let (Some(algo), Some(operation)) = (self.algo, self.op) {
            require!(serves(algo, operation), "--algo {} does not serve {operation}", algo.name());
        }
        if let (Some(algo), Some(soc)) = (self.algo, self.soc) {
            require!(
                runs_on(algo, soc),
                "--algo {} needs two fabrics, and CPUs have one",
                algo.name()
            );
        }
        if let (Some(Algo::Template(id)), Some(topology)) = (self.algo, &self.topology) {
            let is_mesh = Algorithm::MESHES.contains(&id);
            // The selector lays only the sliced mesh over levels.
            let modules = topology.modules().map(<[u32]>::len);
            let widest = match id {
                Algorithm::MESH => modules.clone().chain([modules.count()]).max().unwrap_or(0),
                _ => topology.size() as usize,
            };
            let reduces = self.op.is_none_or(|operation| operation.shape().reduces);
            require!(
                !is_mesh || !reduces || widest <= MAX_RANKS as usize,
                "--algo {} reduces on at most {MAX_RANKS} ranks a level",
                registry::name(id)
            );
        }
        if let (Some(data_type), Some(operation)) = (self.datatype, self.op) {
            let mut socs = socs().filter(|&soc| self.soc.is_none_or(|asked| asked == soc));
            require!(
                socs.any(|soc| self.suits(operation, soc)),
                "--datatype {data_type} cannot be reduced there"
            );
        }
        if let (Some(soc), Some(topology)) = (self.soc, &self.topology) {
            check_topology(topology, soc)?;
        }
        let most = oxccl_verify::MAX_BYTES / 2;
        require!(self.bytes.is_none_or(|bytes| bytes <= most), "--bytes is at most {most}");
        Ok(())
    }
}

/// The values of a dimension: the one that it is fixed at, or else all.
fn values<T>(fixed: Option<T>, all: impl Iterator<Item = T>) -> Vec<T> {
    fixed.map_or_else(|| all.collect(), |value| vec![value])
}

fn serves(algo: Algo, operation: Operation) -> bool {
    match algo {
        Algo::Template(id) => registry::serves(id, operation),
        Algo::Auto => true,
    }
}

fn runs_on(algo: Algo, soc: DeviceType) -> bool {
    let has_two_rails = |id| registry::find(id).is_some_and(|template| template.has_two_rails);
    soc != DeviceType::Cpu || !matches!(algo, Algo::Template(id) if has_two_rails(id))
}

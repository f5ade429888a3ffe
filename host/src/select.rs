//! Chooses the algorithm for a call, and describes the call to the kernel.
//!
//! A choice depends only on what all ranks share, and never changes the bits of a result.

use oxccl_cpu::{Call, Planner};
use oxccl_shared::limits::{NAME_BYTES, TAG_BYTES};
use oxccl_shared::{DeviceType, Modes, OpMode, OpParam, ResourceContext};

use crate::topology::Topology;
use crate::{Algorithm, Operation};

/// In order of preference, for ties.
const CANDIDATES: [Algorithm; 2] = [Algorithm::MeshOneShot, Algorithm::MeshTwoShot];

fn knob(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}

#[derive(Clone, Debug)]
pub(crate) struct Selector {
    topology: Topology,
    rank: u32,
    name: [u8; NAME_BYTES],
    knobs: [u64; 4],
}

impl Selector {
    /// `name` is shorter than [`NAME_BYTES`].
    pub fn new(topology: Topology, rank: u32, name: &str) -> Self {
        let knobs = [
            knob("K_FLIGHT", 512),
            knob("K_SWITCH", 8192),
            knob("K_CHUNK", 256 << 10),
            knob("K_DIRECT", 8192),
        ];
        Self { topology, rank, name: padded([name]), knobs }
    }

    /// The cheapest algorithm for `operation` on blocks of `bytes`.
    pub fn choose(&self, operation: Operation, bytes: u64) -> Algorithm {
        let candidates = CANDIDATES.into_iter().filter(|candidate| candidate.serves(operation));
        let cost = |algorithm| self.cost(operation, algorithm, bytes as f64);
        candidates.min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(CANDIDATES[0])
    }

    /// The time of a call, in units of one byte moving between two cores' caches.
    fn cost(&self, operation: Operation, algorithm: Algorithm, bytes: f64) -> f64 {
        let ranks = f64::from(self.topology.size);
        let others = ranks - 1.0;
        // Flags in sequence, then buffers' worth that the busiest rank and all ranks move. Staging
        // counts as a move, because it takes each line back from its last reader.
        let (flights, busiest, total) = match (algorithm, operation) {
            (Algorithm::MeshOneShot, Operation::AllReduce) => (1.0, ranks, ranks * ranks),
            (Algorithm::MeshOneShot, Operation::Reduce) => (1.0, others, 2.0 * others),
            (Algorithm::MeshOneShot, _) => (1.0, 1.0, ranks),
            (Algorithm::MeshTwoShot, _) => (2.0, 2.0 * others / ranks, 2.0 * others),
        };
        let flight = if self.topology.is_crowded() { self.knobs[1] } else { self.knobs[0] } as f64;
        flights * flight * others + bytes * f64::max(busiest, total / self.topology.cores)
    }
}

impl Planner for Selector {
    fn op_param(&self, call: &Call, modes: Modes, resources: &ResourceContext) -> OpParam {
        let bytes = call.count * call.data_type.size();
        let name = self.name.split(|&byte| byte == 0).next().unwrap_or_default();
        OpParam {
            header: OpParam::header(0),
            comm_name: self.name,
            tag: padded([<&str>::from(call.operation).as_bytes(), b"_", name]),
            operation: call.operation,
            op_mode: OpMode::Single,
            device_type: DeviceType::Cpu,
            // Every protocol signals the end of its reads, so no barrier need follow.
            modes: modes | Modes::CLOSE_BARRIER,
            input: call.input.addr() as u64,
            input_bytes: call.input.len() as u64,
            output: call.output.addr() as u64,
            output_bytes: call.output.len() as u64,
            count: call.count,
            data_type: call.data_type,
            reduce_op: call.reduce_op,
            root: call.root,
            rank: self.rank,
            rank_size: self.topology.size,
            algorithm: call.algorithm.unwrap_or_else(|| self.choose(call.operation, bytes)),
            chunk_bytes: self.knobs[2],
            direct_bytes: self.knobs[3],
            stream: 0,
            resources: std::ptr::from_ref(resources).addr() as u64,
            resources_bytes: size_of_val(resources) as u64,
        }
    }
}

// The longest operation's name and an underscore fit before any communicator's name.
const _: () = assert!(TAG_BYTES >= NAME_BYTES + 32);

/// `parts` one after another, then NULs. They fit.
fn padded<const N: usize>(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> [u8; N] {
    let (mut text, mut at) = ([0; N], 0);
    for part in parts {
        let part = part.as_ref();
        text[at..at + part.len()].copy_from_slice(part);
        at += part.len();
    }
    text
}

//! Chooses the algorithm for a call, and describes the call to the kernel.
//!
//! A choice depends only on what all ranks share, and never changes the bits of a result.

use oxccl_cpu::{Call, Placement, Planner};
use oxccl_shared::limits::{NAME_BYTES, TAG_BYTES};
use oxccl_shared::{DeviceType, Modes, OpMode, OpParam, ResourceContext};

use crate::topology::Topology;
use crate::{Algorithm, Operation};

/// In order of preference, for ties.
const CANDIDATES: [Algorithm; 3] = [Algorithm::MESH_ONE_SHOT, Algorithm::STAR, Algorithm::MESH];

/// What a flag to one peer costs, in the unit of [`Selector::cost`]: a cache line's latency, or
/// where ranks share cores, a switch between processes.
const FLIGHT: f64 = 1792.0;
const CROWDED_FLIGHT: f64 = 16384.0;

/// Where data flows one way, it is cut into a few chunks so that the two ends work at once. Shorter
/// chunks cost more in flags than they win, and longer ones leave the cache.
const PIPELINE_DEPTH: u64 = 4;
const SHORTEST_CHUNK: u64 = 16 << 10;
const LONGEST_CHUNK: u64 = 256 << 10;

/// A round trip keeps one slot in the cache and not two, and stops twice a chunk.
const LONGEST_ROUND_TRIP_CHUNK: u64 = 2 * LONGEST_CHUNK;

/// A shorter round trip is quicker through its slot than read in place, which needs a third flag.
const SHORTEST_DIRECT_ROUND_TRIP: u64 = 48 << 10;

/// In the unit of [`Selector::cache_load`]: above the first, peers' buffers do not stay in
/// the cache; above the second, an output is better written past it.
const LENDING_LOAD: f64 = 0.75;
const STREAMING_LOAD: f64 = 1.1;

#[derive(Clone, Debug)]
pub(crate) struct Selector {
    topology: Topology,
    rank: u32,
    name: [u8; NAME_BYTES],
}

impl Selector {
    /// `name` is shorter than [`NAME_BYTES`].
    pub fn new(topology: Topology, rank: u32, name: &str) -> Self {
        Self { topology, rank, name: padded([name]) }
    }

    /// The cheapest algorithm for `operation` on blocks of `bytes`.
    pub fn choose(&self, operation: Operation, bytes: u64) -> Algorithm {
        let candidates = CANDIDATES.into_iter().filter(|&candidate| match (candidate, operation) {
            (Algorithm::STAR, Operation::AllReduce) => false,
            _ => crate::registry::serves(candidate, operation),
        });
        let cost = |algorithm| self.cost(operation, algorithm, bytes);
        candidates.min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(CANDIDATES[0])
    }

    /// The time of a call, in units of one byte moving between two cores' caches.
    fn cost(&self, operation: Operation, algorithm: Algorithm, bytes: u64) -> f64 {
        let ranks = f64::from(self.topology.size);
        let others = ranks - 1.0;
        // An offer that is not inline must be released.
        let one_shot = if bytes <= self.topology.inline_bytes { 1.0 } else { 2.0 };
        // Flags in sequence, then the buffers' worth that the busiest rank and all ranks move.
        // Staging counts as a move, because it takes each line back from its last reader.
        let (flights, busiest, total) = match (algorithm, operation) {
            (Algorithm::MESH_ONE_SHOT, _) => (one_shot, ranks, ranks * ranks),
            (Algorithm::STAR, Operation::Reduce) => (one_shot, others, 2.0 * others),
            (Algorithm::STAR, _) => (one_shot, 1.0, ranks),
            _ => (2.0, 2.0 * others / ranks, 2.0 * others),
        };
        let flight = if self.topology.is_crowded() { CROWDED_FLIGHT } else { FLIGHT };
        flights * flight * others + bytes as f64 * f64::max(busiest, total / self.topology.cores)
    }

    /// The share of the last-level cache that all ranks' buffers come to, if each has an input and
    /// an output of `bytes`.
    fn cache_load(&self, bytes: usize) -> f64 {
        // No more than about this many cores share one cache.
        let sharers = f64::from(self.topology.size.min(8));
        oxccl_cpu::cache_bytes().map_or(0.0, |cache| 2.0 * sharers * bytes as f64 / cache as f64)
    }

    /// The lengths of a block, in bytes, at which a call starts to take another path.
    pub fn thresholds(&self) -> Vec<u64> {
        let Topology { size, inline_bytes, slot_bytes, .. } = self.topology;
        let mut all = vec![inline_bytes, SHORTEST_CHUNK, PIPELINE_DEPTH * SHORTEST_CHUNK];
        all.extend(slot_bytes.map(|slot| slot.min(LONGEST_CHUNK)));
        let slices = [SHORTEST_DIRECT_ROUND_TRIP, slot_bytes[0].min(LONGEST_ROUND_TRIP_CHUNK)];
        all.extend(slices.map(|slice| slice * u64::from(size)));
        let choice = |bytes| self.choose(Operation::AllReduce, bytes);
        all.extend((1..inline_bytes).find(|&bytes| choice(bytes) != choice(0)));
        all.sort_unstable();
        all.dedup();
        all
    }
}

/// The chunk that cuts `bytes` into equal pieces of at most `longest`.
fn even_chunk(bytes: u64, longest: u64) -> u64 {
    bytes.div_ceil(bytes.div_ceil(longest).max(1)).max(SHORTEST_CHUNK).next_multiple_of(128)
}

impl Planner for Selector {
    fn op_param(&self, call: &Call, placement: Placement, resources: &ResourceContext) -> OpParam {
        let bytes = call.count * call.data_type.size();
        let algorithm = call.algorithm.unwrap_or_else(|| self.choose(call.operation, bytes));
        let shape = call.operation.shape();
        let is_round_trip = matches!(call.operation, Operation::AllReduce | Operation::Reduce)
            && algorithm == Algorithm::MESH;
        let chunk_bytes = if shape.is_uneven() {
            // The two ends of a transfer share no count but its own.
            LONGEST_CHUNK
        } else if is_round_trip {
            let slice = bytes.div_ceil(self.topology.size.into());
            even_chunk(slice, LONGEST_ROUND_TRIP_CHUNK.min(self.topology.slot_bytes[0]))
        } else if shape.rooted {
            even_chunk(bytes, (bytes / PIPELINE_DEPTH).clamp(SHORTEST_CHUNK, LONGEST_CHUNK))
        } else {
            even_chunk(bytes, LONGEST_CHUNK)
        };

        // Every protocol signals the end of its reads, so no barrier need follow.
        let mut modes = placement.modes | Modes::CLOSE_BARRIER;
        let load = self.cache_load(call.output.len());
        modes.set(Modes::STREAM_OUTPUT, load > STREAMING_LOAD);
        // A round trip's slot changes hands once each way, and stays in cache. Reading in place
        // beats that only while the peers' buffers are in this core's own cache.
        if is_round_trip && (load > LENDING_LOAD || !placement.is_near) {
            modes -= Modes::INPUT_MAPPED | Modes::OUTPUT_MAPPED;
        }
        let name = self.name.split(|&byte| byte == 0).next().unwrap_or_default();
        OpParam {
            header: OpParam::header(0),
            comm_name: self.name,
            tag: padded([<&str>::from(call.operation).as_bytes(), b"_", name]),
            operation: call.operation,
            op_mode: OpMode::Single,
            device_type: DeviceType::Cpu,
            modes,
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
            route: oxccl_shared::Route::flat(self.topology.size, algorithm),
            reserved: 0,
            chunk_bytes,
            direct_bytes: if is_round_trip { SHORTEST_DIRECT_ROUND_TRIP } else { 0 },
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

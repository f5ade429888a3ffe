//! The rules for CPUs: what moving data costs there, which [tactics](Tactic) are worth timing, and
//! which to take before any has been. None of them changes a result on one host.

use oxccl_device::Leg;
use oxccl_device::costs::{Costs, Link, Sharing};
use oxccl_shared::{Algorithm, Extent, Operation};

use super::cost::{LinearCost, blocks};
use super::platform::MICROSECOND;
use super::{Choice, Platform, PricedPhase, Selector};
use crate::{CheckedCall, Menu, Placement, Stores, Tactic, Traffic};

/// Bytes a second between two cores' caches.
const CACHE_BANDWIDTH: f64 = (32u64 << 30) as f64;

/// What a header to one peer costs, as the bytes that move in that time. That is a cache line's
/// latency, or where ranks share cores, a switch between processes.
const HEADER_BYTES: f64 = 1792.0;
const CROWDED_HEADER_BYTES: f64 = 16384.0;

/// The size of a core's own cache, for ranks that have no common measure of it.
pub(super) const USUAL_CORE_CACHE: u64 = 512 << 10;

/// No more than about this many cores share one last-level cache.
const CACHE_SHARERS: usize = 8;

/// The share of a link that TCP fills when several connections take turns on it, as measured at
/// 1 Gbit/s.
const SHARED_TCP: f64 = 0.75;

/// A rank talks directly to a group on other hosts of more than `FEW_MEMBERS` only if it has
/// `WORTHWHILE_BYTES` for each. So the sockets of a job of small calls grow as log N.
const FEW_MEMBERS: u32 = 8;
const WORTHWHILE_BYTES: u64 = 16 << 10;

/// Data that flows one way is cut into a chunk for each staging bank. The two ends then work at
/// once, and the sender waits for no reader.
const PIPELINE_DEPTH: u64 = 2;

/// Shorter chunks cost more in headers than they win.
const SHORTEST_CHUNK: u64 = 16 << 10;

/// A shorter round trip is quicker staged than zero-copy, which needs a third header.
const SHORTEST_DIRECT_ROUND_TRIP: u64 = 48 << 10;

/// Buffers that fill less of the last-level cache are never written past it. That might shorten
/// the call, but the caller would then pay more to read its output.
const LEAST_STREAMED_LOAD: f64 = 0.5;

/// A form of the mesh is timed only if it is priced at no more than this many times the cheapest.
const DEAREST_RIVAL: f64 = 1.5;

/// The costs of shared memory and TCP, where a rank has `core_share` of a core.
pub(super) fn costs(core_share: f64) -> Costs {
    let bandwidth = CACHE_BANDWIDTH;
    let header = if core_share < 1.0 { CROWDED_HEADER_BYTES } else { HEADER_BYTES } / bandwidth;
    let memory = Link { latency: header, message: header, bandwidth, sharing: Sharing::Rank };
    let (latency, message) = (25.0 * MICROSECOND, 5.0 * MICROSECOND);
    let tcp = Link { latency, message, bandwidth: 1.25e9, sharing: Sharing::Server };
    Costs { links: [memory, tcp, tcp], copy: bandwidth, reduce: bandwidth }
}

/// The share of a TCP link's bandwidth that `leg` of `operation` gets.
pub(super) fn tcp_efficiency(operation: Operation, leg: &Leg) -> f64 {
    // A ring keeps one connection busy. But it would relay a root's slices through other hosts, so
    // in a rooted operation it must not look better than the rest.
    let is_steady = leg.members <= 2 || leg.algorithm == Algorithm::RING;
    if is_steady || operation.shape().rooted { 1.0 } else { SHARED_TCP }
}

/// The cost of a form of the flat mesh on one host of `size` ranks, if it has rivals there. A rank
/// sends its headers one after another, and ranks that share a core move their data in turn.
pub(super) fn one_host_cost(
    platform: &Platform,
    size: u32,
    operation: Operation,
    algorithm: Algorithm,
) -> Option<LinearCost> {
    use Operation::{AllReduce, Broadcast, Reduce};
    let (link, ranks) = (platform.costs.links[0], f64::from(size));
    let others = ranks - 1.0;
    // `headers` are those in sequence, with inline data and without: inline data needs no release.
    // The other two are the buffers' worth of bytes that the busiest rank and all ranks move.
    // Staging counts as a move, because it takes each line back from its last reader.
    let (headers, busiest, total) = match (algorithm, operation) {
        (Algorithm::MESH_ONE_SHOT, _) => ([1.0, 2.0], ranks, ranks * ranks),
        (Algorithm::STAR, Reduce) => ([1.0, 2.0], others, 2.0 * others),
        (Algorithm::STAR, Broadcast) => ([1.0, 2.0], 1.0, ranks),
        (Algorithm::MESH, AllReduce | Reduce | Broadcast) => {
            ([2.0, 2.0], 2.0 * others / ranks, 2.0 * others)
        }
        _ => return None,
    };
    let cores = platform.core_share * ranks;
    Some(LinearCost {
        fixed: headers.map(|headers| headers * link.message * others),
        slope: f64::max(busiest, total / cores) / link.bandwidth,
    })
}

/// Whether `phase` has a rank talk directly to many on other hosts.
pub(super) fn is_wide(phase: PricedPhase) -> bool {
    phase.reach > 0 && !phase.leg.relays && phase.leg.members > FEW_MEMBERS
}

/// The shortest block for which a route with a [wide](is_wide) phase is offered.
pub(super) fn least_wide_bytes(operation: Operation, size: u32) -> u64 {
    WORTHWHILE_BYTES * u64::from(size / blocks(operation, size))
}

/// A chunk and its copy stay in a core's own cache.
fn longest_chunk(platform: &Platform) -> u64 {
    (platform.core_cache / 2).max(SHORTEST_CHUNK).next_multiple_of(128)
}

/// A round trip keeps one slot in the cache and not two, and waits twice for each chunk.
fn longest_round_trip_chunk(platform: &Platform) -> u64 {
    platform.slot_bytes.min(2 * longest_chunk(platform))
}

/// The chunk that cuts `bytes` into equal pieces of at most `longest`.
fn even_chunk(bytes: u64, longest: u64) -> u64 {
    bytes.div_ceil(bytes.div_ceil(longest).max(1)).max(SHORTEST_CHUNK).next_multiple_of(128)
}

/// Whether `choice` is a *round trip*: the flat mesh's sliced reduction, in which a slice's owner
/// writes the result back over the slot that an operand came in.
fn is_round_trip(choice: &Choice<'_>) -> bool {
    matches!(choice.operation, Operation::AllReduce | Operation::Reduce)
        && choice.route.algorithms[0] == Algorithm::MESH
        && choice.route.sizes[1..] == [1, 1]
        && choice.groups.is_empty()
}

/// The most bytes of one transfer that move at a time. All ranks get the same.
pub(super) fn chunk_bytes(choice: &Choice<'_>) -> u64 {
    let (platform, shape, bytes) =
        (choice.selector.platform(), choice.operation.shape(), choice.bytes);
    let slice = || bytes.div_ceil(choice.route.sizes[0].into());
    if let Some(longest) = choice.longest_chunk {
        let whole = if is_round_trip(choice) { slice() } else { bytes };
        even_chunk(whole, longest.min(platform.slot_bytes))
    } else if shape.is_uneven() {
        // Ranks know only their own counts, so the chunk cannot depend on them.
        longest_chunk(platform)
    } else if is_round_trip(choice) {
        even_chunk(slice(), longest_round_trip_chunk(platform))
    } else {
        let depth = if shape.rooted { PIPELINE_DEPTH } else { 1 };
        let chunks = (bytes / SHORTEST_CHUNK).clamp(1, depth);
        even_chunk(bytes, bytes.div_ceil(chunks).clamp(1, longest_chunk(platform)))
    }
}

/// The fewest bytes for which a transfer is worth reading straight from a mapped buffer.
pub(super) fn direct_bytes(choice: &Choice<'_>) -> u64 {
    if is_round_trip(choice) { SHORTEST_DIRECT_ROUND_TRIP } else { 0 }
}

/// The last-level cache that a rank shares with others of its host.
#[derive(Clone, Copy, Debug)]
pub(super) struct SharedCache {
    bytes: Option<u64>,
    sharers: usize,
}

impl SharedCache {
    /// A cache of `bytes`, if that is known, on a host of `ranks`.
    pub fn new(bytes: Option<u64>, ranks: usize) -> Self {
        Self { bytes, sharers: ranks.min(CACHE_SHARERS) }
    }

    /// What `call` asks of the caches. In an even call, ranks that give one `placement` get the same.
    pub fn pressure(
        self,
        choice: &Choice<'_>,
        call: &CheckedCall,
        placement: Placement,
    ) -> Pressure {
        let output_bytes = match call.operation.shape().output.extent {
            Extent::Absent | Extent::Single => choice.bytes,
            Extent::PerRank => choice.bytes * u64::from(choice.selector.topology.size()),
            Extent::Uneven => call.output.len() as u64,
        };
        // Ranks that take turns on a core find each other's lines in its cache.
        let is_far = !placement.is_near && !choice.selector.platform().is_crowded();
        // A rank that is far from its one peer has a cache to itself.
        let sharers = if is_far && self.sharers == 2 { 1 } else { self.sharers };
        let load = |cache| 2.0 * sharers as f64 * output_bytes as f64 / cache as f64;
        Pressure { load: self.bytes.map_or(0.0, load), is_far, placement }
    }
}

/// What a call asks of the caches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pressure {
    /// The share of the last-level cache that its sharers' inputs and outputs fill.
    load: f64,
    is_far: bool,
    placement: Placement,
}

/// The tactics for a call that the selector gave `choice`. Unless the ranks' choice
/// `is_joint`, they differ only in their stores.
pub(super) fn menu(choice: &Choice<'_>, pressure: Pressure, is_joint: bool) -> Menu {
    let (Pressure { load, is_far, placement }, selector) = (pressure, choice.selector);
    let (is_round_trip, exceeds_cache) = (is_round_trip(choice), load > 1.0);
    let streaming_if = |streams| if streams { Stores::Streaming } else { Stores::Vector };
    let log2 = |bytes: u64| bytes.max(SHORTEST_CHUNK).next_power_of_two().ilog2() as u8;
    let longest = log2(choice.bytes.min(selector.platform().slot_bytes));
    let first = Tactic {
        algorithm: choice.algorithm(),
        chunk_log2: log2(chunk_bytes(choice)).min(longest),
        staging: streaming_if(is_far && !is_round_trip),
        output: streaming_if(exceeds_cache),
        // A round trip's slot moves between two cores once each way, and stays in cache. Zero-copy
        // beats that only while the peers' buffers are in this core's own cache.
        zero_copy: !is_round_trip || placement.is_near && !exceeds_cache,
    };
    let rivals = selector.rivals(choice.operation, choice.bytes);
    let rivals = rivals.filter(|rival| is_joint && rival.seconds <= DEAREST_RIVAL * choice.seconds);
    Menu {
        first,
        algorithms: rivals.map(|rival| rival.algorithm()).take(Algorithm::MESHES.len()).collect(),
        chunks: if is_joint { log2(0)..=longest } else { first.chunk_log2..=first.chunk_log2 },
        streams_staging: is_far || load > LEAST_STREAMED_LOAD,
        streams_output: load > LEAST_STREAMED_LOAD,
        has_zero_copy: is_joint && !placement.modes.is_empty(),
    }
}

impl Selector {
    /// The lengths of a block, in bytes, at which a call on CPUs starts to take another protocol,
    /// algorithm or number of chunks. Tests try both sides of each.
    pub fn thresholds(&self) -> Vec<u64> {
        let (size, platform) = (self.topology.size(), self.platform());
        let slot_bytes = [platform.slot_bytes, Traffic::Messages.staging(size).slot_bytes as u64];
        let mut all = vec![
            Traffic::Collectives.staging(size).eager_bytes as u64,
            platform.inline_bytes,
            Tactic::LEAST_BYTES,
            SHORTEST_CHUNK,
            PIPELINE_DEPTH * SHORTEST_CHUNK,
        ];
        all.extend(slot_bytes.map(|slot| slot.min(longest_chunk(platform))));
        let slices = [SHORTEST_DIRECT_ROUND_TRIP, longest_round_trip_chunk(platform)];
        all.extend(slices.map(|slice| slice * u64::from(size)));
        let route = |bytes| self.select(Operation::AllReduce, bytes).ok().map(|one| one.route);
        all.extend((1..platform.inline_bytes).find(|&bytes| route(bytes) != route(0)));
        all.sort_unstable();
        all.dedup();
        all
    }
}

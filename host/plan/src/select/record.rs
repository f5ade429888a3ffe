//! Describes a call to the kernel.

use oxccl_shared::limits::{MAX_BYTES, NAME_BYTES, TAG_BYTES};
use oxccl_shared::{Block, Extent, Item, Modes, OpParam, ParamView, Rank, Window};

use super::{Choice, Platform};
use crate::{Algorithm, CheckedCall, DataType, Operation, ReduceOp};

/// Where data flows one way, it is cut into a chunk a bank: the two ends then work at once, and the
/// sender waits for no reader. Shorter chunks cost more in flags than they win.
pub(super) const PIPELINE_DEPTH: u64 = 2;
pub(super) const SHORTEST_CHUNK: u64 = 16 << 10;

/// A shorter round trip is quicker through its slot than read in place, which needs a third flag.
pub(super) const SHORTEST_DIRECT_ROUND_TRIP: u64 = 48 << 10;

/// The part of an [`OpParam`] that the caller knows, with that record's names.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Arguments<'a> {
    /// Cut short if it does not fit.
    pub comm_name: &'a str,
    pub rank: Rank,
    pub count: u64,
    pub data_type: DataType,
    pub reduce_op: ReduceOp,
    pub root: Rank,
    pub modes: Modes,
    /// An address and a length in bytes, as are the next two.
    pub input: [u64; 2],
    pub output: [u64; 2],
    pub resources: [u64; 2],
    pub stream: u64,
    pub reserved: u32,
    pub input_blocks: &'a [Block],
    pub output_blocks: &'a [Block],
    pub items: &'a [Item],
}

impl<'a> Arguments<'a> {
    /// Those of a checked `call` by `rank` of `size`, with the `blocks` of its uneven buffers.
    pub fn of(
        call: &CheckedCall,
        blocks: &'a [Block],
        comm_name: &'a str,
        rank: Rank,
        size: u32,
    ) -> Self {
        let is_uneven = call.operation.shape().input.extent == Extent::Uneven;
        let (input_blocks, output_blocks) =
            blocks.split_at(if is_uneven { size as usize } else { 0 });
        let memory = |buffer: *const [u8]| [buffer.addr() as u64, buffer.len() as u64];
        Self {
            comm_name,
            reduce_op: call.reduce_op,
            root: call.root,
            input: memory(call.input),
            output: memory(call.output),
            input_blocks,
            output_blocks,
            ..Self::new(rank, call.count, call.data_type)
        }
    }

    /// A sum with no closing barrier, and with every other field empty or 0.
    pub const fn new(rank: Rank, count: u64, data_type: DataType) -> Self {
        Self {
            comm_name: "",
            rank,
            count,
            data_type,
            reduce_op: ReduceOp::Sum,
            root: 0,
            // Every protocol signals the end of its reads, so no barrier need follow.
            modes: Modes::NO_BARRIER,
            input: [0; 2],
            output: [0; 2],
            resources: [0; 2],
            stream: 0,
            reserved: 0,
            input_blocks: &[],
            output_blocks: &[],
            items: &[],
        }
    }
}

impl Platform {
    /// A chunk and its copy stay in a core's own cache.
    pub(super) fn longest_chunk(&self) -> u64 {
        (self.core_cache / 2).max(SHORTEST_CHUNK).next_multiple_of(128)
    }

    /// A round trip keeps one slot in the cache and not two, and stops twice a chunk.
    pub(super) fn longest_round_trip_chunk(&self) -> u64 {
        self.slot_bytes.min(2 * self.longest_chunk())
    }
}

impl Choice<'_> {
    /// Whether it is the flat mesh's sliced reduction, whose owners write results back over the
    /// slots that the operands came in.
    pub(super) fn is_round_trip(&self) -> bool {
        matches!(self.operation, Operation::AllReduce | Operation::Reduce)
            && self.route.algorithms[0] == Algorithm::MESH
            && self.route.sizes[0] == self.selector.topology.size()
            && self.groups.is_empty()
    }

    /// The most bytes of one transfer that move at a time. A device takes all that fits its slots.
    pub fn chunk_bytes(&self) -> u64 {
        let (platform, shape, bytes): (&Platform, _, _) =
            (&self.selector.platform, self.operation.shape(), self.bytes);
        if !platform.is_cpu() {
            MAX_BYTES
        } else if shape.is_uneven() {
            // The two ends of a transfer share no count but its own.
            platform.longest_chunk()
        } else if self.is_round_trip() {
            let slice = bytes.div_ceil(self.route.sizes[0].into());
            even_chunk(slice, platform.longest_round_trip_chunk())
        } else {
            let depth = if shape.rooted { PIPELINE_DEPTH } else { 1 };
            let chunks = (bytes / SHORTEST_CHUNK).clamp(1, depth);
            even_chunk(bytes, bytes.div_ceil(chunks).clamp(1, platform.longest_chunk()))
        }
    }

    /// Puts the call's [`OpParam`] and its tail in `record`, as words so that they are aligned. It
    /// allocates only if `record` is too short.
    pub fn write(&self, arguments: &Arguments<'_>, record: &mut Vec<u64>) {
        let Arguments { input_blocks, output_blocks, items, .. } = *arguments;
        let hardware = &self.selector.platform.hardware;
        let name = &arguments.comm_name[..arguments.comm_name.floor_char_boundary(NAME_BYTES - 1)];
        let param = OpParam {
            header: OpParam::header(0),
            comm_name: padded([name]),
            tag: padded([self.operation.into(), "_", name]),
            operation: self.operation,
            op_mode: hardware.op_mode,
            device_type: hardware.device_type,
            modes: arguments.modes,
            input: arguments.input[0],
            input_bytes: arguments.input[1],
            output: arguments.output[0],
            output_bytes: arguments.output[1],
            count: arguments.count,
            data_type: arguments.data_type,
            reduce_op: arguments.reduce_op,
            root: arguments.root,
            rank: arguments.rank,
            rank_size: self.selector.topology.size(),
            route: self.route,
            reserved: arguments.reserved,
            chunk_bytes: self.chunk_bytes(),
            direct_bytes: if self.is_round_trip() { SHORTEST_DIRECT_ROUND_TRIP } else { 0 },
            stream: arguments.stream,
            resources: arguments.resources[0],
            resources_bytes: arguments.resources[1],
            sequence: 0,
            window: Window::default(),
        };
        let Self { slices, rank_map, groups, .. } = *self;
        record.clear();
        ParamView { param: &param, input_blocks, output_blocks, slices, rank_map, groups, items }
            .write_words(record);
    }
}

/// The chunk that cuts `bytes` into equal pieces of at most `longest`.
fn even_chunk(bytes: u64, longest: u64) -> u64 {
    bytes.div_ceil(bytes.div_ceil(longest).max(1)).max(SHORTEST_CHUNK).next_multiple_of(128)
}

// The longest operation's name and an underscore fit before any communicator's name.
const _: () = assert!(TAG_BYTES >= NAME_BYTES + 32);

/// `parts` one after another, then NULs. They fit.
fn padded<const N: usize, const PARTS: usize>(parts: [&str; PARTS]) -> [u8; N] {
    let (mut text, mut at) = ([0; N], 0);
    for part in parts {
        text[at..at + part.len()].copy_from_slice(part.as_bytes());
        at += part.len();
    }
    text
}

//! The description of one call.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::header::pin_layout;
use crate::limits::{MAX_ITEMS, NAME_BYTES, TAG_BYTES};
use crate::{
    DataType, DeviceType, Direction, Extent, GroupRange, OpMode, Operation, Rank, RankMapEntry,
    RecordHeader, ReduceOp, Route, Status,
};

/// One call, as the host hands it to the kernel. Addresses are 64-bit numbers on every machine.
///
/// The tail of an uneven operation holds a [`Block`] a rank for the input, then for the output,
/// leaving out a buffer that is even. Then come the [`Route`]'s slices, rank map and groups, and a
/// batch's [`Item`]s.
#[derive(Clone, Copy, Debug, Immutable, IntoBytes, KnownLayout, PartialEq, TryFromBytes)]
#[repr(C)]
pub struct OpParam {
    /// See [`OpParam::header`].
    pub header: RecordHeader,
    /// The communicator's name, padded with NULs.
    pub comm_name: [u8; NAME_BYTES],
    /// The call's tag, padded with NULs.
    pub tag: [u8; TAG_BYTES],
    /// What the call does.
    pub operation: Operation,
    /// Who owns the streams and scratch memory.
    pub op_mode: OpMode,
    /// The processor that runs the kernel.
    pub device_type: DeviceType,
    /// Switches for this call.
    pub modes: Modes,
    /// Where the input starts.
    pub input: u64,
    /// The bytes of the input that the kernel may read.
    pub input_bytes: u64,
    /// Where the output starts. A broadcast's one buffer is its output.
    pub output: u64,
    /// The bytes of the output that the kernel may write.
    pub output_bytes: u64,
    /// Elements in one rank's block. Uneven operations take their counts from the tail.
    pub count: u64,
    /// The elements' type.
    pub data_type: DataType,
    /// The operator of a reduction.
    pub reduce_op: ReduceOp,
    /// The root, or the peer of a send or receive.
    pub root: Rank,
    /// The caller's own rank.
    pub rank: Rank,
    /// Ranks in the communicator.
    pub rank_size: u32,
    /// The levels, and the template to expand on each.
    pub route: Route,
    /// 0.
    pub reserved: u32,
    /// The most bytes of one transfer that move at a time.
    pub chunk_bytes: u64,
    /// The fewest bytes for which a transfer is worth reading straight from a mapped buffer.
    pub direct_bytes: u64,
    /// The caller's stream, or 0.
    pub stream: u64,
    /// Where the [`ResourceContext`](crate::ResourceContext) is.
    pub resources: u64,
    /// The length of the resource context, with its tail.
    pub resources_bytes: u64,
    /// On an AICPU, 0 if the kernel runs on the caller's stream, and so after every earlier call
    /// has finished. A kernel that runs ahead, on another stream, has a number that grows with each
    /// launch.
    pub sequence: u64,
    /// The part of the call that this launch queues.
    pub window: Window,
}

pin_layout!(OpParam, size 528, align 8, {
    header @ 0, comm_name @ 16, tag @ 144, operation @ 336, op_mode @ 340, device_type @ 344,
    modes @ 348, input @ 352, input_bytes @ 360, output @ 368, output_bytes @ 376, count @ 384,
    data_type @ 392, reduce_op @ 396, root @ 400, rank @ 404, rank_size @ 408, route @ 412,
    reserved @ 460, chunk_bytes @ 464, direct_bytes @ 472, stream @ 480, resources @ 488,
    resources_bytes @ 496, sequence @ 504, window @ 512,
});

impl OpParam {
    /// A sum of `count` elements by `rank`, with no name, buffers or resources. Until a route is
    /// chosen for it, it is an all-reduce on one CPU rank.
    pub fn new(rank: Rank, count: u64, data_type: DataType) -> Self {
        Self {
            header: Self::header(0),
            comm_name: [0; NAME_BYTES],
            tag: [0; TAG_BYTES],
            operation: Operation::AllReduce,
            op_mode: OpMode::Single,
            device_type: DeviceType::Cpu,
            // Every protocol signals the end of its reads, so no barrier need follow.
            modes: Modes::NO_BARRIER,
            input: 0,
            input_bytes: 0,
            output: 0,
            output_bytes: 0,
            count,
            data_type,
            reduce_op: ReduceOp::Sum,
            root: 0,
            rank,
            rank_size: 1,
            route: Route::flat(1, crate::Algorithm::MESH),
            reserved: 0,
            chunk_bytes: crate::limits::MAX_BYTES,
            direct_bytes: 0,
            stream: 0,
            resources: 0,
            resources_bytes: 0,
            sequence: 0,
            window: Window::default(),
        }
    }

    /// This record, in the communicator `name`, which is cut short if it does not fit.
    pub fn named(self, name: &str) -> Self {
        let (mut comm_name, end) = ([0; NAME_BYTES], name.floor_char_boundary(NAME_BYTES - 1));
        comm_name[..end].copy_from_slice(&name.as_bytes()[..end]);
        Self { comm_name, ..self }
    }

    /// The header of a record with `tail_bytes` after it.
    pub const fn header(tail_bytes: u64) -> RecordHeader {
        RecordHeader { magic: u32::from_le_bytes(*b"OXOP"), version: 2, tail_bytes }
    }
}

/// A range of a call's tasks. The default is the whole call.
#[derive(
    Clone, Copy, Debug, Default, Eq, PartialEq, FromBytes, Immutable, IntoBytes, KnownLayout,
)]
#[repr(C)]
pub struct Window {
    /// Its first task.
    pub start: TaskIndex,
    /// The task after its last, or the default if it runs to the call's end.
    pub end: TaskIndex,
}

pin_layout!(Window, size 16, align 4, { start @ 0, end @ 8 });

/// One task of a call.
#[derive(
    Clone, Copy, Debug, Default, Eq, PartialEq, FromBytes, Immutable, IntoBytes, KnownLayout,
)]
#[repr(C)]
pub struct TaskIndex {
    /// The number of its round, from 0. The tasks that close a call count as a last round.
    pub round: u32,
    /// Its number within that round, from 0.
    pub task: u32,
}

pin_layout!(TaskIndex, size 8, align 4, { round @ 0, task @ 4 });

/// Switches for one call.
#[derive(
    Clone, Copy, Debug, Default, Eq, PartialEq, FromBytes, Immutable, IntoBytes, KnownLayout,
)]
#[repr(transparent)]
pub struct Modes(u32);

bitflags! {
    impl Modes: u32 {
        /// Turns off the barrier that ends a collective, as HCCL's `CloseBarrier` does. All ranks
        /// must agree.
        const NO_BARRIER = 1;
        /// Peers can read this rank's input where it is.
        const INPUT_MAPPED = 1 << 1;
        /// Peers can read this rank's output where it is.
        const OUTPUT_MAPPED = 1 << 2;
        /// Turns off reduction in transit: no channel counts as having `READ_REDUCE`.
        const LOCAL_REDUCE = 1 << 4;
        /// On a card, tasks also carry the call's [`Signature`](crate::Signature), through the
        /// start of the staging buffer. All ranks must agree.
        const SIGNED = 1 << 6;
        /// The launch queues nothing. It compares the signatures of the launches before its
        /// `sequence`, which have finished.
        const COMPARE_ONLY = 1 << 7;
    }
}

/// One rank's part of an uneven buffer, in elements.
#[derive(
    Clone, Copy, Debug, Default, Eq, PartialEq, FromBytes, Immutable, IntoBytes, KnownLayout,
)]
#[repr(C)]
pub struct Block {
    /// Its length.
    pub count: u64,
    /// Where it starts. Ignored if the block is empty.
    pub displacement: u64,
}

pin_layout!(Block, size 16, align 8, { count @ 0, displacement @ 8 });

impl Block {
    /// Whether the block lies within a buffer of `bytes`.
    #[inline]
    pub fn fits(self, data_type: DataType, bytes: u64) -> bool {
        let end = self.displacement.checked_add(self.count).and_then(|end| data_type.bytes(end));
        self.count == 0 || end.is_some_and(|end| end <= bytes)
    }
}

/// One send or receive of a batch.
#[derive(Clone, Copy, Debug, Immutable, IntoBytes, KnownLayout, PartialEq, TryFromBytes)]
#[repr(C)]
pub struct Item {
    /// Where its buffer starts.
    pub address: u64,
    /// Its length.
    pub bytes: u64,
    /// Whether it is sent or received.
    pub direction: Direction,
    /// The other end. Items with one peer pair up in order.
    pub peer: Rank,
}

pin_layout!(Item, size 24, align 8, { address @ 0, bytes @ 8, direction @ 16, peer @ 20 });

/// An [`OpParam`] and its tail, viewed where they lie.
#[derive(Clone, Copy, Debug)]
pub struct ParamView<'a> {
    /// The fixed part.
    pub param: &'a OpParam,
    /// A block a rank if the input is uneven, or else none.
    pub input_blocks: &'a [Block],
    /// A block a rank if the output is uneven, or else none.
    pub output_blocks: &'a [Block],
    /// A block a rank if an all-reduce names its own slices, or else none.
    pub slices: &'a [Block],
    /// An entry a rank if positions differ from ranks, or else none.
    pub rank_map: &'a [RankMapEntry],
    /// The groups, if they are unequal.
    pub groups: &'a [GroupRange],
    /// A batch's items.
    pub items: &'a [Item],
}

impl<'a> ParamView<'a> {
    /// Views `bytes` without copying them.
    ///
    /// # Errors
    ///
    /// [`Status::Pointer`] if they are misaligned, [`Status::NotSupported`] if they are of another
    /// version, and [`Status::Parameter`] if they are short, hold an unknown enum value, or have a
    /// tail that does not suit the operation.
    pub fn new(bytes: &'a [u8]) -> Result<Self, Status> {
        let (param, tail) = OpParam::header(0).view::<OpParam>(bytes)?;
        let shape = param.operation.shape();
        let blocks = |extent| if extent == Extent::Uneven { param.rank_size } else { 0 };
        let (input_blocks, tail) = list(tail, blocks(shape.input.extent))?;
        let (output_blocks, tail) = list(tail, blocks(shape.output.extent))?;
        let (slices, tail) = list(tail, param.route.slices)?;
        let (rank_map, tail) = list(tail, param.route.rank_map)?;
        let (groups, tail) = list(tail, param.route.groups)?;
        let items = <[Item]>::try_ref_from_bytes(tail).map_err(|_| Status::Parameter)?;
        let most = if param.operation == Operation::BatchSendReceive { MAX_ITEMS } else { 0 };
        if items.len() > most {
            return Err(Status::Parameter);
        }
        Ok(Self { param, input_blocks, output_blocks, slices, rank_map, groups, items })
    }

    /// `param` with an empty tail.
    pub const fn of(param: &'a OpParam) -> Self {
        let (input_blocks, output_blocks) = (&[], &[]);
        Self {
            param,
            input_blocks,
            output_blocks,
            slices: &[],
            rank_map: &[],
            groups: &[],
            items: &[],
        }
    }

    /// Appends the record to `words`, with its header and the route's counts set to suit the tail.
    pub fn write_words(&self, words: &mut impl for<'w> Extend<&'w u64>) {
        let tail = [
            self.input_blocks.as_bytes(),
            self.output_blocks.as_bytes(),
            self.slices.as_bytes(),
            self.rank_map.as_bytes(),
            self.groups.as_bytes(),
            self.items.as_bytes(),
        ];
        let [slices, rank_map, groups] =
            [self.slices.len(), self.rank_map.len(), self.groups.len()].map(|count| count as u32);
        let param = OpParam {
            header: OpParam::header(tail.iter().map(|part| part.len() as u64).sum()),
            route: Route { slices, rank_map, groups, ..self.param.route },
            ..*self.param
        };
        for part in [param.as_bytes()].into_iter().chain(tail) {
            // Every part is aligned, and a whole number of words.
            words.extend(<[u64]>::ref_from_bytes(part).unwrap_or_default());
        }
    }
}

fn list<T: FromBytes + Immutable>(bytes: &[u8], count: u32) -> Result<(&[T], &[u8]), Status> {
    <[T]>::ref_from_prefix_with_elems(bytes, count as usize).map_err(|_| Status::Parameter)
}

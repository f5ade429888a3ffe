//! Templates: schedules bound to a call's buffers.

use oxccl_shared::{Algorithm, Block, Direction, Extent, Operation, ParamView, Rank, Status};

use crate::fabric::Buffer;
use crate::schedule::{AllToAll, Group, Mesh, Mirror, Receive, Schedule, Send};
use crate::slice::{Partition, Slice, prepare_slice_data};

/// How a buffer is cut into the slices that a schedule numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Layout<'a> {
    /// Every slice is the whole of these bytes.
    Whole(u64),
    /// Blocks of these bytes, back to back.
    Even(u64),
    /// Aligned parts, one a rank.
    Parts(Partition),
    /// The caller's blocks, and the bytes in an element.
    Listed(&'a [Block], u64),
}

/// A buffer and its slices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Area<'a> {
    pub buffer: Buffer,
    pub layout: Layout<'a>,
}

impl Area<'_> {
    /// Slice `index`. The plan has checked that none of this overflows.
    pub fn slice(&self, index: u32) -> Slice {
        match self.layout {
            Layout::Whole(bytes) => Slice { offset: 0, bytes },
            Layout::Even(bytes) => Slice { offset: bytes * u64::from(index), bytes },
            Layout::Parts(partition) => partition.part(index),
            Layout::Listed(blocks, unit) => match blocks.get(index as usize) {
                Some(&Block { count: count @ 1.., displacement }) => {
                    Slice { offset: displacement * unit, bytes: count * unit }
                }
                _ => Slice::default(),
            },
        }
    }

    fn longest(&self) -> u64 {
        match self.layout {
            Layout::Listed(blocks, unit) => {
                blocks.iter().map(|b| b.count * unit).max().unwrap_or(0)
            }
            _ => self.slice(0).bytes,
        }
    }
}

/// What a rank does with the slices that reach it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Effect {
    /// Stores each in the target.
    Copy,
    /// Reduces them into the target.
    Fold,
    /// Reduces them and returns the result to the senders: the step, then its mirror image.
    FoldAndReply,
}

/// The ranks that want a stage's result.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Audience {
    All,
    Only(Rank),
    AllBut(Rank),
}

impl Audience {
    pub fn has(self, rank: Rank) -> bool {
        match self {
            Self::All => true,
            Self::Only(root) => rank == root,
            Self::AllBut(root) => rank != root,
        }
    }
}

/// One schedule, and the data that it moves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stage<'a> {
    pub schedule: &'static dyn Schedule,
    pub source: Area<'a>,
    pub target: Area<'a>,
    pub effect: Effect,
    pub audience: Audience,
    /// Whether, in place, the stage writes over slices that it also sends.
    pub overwrites_sent: bool,
}

impl<'a> Stage<'a> {
    fn copy(schedule: &'static dyn Schedule, source: Area<'a>, target: Area<'a>) -> Self {
        let (effect, audience) = (Effect::Copy, Audience::All);
        Self { schedule, source, target, effect, audience, overwrites_sent: false }
    }

    fn fold(schedule: &'static dyn Schedule, source: Area<'a>, target: Area<'a>) -> Self {
        Self { effect: Effect::Fold, ..Self::copy(schedule, source, target) }
    }

    fn overwriting(self) -> Self {
        Self { overwrites_sent: true, ..self }
    }
}

/// The stages that every chunk of a call goes through.
#[derive(Clone, Debug)]
pub(crate) struct Template<'a> {
    pub group: Group,
    stages: heapless::Vec<Stage<'a>, 2>,
}

impl<'a> Template<'a> {
    /// The template of any checked call but a batch.
    pub fn of_call(view: &ParamView<'a>) -> Result<Self, Status> {
        let param = view.param;
        let (root, unit, shape) = (param.root, param.data_type.size(), param.operation.shape());
        let group = Group { rank: param.rank, size: param.rank_size, root };
        let area = |buffer, extent, blocks| {
            let layout = match extent {
                Extent::Absent => Layout::Whole(0),
                Extent::Single => Layout::Whole(param.count * unit),
                Extent::PerRank => Layout::Even(param.count * unit),
                Extent::Uneven => Layout::Listed(blocks, unit),
            };
            Area { buffer, layout }
        };
        let input = area(Buffer::Input, shape.input.extent, view.input_blocks);
        let output = area(Buffer::Output, shape.output.extent, view.output_blocks);

        let parts = Layout::Parts(prepare_slice_data(param.count, unit, group.size, 0)?);
        let cut = |area| Area { layout: parts, ..area };
        let round_trip = |audience| Stage {
            effect: Effect::FoldAndReply,
            audience,
            ..Stage::copy(&Mesh::Full, cut(input), cut(output))
        };
        let spread = |schedule, area| Stage {
            audience: Audience::AllBut(root),
            ..Stage::copy(schedule, area, area)
        };

        let stages: &[Stage<'a>] = match (param.operation, param.route.algorithms[0]) {
            (Operation::AllReduce, Algorithm::MESH) => &[round_trip(Audience::All)],
            (Operation::Reduce, Algorithm::MESH) => &[round_trip(Audience::Only(root))],
            (Operation::Broadcast, Algorithm::MESH) => {
                &[spread(&Mesh::FromRoot, cut(output)), spread(&Mirror(Mesh::Full), cut(output))]
            }
            (Operation::BatchSendReceive, _) => {
                return Err(Status::NotSupported);
            }
            (Operation::AllReduce, _) => {
                &[Stage::fold(&Mirror(Mesh::Full), input, output).overwriting()]
            }
            (Operation::Reduce, _) => &[Stage::fold(&Mesh::ToRoot, input, output)],
            (Operation::Broadcast, _) => &[spread(&Mirror(Mesh::ToRoot), output)],
            (Operation::ReduceScatter | Operation::ReduceScatterV, _) => {
                &[Stage::fold(&Mesh::Full, input, output)]
            }
            // A barrier is an all-gather of nothing.
            (Operation::AllGather | Operation::AllGatherV | Operation::Barrier, _) => {
                &[Stage::copy(&Mirror(Mesh::Full), input, output)]
            }
            (Operation::Scatter, _) => &[Stage::copy(&Mesh::FromRoot, input, output)],
            (Operation::Gather, _) => &[Stage::copy(&Mirror(Mesh::FromRoot), input, output)],
            (Operation::AllToAll | Operation::AllToAllV, _) => {
                &[Stage::copy(&AllToAll, input, output).overwriting()]
            }
            (Operation::Send, _) => &[Stage::copy(&Send, input, input)],
            (Operation::Receive, _) => &[Stage::copy(&Receive, output, output)],
        };
        Self::new(group, stages)
    }

    /// The template of item `index` of a checked batch.
    pub fn of_item(view: &ParamView<'a>, index: u32) -> Result<Self, Status> {
        let item = view.items.get(index as usize).ok_or(Status::Internal)?;
        let area = |index| Area { buffer: Buffer::Item(index), layout: Layout::Whole(item.bytes) };
        let group = Group { rank: view.param.rank, size: view.param.rank_size, root: item.peer };
        if item.peer == group.rank {
            let (_, receive) = crate::batch::own_pairs(view)
                .find(|&(send, _)| send == index)
                .ok_or(Status::Internal)?;
            let alone = Group { rank: 0, size: 1, root: 0 };
            return Self::new(alone, &[Stage::copy(&Mesh::Full, area(index), area(receive))]);
        }
        let schedule: &dyn Schedule = match item.direction {
            Direction::Send => &Send,
            Direction::Receive => &Receive,
        };
        Self::new(group, &[Stage::copy(schedule, area(index), area(index))])
    }

    fn new(group: Group, stages: &[Stage<'a>]) -> Result<Self, Status> {
        let stages = heapless::Vec::from_slice(stages).map_err(|_| Status::Internal)?;
        Ok(Self { group, stages })
    }

    /// Steps in all stages together.
    pub fn steps(&self) -> u32 {
        self.stages.iter().map(|stage| stage.schedule.steps(self.group.size)).sum()
    }

    /// The stage that holds `step`, and the step's number there.
    pub fn locate(&self, mut step: u32) -> Option<(&Stage<'a>, u32)> {
        for stage in &self.stages {
            match step.checked_sub(stage.schedule.steps(self.group.size)) {
                Some(later) => step = later,
                None => return Some((stage, step)),
            }
        }
        None
    }

    /// The chunks that the longest slice is cut into. Even an empty one has a first.
    pub fn chunks(&self, chunk_bytes: u64) -> u64 {
        let areas = self.stages.iter().flat_map(|stage| [&stage.source, &stage.target]);
        areas.map(Area::longest).max().unwrap_or(0).div_ceil(chunk_bytes).max(1)
    }
}

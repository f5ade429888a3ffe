//! A program: a call's phases, bound to one rank's buffers.
//!
//! Each *chunk* of the data goes through every phase, and a *round* is one step of one chunk. All
//! ranks count the same rounds, even those that they sit out.

mod compose;
mod layout;
mod levels;
mod mark;
pub mod outline;
mod seating;

pub(crate) use compose::{Area, Phase, Role};
use compose::{Phases, compose};
pub(crate) use layout::Layout;
use levels::{Level, Levels};
pub(crate) use mark::{Fraction, Mark};
use oxccl_shared::{
    Algorithm, Block, Capabilities, Direction, Extent, OpParam, Operation, ParamView, Rank,
    ResourceView, Stage, Status,
};
use seating::Seating;
pub(crate) use seating::Tier;

use crate::fabric::Buffer;
use crate::schedule::{Group, Mesh, Receive, Schedule, Send};
use crate::slice::{align, prepare_slice_data};
use crate::{registry, require};

/// The ranks that want a call's result.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Audience {
    All,
    Only(Rank),
    AllBut(Rank),
}

impl Audience {
    #[inline]
    pub fn has(self, rank: Rank) -> bool {
        match self {
            Self::All => true,
            Self::Only(root) => rank == root,
            Self::AllBut(root) => rank != root,
        }
    }
}

/// One of the caller's buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Side<'a> {
    pub buffer: Buffer,
    pub bytes: u64,
    pub layout: Layout<'a>,
}

/// How data crosses the staging buffer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Passage {
    /// A block at a time, each by its own slot, between the caller's buffers.
    Slots,
    /// The same, with each reduced block written back over the slot that it came by.
    RoundTrip,
    /// In a bank that holds the whole chunk, from one phase to the next.
    Work,
}

#[derive(Clone, Debug)]
pub(crate) struct Program<'a> {
    pub phases: Phases,
    pub seating: Seating<'a>,
    pub input: Side<'a>,
    pub output: Side<'a>,
    pub passage: Passage,
    pub audience: Audience,
    /// The most bytes of a block in one chunk: whole elements, and at most a slot.
    pub chunk_bytes: u64,
    pub chunks: u64,
    /// What all ranks' flags should carry, unless each pair compares its own count.
    pub count: Option<u64>,
}

impl<'a> Program<'a> {
    /// A program with no phase yet, over the call's buffers as its operation shapes them.
    pub fn new(view: &ParamView<'a>, chunk_bytes: u64) -> Self {
        let (param, shape) = (view.param, view.param.operation.shape());
        let unit = param.data_type.size();
        let side = |buffer, bytes, extent, blocks| {
            let layout = match extent {
                Extent::Absent => Layout::Whole(0),
                Extent::Single => Layout::Whole(param.count * unit),
                Extent::PerRank => Layout::Even(param.count * unit),
                Extent::Uneven => Layout::Listed(blocks, unit),
            };
            Side { buffer, bytes, layout }
        };
        Self {
            phases: Phases::new(),
            seating: Seating::default(),
            input: side(Buffer::Input, param.input_bytes, shape.input.extent, view.input_blocks),
            output: side(
                Buffer::Output,
                param.output_bytes,
                shape.output.extent,
                view.output_blocks,
            ),
            passage: Passage::Slots,
            audience: match param.operation {
                Operation::Reduce => Audience::Only(param.root),
                Operation::Broadcast => Audience::AllBut(param.root),
                _ => Audience::All,
            },
            chunk_bytes,
            chunks: 1,
            count: Some(param.count).filter(|_| !shape.is_uneven()),
        }
    }

    /// Composes any call but a batch. `slot_bytes` is what a bank has for each rank.
    pub fn compose(
        &mut self,
        view: &ParamView<'a>,
        resources: &ResourceView<'_>,
        slot_bytes: u64,
    ) -> Result<(), Status> {
        let (param, route) = (view.param, &view.param.route);
        let operation = match (param.operation, route.stage) {
            (Operation::Send, _) => return self.message(param, Direction::Send, param.root),
            (Operation::Receive, _) => return self.message(param, Direction::Receive, param.root),
            (operation, Stage::Whole) => operation,
            (Operation::AllReduce, Stage::ReduceScatter) => Operation::ReduceScatter,
            (Operation::AllReduce, Stage::AllGather) => Operation::AllGather,
            _ => return Err(Status::Parameter),
        };
        require(levels::ranks(route, view.spans)? == param.rank_size)?;
        check_slicing(view)?;
        let levels = ordered(operation, levels::levels(route, view.spans)?)?;
        let capabilities = resources.context.capabilities;
        if levels.iter().any(|level| level.template.has_two_rails) {
            // With no channels listed, the caller is only asking which it will need.
            let channels = resources.channels.len();
            if capabilities.contains(Capabilities::FUSED)
                || (1..2 * param.rank_size as usize).contains(&channels)
            {
                return Err(Status::NotSupported);
            }
            require(route.percent <= 100)?;
        }
        compose(operation, &levels, !view.spans.is_empty(), &mut self.phases)?;
        self.seating.seat(view, &levels)?;
        self.count_steps()?;
        self.choose_passage(operation, capabilities);
        self.divide(view)?;
        if !capabilities.contains(Capabilities::FUSED) {
            self.leave_room_to_land(param.rank_size, slot_bytes)?;
        }
        self.count_chunks(param.rank_size);
        Ok(())
    }

    /// The program of item `index` of a checked batch.
    pub fn of_item(view: &ParamView<'a>, index: u32, chunk_bytes: u64) -> Result<Self, Status> {
        let item = view.items.get(index as usize).ok_or(Status::Internal)?;
        let bytes = item.bytes;
        let side =
            |index| Side { buffer: Buffer::Item(index), bytes, layout: Layout::Whole(bytes) };
        let mut program =
            Self { input: side(index), output: side(index), ..Self::new(view, chunk_bytes) };
        if item.peer == view.param.rank {
            let pair = crate::batch::own_pairs(view).find(|&(send, _)| send == index);
            program.output = side(pair.ok_or(Status::Internal)?.1);
            program.single(Phase::new(&Mesh::FromRoot, Role::Scatter, 0), Group::new(0, 1, 0))?;
        } else {
            program.message(view.param, item.direction, item.peer)?;
        }
        Ok(program)
    }

    fn message(&mut self, param: &OpParam, direction: Direction, peer: Rank) -> Result<(), Status> {
        let schedule: &dyn Schedule = match direction {
            Direction::Send => &Send,
            Direction::Receive => &Receive,
        };
        self.single(
            Phase::new(schedule, Role::Message, 0),
            Group::new(param.rank, param.rank_size, peer),
        )
    }

    /// Makes this a program of one step, in a group whose members' numbers are their ranks.
    fn single(&mut self, phase: Phase, group: Group) -> Result<(), Status> {
        let level = flat(Algorithm::MESH, group.size)?;
        let tier =
            Tier { level, group, base: 0, first: 0, width: 1, has_root: true, is_cut_off: false };
        self.seating.tiers.push(tier).map_err(|_| Status::Internal)?;
        self.phases.push(phase).map_err(|_| Status::Internal)?;
        self.count_chunks(group.size);
        Ok(())
    }

    fn count_steps(&mut self) -> Result<(), Status> {
        let Seating { tiers, spans, .. } = &self.seating;
        for phase in self.phases.iter_mut().filter(|phase| phase.relays) {
            let group = tiers.get(usize::from(phase.depth)).ok_or(Status::Internal)?.group;
            // Unequal groups all wait for the one with the most.
            let others =
                spans.iter().filter(|_| phase.depth == 0).map(|span| Group::new(0, span.size, 0));
            phase.steps =
                others.chain([group]).map(|group| phase.schedule.steps(group)).fold(1, u32::max);
        }
        Ok(())
    }

    fn choose_passage(&mut self, operation: Operation, capabilities: Capabilities) {
        let can = |capability| capabilities.contains(capability);
        let is_mesh =
            self.seating.tiers.iter().all(|tier| tier.level.template.id == Algorithm::MESH);
        self.passage = match self.phases.as_mut_slice() {
            phases if self.seating.tiers.len() > 1 || phases.iter().any(|phase| phase.relays) => {
                Passage::Work
            }
            [first, _]
                if is_mesh && first.folds() && can(Capabilities::FUSED | Capabilities::DIRECT) =>
            {
                first.target = Area::Output;
                self.phases.truncate(1);
                Passage::RoundTrip
            }
            // The output can hold the slices between two phases, if every rank has one. On hardware
            // that reduces two operands at a time, it would take a copy more.
            [first, second]
                if !first.folds()
                    || first.is_unsliced()
                    || (operation == Operation::AllReduce && can(Capabilities::FUSED)) =>
            {
                (first.target, second.source) = (Area::Output, Area::Output);
                Passage::Slots
            }
            [_] => Passage::Slots,
            _ => Passage::Work,
        };
    }

    /// Cuts the one block of an all-reduce, reduce or broadcast into a block a rank, and settles what
    /// flags compare.
    fn divide(&mut self, view: &ParamView<'a>) -> Result<(), Status> {
        let (param, route) = (view.param, &view.param.route);
        let (count, unit, ranks) = (param.count, param.data_type.size(), param.rank_size);
        let in_work = self.passage == Passage::Work;
        if in_work && matches!(param.operation, Operation::AllGatherV | Operation::ReduceScatterV) {
            let blocks = view.input_blocks.iter().chain(view.output_blocks);
            self.count = Some(fingerprint(blocks.map(|block| block.count)));
        }
        if !is_sliced(param.operation) {
            return Ok(());
        }
        let is_whole = !in_work && self.phases.iter().all(Phase::is_unsliced);
        let layout = if !view.slices.is_empty() {
            let numbers = view.slices.iter().flat_map(|slice| [slice.count, slice.displacement]);
            self.count = Some(fingerprint(numbers));
            Layout::Listed(view.slices, unit)
        } else if route.nics != 0 {
            let (nics, devices) = (route.nics, route.sizes[0]);
            let parts = prepare_slice_data(count, unit, ranks / devices * nics.count_ones(), 0)?;
            Layout::Nics { parts, nics, devices }
        } else if is_whole {
            return Ok(());
        } else if in_work && route.stage == Stage::Whole {
            Layout::Run(count * unit)
        } else {
            Layout::Parts(prepare_slice_data(count, unit, ranks, 0)?)
        };
        if is_whole && ranks > 1 {
            return Err(Status::NotSupported);
        }
        (self.input.layout, self.output.layout) = (layout, layout);
        Ok(())
    }

    /// Shortens the chunk where a round's pieces could add up to more than the bank they land in.
    fn leave_room_to_land(&mut self, ranks: u32, slot_bytes: u64) -> Result<(), Status> {
        let Seating { tiers, spans, .. } = &self.seating;
        let (Passage::Work, [inner, .., top]) = (self.passage, tiers.as_slice()) else {
            return Ok(());
        };
        let is_wide = self.phases.iter().any(|phase| phase.is_unsliced() && !phase.relays);
        let share = slot_bytes / if is_wide { top.group.size.into() } else { 1 };
        // Each member's share of each unequal group is rounded.
        let pieces = if spans.is_empty() {
            0
        } else {
            u64::from(inner.level.size) * (spans.len() as u64 + 1)
        };
        let room = share.saturating_sub(pieces.div_ceil(ranks.into()) * align::SLICE);
        self.chunk_bytes = self.chunk_bytes.min(align::down(room, align::SLICE));
        if self.chunk_bytes == 0 { Err(Status::Unavailable) } else { Ok(()) }
    }

    /// Even an empty call has a first chunk.
    fn count_chunks(&mut self, ranks: u32) {
        let longest = self.input.layout.longest(ranks).max(self.output.layout.longest(ranks));
        self.chunks =
            if longest <= self.chunk_bytes { 1 } else { longest.div_ceil(self.chunk_bytes) };
    }
}

/// Whether the kernel, not the caller, says where the operation's blocks are.
fn is_sliced(operation: Operation) -> bool {
    matches!(operation, Operation::AllReduce | Operation::Reduce | Operation::Broadcast)
}

fn check_slicing(view: &ParamView<'_>) -> Result<(), Status> {
    let (param, route, slices) = (view.param, &view.param.route, view.slices);
    if route.nics != 0 {
        let devices = route.sizes[0];
        require(is_sliced(param.operation) && slices.is_empty() && view.spans.is_empty())?;
        require(devices <= u32::BITS && route.nics.unbounded_shr(devices) == 0)?;
    }
    if !slices.is_empty() {
        let fits =
            |slice: &Block| slice.fits(param.data_type, param.count * param.data_type.size());
        require(
            param.operation == Operation::AllReduce && slices.len() == param.rank_size as usize,
        )?;
        require(slices.iter().all(fits))?;
    }
    Ok(())
}

fn flat(algorithm: Algorithm, size: u32) -> Result<Level, Status> {
    let template = registry::find(algorithm).ok_or(Status::Internal)?;
    Ok(Level { number: 0, template, size, stride: 1, inner: 1 })
}

/// `levels` in the order in which they cut the data of `operation`.
fn ordered(operation: Operation, mut levels: Levels) -> Result<Levels, Status> {
    if levels.is_empty() {
        let copy = match operation {
            Operation::AllReduce => Algorithm::MESH_ONE_SHOT,
            Operation::Reduce | Operation::Broadcast => Algorithm::STAR,
            _ => Algorithm::MESH,
        };
        levels.push(flat(copy, 1)?).map_err(|_| Status::Internal)?;
    }
    // The root's own link is the narrowest, whatever the level: let it carry the fewest transfers.
    if matches!(operation, Operation::Scatter | Operation::Gather) {
        levels.reverse();
    }
    Ok(levels)
}

/// One number that ranks can compare in place of many. Its top bit, which no count has, is set.
fn fingerprint(numbers: impl Iterator<Item = u64>) -> u64 {
    let mix = |hash: u64, number: u64| {
        (hash.rotate_left(23) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    numbers.fold(1, mix) | 1 << 63
}

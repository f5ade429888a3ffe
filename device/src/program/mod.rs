//! A program: a call's phases, bound to one rank's buffers.
//!
//! Each *chunk* of the data goes through every phase, and a *round* is one step of one chunk. All
//! ranks count the same rounds, even those that they sit out.

mod compose;
mod coordinates;
mod division;
mod layout;
mod levels;
mod mark;
mod message;
pub mod outline;

pub(crate) use compose::{Area, Phase};
use compose::{Phases, compose};
use coordinates::Coordinates;
pub(crate) use coordinates::Tier;
pub(crate) use division::fingerprint;
pub(crate) use layout::SliceLayout;
pub(crate) use mark::{Fraction, Mark};
use oxccl_shared::{
    Algorithm, BufferShape, Capabilities, Direction, Extent, Operation, ParamView, Rank,
    ResourceView, Stage, Status,
};

pub(crate) use crate::decomposition::Role;
use crate::fabric::Buffer;
use crate::require::require;
use crate::schedule::Group;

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
pub(crate) struct UserBuffer<'a> {
    pub buffer: Buffer,
    pub bytes: u64,
    pub layout: SliceLayout<'a>,
}

/// How data crosses the staging buffer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Passage {
    /// A block at a time, each by its own slot, between the caller's buffers.
    Slots,
    /// As `Slots`, with each reduced block written back over the slot that it came by.
    RoundTrip,
    /// In a bank that holds the whole chunk, from one phase to the next.
    Work,
}

#[derive(Clone, Debug)]
pub(crate) struct Program<'a> {
    pub phases: Phases,
    pub coordinates: Coordinates<'a>,
    pub input: UserBuffer<'a>,
    pub output: UserBuffer<'a>,
    pub passage: Passage,
    pub audience: Audience,
    /// The most bytes of a block in one chunk: whole elements, and at most a slot.
    pub chunk_bytes: u64,
    pub chunks: u64,
    /// What all ranks' headers should carry, unless each pair compares its own count.
    pub count: Option<u64>,
    /// Whether a level has a user's template. Nothing then proves that the two ends of a transfer
    /// agree on its length, or that its release is awaited, so all data goes by staging buffers.
    pub is_custom: bool,
}

impl<'a> Program<'a> {
    /// A program with no phase yet, over the call's buffers as its operation shapes them.
    pub fn new(view: &ParamView<'a>, chunk_bytes: u64) -> Self {
        let (param, shape) = (view.param, view.param.operation.shape());
        let unit = param.data_type.size();
        let user = |buffer, bytes, shape: BufferShape, blocks| {
            let layout = match shape.extent {
                Extent::Absent => SliceLayout::Whole(0),
                Extent::Single => SliceLayout::Whole(param.count * unit),
                Extent::PerRank => SliceLayout::Even(param.count * unit),
                Extent::Uneven => SliceLayout::Listed(blocks, unit),
            };
            UserBuffer { buffer, bytes, layout }
        };
        Self {
            phases: Phases::new(),
            coordinates: Coordinates::default(),
            input: user(Buffer::Input, param.input_bytes, shape.input, view.input_blocks),
            output: user(Buffer::Output, param.output_bytes, shape.output, view.output_blocks),
            passage: Passage::Slots,
            audience: match param.operation {
                Operation::Reduce => Audience::Only(param.root),
                Operation::Broadcast => Audience::AllBut(param.root),
                _ => Audience::All,
            },
            chunk_bytes,
            chunks: 1,
            count: Some(param.count).filter(|_| !shape.is_uneven()),
            is_custom: false,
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
            (_, Stage::Whole) | (Operation::AllReduce, _) => route.stage.of(param.operation),
            _ => return Err(Status::Parameter),
        };
        require(levels::ranks(route, view.groups)? == param.rank_size)?;
        division::check_slicing(view)?;
        let mut levels = levels::Levels::new();
        levels::list(operation, route, view.groups, &mut levels)?;
        let capabilities = resources.context.capabilities;
        if levels.iter().any(|level| level.template.has_two_rails) {
            // A context that lists no channels is allowed: the host is only asking which it will
            // need.
            let channels = resources.channels.len();
            if capabilities.contains(Capabilities::FUSED)
                || (1..2 * param.rank_size as usize).contains(&channels)
            {
                return Err(Status::NotSupported);
            }
            require(route.percent <= 100)?;
        }
        self.is_custom =
            levels.iter().any(|level| Algorithm::CUSTOM.contains(&level.template.id.0));
        compose(operation, &levels, !view.groups.is_empty(), &mut self.phases)?;
        self.coordinates.locate(view, &levels)?;
        self.count_steps()?;
        self.choose_passage(operation, capabilities);
        self.divide(view)?;
        if !capabilities.contains(Capabilities::FUSED) {
            self.leave_room_to_land(param.rank_size, slot_bytes)?;
        }
        self.count_chunks(param.rank_size);
        Ok(())
    }

    fn count_steps(&mut self) -> Result<(), Status> {
        let Coordinates { tiers, groups, .. } = &self.coordinates;
        for phase in self.phases.iter_mut().filter(|phase| phase.relays) {
            let group = tiers.get(usize::from(phase.depth)).ok_or(Status::Internal)?.group;
            // Unequal groups all count as many steps as the group with the most.
            let others = groups
                .iter()
                .filter(|_| phase.depth == 0)
                .map(|range| Group::new(0, range.size, 0));
            phase.steps =
                others.chain([group]).map(|group| phase.schedule.steps(group)).fold(1, u32::max);
        }
        Ok(())
    }

    fn choose_passage(&mut self, operation: Operation, capabilities: Capabilities) {
        let can = |capability| capabilities.contains(capability);
        let is_mesh =
            self.coordinates.tiers.iter().all(|tier| tier.level.template.id == Algorithm::MESH);
        self.passage = match self.phases.as_mut_slice() {
            phases
                if self.coordinates.tiers.len() > 1 || phases.iter().any(|phase| phase.relays) =>
            {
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
            // that reduces two operands at a time, that would take one more copy.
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
}

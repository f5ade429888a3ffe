//! A call that has been checked.

use oxccl_shared::chip::LONGEST_TASK;
use oxccl_shared::limits::{MAX_BYTES, MAX_KERNEL_RANKS, MAX_LANES};
use oxccl_shared::{
    Block, Capabilities, Extent, Modes, OpParam, Operation, ParamView, Rank, ResourceView,
    Signature, Status, Window,
};

use crate::batch;
use crate::fabric::Rail;
use crate::program::Program;
use crate::require::require;
use crate::slice::{Slice, align, slot_bytes};

/// A call and its resources. Holding one proves that every task stays inside the declared buffers.
#[derive(Clone, Debug)]
pub struct Plan<'a> {
    pub(crate) view: ParamView<'a>,
    pub(crate) resources: ResourceView<'a>,
    slot_bytes: u64,
    /// In a batch this has no phase, since each item has a program of its own.
    pub(crate) program: Program<'a>,
    /// The chunks to expand: 1 when counting resources, and otherwise all.
    pub(crate) most_chunks: u64,
    pub(crate) in_place: bool,
    /// Whether tasks carry signatures, and the staging buffer starts with their mailbox.
    pub(crate) is_signed: bool,
    /// Whether any piece may be pushed.
    pub(crate) pushes: bool,
    lanes: u32,
}

impl<'a> Plan<'a> {
    /// Views an [`OpParam`] and its resource context in place, and checks them.
    ///
    /// # Errors
    ///
    /// Those of [`ParamView::new`]; [`Status::Parameter`] or [`Status::Pointer`] for a wrong
    /// argument; [`Status::NotSupported`] for a type or algorithm that the operation cannot take;
    /// and [`Status::Unavailable`] for too little staging memory or too few lanes.
    pub fn new(param: &'a [u8], resources: &'a [u8]) -> Result<Self, Status> {
        let (view, resources) = (ParamView::new(param)?, ResourceView::new(resources)?);
        let (param, context) = (view.param, resources.context);
        check_arguments(param)?;
        crate::arithmetic::check(param, context.capabilities)?;
        let in_place = check_buffers(&view)?;
        batch::check(&view)?;

        require(context.staging_bytes <= MAX_BYTES)?;
        let is_fused = context.capabilities.contains(Capabilities::FUSED);
        let is_signed = param.modes.contains(Modes::SIGNED) && !is_fused;
        let mailbox = if is_signed { Signature::mailbox_bytes(param.rank_size) } else { 0 };
        let slots = param.rank_size * if is_fused { 2 } else { 3 };
        let slot_bytes = slot_bytes(context.staging_bytes.saturating_sub(mailbox), slots)?;
        let mut chunk_bytes = align::down(param.chunk_bytes, align::SLICE).min(slot_bytes);
        require(chunk_bytes > 0)?;
        if param.operation == Operation::BatchSendReceive {
            // A batch is cut by its items, into launches whose rounds are a few tasks each.
            require(param.window == Window::default())?;
            chunk_bytes = chunk_bytes.min(LONGEST_TASK);
        }

        let available = context.lanes.min(MAX_LANES);
        let lanes = match param.operation {
            Operation::BatchSendReceive => batch::heads(&view).count() as u32,
            Operation::Send | Operation::Receive => 1,
            // A fused move reads every peer at once, and needs no lane for each.
            _ if is_fused => 1,
            _ => available.min(param.rank_size - 1),
        }
        .max(1);
        if lanes > available {
            return Err(Status::Unavailable);
        }
        let (program, most_chunks) = (Program::new(&view, chunk_bytes), u64::MAX);
        // A `POSTED` channel lacks `ANY_LOCAL`, so if all channels have that, none is posted.
        let pushes = !is_fused && !context.capabilities.contains(Capabilities::ANY_LOCAL);
        let mut plan = Self {
            view,
            resources,
            slot_bytes,
            program,
            most_chunks,
            in_place,
            is_signed,
            pushes,
            lanes,
        };
        if !plan.is_batch() {
            plan.program.compose(&view, &resources, slot_bytes)?;
        }
        Ok(plan)
    }

    /// The call.
    pub fn view(&self) -> &ParamView<'a> {
        &self.view
    }

    /// Lanes that the call may run on: at least 1, and at most the context's.
    pub fn lanes(&self) -> u32 {
        self.lanes
    }

    /// The length of a staging slot: the buffer, shared out between all slots of all banks.
    pub fn slot_bytes(&self) -> u64 {
        self.slot_bytes
    }

    /// The length of a bank as one run of bytes: a slot a rank.
    pub fn bank_bytes(&self) -> u64 {
        self.slot_bytes * u64::from(self.view.param.rank_size)
    }

    /// The most bytes of one block, or of one of a batch's items, that a round moves.
    pub fn chunk_bytes(&self) -> u64 {
        self.program.chunk_bytes
    }

    /// The chunks that the call is cut into, unless it is a batch.
    pub fn chunks(&self) -> u64 {
        self.program.chunks
    }

    pub(crate) fn first_chunk(&self) -> Self {
        Self { most_chunks: 1, ..self.clone() }
    }

    #[inline]
    pub(crate) fn is_batch(&self) -> bool {
        self.view.param.operation == Operation::BatchSendReceive
    }

    /// Whether every channel has `capabilities`.
    #[inline]
    pub(crate) fn can(&self, capabilities: Capabilities) -> bool {
        self.resources.context.capabilities.contains(capabilities)
    }

    /// What this call may ask of a channel to `peer`.
    #[inline]
    pub(crate) fn channel(&self, peer: Rank, rail: Rail) -> Capabilities {
        let (param, resources) = (self.view.param, &self.resources);
        let channel = resources.channels.get((u32::from(rail) * param.rank_size + peer) as usize);
        let all = channel.map_or(resources.context.capabilities, |channel| channel.capabilities);
        if param.modes.contains(Modes::LOCAL_REDUCE) {
            all - Capabilities::READ_REDUCE
        } else {
            all
        }
    }
}

fn check_arguments(param: &OpParam) -> Result<(), Status> {
    let shape = param.operation.shape();
    require(param.rank < param.rank_size && param.rank_size <= MAX_KERNEL_RANKS)?;
    require(!shape.rooted || param.root < param.rank_size)?;
    require(param.data_type.bytes(param.count).is_some())?;
    if shape.reduces && !param.data_type.is_reducible() {
        return Err(Status::NotSupported);
    }
    Ok(())
}

/// The memory that a call uses of one buffer, and where this rank's own block lies in it.
struct Used<'a> {
    extent: Extent,
    blocks: &'a [Block],
    bounds: Slice,
    own: Slice,
}

impl<'a> Used<'a> {
    fn new(
        param: &OpParam,
        extent: Extent,
        blocks: &'a [Block],
        buffer: Slice,
    ) -> Result<Self, Status> {
        require(buffer.bytes <= MAX_BYTES && buffer.offset.checked_add(buffer.bytes).is_some())?;
        require(blocks.iter().all(|block| block.fits(param.data_type, buffer.bytes)))?;
        let (count, rank) = (param.count, u64::from(param.rank));
        let filled = || blocks.iter().filter(|block| block.count > 0);
        let (start, end, own) = match extent {
            Extent::Absent => (0, 0, Block::default()),
            Extent::Single => (0, count, Block { count, displacement: 0 }),
            Extent::PerRank => {
                (0, count * u64::from(param.rank_size), Block { count, displacement: count * rank })
            }
            Extent::Uneven => (
                filled().map(|block| block.displacement).min().unwrap_or(0),
                filled().map(|block| block.displacement + block.count).max().unwrap_or(0),
                blocks.get(rank as usize).copied().filter(|own| own.count > 0).unwrap_or_default(),
            ),
        };
        let bounds = Block { count: end - start, displacement: start };
        require(bounds.fits(param.data_type, buffer.bytes))?;
        if bounds.count > 0 && buffer.offset == 0 {
            return Err(Status::Pointer);
        }
        let unit = param.data_type.size();
        let place = |block: Block| Slice {
            offset: buffer.offset + block.displacement * unit,
            bytes: block.count * unit,
        };
        Ok(Self { extent, blocks, bounds: place(bounds), own: place(own) })
    }
}

/// Checks that the call fits its buffers, and says whether it is in place.
fn check_buffers(view: &ParamView<'_>) -> Result<bool, Status> {
    let param = view.param;
    let (shape, is_root) = (param.operation.shape(), param.rank == param.root);
    let buffer = Slice { offset: param.input, bytes: param.input_bytes };
    let input = Used::new(param, shape.input.on(is_root), view.input_blocks, buffer)?;
    let buffer = Slice { offset: param.output, bytes: param.output_bytes };
    let output = Used::new(param, shape.output.on(is_root), view.output_blocks, buffer)?;

    require(!shape.is_uneven() || input.own.bytes == output.own.bytes)?;
    let in_place = input.bounds.overlaps(output.bounds);
    if in_place && input.extent == output.extent {
        require(input.bounds == output.bounds && input.blocks == output.blocks)?;
    } else if in_place {
        require(input.own == output.own)?;
    }
    Ok(in_place)
}

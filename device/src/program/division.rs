//! Dividing a call's data into blocks and chunks.

use oxccl_shared::{Block, Operation, ParamView, Stage, Status};

use super::{Coordinates, Passage, Phase, Program, SliceLayout};
use crate::require::require;
use crate::slice::{align, prepare_slice_data};

impl<'a> Program<'a> {
    /// Cuts the one block of an all-reduce, reduce or broadcast into a block a rank, and sets the
    /// count that ranks compare.
    pub(super) fn divide(&mut self, view: &ParamView<'a>) -> Result<(), Status> {
        let (param, route) = (view.param, &view.param.route);
        let (count, unit, ranks) = (param.count, param.data_type.size(), param.rank_size);
        let in_work = self.passage == Passage::Work;
        if in_work && param.operation.has_shared_counts() {
            let blocks = view.input_blocks.iter().chain(view.output_blocks);
            self.count = Some(fingerprint(blocks.map(|block| block.count)));
        }
        if !param.operation.is_sliced() {
            return Ok(());
        }
        let is_whole = !in_work && self.phases.iter().all(Phase::is_unsliced);
        let layout = if !view.slices.is_empty() {
            let numbers = view.slices.iter().flat_map(|slice| [slice.count, slice.displacement]);
            self.count = Some(fingerprint(numbers));
            SliceLayout::Listed(view.slices, unit)
        } else if route.nics != 0 {
            let (nics, devices) = (route.nics, route.sizes[0]);
            let parts = prepare_slice_data(count, unit, ranks / devices * nics.count_ones(), 0)?;
            SliceLayout::Nics { parts, nics, devices }
        } else if is_whole {
            return Ok(());
        } else if in_work && route.stage == Stage::Whole {
            SliceLayout::Run(count * unit)
        } else {
            SliceLayout::Parts(prepare_slice_data(count, unit, ranks, 0)?)
        };
        if is_whole && ranks > 1 {
            return Err(Status::NotSupported);
        }
        (self.input.layout, self.output.layout) = (layout, layout);
        Ok(())
    }

    /// Shortens the chunk where a round's pieces could add up to more than the bank they land in.
    pub(super) fn leave_room_to_land(&mut self, ranks: u32, slot_bytes: u64) -> Result<(), Status> {
        let Coordinates { tiers, groups, .. } = &self.coordinates;
        let (Passage::Work, [inner, .., top]) = (self.passage, tiers.as_slice()) else {
            return Ok(());
        };
        let is_wide = self.phases.iter().any(|phase| phase.is_unsliced() && !phase.relays);
        let share = slot_bytes / if is_wide { top.group.size.into() } else { 1 };
        // Each member's share of each unequal group is rounded up to an alignment, which needs
        // room.
        let pieces = if groups.is_empty() {
            0
        } else {
            u64::from(inner.level.size) * (groups.len() as u64 + 1)
        };
        let room = share.saturating_sub(pieces.div_ceil(ranks.into()) * align::SLICE);
        self.chunk_bytes = self.chunk_bytes.min(align::down(room, align::SLICE));
        if self.chunk_bytes == 0 { Err(Status::Unavailable) } else { Ok(()) }
    }

    /// Even an empty call has a first chunk.
    pub(super) fn count_chunks(&mut self, ranks: u32) {
        let longest = self.input.layout.longest(ranks).max(self.output.layout.longest(ranks));
        self.chunks =
            if longest <= self.chunk_bytes { 1 } else { longest.div_ceil(self.chunk_bytes) };
    }
}

/// Checks the route's NICs and the call's own slices.
pub(super) fn check_slicing(view: &ParamView<'_>) -> Result<(), Status> {
    let (param, route, slices) = (view.param, &view.param.route, view.slices);
    if route.nics != 0 {
        let devices = route.sizes[0];
        require(param.operation.is_sliced() && slices.is_empty() && view.groups.is_empty())?;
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

/// One number that ranks can compare in place of many. Its top bit is set, which tells it from any
/// count.
pub(crate) fn fingerprint(numbers: impl Iterator<Item = u64>) -> u64 {
    let mix = |hash: u64, number: u64| {
        (hash.rotate_left(23) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    numbers.fold(1, mix) | 1 << 63
}

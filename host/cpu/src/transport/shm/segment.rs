//! The layout of a communicator's one memory file. It holds the control block, then two *planes*:
//! one for collectives and one for messages, so that each makes progress apart from the other. A
//! plane is a channel for every ordered pair of ranks, a staging buffer for every rank, and eager
//! buffers for every pair. The file is sparse, so a channel costs memory only once it is used.
//!
//! Slots and rings lie in rows, one for each rank that reads them, with one more row for the slots
//! that all read. The system maps the neighbours of a page that is read, so this keeps a rank's
//! resident memory to what it uses: a row and a column of each plane, and the common row. That is
//! at most 3 × 3 + 2 × 1 MiB of slots, 2 × 1 MiB of eager buffers and 3 MiB of rings.
//!
//! Last come an overflow [`OverflowList`] for every ordered pair of ranks, and every rank's [`Pool`].

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use oxccl_device::fabric::{Bank, Slot};
use oxccl_device::slice::align;
use oxccl_plan::{Staging, Traffic};
use oxccl_shared::Rank;

use super::channel::HeaderRing;
use super::eager::{self, EagerBuffers};
use super::overflow::{OverflowList, Pool};
use crate::health::ControlBlock;
use crate::os::{Mapping, memory_file};

const PAGE: usize = 4096;

/// Where one plane lies in the segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plane {
    size: usize,
    channels: usize,
    ring_slot: usize,
    staging: usize,
    /// Bytes in one slot of a staging buffer, which has two banks of one slot a rank.
    slot_bytes: usize,
    /// Bytes in one eager buffer.
    pub eager_bytes: usize,
}

impl Plane {
    pub fn new(size: u32, traffic: Traffic) -> Self {
        let ranks = size as usize;
        let channels = match traffic {
            Traffic::Collectives => ControlBlock::bytes(size),
            Traffic::Messages => Self::new(size, Traffic::Collectives).end(),
        };
        let Staging { ring_slot, slot_bytes, eager_bytes } = traffic.staging(size);
        let staging =
            (channels + ranks * ranks * HeaderRing::bytes(ring_slot)).next_multiple_of(PAGE);
        Self { size: ranks, channels, ring_slot, staging, slot_bytes, eager_bytes }
    }

    /// From one slot to the next. The gap leaves room to shift a slot within a cache line.
    fn slot_stride(&self) -> usize {
        self.slot_bytes + align::SLICE as usize
    }

    /// Where a bank of `owner` starts in the segment, as the one run that a call of several steps
    /// works in. These follow the slots.
    fn run(&self, owner: usize, bank: usize) -> usize {
        let slots = self.staging + (self.size + 1) * self.size * 2 * self.slot_stride();
        slots + (3 * owner + bank) * self.size * self.slot_stride()
    }

    fn eager_stride(&self) -> usize {
        self.eager_bytes + align::SLICE as usize
    }

    /// Where the eager buffers of ranks `low` and `high` start in the segment. These follow the
    /// runs.
    fn eager_buffers(&self, low: usize, high: usize) -> usize {
        let pair = high * (high + 1) / 2 + low;
        self.run(self.size, 0) + pair * eager::COUNT * self.eager_stride()
    }

    fn end(&self) -> usize {
        self.eager_buffers(0, self.size).next_multiple_of(PAGE)
    }

    /// The offset of that [run](Self::run) from the start of its owner's column.
    pub fn work(&self, owner: Rank, bank: Bank) -> usize {
        self.run(owner as usize, bank as usize) - self.column(owner)
    }

    /// Where `owner`'s column of slots starts in the segment.
    pub fn column(&self, owner: Rank) -> usize {
        self.staging + owner as usize * 2 * self.slot_stride()
    }

    /// The offset of `slot` from the start of its owner's column.
    pub fn slot(&self, slot: Slot) -> usize {
        let row =
            if Rank::from(slot.number) == slot.owner { self.size } else { slot.number.into() };
        (row * self.size * 2 + slot.bank as usize) * self.slot_stride()
    }
}

/// A handle on a communicator's memory file, which keeps it mapped.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub control: ControlBlock,
}

impl Segment {
    fn bytes(size: u32) -> usize {
        Self::pool_offset(size, size).next_multiple_of(PAGE)
    }

    fn list_offset(size: u32, from: Rank, to: Rank) -> usize {
        let index = to as usize * size as usize + from as usize;
        Plane::new(size, Traffic::Messages).end() + index * size_of::<OverflowList>()
    }

    fn pool_offset(size: u32, rank: Rank) -> usize {
        Self::list_offset(size, 0, size) + rank as usize * Pool::bytes(Pool::blocks(size as usize))
    }

    /// Makes the segment for `size` ranks, and returns the file that others open it by.
    pub fn create(size: u32) -> io::Result<(Self, OwnedFd)> {
        let file = memory_file("oxccl-segment", Self::bytes(size))?;
        Ok((Self { control: ControlBlock::create(Mapping::writable(&file)?, size) }, file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        let control = ControlBlock::open(Mapping::writable(file)?)
            .filter(|control| control.mapping().bytes() == Self::bytes(control.size()));
        Ok(Self { control: control.ok_or(io::Error::other("it runs another version of oxccl"))? })
    }

    #[inline(always)]
    pub(super) fn at(&self, offset: usize) -> *mut u8 {
        self.control.mapping().start().wrapping_add(offset)
    }

    /// The ring of headers `from` one rank `to` another.
    pub(super) fn ring(&self, plane: &Plane, from: Rank, to: Rank) -> HeaderRing {
        let index = to as usize * plane.size + from as usize;
        let start = self.at(plane.channels + index * HeaderRing::bytes(plane.ring_slot));
        HeaderRing { start, slot_bytes: plane.ring_slot }
    }

    /// `rank`'s view of the eager buffers that it shares with `peer`, as they are at the start.
    pub(super) fn eager_buffers(&self, plane: &Plane, rank: Rank, peer: Rank) -> EagerBuffers {
        let start = self.at(plane.eager_buffers(rank.min(peer) as usize, rank.max(peer) as usize));
        EagerBuffers::new(start, plane.eager_stride(), rank, peer)
    }

    /// The overflow list of the messages `from` one rank `to` another.
    pub(super) fn list(&self, from: Rank, to: Rank) -> *mut OverflowList {
        self.at(Self::list_offset(self.control.size(), from, to)).cast()
    }

    /// The start of the blocks that hold `rank`'s overflowed messages.
    pub(super) fn pool(&self, rank: Rank) -> *mut u8 {
        self.at(Self::pool_offset(self.control.size(), rank))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_has_a_usable_layout_within_16_mib_a_rank() {
        for size in 1..=oxccl_shared::limits::MAX_RANKS {
            let [collectives, messages] =
                [Traffic::Collectives, Traffic::Messages].map(|t| Plane::new(size, t));
            let staging_bytes = |traffic: Traffic| traffic.resources(size).staging_bytes as usize;
            let channels = 2 * 2 * size as usize * HeaderRing::bytes(collectives.ring_slot);
            let slots =
                3 * staging_bytes(Traffic::Collectives) + 2 * staging_bytes(Traffic::Messages);
            let eager = 2 * (size as usize - 1) * eager::COUNT * collectives.eager_bytes;
            let touched = slots + eager + channels;
            assert!(touched <= 16 << 20, "{size} ranks touch {touched} bytes");
            assert!(
                Traffic::Collectives.resources(size).inline_bytes >= 64
                    && messages.slot_bytes >= 1024
            );
            assert!(
                collectives.channels.is_multiple_of(128) && messages.channels.is_multiple_of(128)
            );
        }
    }
}

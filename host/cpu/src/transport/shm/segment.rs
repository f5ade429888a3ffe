//! The layout of a communicator's one memory file.
//!
//! It holds the board, then two *planes*: one for collectives and one for messages, so that each
//! makes progress apart from the other. A plane is a channel for every ordered pair of ranks, a
//! staging buffer for every rank, and parcels for every pair. The file is sparse, so a channel
//! costs memory only once it is used.
//!
//! Slots and rings lie in rows, one for each rank that reads them, with one more row for the slots
//! that all read. The system maps the neighbours of a page that is read, so this keeps a rank's
//! resident memory to what it uses: a row and a column of each plane, and the common row. That is
//! at most 3 × 3 + 2 × 1 MiB of slots, 2 × 1 MiB of parcels and 3 MiB of rings.
//!
//! Last come a [`Pair`] for every ordered pair of ranks, and every rank's [`Pool`].

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use oxccl_device::fabric::{Bank, Slot};
use oxccl_device::slice::align;
use oxccl_plan::{Staging, Traffic};
use oxccl_shared::limits::MAX_RANKS;
use oxccl_shared::{Capabilities, Rank, ResourceContext};

use super::channel::{Channel, Ring};
use super::eager::{self, EagerBuffers};
use super::overflow::{List, Pool, Reader};
use crate::health::{ControlBlock, RankStatus, SendLog};
use crate::os::{Mapping, core_cache_bytes, memory_file};

/// Changes with anything that two processes must agree on, the choice of algorithm included.
pub(crate) const VERSION: u32 = 4;

const PAGE: usize = 4096;

/// Where one plane lies in the segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plane {
    traffic: Traffic,
    size: usize,
    channels: usize,
    ring_slot: usize,
    staging: usize,
    /// Bytes in one slot of a staging buffer, which has two banks of one slot a rank.
    slot_bytes: usize,
    /// Bytes in one parcel.
    pub eager_bytes: usize,
}

impl Plane {
    pub fn new(size: u32, traffic: Traffic) -> Self {
        let ranks = size as usize;
        let channels = match traffic {
            Traffic::Collectives => size_of::<ControlBlock>() + ranks * size_of::<RankStatus>(),
            Traffic::Messages => Self::new(size, Traffic::Collectives).end(),
        };
        let Staging { ring_slot, slot_bytes, eager_bytes } = traffic.staging(size);
        let staging = (channels + ranks * ranks * Ring::bytes(ring_slot)).next_multiple_of(PAGE);
        Self { traffic, size: ranks, channels, ring_slot, staging, slot_bytes, eager_bytes }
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

    fn parcel_stride(&self) -> usize {
        self.eager_bytes + align::SLICE as usize
    }

    /// Where the parcels of ranks `low` and `high` start in the segment. These follow the runs.
    fn parcels(&self, low: usize, high: usize) -> usize {
        let pair = high * (high + 1) / 2 + low;
        self.run(self.size, 0) + pair * eager::COUNT * self.parcel_stride()
    }

    fn end(&self) -> usize {
        self.parcels(0, self.size).next_multiple_of(PAGE)
    }

    /// The offset of that run from the start of its owner's column.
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

    /// What the kernel is told. Its tasks name slots, so it needs no address.
    pub fn resources(&self) -> ResourceContext {
        self.traffic.resources(self.size as u32)
    }

    /// That record as words, with a tail that says which peers are remote if any is.
    pub fn context(&self, is_remote: impl Fn(Rank) -> bool) -> Box<[u64]> {
        let peers = 0..self.size as Rank;
        let (local, remote) = (Capabilities::SHARED_MEMORY, Capabilities::TCP);
        let channel =
            |peer| oxccl_shared::Channel::new(0, 0, if is_remote(peer) { remote } else { local });
        // On one host all channels are alike, and need no list.
        let listed = peers.clone().any(&is_remote).then(|| Vec::from_iter(peers.map(channel)));
        self.resources().with_tail(&[0], &listed.unwrap_or_default())
    }
}

/// What one rank's messages to another need, beside their channel.
#[repr(C)]
struct Pair {
    log: SendLog,
    overflow: List,
}

/// A communicator's memory, mapped.
#[derive(Debug)]
pub(crate) struct Segment {
    mapping: Mapping,
    size: u32,
}

impl Segment {
    fn bytes(size: u32) -> usize {
        Self::pool_offset(size, size).next_multiple_of(PAGE)
    }

    fn pair_offset(size: u32, from: Rank, to: Rank) -> usize {
        let index = to as usize * size as usize + from as usize;
        Plane::new(size, Traffic::Messages).end() + index * size_of::<Pair>()
    }

    fn pool_offset(size: u32, rank: Rank) -> usize {
        Self::pair_offset(size, 0, size) + rank as usize * Pool::bytes(Pool::blocks(size as usize))
    }

    /// Makes the segment for `size` ranks, and returns the file that others open it by.
    pub fn create(size: u32) -> io::Result<(Self, OwnedFd)> {
        let file = memory_file("oxccl-segment", Self::bytes(size))?;
        let segment = Self { mapping: Mapping::writable(&file)?, size };
        segment.control().version.store(VERSION, Relaxed);
        segment.control().size.store(size, Relaxed);
        segment.control().core_cache.store(core_cache_bytes().unwrap_or(0), Relaxed);
        Ok((segment, file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        let mut segment = Self { mapping: Mapping::writable(file)?, size: 0 };
        let bytes = segment.mapping.bytes();
        if bytes >= size_of::<ControlBlock>() && segment.control().version.load(Relaxed) == VERSION
        {
            segment.size = segment.control().size.load(Relaxed);
            if (1..=MAX_RANKS).contains(&segment.size) && bytes == Self::bytes(segment.size) {
                return Ok(segment);
            }
        }
        Err(io::Error::other("it runs another version of oxccl"))
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    #[inline(always)]
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.mapping.start().wrapping_add(offset)
    }

    #[inline(always)]
    pub fn control(&self) -> &ControlBlock {
        // SAFETY: the mapping starts with the board, which is all atomics.
        unsafe { &*self.at(0).cast() }
    }

    #[inline(always)]
    pub fn members(&self) -> &[RankStatus] {
        // SAFETY: a member a rank follows the board, and they are all atomics.
        unsafe {
            std::slice::from_raw_parts(
                self.at(size_of::<ControlBlock>()).cast(),
                self.size as usize,
            )
        }
    }

    #[inline(always)]
    pub fn status(&self, rank: Rank) -> &RankStatus {
        &self.members()[rank as usize]
    }

    /// Wakes every rank, after a change that any of them may be waiting for.
    pub fn ring_all(&self) {
        self.members().iter().for_each(|member| _ = member.doorbell.ring());
    }

    /// `rank`'s view of the parcels that it shares with `peer`, as they are at the start.
    pub fn parcels(&self, plane: &Plane, rank: Rank, peer: Rank) -> EagerBuffers {
        let start = self.at(plane.parcels(rank.min(peer) as usize, rank.max(peer) as usize));
        EagerBuffers::new(start, plane.parcel_stride(), rank, peer)
    }

    fn pair(&self, from: Rank, to: Rank) -> *mut Pair {
        assert!(from < self.size && to < self.size);
        self.at(Self::pair_offset(self.size, from, to)).cast()
    }

    /// The log of the messages `from` one rank `to` another. If the sender is on another host, it is
    /// a copy that the receiver's station keeps.
    pub fn send_log(&self, from: Rank, to: Rank) -> &SendLog {
        // SAFETY: the pair is within the mapping, and a log is all atomics.
        unsafe { &(*self.pair(from, to)).log }
    }

    /// # Safety
    ///
    /// It is made only once, and not used after the segment is gone.
    pub unsafe fn pool(&self, rank: Rank) -> Pool {
        let start = self.at(Self::pool_offset(self.size, rank));
        // SAFETY: the pairs are within the mapping, and the rest is the caller's promise.
        unsafe {
            let lists = (0..self.size).map(|peer| &raw mut (*self.pair(rank, peer)).overflow);
            Pool::new(start, Pool::blocks(self.size as usize), lists)
        }
    }

    /// What reads the messages in the pool of `from` that are for `to`.
    ///
    /// # Safety
    ///
    /// As [`pool`](Self::pool).
    pub unsafe fn reader(&self, from: Rank, to: Rank) -> Reader {
        let start = self.at(Self::pool_offset(self.size, from));
        // SAFETY: the pair is within the mapping, and the rest is the caller's promise.
        unsafe { Reader::new(start, &raw const (*self.pair(from, to)).overflow) }
    }

    /// `rank`'s end of its channel with `peer`.
    ///
    /// # Safety
    ///
    /// Both ranks are in range. The end is made only once, and not used after the segment is gone.
    pub unsafe fn channel(&self, plane: &Plane, rank: Rank, peer: Rank) -> Channel {
        let ring = |from: Rank, to: Rank| {
            let index = to as usize * plane.size + from as usize;
            let start = self.at(plane.channels + index * Ring::bytes(plane.ring_slot));
            Ring { start, slot_bytes: plane.ring_slot }
        };
        // SAFETY: the caller's promise.
        unsafe { Channel::new(ring(rank, peer), ring(peer, rank)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_has_a_usable_layout_within_16_mib_a_rank() {
        for size in 1..=MAX_RANKS {
            let [collectives, messages] =
                [Traffic::Collectives, Traffic::Messages].map(|t| Plane::new(size, t));
            let staging_bytes = |plane: Plane| plane.resources().staging_bytes as usize;
            let channels = 2 * 2 * size as usize * Ring::bytes(collectives.ring_slot);
            let slots = 3 * staging_bytes(collectives) + 2 * staging_bytes(messages);
            let parcels = 2 * (size as usize - 1) * eager::COUNT * collectives.eager_bytes;
            let touched = slots + parcels + channels;
            assert!(touched <= 16 << 20, "{size} ranks touch {touched} bytes");
            assert!(collectives.resources().inline_bytes >= 64 && messages.slot_bytes >= 1024);
            assert!(
                collectives.channels.is_multiple_of(128) && messages.channels.is_multiple_of(128)
            );
        }
    }
}

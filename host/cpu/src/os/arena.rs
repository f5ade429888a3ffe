//! The memory files that library memory is cut from.
//!
//! Each arena is at least twice the size of the one before, so there are few. None is ever
//! unmapped, so its number means the same memory for good, and peers can keep their mappings of it.
//! Freed blocks give their pages back, and free memory is all zeros.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, slice};

use procfs::{Current, Meminfo};
use range_alloc::RangeAllocator;
use rangemap::RangeSet;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::param::page_size;

use super::cgroup::{check_memory, memory_capacities};
use super::mapping::check_room;
use super::zero_copy::any_private_pages;
use super::{Generation, memory_file, process};

const FIRST_BYTES: usize = 256 << 20;

/// Enough doublings to fill any address space.
pub(crate) const MAX_ARENAS: usize = 24;

/// Blocks share no cache line, nor the pair of lines that is fetched together.
const ALIGN: usize = 128;

/// Blocks from this size up are whole pages, which are given back when they are freed.
pub(super) const PAGED_BYTES: usize = 64 << 10;

pub(super) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Each arena's start and length, for look-up without the lock. Unused entries have length 0.
pub(super) static BOUNDS: [[AtomicUsize; 2]; MAX_ARENAS] =
    [const { [const { AtomicUsize::new(0) }; 2] }; MAX_ARENAS];

/// A position in library memory, in terms that peers understand.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(C)]
pub(crate) struct ArenaOffset {
    pub arena: u32,
    pub offset: usize,
}

/// Where `buffer` is, if all of it is library memory.
#[inline]
pub(crate) fn locate(buffer: *const [u8]) -> Option<ArenaOffset> {
    for (arena, [start, bytes]) in (0..).zip(&BOUNDS) {
        let bytes = Some(bytes.load(Acquire)).filter(|&bytes| bytes > 0)?;
        let offset = buffer.addr().wrapping_sub(start.load(Relaxed));
        if offset < bytes && buffer.len() <= bytes - offset {
            return Some(ArenaOffset { arena, offset });
        }
    }
    None
}

pub(super) struct Arena {
    pub file: OwnedFd,
    pub start: *mut u8,
    pub free: RangeAllocator<usize>,
    in_use: usize,
    /// The addresses that had never been touched when a fork made them private.
    pub untouched: RangeSet<usize>,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Arena {}

impl Arena {
    pub fn bytes(&self) -> usize {
        self.free.initial_range().end
    }

    pub fn addresses(&self, offsets: Range<usize>) -> Range<usize> {
        self.start.addr() + offsets.start..self.start.addr() + offsets.end
    }

    /// Gives back the file's pages at `offsets`, and says whether it could.
    pub fn punch(&self, offsets: Range<usize>) -> bool {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.file, flags, offsets.start as u64, offsets.len() as u64).is_ok()
    }

    /// Zeroes the block at `offsets`. If it is whole pages, those are given back and shared.
    ///
    /// # Safety
    ///
    /// Nothing uses the block.
    unsafe fn clear(&self, offsets: Range<usize>) {
        let range = self.addresses(offsets.clone());
        let share = || any_private_pages().is_none_or(|mut pages| self.share(&range, &mut pages));
        if !(range.len() >= PAGED_BYTES && share() && self.punch(offsets.clone())) {
            // SAFETY: the block lies in this arena's mapping, and has no user.
            unsafe { self.start.add(offsets.start).write_bytes(0, range.len()) };
        }
    }
}

/// Zeroed memory that peers can map, aligned to 128 bytes.
#[derive(Debug)]
pub struct Allocation {
    start: *mut u8,
    /// The block that it has: an arena, and offsets in that.
    arena: usize,
    range: Range<usize>,
    bytes: usize,
    generation: Generation,
}

// SAFETY: the block belongs to no thread, and is shared only as a slice is.
unsafe impl Send for Allocation {}
// SAFETY: a shared reference gives only a shared slice.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Allocates `bytes`. Pages take memory when they are first touched.
    pub fn new(bytes: usize) -> io::Result<Self> {
        process::lock().arenas.allocate(bytes)
    }

    /// The bytes of memory that this process can still have, and the most that it could. Both are
    /// the least of the host's and its cgroups', and leave out swap.
    pub fn free_and_total() -> io::Result<(u64, u64)> {
        let host = Meminfo::current().map_err(io::Error::other)?;
        let host = (host.mem_available.unwrap_or(host.mem_free), host.mem_total);
        let in_use = process::lock().arenas.in_use();
        Ok(memory_capacities(in_use).fold(host, |a, b| (a.0.min(b.0), a.1.min(b.1))))
    }

    /// Where the block starts. Never null.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The block's length, which is at least what was asked for.
    pub fn bytes(&self) -> usize {
        self.range.len()
    }
}

impl Deref for Allocation {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block is at least this long, and starts as zeros.
        unsafe { slice::from_raw_parts(self.start(), self.bytes) }
    }
}

impl DerefMut for Allocation {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the block is at least this long, and `self` is its only owner.
        unsafe { slice::from_raw_parts_mut(self.start(), self.bytes) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !self.generation.is_current() {
            return;
        }
        let arena = &mut process::lock().arenas.0[self.arena];
        arena.in_use -= self.range.len();
        if !arena.retire(&arena.addresses(self.range.clone())) {
            // SAFETY: the block's only owner is going away.
            unsafe { arena.clear(self.range.clone()) };
            arena.free.free_range(self.range.clone());
        }
    }
}

pub(super) struct Arenas(pub Vec<Arena>);

impl Arenas {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn file(&self, arena: u32) -> Option<BorrowedFd<'_>> {
        Some(self.0.get(arena as usize)?.file.as_fd())
    }

    /// The bytes of all blocks.
    pub fn in_use(&self) -> u64 {
        self.0.iter().map(|arena| arena.in_use as u64).sum()
    }

    fn allocate(&mut self, asked: usize) -> io::Result<Allocation> {
        // Arenas are sparse, so nothing else would refuse this until it was touched.
        let system = rustix::system::sysinfo();
        let unit = u64::from(system.mem_unit);
        if asked as u64 > (system.totalram + system.totalswap) * unit {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let align = if asked >= PAGED_BYTES { page_size() } else { ALIGN };
        let bytes = asked.max(1).next_multiple_of(align);
        check_memory(bytes as u64, self.in_use(), system.totalswap * unit)?;
        loop {
            for (index, arena) in self.0.iter_mut().enumerate() {
                if let Ok(range) = arena.free.allocate_range_aligned(bytes, align) {
                    arena.in_use += bytes;
                    // Short blocks that lay here may have left pages private after a fork.
                    let pages = arena.addresses(range.clone());
                    if bytes >= PAGED_BYTES
                        && any_private_pages().is_some_and(|private| private.overlaps(&pages))
                    {
                        // SAFETY: the block has no user yet.
                        unsafe { arena.clear(range.clone()) };
                    }
                    let (start, generation) =
                        (arena.start.wrapping_add(range.start), Generation::current());
                    return Ok(Allocation { start, arena: index, range, bytes: asked, generation });
                }
            }
            self.grow(bytes)?;
        }
    }

    fn grow(&mut self, needed: usize) -> io::Result<()> {
        let bounds = BOUNDS.get(self.0.len()).ok_or(io::ErrorKind::OutOfMemory)?;
        let doubled = self.0.last().map_or(FIRST_BYTES, |last| 2 * last.bytes());
        let bytes = doubled.max(needed.next_multiple_of(page_size()));
        check_room(bytes)?;
        let file = memory_file("oxccl-arena", bytes)?;
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mmap(std::ptr::null_mut(), bytes, READ_WRITE, MapFlags::SHARED, &file, 0) }?;
        bounds[0].store(start.addr(), Relaxed);
        bounds[1].store(bytes, Release);
        let (free, untouched) = (RangeAllocator::new(0..bytes), RangeSet::new());
        self.0.push(Arena { file, start: start.cast(), free, in_use: 0, untouched });
        Ok(())
    }
}

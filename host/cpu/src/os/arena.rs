//! The memory files that library memory is cut from.
//!
//! Each arena is at least twice the size of the one before, so there are few. None is ever
//! unmapped, so its number means the same memory for good, and peers can keep their mappings of it.
//! Freed blocks give their pages back, and free memory is all zeros.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use range_alloc::RangeAllocator;
use rangemap::RangeSet;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::param::page_size;

use super::cgroup::check_memory;
use super::mapping::{check_room, memory_file};
use super::zero_copy::any_private_pages;

const FIRST_BYTES: usize = 256 << 20;

/// Enough doublings to fill any address space.
pub(crate) const MAX_ARENAS: usize = 24;

/// Blocks share no cache line, nor the pair of lines that is fetched together.
const ALIGN: usize = 128;

/// Blocks from this size up are whole pages, which are given back when they are freed.
pub(super) const PAGED_BYTES: usize = 64 << 10;

pub(super) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Each arena's start and length, for look-up without the lock. The rest have length 0.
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
            // SAFETY: the caller's promise.
            unsafe { self.start.add(offsets.start).write_bytes(0, range.len()) };
        }
    }
}

/// A block of an arena.
#[derive(Debug)]
pub(super) struct ArenaBlock {
    pub start: *mut u8,
    arena: usize,
    pub range: Range<usize>,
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

    pub fn allocate(&mut self, bytes: usize) -> io::Result<ArenaBlock> {
        // Arenas are sparse, so nothing else would refuse this until it was touched.
        let system = rustix::system::sysinfo();
        if bytes as u128
            > (u128::from(system.totalram) + u128::from(system.totalswap))
                * u128::from(system.mem_unit)
        {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let align = if bytes >= PAGED_BYTES { page_size() } else { ALIGN };
        let bytes = bytes.max(1).next_multiple_of(align);
        let swap = system.totalswap * u64::from(system.mem_unit);
        check_memory(bytes as u64, self.in_use(), swap)?;
        loop {
            for (index, arena) in self.0.iter_mut().enumerate() {
                if let Ok(range) = arena.free.allocate_range_aligned(bytes, align) {
                    arena.in_use += bytes;
                    // Short blocks may have left pages private.
                    let pages = arena.addresses(range.clone());
                    if bytes >= PAGED_BYTES
                        && any_private_pages().is_some_and(|private| private.overlaps(&pages))
                    {
                        // SAFETY: the block has no user yet.
                        unsafe { arena.clear(range.clone()) };
                    }
                    return Ok(ArenaBlock {
                        start: arena.start.wrapping_add(range.start),
                        arena: index,
                        range,
                    });
                }
            }
            self.grow(bytes)?;
        }
    }

    fn grow(&mut self, needed: usize) -> io::Result<()> {
        let block = BOUNDS.get(self.0.len()).ok_or(io::ErrorKind::OutOfMemory)?;
        let bytes = self
            .0
            .last()
            .map_or(FIRST_BYTES, |last| 2 * last.bytes())
            .max(needed.next_multiple_of(page_size()));
        check_room(bytes)?;
        let file = memory_file("oxccl-arena", bytes)?;
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mmap(std::ptr::null_mut(), bytes, READ_WRITE, MapFlags::SHARED, &file, 0) }?;
        block[0].store(start.addr(), Relaxed);
        block[1].store(bytes, Release);
        let free = RangeAllocator::new(0..bytes);
        self.0.push(Arena {
            file,
            start: start.cast(),
            free,
            in_use: 0,
            untouched: RangeSet::new(),
        });
        Ok(())
    }

    /// # Safety
    ///
    /// `block` came from `allocate` in this process, and is not used again.
    pub unsafe fn free(&mut self, block: &ArenaBlock) {
        let arena = &mut self.0[block.arena];
        arena.in_use -= block.range.len();
        if !arena.retire(&arena.addresses(block.range.clone())) {
            // SAFETY: the caller has given the block up.
            unsafe { arena.clear(block.range.clone()) };
            arena.free.free_range(block.range.clone());
        }
    }
}

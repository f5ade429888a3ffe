//! An owned block of library memory.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::{io, slice};

use procfs::{Current, Meminfo};

use super::arena::ArenaBlock;
use super::cgroup::memory_capacities;
use super::process::{self, Generation};

/// Zeroed memory that peers can map, aligned to 128 bytes.
#[derive(Debug)]
pub struct Allocation {
    block: ArenaBlock,
    bytes: usize,
    generation: Generation,
}

// SAFETY: the block belongs to no thread, and is shared only as a slice is.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Allocates `bytes`. Pages take memory when they are first touched.
    pub fn new(bytes: usize) -> io::Result<Self> {
        Ok(Self {
            block: process::lock().arenas.allocate(bytes)?,
            bytes,
            generation: Generation::current(),
        })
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
        self.block.start
    }

    /// The block's length, which is at least what was asked for.
    pub fn bytes(&self) -> usize {
        self.block.range.len()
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
        // SAFETY: as above, and `self` is its only owner.
        unsafe { slice::from_raw_parts_mut(self.start(), self.bytes) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.generation.is_current() {
            // SAFETY: this process allocated the block, and its owner is going away.
            unsafe { process::lock().arenas.free(&self.block) };
        }
    }
}

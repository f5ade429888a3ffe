//! An owned block of library memory.

#![allow(unsafe_code)]

use std::io;

use super::arena::ArenaBlock;
use super::process::{self, Generation};

/// Zeroed memory that peers can map, aligned to 128 bytes.
#[derive(Debug)]
pub struct Allocation {
    block: ArenaBlock,
    generation: Generation,
}

// SAFETY: the block belongs to no thread, and this type only hands out its address.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Allocates `bytes`. Pages take memory when they are first touched.
    pub fn new(bytes: usize) -> io::Result<Self> {
        Ok(Self {
            block: process::lock().arenas.allocate(bytes)?,
            generation: Generation::current(),
        })
    }

    /// Where the block starts. Never null.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.block.start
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

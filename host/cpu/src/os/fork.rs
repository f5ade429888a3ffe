//! What a fork does to library memory.
//!
//! A child must see it as it was at the fork, and should not pay for a copy. So before the fork the
//! parent turns the pages in use into ordinary private ones, which the two then share until either
//! writes. It maps the file privately over them, which loses no other thread's writes. Then it has
//! each page copied out of the file and frees the file's, so that no page is held twice. Peers can
//! no longer read such a block in place. It is shared again once it has been freed.
//!
//! Two kinds of pages are treated apart:
//!
//! - Those that peers may be reading in place stay shared. The child copies them, and the parent
//!   waits for that. The copy may show what the parent's other threads have written meanwhile.
//! - Long runs that were never touched are left so. A child would see whatever the file later held
//!   there, so a block with such a run is never used again.

#![allow(unsafe_code)]

use std::io::{self, PipeReader, PipeWriter, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rangemap::RangeSet;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::param::page_size;

use super::arena::{Arena, Arenas, BOUNDS, PAGED_BYTES, READ_WRITE};
use super::standard_streams::guarded;
use super::zero_copy::{Exposures, PrivatePages};

/// The most that is held twice while pages move out of a file.
const STEP_BYTES: usize = 16 << 20;

const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// Library memory during a fork.
pub(super) struct Fork {
    private: PrivatePages,
    /// The addresses of the pages in use that are still shared.
    shared: RangeSet<usize>,
    /// If any pages are still shared, the child closes this pipe when it has copied them.
    copied: Option<(PipeReader, PipeWriter)>,
}

fn pages(range: Range<usize>) -> Range<usize> {
    range.start / page_size() * page_size()..range.end.next_multiple_of(page_size())
}

/// The parts of `range` that are in `set`.
fn within(set: &RangeSet<usize>, range: &Range<usize>) -> Vec<Range<usize>> {
    let cut = |part: &Range<usize>| part.start.max(range.start)..part.end.min(range.end);
    set.overlapping(range).map(cut).collect()
}

impl Fork {
    /// Makes the pages in use private. With no arena there is nothing to do.
    pub fn prepare(arenas: &mut Arenas, exposures: &Exposures) -> Option<Self> {
        arenas.0.first()?;
        let (mut private, buffers) = exposures.freeze();
        let exposed: RangeSet<usize> = buffers.into_iter().map(pages).collect();
        let mut shared = RangeSet::new();
        for arena in &mut arenas.0 {
            let blocks = arena.free.allocated_ranges().filter(|range| !range.is_empty());
            let used: RangeSet<usize> = blocks.map(|range| pages(arena.addresses(range))).collect();
            let new: Vec<_> = used.iter().flat_map(|range| private.gaps(range)).collect();
            for range in new {
                shared.insert(range.clone());
                for idle in exposed.gaps(&range) {
                    if arena.remap(idle.clone(), PRIVATE) {
                        arena.move_out(idle.clone());
                        shared.remove(idle.clone());
                        private.insert(idle);
                    }
                }
            }
        }
        let copied = if shared.is_empty() { None } else { guarded(io::pipe).ok() };
        Some(Self { private, shared, copied })
    }

    pub fn resume_parent(self) {
        if let Some((mut reader, writer)) = self.copied {
            drop(writer);
            let _ = reader.read_to_end(&mut Vec::new());
        }
    }

    /// Leaves the child with private memory alone, and no arena.
    pub fn resume_child(mut self, arenas: &mut Arenas) {
        for (arena, [_, bytes]) in arenas.0.drain(..).zip(&BOUNDS) {
            bytes.store(0, Relaxed);
            let whole = arena.addresses(0..arena.bytes());
            for range in within(&self.shared, &whole) {
                // If the child cannot make a true copy, a crash is better than wrong values.
                if self.copied.is_some() && arena.remap(range.clone(), PRIVATE) {
                    arena.touch(range.clone());
                } else if !arena.forbid(range.clone()) {
                    std::process::abort();
                }
                self.private.insert(range);
            }
            for unused in self.private.gaps(&whole) {
                // SAFETY: the range is the arena's own, and no block lies in it.
                let _ = unsafe { munmap(arena.pointer(&unused).cast(), unused.len()) };
            }
        }
        self.private.clear();
    }
}

// Each range here is of addresses: whole pages of the arena's own mapping.
impl Arena {
    fn pointer(&self, range: &Range<usize>) -> *mut u8 {
        self.start.with_addr(range.start)
    }

    fn offsets(&self, range: &Range<usize>) -> Range<usize> {
        range.start - self.start.addr()..range.end - self.start.addr()
    }

    /// Maps the file over `range` with `flags`, and says whether it could.
    fn remap(&self, range: Range<usize>, flags: MapFlags) -> bool {
        let (start, offset) = (self.pointer(&range).cast(), self.offsets(&range).start as u64);
        let flags = flags | MapFlags::FIXED;
        // SAFETY: the range stays readable and writable. Either it showed the file before too, or
        // no block lies in it.
        unsafe { mmap(start, range.len(), READ_WRITE, flags, &self.file, offset) }.is_ok()
    }

    /// Drops the pages of `range`, keeps its addresses taken, and says whether it could.
    fn forbid(&self, range: Range<usize>) -> bool {
        let (start, flags) = (self.pointer(&range).cast(), PRIVATE | MapFlags::FIXED);
        // SAFETY: the range is the arena's own, and any use of it from now on faults.
        unsafe { mmap_anonymous(start, range.len(), ProtFlags::empty(), flags) }.is_ok()
    }

    /// Has the system copy each page of a private `range` out of the file.
    fn touch(&self, range: Range<usize>) {
        for address in range.step_by(page_size()) {
            // SAFETY: the word is mapped and aligned, and its value does not change.
            let word = unsafe { AtomicUsize::from_ptr(self.start.with_addr(address).cast()) };
            // If the exchange fails then another thread has written the page, which does as well.
            let value = word.load(Relaxed);
            let _ = word.compare_exchange(value, std::hint::black_box(value), Relaxed, Relaxed);
        }
    }

    /// Frees the file's pages behind a private `range`, once each has been copied out.
    fn move_out(&mut self, range: Range<usize>) {
        // Where the system cannot find holes, as under gVisor, it is all taken for data.
        let find = |from: fn(u64) -> SeekFrom, address: usize, otherwise: usize| {
            let found = match seek(&self.file, from((address - self.start.addr()) as u64)) {
                Ok(offset) => self.start.addr() + offset as usize,
                Err(Errno::NXIO) => range.end,
                Err(_) => otherwise,
            };
            found.clamp(address, range.end)
        };
        let mut at = range.start;
        while at < range.end {
            let data = find(SeekFrom::Data, at, at);
            if data - at >= PAGED_BYTES {
                self.untouched.insert(at..data);
                at = data;
            }
            let end = find(SeekFrom::Hole, data, range.end).max(at + page_size()).min(range.end);
            for start in (at..end).step_by(STEP_BYTES) {
                let step = start..end.min(start + STEP_BYTES);
                self.touch(step.clone());
                self.punch(self.offsets(&step));
            }
            at = end;
        }
    }

    /// Shares the private pages of `range`, in which no block lies, and says whether it could.
    /// Their contents are then unspecified.
    pub(super) fn share(&self, range: &Range<usize>, private: &mut PrivatePages) -> bool {
        within(private, range).into_iter().all(|part| {
            let is_shared = self.remap(part.clone(), MapFlags::SHARED);
            is_shared.then(|| private.remove(part)).is_some()
        })
    }

    /// Frees the file's pages behind the runs that were untouched at a fork. The first private
    /// write to such a page allocates the file's page as well as the copy.
    pub(super) fn punch_untouched(&self) {
        self.untouched.iter().for_each(|range| _ = self.punch(self.offsets(range)));
    }

    /// Takes the freed block at `range` out of use for good if a child may still be reading the
    /// file there, and says whether it has.
    pub(super) fn retire(&self, range: &Range<usize>) -> bool {
        let is_retired = self.untouched.overlaps(range);
        if is_retired && range.len() >= PAGED_BYTES && self.forbid(range.clone()) {
            self.punch(self.offsets(range));
        }
        is_retired
    }
}

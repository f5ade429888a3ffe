//! A private copy of an arena, which a forked child gets in its place.
//!
//! A private mapping of the same file would cost nothing, but goes on showing the parent's writes
//! on every page that the child has not written.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::BorrowedFd;

use rustix::fs::{SeekFrom, seek};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap_fixed, munmap};

#[derive(Debug)]
pub(super) struct Snapshot {
    start: *mut c_void,
    bytes: usize,
}

impl Snapshot {
    /// Copies the pages of `file` that are in use, unless there is no room.
    ///
    /// # Safety
    ///
    /// All `bytes` of the file are mapped at `mapped`.
    pub unsafe fn take(file: BorrowedFd<'_>, mapped: *const u8, bytes: usize) -> Option<Self> {
        let (protection, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), bytes, protection, flags) }.ok()?;
        let (snapshot, mut end) = (Self { start, bytes }, 0);
        while let Ok(first) = seek(file, SeekFrom::Data(end)) {
            end = seek(file, SeekFrom::Hole(first)).ok()?;
            let (offset, length) = (first as usize, (end - first) as usize);
            // SAFETY: the range is within the file, and so within both mappings.
            unsafe { start.cast::<u8>().add(offset).copy_from(mapped.add(offset), length) };
        }
        Some(snapshot)
    }

    /// Moves the copy over the mapping at `mapped`, and says whether it could.
    ///
    /// # Safety
    ///
    /// That is the mapping that it was taken from.
    pub unsafe fn replace(self, mapped: *mut u8) -> bool {
        let (start, bytes) = (self.start, self.bytes);
        // SAFETY: the caller's promise. The range stays readable and writable.
        let moved =
            unsafe { mremap_fixed(start, bytes, bytes, MremapFlags::MAYMOVE, mapped.cast()) };
        moved.map(|_| std::mem::forget(self)).is_ok()
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: the range is this copy, which nothing points into.
        let _ = unsafe { munmap(self.start, self.bytes) };
    }
}

//! Memory files and their mappings. They have no name in any file system, so nothing outlives the
//! last process that maps one.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU8;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use super::{Generation, standard_streams};

/// Rust ends a process whose heap cannot grow, so this much address space is left for it.
const HEADROOM: usize = 4 << 20;

/// Fails unless `bytes` more can be mapped, with room to spare.
pub(super) fn check_room(bytes: usize) -> io::Result<()> {
    let bytes = bytes.saturating_add(HEADROOM);
    // SAFETY: the kernel picks an unused address, and nothing else learns of it.
    unsafe {
        let start = mmap_anonymous(null_mut(), bytes, ProtFlags::empty(), MapFlags::PRIVATE)?;
        Ok(munmap(start, bytes)?)
    }
}

/// Fails unless a file may grow to `bytes`. The system would end the process with `SIGXFSZ`.
pub(crate) fn check_file_size(bytes: usize) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if limit < bytes as u64 => Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it takes a file of {bytes} bytes, and the limit (`ulimit -f`) is {limit}"),
        )),
        _ => Ok(()),
    }
}

/// A file of `bytes` zeros that takes memory only where it is touched.
pub(crate) fn memory_file(name: &str, bytes: usize) -> io::Result<OwnedFd> {
    check_file_size(bytes)?;
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = standard_streams::above(|| memfd_create(name, flags))?;
    ftruncate(&file, bytes as u64)?;
    // Then no process can make another fault by cutting the file short.
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// A shared mapping of a whole file. A forked child does not inherit it.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: *mut c_void,
    bytes: usize,
    generation: Generation,
}

// SAFETY: a mapping belongs to no thread, and this type only hands out its address.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives only the address, or atomics.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn read_only(file: impl AsFd) -> io::Result<Self> {
        Self::new(file, ProtFlags::READ)
    }

    pub fn writable(file: impl AsFd) -> io::Result<Self> {
        Self::new(file, ProtFlags::READ | ProtFlags::WRITE)
    }

    fn new(file: impl AsFd, protection: ProtFlags) -> io::Result<Self> {
        let bytes = fstat(&file)?.st_size as usize;
        check_room(bytes)?;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap(null_mut(), bytes, protection, MapFlags::SHARED, file, 0) }?;
        let mapping = Self { start, bytes, generation: Generation::current() };
        // SAFETY: the range is this mapping, and a child never touches it.
        unsafe { madvise(start, bytes, Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    /// Lets go of the file of a read-only mapping. Other threads may be reading it meanwhile.
    pub fn replace_with_zeros(&self) {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        if self.generation.is_current() {
            // SAFETY: the range is this mapping, and stays readable.
            let _ = unsafe { mmap_anonymous(self.start, self.bytes, ProtFlags::READ, flags) };
        }
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.cast()
    }

    /// A writable mapping, for bytes that every process reads and writes only atomically.
    pub fn atomic_bytes(&self) -> &[AtomicU8] {
        // SAFETY: the range is this mapping, and any byte is a valid atomic.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a child the range is free, and may be someone else's by now.
        if self.generation.is_current() {
            // SAFETY: the range is this mapping, and its users borrow `self`.
            let _ = unsafe { munmap(self.start, self.bytes) };
        }
    }
}

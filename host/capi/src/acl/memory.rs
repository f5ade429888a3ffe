//! Memory. Device and host allocations are both library memory, which peers read in place.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use oxccl_cpu::Allocation;
use procfs::Current;

use super::capture::Step;
use super::queue::Task;
use super::{
    INVALID_PARAM, RT_MEMORY_ALLOCATION, RT_PARAM_INVALID, aclrtStream, device, one_of, out, stream,
};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::standin;

type aclrtMemMallocPolicy = u32;
type aclrtMemcpyKind = u32;
type aclrtMemAttr = u32;

pub(crate) const HOST_TO_DEVICE: aclrtMemcpyKind = 1;
pub(crate) const DEVICE_TO_HOST: aclrtMemcpyKind = 2;

/// The last `aclrtMemcpyKind`, and the last `aclrtMemAttr`, of CANN 9.2.
const LAST_KIND: u32 = 7;
const LAST_ATTR: u32 = 17;

/// Every live allocation and its length, by address.
static ALLOCATIONS: Mutex<BTreeMap<usize, (Allocation, usize)>> = Mutex::new(BTreeMap::new());

/// # Safety
///
/// `result` is null or valid for writes.
unsafe fn allocate(
    result: *mut *mut c_void,
    name: &'static str,
    size: usize,
    device: Option<u32>,
) -> Outcome {
    // SAFETY: the caller's promise.
    let result = unsafe { out(result, name) }?;
    if size == 0 {
        return Err(Problem::argument(INVALID_PARAM, "size", 0, "at least 1"));
    }
    let allocation = Allocation::new(size).map_err(|error| {
        Problem::new(
            RT_MEMORY_ALLOCATION,
            format_args!("EI0011: could not allocate {size} bytes: {error}"),
        )
    })?;
    if let (Some(device), Some(machine)) = (device, standin::machine()) {
        let block = std::ptr::slice_from_raw_parts_mut(allocation.start(), size);
        // SAFETY: `free` removes the block first.
        unsafe { machine.add_memory(device, block) };
    }
    result.write(allocation.start().cast());
    lock(&ALLOCATIONS).insert(allocation.start().addr(), (allocation, size));
    Ok(())
}

fn free(pointer: *mut c_void, name: &'static str) -> Outcome {
    if pointer.is_null() {
        return Err(Problem::null(INVALID_PARAM, name));
    }
    let allocation = lock(&ALLOCATIONS).remove(&pointer.addr());
    if let (Some(_), Some(machine)) = (&allocation, standin::machine()) {
        machine.remove_memory(pointer.addr());
    }
    let unknown = || {
        Problem::argument(RT_PARAM_INVALID, name, format_args!("{pointer:p}"), "a live allocation")
    };
    allocation.map(drop).ok_or_else(unknown)
}

/// Whether `address` is in memory that ACL did not give, which a card cannot reach by itself.
fn is_pageable(address: usize) -> bool {
    let allocations = lock(&ALLOCATIONS);
    allocations
        .range(..=address)
        .next_back()
        .is_none_or(|(start, (_, size))| address - start >= *size)
}

/// A copy or a fill, whose arguments have been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copy {
    target: *mut u8,
    source: Source,
    bytes: usize,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Memory(*const u8),
    Byte(u8),
}

impl Copy {
    fn new(
        target: *mut c_void,
        room: usize,
        source: *const c_void,
        bytes: usize,
        kind: u32,
    ) -> Outcome<Self> {
        check_target(target, ["dst", "destMax"], room, bytes)?;
        if source.is_null() && bytes > 0 {
            return Err(Problem::null(INVALID_PARAM, "src"));
        }
        one_of(kind, LAST_KIND, "kind")?;
        Ok(Self { target: target.cast(), source: Source::Memory(source.cast()), bytes })
    }

    fn fill(target: *mut c_void, room: usize, value: i32, bytes: usize) -> Outcome<Self> {
        check_target(target, ["devPtr", "maxCount"], room, bytes)?;
        Ok(Self { target: target.cast(), source: Source::Byte(value as u8), bytes })
    }

    /// Adds it to the stream's model if that is under capture. Else queues it, and waits for it if
    /// `is_awaited` says so.
    fn queue(self, handle: aclrtStream, is_awaited: impl FnOnce() -> bool) -> Outcome {
        let stream = stream::or_default(handle)?;
        if let Some(model) = stream.model() {
            lock(model).push(Step::Copy(self));
            return Ok(());
        }
        let end = stream.push([Task::Copy(self)])?;
        if is_awaited() { stream.reach(end) } else { Ok(()) }
    }

    /// Copies one piece, so that its stream is not held for long, and says whether that was the
    /// last.
    ///
    /// # Safety
    ///
    /// Both ends are valid.
    pub unsafe fn advance(&mut self) -> bool {
        let bytes = self.bytes.min(256 << 10);
        self.bytes -= bytes;
        // Where the ends overlap, the piece that would be written over goes first.
        let is_backward = matches!(self.source, Source::Memory(from) if from < self.target);
        let (piece, rest) = if is_backward { (self.bytes, 0) } else { (0, bytes) };
        let at = |offset, bytes| {
            let source = match self.source {
                Source::Memory(from) => Source::Memory(from.wrapping_add(offset)),
                byte @ Source::Byte(_) => byte,
            };
            Self { target: self.target.wrapping_add(offset), source, bytes }
        };
        // SAFETY: the caller's promise.
        unsafe { at(piece, bytes).run() };
        *self = at(rest, self.bytes);
        self.bytes == 0
    }

    /// # Safety
    ///
    /// Both ends are valid.
    unsafe fn run(self) {
        match self.source {
            _ if self.bytes == 0 => {}
            // SAFETY: the caller's promise.
            Source::Memory(from) => unsafe { self.target.copy_from(from, self.bytes) },
            // SAFETY: the caller's promise.
            Source::Byte(value) => unsafe { self.target.write_bytes(value, self.bytes) },
        }
    }
}

fn check_target(
    target: *mut c_void,
    [name, limit]: [&'static str; 2],
    room: usize,
    bytes: usize,
) -> Outcome {
    if target.is_null() && bytes > 0 {
        return Err(Problem::null(INVALID_PARAM, name));
    }
    if bytes > room {
        return Err(Problem::argument(
            INVALID_PARAM,
            "count",
            bytes,
            format_args!("at most {limit}, which is {room}"),
        ));
    }
    Ok(())
}

exports! { aclError, "";
    // The policies choose between sizes of page on a card, which takes any number for one.
    fn aclrtMalloc(result: *mut *mut c_void, size: usize, _policy: aclrtMemMallocPolicy) {
        let device = device::current()?;
        // SAFETY: see the crate.
        unsafe { allocate(result, "devPtr", size, Some(device)) }
    }

    // On a card the size is rounded up, and the program may use all of that.
    fn aclrtMallocAlign32(result: *mut *mut c_void, size: usize, _policy: aclrtMemMallocPolicy) {
        let (device, size) = (device::current()?, size.checked_next_multiple_of(32).unwrap_or(size));
        // SAFETY: see the crate.
        unsafe { allocate(result, "devPtr", size, Some(device)) }
    }

    fn aclrtMallocHost(result: *mut *mut c_void, size: usize) {
        // SAFETY: see the crate.
        unsafe { allocate(result, "hostPtr", size, None) }
    }

    fn aclrtFree(pointer: *mut c_void) {
        free(pointer, "devPtr")
    }

    fn aclrtFreeHost(pointer: *mut c_void) {
        free(pointer, "hostPtr")
    }

    fn aclrtMemcpy(
        dst: *mut c_void,
        room: usize,
        src: *const c_void,
        count: usize,
        kind: aclrtMemcpyKind,
    ) {
        // SAFETY: see the crate.
        unsafe { Copy::new(dst, room, src, count, kind)?.run() };
        Ok(())
    }

    fn aclrtMemcpyAsync(
        dst: *mut c_void,
        room: usize,
        src: *const c_void,
        count: usize,
        kind: aclrtMemcpyKind,
        handle: aclrtStream,
    ) {
        // As on a card, the caller may use or free ordinary host memory once this has returned.
        Copy::new(dst, room, src, count, kind)?.queue(handle, || match kind {
            HOST_TO_DEVICE => is_pageable(src.addr()),
            DEVICE_TO_HOST => is_pageable(dst.addr()),
            _ => false,
        })
    }

    fn aclrtMemset(target: *mut c_void, room: usize, value: i32, count: usize) {
        // SAFETY: see the crate.
        unsafe { Copy::fill(target, room, value, count)?.run() };
        Ok(())
    }

    fn aclrtMemsetAsync(
        target: *mut c_void,
        room: usize,
        value: i32,
        count: usize,
        handle: aclrtStream,
    ) {
        Copy::fill(target, room, value, count)?.queue(handle, || false)
    }

    // Every kind of memory is the host's.
    fn aclrtGetMemInfo(kind: aclrtMemAttr, free: *mut usize, total: *mut usize) {
        one_of(kind, LAST_ATTR, "attr")?;
        // SAFETY: see the crate.
        let (free, total) = unsafe { (out(free, "free")?, out(total, "total")?) };
        let memory = procfs::Meminfo::current()
            .map_err(|error| Problem::new(RT_MEMORY_ALLOCATION, error))?;
        free.write(memory.mem_available.unwrap_or(memory.mem_free) as usize);
        total.write(memory.mem_total as usize);
        Ok(())
    }
}

//! Memory. Device and host allocations are both library memory, which peers read in place.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use oxccl_cpu::Allocation;
use oxccl_hccl::ffi::{Out, aclError, lock, report};
use oxccl_plan::Result;

use super::capture::CapturedTask;
use super::queue::Task;
use super::{
    INVALID_PARAM, RT_MEMORY_ALLOCATION, RT_PARAM_INVALID, aclrtStream, device, one_of, stream,
};
use crate::exports::exports;

type aclrtMemMallocPolicy = u32;
type aclrtMemcpyKind = u32;
type aclrtMemAttr = u32;

pub(crate) const HOST_TO_DEVICE: aclrtMemcpyKind = 1;
pub(crate) const DEVICE_TO_HOST: aclrtMemcpyKind = 2;

/// The last `aclrtMemcpyKind`, and the last `aclrtMemAttr`, of CANN 9.2.
const LAST_KIND: u32 = 7;
const LAST_ATTR: u32 = 17;

/// Every live allocation and its length, by address.
static ALLOCATIONS: Mutex<BTreeMap<usize, (Arc<Allocation>, usize)>> = Mutex::new(BTreeMap::new());

/// Allocates memory of the device with that `number`, or else of the host.
fn allocate(result: Out<'_, *mut c_void>, size: usize, number: Option<u32>) -> Result<()> {
    let result = result.required(if number.is_some() { "devPtr" } else { "hostPtr" })?;
    if size == 0 {
        return Err(report::invalid(INVALID_PARAM, "size", 0, "at least 1"));
    }
    let allocation = Arc::new(Allocation::new(size).map_err(|error| {
        let text = format_args!("EI0011: could not allocate {size} bytes: {error}");
        report::error(RT_MEMORY_ALLOCATION, text)
    })?);
    number.inspect(|&number| crate::device::get().add_memory(number, &allocation, size));
    result.write(allocation.start().cast());
    lock(&ALLOCATIONS).insert(allocation.start().addr(), (allocation, size));
    Ok(())
}

fn free(pointer: *mut c_void, name: &'static str) -> Result<()> {
    if pointer.is_null() {
        return Err(report::null(name));
    }
    let unknown = || {
        report::invalid(RT_PARAM_INVALID, name, format_args!("{pointer:p}"), "a live allocation")
    };
    let _allocation = lock(&ALLOCATIONS).remove(&pointer.addr()).ok_or_else(unknown)?;
    crate::device::get().remove_memory(pointer.addr());
    Ok(())
}

/// Whether `address` is in memory that ACL did not give, which a card cannot reach by itself.
fn is_pageable(address: usize) -> bool {
    let allocations = lock(&ALLOCATIONS);
    allocations
        .range(..=address)
        .next_back()
        .is_none_or(|(start, (_, size))| address - start >= *size)
}

/// A copy or a fill, whose arguments have been checked and whose memory is valid.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copy {
    target: *mut u8,
    source: CopySource,
    bytes: usize,
}

#[derive(Clone, Copy, Debug)]
enum CopySource {
    Memory(*const u8),
    Byte(u8),
}

// SAFETY: the memory that it points to belongs to no thread.
unsafe impl Send for Copy {}

impl Copy {
    /// # Safety
    ///
    /// Each end is null, or has `bytes` whenever the copy or a clone of it runs.
    unsafe fn new(
        target: *mut c_void,
        room: usize,
        source: *const c_void,
        bytes: usize,
        kind: u32,
    ) -> Result<Self> {
        check_target(target, ["dst", "destMax"], room, bytes)?;
        if source.is_null() && bytes > 0 {
            return Err(report::null("src"));
        }
        one_of(kind, LAST_KIND, "kind")?;
        Ok(Self { target: target.cast(), source: CopySource::Memory(source.cast()), bytes })
    }

    /// # Safety
    ///
    /// As [`new`](Self::new).
    unsafe fn fill(target: *mut c_void, room: usize, value: i32, bytes: usize) -> Result<Self> {
        check_target(target, ["devPtr", "maxCount"], room, bytes)?;
        Ok(Self { target: target.cast(), source: CopySource::Byte(value as u8), bytes })
    }

    /// Adds it to the stream's model if that is under capture. Else queues it, and waits for it if
    /// `is_awaited` says so.
    fn queue(self, handle: aclrtStream, is_awaited: impl FnOnce() -> bool) -> Result<()> {
        let stream = stream::or_default(handle)?;
        if let Some(model) = stream.model() {
            lock(model).push(CapturedTask::Copy(self));
            return Ok(());
        }
        let end = stream.push([Task::Copy(self)])?;
        if is_awaited() { stream.reach(end) } else { Ok(()) }
    }

    /// Copies one piece, so that its stream is not held for long, and says whether that was the
    /// last.
    pub fn advance(&mut self) -> bool {
        let bytes = self.bytes.min(256 << 10);
        self.bytes -= bytes;
        // Where the ends overlap, the piece that would be written over goes first.
        let is_backward = matches!(self.source, CopySource::Memory(from) if from < self.target);
        let (piece, rest) = if is_backward { (self.bytes, 0) } else { (0, bytes) };
        let at = |offset, bytes| {
            let source = match self.source {
                CopySource::Memory(from) => CopySource::Memory(from.wrapping_add(offset)),
                byte @ CopySource::Byte(_) => byte,
            };
            Self { target: self.target.wrapping_add(offset), source, bytes }
        };
        at(piece, bytes).run();
        *self = at(rest, self.bytes);
        self.bytes == 0
    }

    fn run(self) {
        match self.source {
            _ if self.bytes == 0 => {}
            // SAFETY: the promise made to the constructor.
            CopySource::Memory(from) => unsafe { self.target.copy_from(from, self.bytes) },
            // SAFETY: the promise made to the constructor.
            CopySource::Byte(value) => unsafe { self.target.write_bytes(value, self.bytes) },
        }
    }
}

fn check_target(
    target: *mut c_void,
    [name, limit]: [&'static str; 2],
    room: usize,
    bytes: usize,
) -> Result<()> {
    if target.is_null() && bytes > 0 {
        return Err(report::null(name));
    }
    if bytes > room {
        return Err(report::invalid(
            INVALID_PARAM,
            "count",
            bytes,
            format_args!("at most {limit}, which is {room}"),
        ));
    }
    Ok(())
}

exports! { aclError, "";
    // On a card a policy chooses the page size, and any number is accepted. Here it is ignored.
    fn aclrtMalloc(result: Out<'_, *mut c_void>, size: usize, _policy: aclrtMemMallocPolicy) {
        allocate(result, size, Some(device::current()?))
    }

    // On a card the size is rounded up, and the program may use all of that.
    fn aclrtMallocAlign32(result: Out<'_, *mut c_void>, size: usize, _policy: aclrtMemMallocPolicy) {
        let size = size.checked_next_multiple_of(32).unwrap_or(size);
        allocate(result, size, Some(device::current()?))
    }

    fn aclrtMallocHost(result: Out<'_, *mut c_void>, size: usize) {
        allocate(result, size, None)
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
        // SAFETY: the header asks for `count` bytes at each end.
        unsafe { Copy::new(dst, room, src, count, kind) }.map(Copy::run)
    }

    fn aclrtMemcpyAsync(
        dst: *mut c_void,
        room: usize,
        src: *const c_void,
        count: usize,
        kind: aclrtMemcpyKind,
        handle: aclrtStream,
    ) {
        // SAFETY: the program keeps both ends until the stream has run the copy.
        let copy = unsafe { Copy::new(dst, room, src, count, kind) }?;
        // As on a card, the caller may use or free ordinary host memory once this has returned.
        copy.queue(handle, || match kind {
            HOST_TO_DEVICE => is_pageable(src.addr()),
            DEVICE_TO_HOST => is_pageable(dst.addr()),
            _ => false,
        })
    }

    fn aclrtMemset(target: *mut c_void, room: usize, value: i32, count: usize) {
        // SAFETY: the header asks for `count` bytes.
        unsafe { Copy::fill(target, room, value, count) }.map(Copy::run)
    }

    fn aclrtMemsetAsync(
        target: *mut c_void,
        room: usize,
        value: i32,
        count: usize,
        handle: aclrtStream,
    ) {
        // SAFETY: the program keeps the target until the stream has run the fill.
        unsafe { Copy::fill(target, room, value, count) }?.queue(handle, || false)
    }

    // Every kind of memory is the host's, as far as the process's cgroups allow.
    fn aclrtGetMemInfo(kind: aclrtMemAttr, free: Out<'_, usize>, total: Out<'_, usize>) {
        one_of(kind, LAST_ATTR, "attr")?;
        let (free, total) = (free.required("free")?, total.required("total")?);
        let bytes = Allocation::free_and_total();
        let bytes = bytes.map_err(|error| report::error(RT_MEMORY_ALLOCATION, error))?;
        free.write(bytes.0 as usize);
        total.write(bytes.1 as usize);
        Ok(())
    }
}

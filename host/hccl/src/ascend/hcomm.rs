//! A communicator's resources and rank graph, through calls that are safe once it is known to live.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxccl_shared::Rank;
use zerocopy::{FromBytes, IntoBytes};

use super::abi::{
    ACL_MEMCPY_DEVICE_TO_HOST, ChannelDesc, CommLink, Engine, Handle, THREAD_RES_TYPE_STREAM,
};
use super::vendor::{ThreadStreams, Vendor};
use super::{Member, Result};

/// What this copy of the library starts its contexts' tags with. A process may hold several, which
/// may share a communicator.
static PREFIX: LazyLock<String> = LazyLock::new(|| format!("oxccl/{:p}", &raw const PREFIX));

/// The host context in which a communicator carries its key.
static KEY: LazyLock<CString> = LazyLock::new(|| tag("key"));

fn tag(name: impl Display) -> CString {
    CString::new(format!("{}/{name}", *PREFIX)).unwrap_or_default()
}

/// A run of device memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Region {
    pub address: u64,
    pub bytes: u64,
}

/// One of HCOMM's communicators. What keeps one is reached only through a [`Member`] of it, which
/// proves that it lives.
#[derive(Clone, Copy, Debug)]
pub(super) struct Comm {
    pub vendor: &'static Vendor,
    pub handle: Handle,
}

impl Comm {
    pub fn new(vendor: &'static Vendor, member: Member) -> Self {
        Self { vendor, handle: member.comm }
    }

    /// The handle of the communicator called `name` on this thread's device. It may die at once.
    pub fn named(vendor: &Vendor, name: &CStr) -> Option<Handle> {
        let mut found = Handle::NULL;
        // SAFETY: the name is a C string.
        unsafe { vendor.HcclCommGetHandleWithName(name.as_ptr(), &mut found) }.ok().map(|()| found)
    }

    /// Its HCCL buffer.
    pub fn staging(self) -> Result<Region> {
        let mut own = Region::default();
        // SAFETY: see the type.
        unsafe { self.vendor.HcclGetHcclBuffer(self.handle, &mut own.address, &mut own.bytes) }?;
        Ok(own)
    }

    /// Fills `threads` with threads for the kernel, of so many `notifies` each.
    pub fn acquire_threads(self, notifies: u32, threads: &mut [u64]) -> Result<()> {
        let (count, to) = (threads.len() as u32, threads.as_mut_ptr());
        // SAFETY: see the type. There is room for that many.
        unsafe { self.vendor.HcclThreadAcquire(self.handle, Engine::AicpuTs, count, notifies, to) }
    }

    /// One such thread, as the kernel names it and as the host does.
    pub fn acquire_main_thread(self, notifies: u32) -> Result<(u64, u64)> {
        let (Self { vendor, handle }, mut main, mut exported) = (self, 0, 0);
        self.acquire_threads(notifies, std::slice::from_mut(&mut main))?;
        // SAFETY: see the type. The thread is its own.
        unsafe {
            vendor.HcclThreadExportToCommEngine(handle, 1, &main, Engine::CpuTs, &mut exported)
        }?;
        Ok((main, exported))
    }

    /// The stream on which a 950's kernels run ahead of their callers.
    pub fn launch_stream(self, streams: &ThreadStreams) -> Result<Handle> {
        let (mut thread, mut stream) = (0, Handle::NULL);
        let (kind, bytes) = (THREAD_RES_TYPE_STREAM, size_of::<Handle>() as u32);
        // SAFETY: see the type. The thread is its own.
        unsafe {
            self.vendor.HcclThreadAcquire(self.handle, Engine::Cpu, 1, 1, &mut thread)?;
            streams.HcclThreadResGetInfo(self.handle, thread, kind, bytes, &mut stream)?;
        }
        Ok(stream)
    }

    /// The channels `wanted`, each with its peer's HCCL buffer. It ends once each peer has asked.
    pub fn acquire_channels(
        self,
        engine: Engine,
        wanted: &[ChannelDesc],
    ) -> Result<Vec<(u64, Region)>> {
        let (Self { vendor, handle }, mut channels) = (self, vec![0; wanted.len()]);
        let (count, to) = (wanted.len() as u32, channels.as_mut_ptr());
        // SAFETY: see the type. There is room for that many.
        unsafe { vendor.HcclChannelAcquire(handle, engine, wanted.as_ptr(), count, to) }?;
        let with_staging = |channel| {
            let (mut address, mut bytes) = (0, 0);
            // SAFETY: see the type. The channel is its own.
            unsafe { vendor.HcclChannelGetHcclBuffer(handle, channel, &mut address, &mut bytes) }?;
            Ok((channel, Region { address, bytes }))
        };
        channels.into_iter().map(with_staging).collect()
    }

    /// Puts `data` in device memory that lasts as long as the communicator, and has `spare` bytes
    /// after it.
    pub fn store(self, kind: &str, data: &[u8], spare: u64) -> Result<Region> {
        static STORED: AtomicU64 = AtomicU64::new(0);
        let name = tag(format_args!("{kind}/{}", STORED.fetch_add(1, Relaxed)));
        let (tag, on, bytes) = (name.as_ptr(), Engine::AicpuTs, data.len() as u64);
        let (Self { vendor, handle }, mut address) = (self, std::ptr::null_mut());
        // SAFETY: see the type. The context has room for what is copied to it.
        unsafe {
            vendor.HcclEngineCtxCreate(handle, tag, on, bytes + spare, &mut address)?;
            vendor.HcclEngineCtxCopy(handle, on, tag, data.as_ptr(), bytes, 0)?;
        }
        Ok(Region { address: address.addr() as u64, bytes })
    }

    /// Reads back the record that [`store`](Self::store) put at `address`.
    pub fn fetch<T: FromBytes + IntoBytes>(self, address: u64) -> Result<T> {
        let (mut record, bytes) = (T::new_zeroed(), size_of::<T>());
        let to = record.as_mut_bytes().as_mut_ptr();
        // SAFETY: there is room for that much.
        unsafe { self.vendor.aclrtMemcpy(to, bytes, address, bytes, ACL_MEMCPY_DEVICE_TO_HOST) }?;
        Ok(record)
    }

    /// The number that it carries, if it has been given one.
    pub fn key(self) -> Option<u64> {
        let (Self { vendor, handle }, mut slot, mut bytes) = (self, std::ptr::null_mut(), 0);
        // SAFETY: see the type. The context is 8 bytes of host memory.
        unsafe {
            vendor
                .HcclEngineCtxGet(handle, KEY.as_ptr(), Engine::CpuTs, &mut slot, &mut bytes)
                .ok()?;
            Some(slot.cast::<u64>().read_unaligned())
        }
    }

    pub fn set_key(self, key: u64) -> Result<()> {
        let (Self { vendor, handle }, mut slot, mut bytes) = (self, std::ptr::null_mut(), 0);
        let (tag, on) = (KEY.as_ptr(), Engine::CpuTs);
        // SAFETY: as in `key`.
        unsafe {
            if vendor.HcclEngineCtxGet(handle, tag, on, &mut slot, &mut bytes).is_err() {
                vendor.HcclEngineCtxCreate(handle, tag, on, 8, &mut slot)?;
            }
            slot.cast::<u64>().write_unaligned(key);
        }
        Ok(())
    }

    /// The numbers of the rank graph's layers, the innermost first.
    pub fn layers(self) -> Result<Vec<u32>> {
        // SAFETY: see the type.
        unsafe { list(|to, count| self.vendor.HcclRankGraphGetLayers(self.handle, to, count)) }
    }

    /// The number of ranks in each instance of `layer`.
    pub fn instance_sizes(self, layer: u32) -> Result<Vec<u32>> {
        let Self { vendor, handle } = self;
        // SAFETY: see the type.
        unsafe { list(|to, n| vendor.HcclRankGraphGetInstSizeListByLayer(handle, layer, to, n)) }
    }

    pub fn links(self, layer: u32, [a, b]: [Rank; 2]) -> Result<Vec<CommLink>> {
        let Self { vendor, handle } = self;
        // SAFETY: see the type.
        unsafe { list(|to, count| vendor.HcclRankGraphGetLinks(handle, layer, a, b, to, count)) }
    }
}

/// A copy of an array that the vendor lends until its next call.
///
/// # Safety
///
/// `query` gives a valid array, or a count of 0.
unsafe fn list<T: Clone>(
    query: impl FnOnce(&mut *const T, &mut u32) -> Result<()>,
) -> Result<Vec<T>> {
    let (mut first, mut count) = (std::ptr::null(), 0);
    query(&mut first, &mut count)?;
    if count == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first, count as usize) }.to_vec())
}

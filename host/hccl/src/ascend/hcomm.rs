//! HCOMM's functions, behind methods that are safe: a communicator's resources and rank graph.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxccl_plan::Result;
use oxccl_shared::Rank;
use oxccl_shared::limits::NAME_BYTES;

use super::Install;
use super::abi::{ChannelDesc, CommEngine, CommLink, THREAD_RES_TYPE_STREAM, Thread};
use super::acl::DeviceMemory;
use crate::ffi::{HcclComm, HcclResult, Library, RTLD_LAZY, Str, aclrtStream, functions};

functions! {
    /// `libhcomm.so`. The kernel cannot run without the functions that are required.
    pub(super) struct Hcomm -> HcclResult;
    required {
        safe fn HcclGetRankId(comm: HcclComm, rank: &mut u32);
        safe fn HcclGetRankSize(comm: HcclComm, size: &mut u32);
        safe fn HcclGetCommName(comm: HcclComm, name: &mut [u8; NAME_BYTES + 1]);
        safe fn HcclCommGetHandleWithName(name: Str<'_>, comm: &mut usize);
        safe fn HcclGetConfig(config: u32, value: &mut u32);
        safe fn HcclGetHcclBuffer(comm: HcclComm, address: &mut u64, bytes: &mut u64);
        unsafe fn HcclThreadAcquire(
            comm: HcclComm, on: CommEngine, count: u32, notifies: u32, threads: *mut Thread
        );
        safe fn HcclThreadAcquireWithStream(
            comm: HcclComm, on: CommEngine, stream: aclrtStream, notifies: u32, thread: &mut Thread
        );
        unsafe fn HcclThreadExportToCommEngine(
            comm: HcclComm, count: u32, threads: &Thread, to: CommEngine, exported: &mut Thread
        );
        unsafe fn HcclChannelAcquire(
            comm: HcclComm, on: CommEngine, wanted: *const ChannelDesc, count: u32, channels: *mut u64
        );
        unsafe fn HcclChannelGetHcclBuffer(
            comm: HcclComm, channel: u64, address: &mut u64, bytes: &mut u64
        );
        safe fn HcclEngineCtxCreate(
            comm: HcclComm, tag: Str<'_>, on: CommEngine, bytes: u64, context: &mut *mut u64
        );
        safe fn HcclEngineCtxGet(
            comm: HcclComm, tag: Str<'_>, on: CommEngine, context: &mut *mut u64, bytes: &mut u64
        );
        unsafe fn HcclEngineCtxCopy(
            comm: HcclComm, on: CommEngine, tag: Str<'_>, from: *const u8, bytes: u64, offset: u64
        );
        safe fn HcclRankGraphGetLayers(comm: HcclComm, layers: &mut *const u32, count: &mut u32);
        safe fn HcclRankGraphGetInstSizeListByLayer(
            comm: HcclComm, layer: u32, sizes: &mut *const u32, count: &mut u32
        );
        safe fn HcclRankGraphGetLinks(
            comm: HcclComm, layer: u32, from: u32, to: u32, links: &mut *const CommLink,
            count: &mut u32
        );
        safe fn HcommThreadNotifyRecordOnThread(on: Thread, owner: Thread, notify: u32);
        safe fn HcommThreadNotifyWaitOnThread(on: Thread, notify: u32, seconds: u32);
    }
    optional {
        // Only graph mode needs this.
        safe fn HcomGetCommHandleByGroup(group: Str<'_>, comm: &mut HcclComm);
        // From 9.1.0. Earlier releases have groups, and do not tell of them.
        safe fn HcclGroupStatusGet(is_open: &mut bool);
        // From 9.1.0-beta.1, and only a 950 answers.
        unsafe fn HcclThreadResGetInfo(
            comm: HcclComm, thread: Thread, kind: u32, bytes: u32, stream: &mut aclrtStream
        );
        // Documented for the 950 alone.
        unsafe fn HcclConfigGetInfo(comm: HcclComm, kind: u32, bytes: u32, info: *mut u8);
    }
}

impl Hcomm {
    pub fn load(install: &Install) -> Result<&'static Self> {
        // SAFETY: an `Install` names only HCOMM, or the SDK that stands in for it.
        let library = unsafe { Library::open(install.hcomm(), RTLD_LAZY) }?;
        Ok(Box::leak(Box::new(Self::find(library, ""))))
    }

    /// Whether HCOMM says that this thread has a group open.
    pub fn is_in_group(&self) -> bool {
        let mut is_open = false;
        self.HcclGroupStatusGet(&mut is_open).is_ok() && is_open
    }
}

/// The start of the tags of this library's engine contexts. A process may hold several copies of
/// the library, and they may share a communicator.
static PREFIX: LazyLock<String> = LazyLock::new(|| format!("oxccl/{:p}", &raw const PREFIX));

/// The tag of the host context that holds a communicator's [key](Comm::key).
static KEY: LazyLock<CString> = LazyLock::new(|| tag("key"));

fn tag(name: impl Display) -> CString {
    CString::new(format!("{}/{name}", *PREFIX)).unwrap_or_default()
}

/// This process's rank of one of HCOMM's communicators.
///
/// A copy that outlasts an operator is found again only by the communicator's key, which dies with
/// the communicator. So no handle is used after it has been destroyed.
#[derive(Clone, Copy, Debug)]
pub struct Comm {
    pub(super) hcomm: &'static Hcomm,
    pub(super) handle: HcclComm,
    pub(crate) rank: u32,
    pub(crate) size: u32,
}

impl Comm {
    pub(super) fn new(hcomm: &'static Hcomm, handle: HcclComm) -> Result<Self> {
        let (mut rank, mut size) = (0, 0);
        hcomm.HcclGetRankId(handle, &mut rank)?;
        hcomm.HcclGetRankSize(handle, &mut size)?;
        Ok(Self { hcomm, handle, rank, size })
    }

    pub(crate) fn name(self) -> Result<CString> {
        let mut name = [0; _];
        self.hcomm.HcclGetCommName(self.handle, &mut name)?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().into())
    }

    /// Reads one of the communicator's own settings into `value`.
    pub(super) fn config(self, kind: u32, value: &mut [u8]) -> Result<()> {
        let (bytes, to) = (value.len() as u32, value.as_mut_ptr());
        // SAFETY: there is room for that many bytes.
        unsafe { self.hcomm.HcclConfigGetInfo(self.handle, kind, bytes, to) }
    }

    /// The communicator's HCCL buffer.
    pub(super) fn staging(self) -> Result<DeviceMemory> {
        let (mut address, mut bytes) = (0, 0);
        self.hcomm.HcclGetHcclBuffer(self.handle, &mut address, &mut bytes)?;
        // SAFETY: the communicator owns the buffer.
        Ok(unsafe { DeviceMemory::new(address, bytes) })
    }

    /// Fills `threads` with threads of the engine `on`, each with so many `notifies`.
    pub(super) fn acquire_threads(
        self,
        on: CommEngine,
        notifies: u32,
        threads: &mut [Thread],
    ) -> Result<()> {
        let (count, to) = (threads.len() as u32, threads.as_mut_ptr());
        // SAFETY: there is room for that many.
        unsafe { self.hcomm.HcclThreadAcquire(self.handle, on, count, notifies, to) }
    }

    /// The handle by which the engine `to` knows `thread`.
    pub(super) fn export(self, thread: Thread, to: CommEngine) -> Result<Thread> {
        let (Self { hcomm, handle, .. }, mut exported) = (self, Thread::default());
        // SAFETY: both lists have one thread.
        unsafe { hcomm.HcclThreadExportToCommEngine(handle, 1, &thread, to, &mut exported) }?;
        Ok(exported)
    }

    /// The stream on which a 950's kernels run ahead of their callers.
    pub(super) fn launch_stream(self) -> Result<aclrtStream> {
        let (mut thread, mut stream) = ([Thread::default()], aclrtStream::default());
        self.acquire_threads(CommEngine::Cpu, 1, &mut thread)?;
        let (kind, bytes) = (THREAD_RES_TYPE_STREAM, size_of::<aclrtStream>() as u32);
        // SAFETY: there is room for that many bytes.
        unsafe {
            self.hcomm.HcclThreadResGetInfo(self.handle, thread[0], kind, bytes, &mut stream)
        }?;
        Ok(stream)
    }

    /// The channels `wanted`, each with its peer's HCCL buffer. It returns once each peer has
    /// asked.
    pub(super) fn acquire_channels(
        self,
        engine: CommEngine,
        wanted: &[ChannelDesc],
    ) -> Result<Vec<(u64, DeviceMemory)>> {
        let (Self { hcomm, handle, .. }, mut channels) = (self, vec![0; wanted.len()]);
        let (count, to) = (wanted.len() as u32, channels.as_mut_ptr());
        // SAFETY: both lists have that many entries.
        unsafe { hcomm.HcclChannelAcquire(handle, engine, wanted.as_ptr(), count, to) }?;
        // SAFETY: the channel is the communicator's, and keeps its peer's buffer mapped.
        let with_staging = |channel| unsafe {
            let (mut address, mut bytes) = (0, 0);
            hcomm.HcclChannelGetHcclBuffer(handle, channel, &mut address, &mut bytes)?;
            Ok((channel, DeviceMemory::new(address, bytes)))
        };
        channels.into_iter().map(with_staging).collect()
    }

    /// Puts `data` in device memory that lasts as long as the communicator, and has `spare` bytes
    /// after it.
    pub(super) fn store(self, kind: &str, data: &[u8], spare: u64) -> Result<DeviceMemory> {
        static STORED: AtomicU64 = AtomicU64::new(0);
        let name = tag(format_args!("{kind}/{}", STORED.fetch_add(1, Relaxed)));
        let (tag, on, bytes) = (name.as_c_str().into(), CommEngine::AicpuTs, data.len() as u64);
        let (Self { hcomm, handle, .. }, mut context) = (self, std::ptr::null_mut());
        hcomm.HcclEngineCtxCreate(handle, tag, on, bytes + spare, &mut context)?;
        // SAFETY: the context has room for the data, and the communicator owns it.
        unsafe {
            hcomm.HcclEngineCtxCopy(handle, on, tag, data.as_ptr(), bytes, 0)?;
            Ok(DeviceMemory::new(context.addr() as u64, bytes))
        }
    }

    /// The number by which this library knows the communicator, if it has been given one.
    pub(super) fn key(self) -> Option<u64> {
        // SAFETY: the context is 8 bytes of host memory.
        self.key_context().ok().map(|context| unsafe { context.read_unaligned() })
    }

    pub(super) fn set_key(self, key: u64) -> Result<()> {
        let context = self.key_context().or_else(|_| {
            let (tag, mut new) = (KEY.as_c_str().into(), std::ptr::null_mut());
            self.hcomm
                .HcclEngineCtxCreate(self.handle, tag, CommEngine::CpuTs, 8, &mut new)
                .map(|()| new)
        })?;
        // SAFETY: the context is 8 bytes of host memory.
        unsafe { context.write_unaligned(key) };
        Ok(())
    }

    fn key_context(self) -> Result<*mut u64> {
        let (tag, mut context) = (KEY.as_c_str().into(), std::ptr::null_mut());
        self.hcomm.HcclEngineCtxGet(self.handle, tag, CommEngine::CpuTs, &mut context, &mut 0)?;
        Ok(context)
    }

    /// The numbers of the rank graph's layers, the innermost first.
    pub(super) fn layers(self) -> Result<Vec<u32>> {
        // SAFETY: HCOMM's header says that it gives a list.
        unsafe { list(|to, count| self.hcomm.HcclRankGraphGetLayers(self.handle, to, count)) }
    }

    /// The number of ranks in each instance of `layer`.
    pub(super) fn instance_sizes(self, layer: u32) -> Result<Vec<u32>> {
        let Self { hcomm, handle, .. } = self;
        // SAFETY: as in `layers`.
        unsafe { list(|to, n| hcomm.HcclRankGraphGetInstSizeListByLayer(handle, layer, to, n)) }
    }

    pub(super) fn links(self, layer: u32, [a, b]: [Rank; 2]) -> Result<Vec<CommLink>> {
        let Self { hcomm, handle, .. } = self;
        // SAFETY: as in `layers`.
        unsafe { list(|to, count| hcomm.HcclRankGraphGetLinks(handle, layer, a, b, to, count)) }
    }
}

/// A copy of a list that HCOMM keeps only until its next call.
///
/// # Safety
///
/// `query` gives a valid array and its length, or a length of 0.
unsafe fn list<T: Clone>(
    query: impl FnOnce(&mut *const T, &mut u32) -> Result<()>,
) -> Result<Vec<T>> {
    let (mut first, mut count) = (std::ptr::null(), 0);
    query(&mut first, &mut count)?;
    if count == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: `query` has given a valid array.
    Ok(unsafe { std::slice::from_raw_parts(first, count as usize) }.to_vec())
}

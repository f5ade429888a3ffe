//! A communicator's threads and channels, each acquired when a call first needs it.
//!
//! The kernel finds them in an engine context. One that a queued kernel may read is never changed:
//! when there are more resources, a new context lists them all.

use std::collections::HashSet;
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxccl_device::fabric::{Notify, Rail};
use oxccl_device::{Plan, registry};
use oxccl_shared::chip::{Chip, THREADS};
use oxccl_shared::limits::LEVELS;
use oxccl_shared::{
    AicpuContext, Algorithm, Capabilities, Channel, KernelLog, Operation, ParamView, Rank,
    ResourceContext, Status,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::abi::{ACL_MEMCPY_DEVICE_TO_HOST, ChannelDesc, Engine, Handle};
use super::graph::Link;
use super::vendor::Vendor;
use super::{Failure, Result};

/// Threads that are left for streams, and for the vendor's operators.
const SPARE_THREADS: u32 = 8;

/// The most threads that are acquired for a collective: one a peer in the largest server.
const COLLECTIVE_LANES: u32 = 16;

/// Shapes that are remembered before all are forgotten.
const KNOWN_SHAPES: usize = 1024;

/// All that decides which resources an even call uses: its operation, root, bytes and templates.
type Shape = (Operation, Rank, u64, [Algorithm; LEVELS], [u32; LEVELS]);

#[derive(Debug)]
pub(super) struct Resources {
    vendor: &'static Vendor,
    comm: Handle,
    chip: Chip,
    /// The fixed part of a context, but for its lanes and capabilities.
    context: ResourceContext,
    pub aicpu: AicpuContext,
    /// The main thread, as the host names it.
    pub exported_main: u64,
    threads: Vec<u64>,
    links: Vec<Option<Link>>,
    channels: Vec<Channel>,
    is_acquired: Vec<bool>,
    /// For one rail and for two: a context with every lane that a call could have, and no handles.
    trials: [Vec<u64>; 2],
    /// For one rail and for two: the address and length of the context that is up to date.
    published: [Option<(u64, u64)>; 2],
    /// Calls whose resources are all here.
    known: HashSet<Shape>,
}

impl Resources {
    /// Acquires what every call needs. `staging` is the HCCL buffer's address and length.
    ///
    /// # Safety
    ///
    /// `comm` is a communicator, whenever a method is called.
    pub unsafe fn new(
        vendor: &'static Vendor,
        comm: Handle,
        chip: Chip,
        links: Vec<Option<Link>>,
        (staging, staging_bytes): (u64, u64),
        timeout: u32,
    ) -> Result<Self> {
        // A batch has a lane for each peer and direction. The main one has a notify for each other
        // to join by, and the last starts a call.
        let lanes = (links.len() as u32).clamp(4, THREADS - SPARE_THREADS);
        let (mut main, mut exported_main) = (0, 0);
        // SAFETY: the caller's promise, and there is room for one thread.
        unsafe {
            vendor.HcclThreadAcquire(comm, Engine::Aicpu, 1, lanes, &raw mut main)?;
            vendor.HcclThreadExportToCommEngine(
                comm,
                1,
                &main,
                Engine::Host,
                &mut exported_main,
            )?;
        }
        let unused = |link: &Option<Link>| Channel {
            capabilities: link.map(|link| link.capabilities).unwrap_or_default(),
            ..Channel::new_zeroed()
        };
        let mut this = Self {
            vendor,
            comm,
            chip,
            context: ResourceContext { staging, staging_bytes, ..FromZeros::new_zeroed() },
            aicpu: AicpuContext { log: 0, timeout, start: lanes - 1 },
            exported_main,
            threads: vec![main],
            channels: links.iter().map(unused).collect(),
            is_acquired: vec![false; links.len()],
            links,
            trials: Default::default(),
            published: [None; 2],
            known: HashSet::new(),
        };
        this.aicpu.log = this.store("log", KernelLog::new_zeroed().as_bytes())?;
        this.trials = [1, 2].map(|rails| this.words(&vec![0; lanes as usize], rails));
        Ok(this)
    }

    /// Acquires what the call in `record` lacks, and gives the address and length of a context that
    /// lists it. The call is planned as the kernel will plan it, so one that it would refuse fails
    /// here.
    pub fn provide(&mut self, record: &[u64]) -> Result<(u64, u64)> {
        let param = ParamView::new(record.as_bytes()).map_err(refused)?.param;
        let rails = 1 + usize::from(registry::needs_second_rail(&param.route));
        let plan =
            Plan::new(record.as_bytes(), self.trials[rails - 1].as_bytes()).map_err(refused)?;

        let (is_batch, bytes) =
            (param.operation == Operation::BatchSendReceive, param.count * param.data_type.size());
        let shape = (param.operation, param.root, bytes, param.route.algorithms, param.route.sizes);
        if is_batch || param.operation.shape().is_uneven() || !self.known.contains(&shape) {
            let mut missing = Vec::new();
            let visit = |peer: Rank, rail: Rail| {
                let index = (u32::from(rail) * param.rank_size + peer) as usize;
                missing.extend(Some(index).filter(|&index| !self.is_acquired[index]));
            };
            let lanes = plan.channels(visit).map_err(refused)?;
            self.add_threads(if is_batch { lanes } else { lanes.min(COLLECTIVE_LANES) } as usize)?;
            self.add_channels(missing)?;
            if self.known.len() == KNOWN_SHAPES {
                self.known.clear();
            }
            self.known.insert(shape);
        }

        if let Some(context) = self.published[rails - 1] {
            return Ok(context);
        }
        let bytes = [self.words(&self.threads, rails).as_bytes(), self.aicpu.as_bytes()].concat();
        let context = (self.store("resources", &bytes)?, bytes.len() as u64);
        Ok(*self.published[rails - 1].insert(context))
    }

    /// Reads the kernel's log back from the device.
    pub fn log(&self) -> Result<KernelLog> {
        let (mut log, bytes) = (KernelLog::new_zeroed(), size_of::<KernelLog>());
        let to = log.as_mut_bytes().as_mut_ptr();
        // SAFETY: both logs are of that length.
        unsafe {
            self.vendor.aclrtMemcpy(to, bytes, self.aicpu.log, bytes, ACL_MEMCPY_DEVICE_TO_HOST)?;
        }
        Ok(log)
    }

    fn add_threads(&mut self, lanes: usize) -> Result<()> {
        if lanes <= self.threads.len() {
            return Ok(());
        }
        let mut threads = self.threads.clone();
        threads.resize(lanes, 0);
        let wanted =
            &mut threads[if self.chip.reuses_threads() { 0 } else { self.threads.len() }..];
        let (count, to) = (wanted.len() as u32, wanted.as_mut_ptr());
        // SAFETY: the promise made to `new`, and there is room for that many.
        unsafe { self.vendor.HcclThreadAcquire(self.comm, Engine::Aicpu, count, 1, to) }?;
        (self.threads, self.published) = (threads, [None; 2]);
        Ok(())
    }

    /// `missing` counts through the rails. All go in one request, which ends once each peer has
    /// made its own.
    fn add_channels(&mut self, mut missing: Vec<usize>) -> Result<()> {
        if missing.is_empty() {
            return Ok(());
        }
        missing.sort_unstable();
        missing.dedup();
        let size = self.links.len() / 2;
        let describe = |&index: &usize| {
            let (rail, peer) = (index / size, index % size);
            let link = self.links[index].ok_or_else(|| {
                let complaint = format_args!("no link of fabric {rail} reaches rank {peer}");
                Failure::new(Status::NotSupported, complaint)
            })?;
            Ok(ChannelDesc::new(peer as u32, link.protocol as u32, link.ends, Notify::COUNT))
        };
        let wanted: Vec<_> = missing.iter().map(describe).collect::<Result<_>>()?;
        let (vendor, comm, mut handles) = (self.vendor, self.comm, vec![0; wanted.len()]);
        let (count, to) = (wanted.len() as u32, handles.as_mut_ptr());
        // SAFETY: the promise made to `new`, and there is room for that many.
        unsafe { vendor.HcclChannelAcquire(comm, Engine::Aicpu, wanted.as_ptr(), count, to) }?;
        self.published = [None; 2];
        for (index, handle) in missing.into_iter().zip(handles) {
            let (channel, mut bytes) = (&mut self.channels[index], 0);
            // SAFETY: the channel is the communicator's.
            unsafe {
                vendor.HcclChannelGetHcclBuffer(comm, handle, &mut channel.staging, &mut bytes)
            }?;
            if bytes != self.context.staging_bytes {
                let (peer, own) = (index % size, self.context.staging_bytes);
                let complaint =
                    format_args!("EI0005: rank {peer}'s HCCL buffer has {bytes} bytes, not {own}");
                return Err(Failure::new(Status::Parameter, complaint));
            }
            (channel.handle, self.is_acquired[index]) = (handle, true);
        }
        Ok(())
    }

    /// A [`ResourceContext`] and its tail.
    fn words(&self, threads: &[u64], rails: usize) -> Vec<u64> {
        let count = rails * self.links.len() / 2;
        // Whether a fabric is in use is the same for all ranks, and so is this.
        let all = Capabilities::ANY_LOCAL | Capabilities::READ_REDUCE;
        let links = self.links[..count].iter().flatten();
        let capabilities = links.fold(all, |common, link| common & link.capabilities);
        let tail = [threads.as_bytes(), self.channels[..count].as_bytes()].concat();
        let (header, lanes) = (ResourceContext::header(tail.len() as u64), threads.len() as u32);
        let context = ResourceContext { header, lanes, capabilities, ..self.context };
        let words = context.as_bytes().chunks(8).chain(tail.chunks(8));
        words.filter_map(|word| u64::read_from_bytes(word).ok()).collect()
    }

    /// Puts `bytes` in device memory that lasts as long as the communicator, and gives its address.
    fn store(&self, kind: &str, bytes: &[u8]) -> Result<u64> {
        static STORED: AtomicU64 = AtomicU64::new(0);
        let tag = format!("oxccl/{kind}/{}", STORED.fetch_add(1, Relaxed));
        let (tag, length) = (CString::new(tag).unwrap_or_default(), bytes.len() as u64);
        let (vendor, comm, mut address) = (self.vendor, self.comm, std::ptr::null_mut());
        // SAFETY: the promise made to `new`. The context is as long as what is copied to it.
        unsafe {
            vendor.HcclEngineCtxCreate(comm, tag.as_ptr(), Engine::Aicpu, length, &mut address)?;
            vendor.HcclEngineCtxCopy(
                comm,
                Engine::Aicpu,
                tag.as_ptr(),
                bytes.as_ptr(),
                length,
                0,
            )?;
        }
        Ok(address.addr() as u64)
    }
}

fn refused(status: Status) -> Failure {
    let why = match status {
        Status::Unavailable => "the HCCL buffer is too small, or a batch has too many peers",
        _ => "the kernel cannot expand the call",
    };
    Failure::new(status, format_args!("{why}: {status}"))
}

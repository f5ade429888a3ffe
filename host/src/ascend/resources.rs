//! A communicator's threads and channels, each acquired when a call first needs it.
//!
//! The kernel finds them in an engine context. One that a queued kernel may read is never changed:
//! when there are more resources, a new context lists them all.

use std::collections::HashSet;

use oxccl_device::fabric::{Notify, Rail};
use oxccl_device::{Plan, registry};
use oxccl_shared::chip::{Chip, THREADS};
use oxccl_shared::limits::LEVELS;
use oxccl_shared::{
    AicpuContext, Algorithm, Capabilities, Channel, KernelLog, Operation, ParamView, Rank,
    ResourceContext, Status,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::abi::ChannelDesc;
use super::graph::Link;
use super::hcomm::{Comm, Region};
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
    comm: Comm,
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
    /// For one rail and for two: the context that is up to date.
    published: [Option<Region>; 2],
    /// Calls whose resources are all here.
    known: HashSet<Shape>,
}

impl Resources {
    /// Acquires what every call needs.
    pub fn new(
        comm: Comm,
        chip: Chip,
        links: Vec<Option<Link>>,
        staging: Region,
        timeout: u32,
    ) -> Result<Self> {
        // A batch has a lane for each peer and direction. The main one has a notify for each other
        // to join by, and the last starts a call.
        let lanes = (links.len() as u32).clamp(4, THREADS - SPARE_THREADS);
        let (main, exported_main) = comm.acquire_main_thread(lanes)?;
        let unused = |link: &Option<Link>| Channel {
            capabilities: link.map(|link| link.capabilities).unwrap_or_default(),
            ..Channel::new_zeroed()
        };
        let mut this = Self {
            comm,
            chip,
            context: ResourceContext {
                staging: staging.address,
                staging_bytes: staging.bytes,
                ..FromZeros::new_zeroed()
            },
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
        this.aicpu.log = comm.store("log", KernelLog::new_zeroed().as_bytes())?.address;
        this.trials = [1, 2].map(|rails| this.words(&vec![0; lanes as usize], rails));
        Ok(this)
    }

    /// Acquires what the call in `record` lacks, and gives a context that lists it. The call is
    /// planned as the kernel will plan it, so one that it would refuse fails here.
    pub fn provide(&mut self, record: &[u64]) -> Result<Region> {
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
        let context = self.comm.store("resources", &bytes)?;
        Ok(*self.published[rails - 1].insert(context))
    }

    /// Reads the kernel's log back from the device.
    pub fn log(&self) -> Result<KernelLog> {
        let mut log = KernelLog::new_zeroed();
        let region = Region { address: self.aicpu.log, bytes: size_of_val(&log) as u64 };
        self.comm.fetch(region, log.as_mut_bytes())?;
        Ok(log)
    }

    fn add_threads(&mut self, lanes: usize) -> Result<()> {
        if lanes <= self.threads.len() {
            return Ok(());
        }
        let mut threads = self.threads.clone();
        threads.resize(lanes, 0);
        let kept = if self.chip.reuses_threads() { 0 } else { self.threads.len() };
        self.comm.acquire_threads(1, &mut threads[kept..])?;
        (self.threads, self.published) = (threads, [None; 2]);
        Ok(())
    }

    /// `missing` counts through the rails. All go in one request.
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
        let acquired = self.comm.acquire_channels(&wanted)?;
        self.published = [None; 2];
        for (index, (handle, Region { address, bytes })) in missing.into_iter().zip(acquired) {
            if bytes != self.context.staging_bytes {
                let (peer, own) = (index % size, self.context.staging_bytes);
                let complaint =
                    format_args!("EI0005: rank {peer}'s HCCL buffer has {bytes} bytes, not {own}");
                return Err(Failure::new(Status::Parameter, complaint));
            }
            let channel = &mut self.channels[index];
            (channel.handle, channel.staging, self.is_acquired[index]) = (handle, address, true);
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
}

fn refused(status: Status) -> Failure {
    let why = match status {
        Status::Unavailable => "the HCCL buffer is too small, or a batch has too many peers",
        _ => "the kernel cannot expand the call",
    };
    Failure::new(status, format_args!("{why}: {status}"))
}

//! A communicator's threads, channels and logs, and the contexts in which the kernel finds them.
//!
//! Each is acquired when a call first needs it. A context that a queued kernel may read is never
//! changed: when there are more resources, a new context lists them all.

use std::time::Duration;

use oxccl_device::fabric::{REVERSE, Rail};
use oxccl_plan::Result;
use oxccl_shared::{AicpuContext, Capabilities, KernelLog, Rank, ResourceContext, SignatureLog};
use zerocopy::{FromZeros, IntoBytes};

use super::abi::{CommEngine, Thread};
use super::acl::DeviceMemory;
use super::aicpu::Aicpu;
use super::channels::Channels;
use super::hcomm::Comm;
use super::wiring::Wiring;

/// The most lanes of a collective: one a peer in the largest server.
const COLLECTIVE_LANES: u32 = 16;

pub(super) const RAILS: usize = REVERSE as usize + 1;

/// What a launch uses.
#[derive(Debug)]
pub(super) struct Needs {
    /// [`REVERSE`] for a batch, and for nothing else.
    pub last_rail: Rail,
    pub lanes: u32,
    pub channels: Vec<(Rank, Rail)>,
}

/// What every launch uses: the thread of its main lane, and the kernel's logs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Basics {
    /// The main thread, as the host names it.
    pub main: Thread,
    pub log: DeviceMemory,
    pub signatures: DeviceMemory,
    pub context: AicpuContext,
}

#[derive(Debug)]
pub(super) struct Resources {
    comm: Comm,
    staging: DeviceMemory,
    /// How long one wait may last: whole seconds, and 0 for ever.
    timeout: u32,
    /// Whether HCOMM answers a request for threads with those that it has already given.
    reuses_threads: bool,
    /// The most lanes of a batch.
    pub most_lanes: u32,
    /// `None` until the first launch.
    pub basics: Option<Basics>,
    threads: Vec<Thread>,
    pub channels: Channels,
    /// By the last rail in use: the context on the device, if it is up to date.
    published: [Option<DeviceMemory>; RAILS],
}

impl Resources {
    pub fn new(aicpu: &Aicpu, comm: Comm, wiring: Wiring, staging: DeviceMemory) -> Self {
        // A batch has a lane for each peer and direction. The main thread has a notify for each
        // other lane to join by, and one that starts a call. This limit leaves most of the
        // communicator's notifies to streams and to the vendor's operators.
        let limits = aicpu.chip.thread_limits(aicpu.release);
        let repeats = aicpu.chip.repeats_channels(aicpu.release);
        Self {
            comm,
            staging,
            timeout: seconds(aicpu.settings.timeout()),
            reuses_threads: aicpu.chip.reuses_threads(aicpu.release),
            most_lanes: (2 * comm.size).min(limits.notifies).min(limits.all_notifies / 5),
            basics: None,
            threads: Vec::new(),
            channels: Channels::new(comm, wiring, repeats, staging.bytes()),
            published: Default::default(),
        }
    }

    /// A context to plan on. It has all the lanes that a call may have, and no handles.
    pub fn widest_context(&self, last_rail: Rail) -> Vec<u64> {
        self.context(&vec![Thread::default(); self.most_lanes as usize], last_rail)
    }

    /// Acquires what the launches of one call lack, and gives a context that lists it all.
    pub fn provide<'a>(
        &mut self,
        launches: impl Iterator<Item = &'a Needs> + Clone,
    ) -> Result<(Basics, DeviceMemory)> {
        let basics = self.basics.map_or_else(|| self.acquire_basics(), Ok)?;
        let last_rail = launches.clone().map(|needs| needs.last_rail).max().unwrap_or(0);
        let lanes = launches.clone().map(|needs| needs.lanes).max().unwrap_or(1);
        // Channels come before threads, which may fail: the peers are waiting to do the same.
        let used = launches.flat_map(|needs| needs.channels.iter().copied());
        let lacking = self.channels.lacking(used, last_rail == REVERSE);
        if !lacking.is_empty() {
            self.published = Default::default();
            self.channels.acquire(lacking)?;
        }
        self.add_threads(lanes as usize)?;

        let region = match self.published[usize::from(last_rail)] {
            Some(region) => region,
            None => {
                let context = self.context(&self.threads, last_rail);
                let data = [context.as_bytes(), basics.context.as_bytes()].concat();
                self.comm.store("resources", &data, 0)?
            }
        };
        self.published[usize::from(last_rail)] = Some(region);
        Ok((basics, region))
    }

    fn acquire_basics(&mut self) -> Result<Basics> {
        let (comm, mut threads) = (self.comm, vec![Thread::default()]);
        comm.acquire_threads(CommEngine::AicpuTs, self.most_lanes, &mut threads)?;
        let main = comm.export(threads[0], CommEngine::CpuTs)?;
        let log = comm.store("log", KernelLog::new_zeroed().as_bytes(), 0)?;
        let empty = SignatureLog::new(comm.size);
        let signatures = comm.store("signatures", empty.as_bytes(), 8 * empty.capacity)?;
        let context = AicpuContext {
            log: log.address(),
            signatures: signatures.address(),
            timeout: self.timeout,
            start: self.most_lanes - 1,
        };
        self.threads = threads;
        Ok(*self.basics.insert(Basics { main, log, signatures, context }))
    }

    fn add_threads(&mut self, lanes: usize) -> Result<()> {
        if lanes > self.threads.len() {
            let mut threads = self.threads.clone();
            threads.resize(lanes, Thread::default());
            let kept = if self.reuses_threads { 0 } else { self.threads.len() };
            self.comm.acquire_threads(CommEngine::AicpuTs, 1, &mut threads[kept..])?;
            (self.threads, self.published) = (threads, Default::default());
        }
        Ok(())
    }

    /// A [`ResourceContext`] and its tail, with as many of `threads` as its calls may use.
    fn context(&self, threads: &[Thread], last_rail: Rail) -> Vec<u64> {
        let most = if last_rail == REVERSE { self.most_lanes } else { COLLECTIVE_LANES };
        let threads = Vec::from_iter(threads.iter().take(most as usize).map(|it| it.number()));
        ResourceContext::new(self.staging.bytes(), Capabilities::BUS)
            .at(self.staging.address())
            .with_tail(&threads, &self.channels.list(last_rail + 1))
    }
}

/// A timeout as HCOMM takes it: whole seconds, and 0 for ever.
fn seconds(timeout: Duration) -> u32 {
    timeout.as_millis().div_ceil(1000).max(1).try_into().unwrap_or(0)
}

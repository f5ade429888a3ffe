//! A communicator's threads, channels and logs, and the contexts in which the kernel finds them.
//!
//! A context that a queued kernel may read is never changed: when there are more resources, a new
//! one lists them all.

use std::collections::HashMap;

use oxccl_device::fabric::{REVERSE, Rail, SECOND_FABRIC};
use oxccl_device::{Plan, registry};
use oxccl_shared::chip::{Chip, Release};
use oxccl_shared::limits::LEVELS;
use oxccl_shared::{
    AicpuContext, Algorithm, Capabilities, Comparison, KernelLog, OpParam, Operation, ParamView,
    Rank, ResourceContext, SignatureLog, Status, Window,
};
use zerocopy::{FromZeros, IntoBytes};

use super::channels::Channels;
use super::hcomm::{Comm, Region};
use super::wiring::Wiring;
use super::{Failure, Result};

/// The most threads that are acquired for a collective: one a peer in the largest server.
const COLLECTIVE_LANES: u32 = 16;

/// Shapes that are remembered before all are forgotten.
const KNOWN_SHAPES: usize = 1024;

const RAILS: usize = REVERSE as usize + 1;

/// All that decides which resources an even call uses: its operation, root, bytes and templates.
type Shape = (Operation, Rank, u64, [Algorithm; LEVELS], [u32; LEVELS]);

#[derive(Debug)]
pub(super) struct Resources {
    comm: Comm,
    chip: Chip,
    reuses_threads: bool,
    staging: Region,
    pub aicpu: AicpuContext,
    /// The most lanes that a launch can have.
    pub lanes: u32,
    /// The main thread, as the host names it.
    pub exported_main: u64,
    threads: Vec<u64>,
    channels: Channels,
    /// By the last rail in use: a context with every lane that a call could have, and no handles.
    trials: [Vec<u64>; RAILS],
    /// Likewise: the context that is up to date, here and on the device.
    published: [Option<(Vec<u64>, Region)>; RAILS],
    /// Calls whose resources are all here, each with whether it is known to be one short launch.
    known: HashMap<Shape, bool>,
}

impl Resources {
    /// Acquires what every call needs.
    pub fn new(
        comm: Comm,
        card @ (chip, release): (Chip, Release),
        wiring: &Wiring,
        staging: Region,
        timeout: u32,
    ) -> Result<Self> {
        // A batch has a lane for each peer and direction. The main thread has a notify for each
        // other to join by, and one that starts a call. With those of the others, that leaves most
        // of the communicator's to streams and to the vendor's operators.
        let (size, limits) = (wiring.links.len() as u32, chip.thread_limits(release));
        let lanes = (2 * size).min(limits.notifies).min(limits.all_notifies / 5);
        let (main, exported_main) = comm.acquire_main_thread(lanes)?;

        let signatures = SignatureLog::new(size);
        let aicpu = AicpuContext {
            log: comm.store("log", KernelLog::new_zeroed().as_bytes(), 0)?.address,
            signatures: comm
                .store("signatures", signatures.as_bytes(), 8 * signatures.capacity)?
                .address,
            timeout,
            start: lanes - 1,
        };
        let mut this = Self {
            comm,
            chip,
            reuses_threads: chip.reuses_threads(release),
            staging,
            aicpu,
            lanes,
            exported_main,
            threads: vec![main],
            channels: Channels::new(comm, card, wiring, staging.bytes),
            trials: Default::default(),
            published: Default::default(),
            known: HashMap::new(),
        };
        this.trials =
            std::array::from_fn(|rail| this.words(&vec![0; lanes as usize], rail as Rail));
        Ok(this)
    }

    /// Plans `record` as the kernel will, so that a call which it would refuse fails here.
    pub fn plan<'a>(&'a self, record: &'a [u64]) -> Result<Plan<'a>> {
        let trial = &self.trials[usize::from(last_rail(param(record)?))];
        Plan::new(record.as_bytes(), trial.as_bytes()).map_err(refused)
    }

    /// Acquires what the launches of one call lack, and gives a context that lists it all.
    pub fn provide(&mut self, records: &[Vec<u64>]) -> Result<Region> {
        let (mut lanes, mut rail, mut learnt) = (1, 0, None);
        for record in records {
            let (plan, mut used) = (self.plan(record)?, Vec::new());
            let param = *plan.view().param;
            let is_batch = param.operation == Operation::BatchSendReceive;
            rail = last_rail(&param);
            learnt = shape(&param);
            if learnt.is_none_or(|shape| !self.known.contains_key(&shape)) {
                let wanted =
                    plan.channels(|peer, rail| used.push((peer, rail))).map_err(refused)?;
                lanes = lanes.max(if is_batch { wanted } else { wanted.min(COLLECTIVE_LANES) });
            }
            used.into_iter().for_each(|(peer, rail)| self.channels.want(peer, rail, is_batch));
        }
        // Before the threads, which may fail: the peers are waiting to do the same.
        let has_more = self.channels.acquire();
        if !matches!(has_more, Ok(false)) {
            self.published = Default::default();
        }
        has_more.and_then(|_| self.add_threads(lanes as usize))?;
        if self.known.len() == KNOWN_SHAPES {
            self.known.clear();
        }
        learnt.map(|shape| self.known.entry(shape).or_default());

        if let Some((_, region)) = self.published[usize::from(rail)] {
            return Ok(region);
        }
        let words = self.words(&self.threads, rail);
        let region =
            self.comm.store("resources", &[words.as_bytes(), self.aicpu.as_bytes()].concat(), 0)?;
        Ok(self.published[usize::from(rail)].insert((words, region)).1)
    }

    /// The launches of `record`, which has been provided for.
    pub fn windows(&mut self, record: &[u64]) -> Result<Vec<Window>> {
        let (param, mut windows) = (param(record)?, Vec::new());
        let known = shape(param).and_then(|shape| self.known.get_mut(&shape));
        let is_whole = self.chip.waits_for_room() || param.operation == Operation::BatchSendReceive;
        match &self.published[usize::from(last_rail(param))] {
            Some((context, _)) if !is_whole && known.as_deref() != Some(&true) => {
                let plan = Plan::new(record.as_bytes(), context.as_bytes()).map_err(refused)?;
                let is_short = plan.windows(|window| windows.push(window)).map_err(refused)?;
                known.into_iter().for_each(|known| *known = is_short);
            }
            _ => windows.push(Window::default()),
        }
        Ok(windows)
    }

    /// Reads the kernel's log back from the device.
    pub fn log(&self) -> Result<KernelLog> {
        self.comm.fetch(self.aicpu.log)
    }

    /// The call on which this rank and a peer have been found to disagree, if there is one.
    pub fn mismatch(&self) -> Result<Option<Comparison>> {
        let log: SignatureLog = self.comm.fetch(self.aicpu.signatures)?;
        Ok((log.has_mismatch != 0).then_some(log.mismatch))
    }

    fn add_threads(&mut self, lanes: usize) -> Result<()> {
        if lanes <= self.threads.len() {
            return Ok(());
        }
        let mut threads = self.threads.clone();
        threads.resize(lanes, 0);
        let kept = if self.reuses_threads { 0 } else { self.threads.len() };
        self.comm.acquire_threads(1, &mut threads[kept..])?;
        (self.threads, self.published) = (threads, Default::default());
        // More lanes take more tasks to fork and join.
        self.known.values_mut().for_each(|is_short| *is_short = false);
        Ok(())
    }

    /// A [`ResourceContext`] and its tail.
    fn words(&self, threads: &[u64], last_rail: Rail) -> Vec<u64> {
        ResourceContext::new(self.staging.bytes, Capabilities::BUS)
            .at(self.staging.address)
            .with_tail(threads, &self.channels.list(last_rail + 1))
    }
}

fn param(record: &[u64]) -> Result<&OpParam> {
    Ok(ParamView::new(record.as_bytes()).map_err(refused)?.param)
}

fn last_rail(param: &OpParam) -> Rail {
    match param.operation {
        Operation::BatchSendReceive => REVERSE,
        _ if registry::needs_second_rail(&param.route) => SECOND_FABRIC,
        _ => 0,
    }
}

fn shape(param: &OpParam) -> Option<Shape> {
    let OpParam { operation, root, route, .. } = *param;
    let is_even = operation != Operation::BatchSendReceive && !operation.shape().is_uneven();
    let bytes = param.count * param.data_type.size();
    is_even.then_some((operation, root, bytes, route.algorithms, route.sizes))
}

pub(super) fn refused(status: Status) -> Failure {
    let why = match status {
        Status::Unavailable => "the HCCL buffer is too small for so many ranks",
        Status::Parameter => {
            "the kernel cannot expand the call, or a rank's sends to itself do not pair up"
        }
        _ => "the kernel cannot expand the call",
    };
    Failure::new(status, format_args!("{why}: {status}"))
}

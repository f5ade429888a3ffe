//! The path of one communicator's calls: select a route, plan, acquire what is lacking, launch.

use std::ffi::CStr;
use std::sync::Arc;

use oxccl_device::Cutter;
use oxccl_plan::configurator::{Determinism, HcclAlgo};
use oxccl_plan::select::{Choice, Platform, Selector};
use oxccl_plan::{BorrowedCall, Error, Result};
use oxccl_shared::chip::{ARGUMENT_BYTES, reduces_locally};
use oxccl_shared::{
    Comparison, Direction, Extent, KernelLog, Modes, Operation, Rank, SignatureLog, Status,
};

use super::abi::{HCCL_COMM_ALGO_MAX_LENGTH, HCCL_CONFIG_TYPE_HCCL_ALGO, HCCL_DETERMINISTIC};
use super::acl::DeviceMemory;
use super::aicpu::Aicpu;
use super::arguments::KernelArgs;
use super::device::Npu;
use super::fallback::{FallbackReason, Unlaunched};
use super::hcomm::Comm;
use super::planner::{LaunchPlanner, Planned};
use super::resources::Resources;
use super::streams::StreamOrder;
use super::wiring::Wiring;
use crate::ffi::{aclrtStream, report};

/// What a batch keeps of a validated send or receive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchItem {
    pub(super) buffer: DeviceMemory,
    pub(super) direction: Direction,
    pub(super) peer: Rank,
}

impl From<BorrowedCall<'_>> for BatchItem {
    fn from(call: BorrowedCall<'_>) -> Self {
        let ([input, output], peer) = (DeviceMemory::of(&call), call.root);
        match call.operation {
            Operation::Send => Self { buffer: input, direction: Direction::Send, peer },
            _ => Self { buffer: output, direction: Direction::Receive, peer },
        }
    }
}

/// What is left to queue of a call that the kernel has accepted. It borrows none of the caller's
/// arguments, so a group can hold it.
#[derive(Debug)]
pub(super) enum Accepted {
    Collective(Planned),
    /// The source and target of a collective of one rank, which needs neither threads nor a kernel.
    Copy([DeviceMemory; 2]),
    /// Sends and receives that make progress side by side.
    Batch(Vec<BatchItem>),
}

/// What this library keeps for one of HCOMM's communicators.
#[derive(Debug)]
pub(super) struct CommState {
    comm: Comm,
    pub name: String,
    selector: Selector,
    planner: LaunchPlanner,
    /// What cuts a batch into launches, or why the kernel runs no batch.
    cutter: Result<Cutter, Unlaunched>,
    resources: Resources,
    pub streams: StreamOrder,
    /// Set once a launch was queued in part, which leaves notifies in any state.
    error: Option<Error>,
}

impl CommState {
    /// Reads the rank graph of `comm`, which is called `name`.
    pub fn new(
        aicpu: &Aicpu,
        comm: Comm,
        name: &CStr,
        device: &Arc<Npu>,
    ) -> Result<Self, Unlaunched> {
        let name = name.to_str().map_err(|_| {
            report::error(Status::Parameter, format_args!("the name {name:?} is not UTF-8"))
        })?;
        let staging = if comm.size == 1 { DeviceMemory::default() } else { comm.staging()? };
        if comm.size > 1 && staging.bytes() == 0 {
            return Err(FallbackReason::NoBuffer.into());
        }
        let (wiring, topology) = Wiring::read(comm, aicpu.chip, aicpu.settings.links)?;

        let mut settings = aicpu.settings.clone();
        if let Some(text) =
            aicpu.config::<HCCL_COMM_ALGO_MAX_LENGTH>(comm, HCCL_CONFIG_TYPE_HCCL_ALGO)
        {
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
            // The vendor has accepted the text, perhaps in a grammar of its own.
            settings.hccl_algo = HcclAlgo::read(&text).unwrap_or_default().or(settings.hccl_algo);
        }
        let platform = Platform::new(aicpu.device_type, &topology);
        let selector = Selector::new(platform, topology, &settings)?;
        selector.configurator().warnings().iter().for_each(|line| report::warn_once(line));

        let resources = Resources::new(aicpu, comm, wiring, staging);
        let planner = LaunchPlanner::new(&resources, aicpu.chip.waits_for_room());
        let cutter = || {
            resources.channels.wiring.check_all_pairs()?;
            let empty = KernelArgs::empty_batch(&batch_route(&selector)?, comm.rank);
            let (lanes, chunk_bytes) = (resources.most_lanes, planner.chunk_bytes(&empty)?);
            Ok(Cutter { rank: comm.rank, size: comm.size, lanes, chunk_bytes })
        };
        let (cutter, streams) = (cutter(), StreamOrder::new(comm, device)?);
        Ok(Self {
            comm,
            name: name.into(),
            selector,
            planner,
            cutter,
            resources,
            streams,
            error: None,
        })
    }

    /// Plans a collective, unless the kernel cannot run it.
    pub fn collective(
        &self,
        aicpu: &Aicpu,
        call: &BorrowedCall<'_>,
    ) -> Result<Accepted, Unlaunched> {
        self.error.clone().map_or(Ok(()), Err)?;
        if self.comm.size == 1 {
            return Ok(Accepted::Copy(own_blocks(call)));
        }
        // The AICPU reaches no peer's memory, so operands that it reduces itself must land first.
        let is_software =
            call.operation.shape().reduces && !reduces_locally(call.data_type, call.reduce_op);
        let mut modes = Modes::empty();
        modes.set(Modes::LOCAL_REDUCE, is_software || !aicpu.settings.reduces_in_transit);
        let record =
            KernelArgs::collective(&self.route(call)?, call, &self.name, self.comm.rank, modes);
        // The record's length is the same on all ranks.
        if record.as_bytes().len() > ARGUMENT_BYTES {
            return Err(FallbackReason::Ranks.into());
        }
        self.planner.plan(record).map(Accepted::Collective)
    }

    /// Accepts a batch, unless the kernel cannot run it. A group may add to the batch, so it is
    /// planned at its launch.
    pub fn batch(&self, messages: Vec<BatchItem>) -> Result<Accepted, Unlaunched> {
        self.error.clone().map_or(Ok(()), Err)?;
        match &self.cutter {
            Err(why) if self.comm.size > 1 => Err(why.clone()),
            _ => Ok(Accepted::Batch(messages)),
        }
    }

    /// Queues `work` in the order of `stream`. `tag` is graph mode's.
    pub fn launch(
        &mut self,
        aicpu: &Aicpu,
        stream: aclrtStream,
        work: Accepted,
        tag: Option<&str>,
    ) -> Result<()> {
        let copy = |ends| aicpu.acl.copy(ends, stream);
        let launches = match work {
            Accepted::Collective(planned) => vec![planned],
            Accepted::Copy(ends) => return self.streams.in_order(stream, |_| copy(ends)),
            Accepted::Batch(messages) if self.comm.size == 1 => {
                let going = |to| messages.iter().filter(move |message| message.direction == to);
                let mut pairs = going(Direction::Send).zip(going(Direction::Receive));
                let copy_all = |_: &mut _| pairs.try_for_each(|(a, b)| copy([a.buffer, b.buffer]));
                return self.streams.in_order(stream, copy_all);
            }
            Accepted::Batch(messages) => {
                self.plan_batch(&messages).map_err(Unlaunched::into_error)?
            }
        };
        let entry = self.streams.device.entry(&aicpu.descriptor)?;
        let (basics, context) = self.resources.provide(launches.iter().map(|it| &it.needs))?;
        launches.iter().for_each(|planned| self.planner.remember(planned));
        let caller = self.streams.thread(stream, aicpu.has_launch_streams)?;

        let launch = |Planned { mut record, windows, .. }| {
            tag.inspect(|tag| record.set_tag(tag));
            windows.into_iter().try_for_each(|window| {
                record.set_work(context, window);
                self.streams.launch(entry, &mut record, caller, basics)
            })
        };
        launches.into_iter().try_for_each(launch).map_err(|error| {
            let error = self.kernels_reason(aicpu, error);
            self.error.insert(error).clone()
        })
    }

    /// The kernel's log, decoded, and then any mismatch that the kernel has found.
    pub fn log(&self, aicpu: &Aicpu) -> Result<Vec<String>> {
        let Some((log, mismatch)) = self.fetch_logs(aicpu)? else { return Ok(Vec::new()) };
        Ok(aicpu.decode(&log)?.into_iter().chain(mismatch.map(|it| it.to_string())).collect())
    }

    /// ACL refuses work once a kernel has failed, so this adds that kernel's reason to its `error`.
    fn kernels_reason(&self, aicpu: &Aicpu, error: Error) -> Error {
        match self.fetch_logs(aicpu) {
            Ok(Some((_, Some(mismatch)))) => report::error(Status::Parameter, mismatch),
            Ok(Some((log, None))) if log.failure != 0 => {
                let last = |mut lines: Vec<String>| lines.pop().unwrap_or_default();
                let reason = aicpu.decode(&log).map_or_else(|why| why.to_string(), last);
                let text = format_args!("{error}, after the kernel's {reason}");
                report::error(report::status(&error), text)
            }
            _ => error,
        }
    }

    /// The kernel's log, and the call on which it has found that this rank and a peer disagree.
    fn fetch_logs(&self, aicpu: &Aicpu) -> Result<Option<(KernelLog, Option<Comparison>)>> {
        let Some(basics) = self.resources.basics else { return Ok(None) };
        let signatures: SignatureLog = aicpu.acl.fetch(basics.signatures)?;
        let mismatch = (signatures.has_mismatch != 0).then_some(signatures.mismatch);
        Ok(Some((aicpu.acl.fetch(basics.log)?, mismatch)))
    }

    /// The cheapest route for `call` that uses only links that exist.
    fn route(&self, call: &BorrowedCall<'_>) -> Result<Choice<'_>, FallbackReason> {
        let (mut determinism, operation) = (0, call.operation);
        // `HcclSetConfig` may change the value between calls.
        let _ = self.comm.hcomm.HcclGetConfig(HCCL_DETERMINISTIC, &mut determinism);
        let is_ordered = determinism == Determinism::Strict as u32 && operation.shape().reduces;
        let (wiring, bytes) = (&self.resources.channels.wiring, call.count * call.data_type.size());
        let choice = match is_ordered {
            true => self.selector.select_in_order(operation, bytes),
            false => self.selector.select(operation, bytes),
        };
        let choice = choice.or(Err(FallbackReason::NoRoute))?;
        let Some([one, other]) = wiring.gap_in(&choice) else { return Ok(choice) };
        let rivals = self.selector.rivals(operation, bytes).filter(|_| !is_ordered);
        let wired = rivals.filter(|rival| wiring.gap_in(rival).is_none());
        let cheapest = wired.min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        cheapest.ok_or(FallbackReason::NoLink(one, other))
    }

    fn plan_batch(&self, messages: &[BatchItem]) -> Result<Vec<Planned>, Unlaunched> {
        let route = batch_route(&self.selector)?;
        let records = KernelArgs::batch(&route, messages, &self.name, self.cutter.clone()?);
        records.into_iter().map(|record| self.planner.plan(record)).collect()
    }
}

fn batch_route(selector: &Selector) -> Result<Choice<'_>, FallbackReason> {
    selector.select(Operation::BatchSendReceive, 0).or(Err(FallbackReason::NoRoute))
}

/// The one block in each buffer of a collective of one rank.
fn own_blocks(call: &BorrowedCall<'_>) -> [DeviceMemory; 2] {
    let ([input, output], shape) = (DeviceMemory::of(call), call.operation.shape());
    let (mut blocks, unit) = (call.blocks().iter(), call.data_type.size());
    [(input, shape.input.extent), (output, shape.output.extent)].map(|(buffer, extent)| {
        let block = if extent == Extent::Uneven { blocks.next() } else { None };
        block.map_or(buffer, |it| buffer.part(it.displacement * unit, it.count * unit))
    })
}

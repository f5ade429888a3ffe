//! The road of one communicator's calls: validate, select, describe, acquire, launch.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use oxccl_device::{Cutter, Plan, registry};
use oxccl_shared::chip::{ARGUMENT_BYTES, reduces_locally};
use oxccl_shared::limits::TAG_BYTES;
use oxccl_shared::{
    Capabilities, DataType, Direction, Item, Modes, OpMode, OpParam, Operation, ResourceContext,
    Status,
};
use zerocopy::{IntoBytes, TryFromBytes};

use super::abi::{
    HCCL_COMM_ALGO_MAX_LENGTH, HCCL_CONFIG_TYPE_HCCL_ALGO, HCCL_DETERMINISTIC, Handle,
};
use super::aicpu::Aicpu;
use super::device::Device;
use super::hcomm::{Comm, Region};
use super::resources::{Resources, refused};
use super::streams::Streams;
use super::wiring::Wiring;
use super::{Failure, Member, Reason, Result, Work, alone};
use oxccl_plan::configurator::{Determinism, HcclAlgo};
use oxccl_plan::raw::Call;
use oxccl_plan::select::{self, Arguments, Selector};
use oxccl_plan::validate::Validator;

/// A call that has been checked, and needs nothing more of its caller's arguments.
#[derive(Debug)]
pub(super) enum Job {
    /// Its `OpParam` and tail.
    Collective(Vec<u64>),
    /// Sends and receives that make progress side by side.
    Messages(Vec<Item>),
}

#[derive(Debug)]
pub(super) struct Communicator {
    comm: Comm,
    pub name: String,
    validator: Validator,
    selector: Selector,
    wiring: Wiring,
    staging: Region,
    /// `None` until the kernel first runs, which with one rank it never does.
    resources: Option<Resources>,
    pub streams: Streams,
    /// Set once a launch was queued in part, which leaves notifies in any state.
    failure: Option<Failure>,
}

impl Communicator {
    /// Reads the rank graph, unless the kernel is of no use here.
    pub fn new(
        aicpu: &Aicpu,
        member: Member,
        name: &CStr,
        device: Arc<Device>,
    ) -> Result<Result<Self, Reason>> {
        let Member { rank, size, .. } = member;
        let name = name.to_str().map_err(|_| {
            Failure::new(Status::Parameter, format_args!("the name {name:?} is not UTF-8"))
        })?;
        let comm = Comm::new(aicpu.vendor, member);
        let staging = if size == 1 { Region::default() } else { comm.staging()? };
        if size > 1 && staging.bytes == 0 {
            return Ok(Err(Reason::NoBuffer));
        }
        let (wiring, topology) =
            match Wiring::read(comm, (aicpu.chip, aicpu.settings.network), [rank, size])? {
                Ok(found) => found,
                Err(reason) => return Ok(Err(reason)),
            };

        let mut selection = aicpu.settings.selection.clone();
        let mut text = [0; HCCL_COMM_ALGO_MAX_LENGTH];
        if aicpu.config(member, HCCL_CONFIG_TYPE_HCCL_ALGO, &mut text) {
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
            // The vendor has accepted it, perhaps in a grammar of its own.
            selection.hccl_algo = HcclAlgo::read(&text).unwrap_or_default().or(selection.hccl_algo);
        }
        let platform = select::Platform::new(aicpu.device_type, &topology);
        let selector = Selector::new(platform, topology, selection)?;
        selector.configurator().warnings().iter().for_each(|line| (aicpu.settings.warn)(line));
        Ok(Ok(Self {
            comm,
            name: name.into(),
            validator: Validator::new(rank as usize, size as usize),
            selector,
            wiring,
            staging,
            resources: None,
            streams: Streams::new(comm, device)?,
            failure: None,
        }))
    }

    /// Checks `work`, unless the kernel cannot run it.
    pub fn prepare(&mut self, aicpu: &Aicpu, work: Work<'_>) -> Result<Result<Job, Reason>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        match work {
            Work::Collective(call) => Ok(self.describe(aicpu, call)?.map(Job::Collective)),
            Work::Messages(calls) => {
                let items = calls.iter().map(|call| self.item(call)).collect::<Result<_>>()?;
                Ok(self
                    .wiring
                    .gap()
                    .map_or(Ok(Job::Messages(items)), |pair| Err(Reason::NoLink(pair))))
            }
        }
    }

    /// Queues `job` in the order of `stream`. `tag` is graph mode's.
    ///
    /// # Safety
    ///
    /// As [`Platform::launch`](super::Platform::launch).
    pub unsafe fn launch(
        &mut self,
        aicpu: &Aicpu,
        stream: Handle,
        job: Job,
        tag: Option<&str>,
    ) -> Result<()> {
        if self.validator.size == 1 {
            let (vendor, copies) = (self.comm.vendor, alone::copies(&job)?);
            // SAFETY: the caller's promise.
            return unsafe {
                self.streams.in_order(stream, |_| alone::queue(vendor, stream, &copies))
            };
        }
        let entry = self.streams.device.entry(&aicpu.descriptor)?;
        let mut resources = match self.resources.take() {
            Some(resources) => resources,
            None => {
                let (card, timeout) =
                    ((aicpu.chip, aicpu.release), seconds(aicpu.settings.timeout));
                Resources::new(self.comm, card, &self.wiring, self.staging, timeout)?
            }
        };
        let records = match job {
            Job::Collective(record) => Ok(vec![record]),
            Job::Messages(items) => self.cut(&resources, items),
        };
        let provided = records.and_then(|records| Ok((resources.provide(&records)?, records)));
        let resources = self.resources.insert(resources);
        let (context, records) = provided?;
        // SAFETY: the caller's promise.
        let caller = unsafe { self.streams.caller(aicpu, stream) }?;

        let launch = |mut record: Vec<u64>| {
            resources.windows(&record)?.into_iter().try_for_each(|window| {
                let (param, _) = OpParam::try_mut_from_prefix(record.as_mut_bytes())
                    .or(Err(refused(Status::Parameter)))?;
                (param.resources, param.resources_bytes) = (context.address, context.bytes);
                param.window = window;
                if let Some(tag) = tag {
                    let tag = &tag.as_bytes()[..tag.len().min(TAG_BYTES - 1)];
                    (param.op_mode, param.tag) = (OpMode::Graph, [0; TAG_BYTES]);
                    param.tag[..tag.len()].copy_from_slice(tag);
                }
                // SAFETY: a plan has been made of the record, and the rest is the caller's promise.
                unsafe { self.streams.launch(entry, &mut record, caller, resources) }
            })
        };
        records.into_iter().try_for_each(launch).map_err(|failure| self.fail(aicpu, failure))
    }

    /// The kernel's log, decoded, and then any mismatch that it has found.
    pub fn log(&self, aicpu: &Aicpu) -> Result<Vec<String>> {
        let Some(resources) = &self.resources else { return Ok(Vec::new()) };
        let log = resources.log()?;
        let mut lines =
            aicpu.decoder()?.lines(log.entries.get(..log.length as usize).unwrap_or(&log.entries));
        lines.extend(resources.mismatch()?.map(|mismatch| mismatch.to_string()));
        Ok(lines)
    }

    /// Work is refused once a kernel has failed, so that kernel's reason is added.
    fn fail(&mut self, aicpu: &Aicpu, mut failure: Failure) -> Failure {
        let resources = self.resources.as_ref();
        if let Some(mismatch) = resources.and_then(|it| it.mismatch().ok()?) {
            failure = Failure::new(Status::Parameter, mismatch);
        } else if resources.is_some_and(|it| it.log().is_ok_and(|log| log.failure != 0)) {
            let reason = self.log(aicpu).map_or_else(|why| Some(why.message), |mut log| log.pop());
            failure.message += &format!(", after the kernel's {}", reason.unwrap_or_default());
        }
        self.failure.insert(failure).clone()
    }

    fn describe(&mut self, aicpu: &Aicpu, call: &Call<'_>) -> Result<Result<Vec<u64>, Reason>> {
        let rank = self.validator.rank as u32;
        let (call, blocks) = self.validator.check(call)?;
        let mut arguments = call.op_param(rank).named(&self.name);
        // The AICPU reaches no peer's memory, so what it reduces itself must land first.
        let is_software =
            call.operation.shape().reduces && !reduces_locally(call.data_type, call.reduce_op);
        arguments.modes.set(Modes::LOCAL_REDUCE, is_software || !aicpu.settings.reduces_in_transit);
        arguments.modes |= Modes::SIGNED;

        let (mut determinism, bytes) = (0, call.count * call.data_type.size());
        // SAFETY: it only writes the value, which `HcclSetConfig` may change between calls.
        let _ = unsafe { aicpu.vendor.HcclGetConfig(HCCL_DETERMINISTIC, &mut determinism) };
        let is_ordered =
            determinism == Determinism::Strict as u32 && call.operation.shape().reduces;
        let chosen = match is_ordered {
            true => self.selector.select_in_order(call.operation, bytes),
            false => self.selector.select(call.operation, bytes),
        };
        let Ok(mut choice) = chosen else { return Ok(Err(Reason::NoRoute)) };
        if let Some(pair) = self.wiring.gap_in(&choice) {
            let rivals = self.selector.rivals(call.operation, bytes).filter(|_| !is_ordered);
            let wired = rivals.filter(|rival| self.wiring.gap_in(rival).is_none());
            match wired.min_by(|a, b| a.seconds.total_cmp(&b.seconds)) {
                Some(rival) => choice = rival,
                None => return Ok(Err(Reason::NoLink(pair))),
            }
        }
        let mut record = Vec::new();
        choice.write_with(&arguments, blocks, &[], &mut record);
        let staging = ResourceContext::new(self.staging.bytes, Capabilities::POSTED);
        let plan = || Plan::new(record.as_bytes(), staging.as_bytes());
        if self.selector.topology().size() > 1
            && !registry::needs_second_rail(&choice.route)
            && matches!(plan(), Err(Status::Unavailable))
        {
            return Ok(Err(Reason::NoBuffer));
        }
        // Its length is the same on all ranks.
        Ok(if size_of_val(&*record) > ARGUMENT_BYTES { Err(Reason::Ranks) } else { Ok(record) })
    }

    fn item(&mut self, call: &Call<'_>) -> Result<Item> {
        let (call, _) = self.validator.check(call)?;
        let (direction, buffer) = match call.operation {
            Operation::Send => (Direction::Send, call.input),
            Operation::Receive => (Direction::Receive, call.output.cast_const()),
            other => {
                return Err(Failure::new(
                    Status::Parameter,
                    format_args!("a batch cannot hold {other}"),
                ));
            }
        };
        Ok(Item {
            address: buffer.addr() as u64,
            bytes: buffer.len() as u64,
            direction,
            peer: call.root,
        })
    }

    /// The records of a batch of any size.
    fn cut(&self, resources: &Resources, mut items: Vec<Item>) -> Result<Vec<Vec<u64>>> {
        let (rank, size) = (self.validator.rank as u32, self.validator.size as u32);
        let choice = self.selector.select(Operation::BatchSendReceive, 0)?;
        let record = |items: &[Item]| {
            let (plain, mut record) = (Arguments::new(rank, 0, DataType::Uint8), Vec::new());
            let param = Arguments { modes: plain.modes | Modes::SIGNED, ..plain.named(&self.name) };
            choice.write_with(&param, &[], items, &mut record);
            record
        };
        let chunk_bytes = resources.plan(&record(&[]))?.chunk_bytes();
        let (cutter, mut records) =
            (Cutter { rank, size, lanes: resources.lanes, chunk_bytes }, Vec::new());
        items.sort_by_key(|item| cutter.order(item));
        cutter.cut(&items, |items| records.push(record(items)));
        Ok(records)
    }
}

/// A timeout as HCOMM takes it: whole seconds, and 0 for ever.
fn seconds(timeout: Duration) -> u32 {
    timeout.as_millis().div_ceil(1000).max(1).try_into().unwrap_or(0)
}

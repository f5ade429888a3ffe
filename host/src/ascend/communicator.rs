//! The road of one communicator's calls: validate, select, describe, acquire, launch.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use oxccl_shared::chip::{ARGUMENT_BYTES, reduces_locally};
use oxccl_shared::limits::{MAX_ITEMS, TAG_BYTES};
use oxccl_shared::{DataType, Direction, Item, Modes, OpMode, OpParam, Operation, Status};
use zerocopy::{IntoBytes, TryFromBytes};

use super::abi::{
    HCCL_COMM_ALGO_MAX_LENGTH, HCCL_CONFIG_TYPE_HCCL_ALGO, HCCL_DETERMINISTIC, Handle,
};
use super::aicpu::Aicpu;
use super::device::Device;
use super::graph::RankGraph;
use super::hcomm::{Comm, Region};
use super::resources::Resources;
use super::streams::Streams;
use super::{Failure, Launch, Member, Reason, Result, Work};
use crate::configurator::{Determinism, HcclAlgo};
use crate::raw::Call;
use crate::select::{self, Arguments, Selector};
use crate::validate::Validator;

#[derive(Debug)]
pub(super) struct Communicator {
    name: String,
    validator: Validator,
    selector: Selector,
    resources: Resources,
    pub streams: Streams,
    /// The latest call's `OpParam` and tail.
    record: Vec<u64>,
    /// Set once a launch was queued in part, which leaves notifies in any state.
    failure: Option<Failure>,
}

impl Communicator {
    /// Reads the rank graph and acquires what every call needs, unless the kernel is of no use
    /// here.
    pub fn new(
        aicpu: &Aicpu,
        member: Member,
        name: &CStr,
        device: Arc<Device>,
    ) -> Result<Result<Self, Reason>> {
        let (chip, Member { rank, size, .. }) = (aicpu.chip, member);
        let name = name.to_str().map_err(|_| {
            Failure::new(Status::Parameter, format_args!("the name {name:?} is not UTF-8"))
        })?;
        let comm = Comm::new(aicpu.vendor, member);
        let (staging, graph) = (comm.staging()?, RankGraph::new(comm, chip, size)?);
        if staging.bytes == 0 {
            return Ok(Err(Reason::NoBuffer));
        }
        if let Some(pair) = graph.unlinked_pair() {
            return Ok(Err(Reason::NoLink(pair)));
        }

        let (topology, mut selection) = (graph.topology()?, aicpu.settings.selection.clone());
        let mut text = [0; HCCL_COMM_ALGO_MAX_LENGTH];
        if aicpu.config(member, HCCL_CONFIG_TYPE_HCCL_ALGO, &mut text) {
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
            // The vendor has accepted it, perhaps in a grammar of its own.
            selection.hccl_algo = HcclAlgo::read(&text).unwrap_or_default().or(selection.hccl_algo);
        }
        let platform = select::Platform::new(aicpu.device_type, &topology);
        let selector = Selector::new(platform, topology, selection)?;
        selector.configurator().warnings().iter().for_each(|line| (aicpu.settings.warn)(line));
        let (links, timeout) = (graph.links(rank), seconds(aicpu.settings.timeout));
        Ok(Ok(Self {
            name: name.into(),
            validator: Validator::new(rank as usize, size as usize, None),
            selector,
            resources: Resources::new(comm, chip, links, staging, timeout)?,
            streams: Streams::new(comm, device)?,
            record: Vec::new(),
            failure: None,
        }))
    }

    /// # Safety
    ///
    /// As [`Platform::launch`](super::Platform::launch).
    pub unsafe fn launch(
        &mut self,
        aicpu: &Aicpu,
        stream: Handle,
        work: Work<'_>,
        tag: Option<&str>,
    ) -> Result<Launch> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        match work {
            Work::Call(call) => self.describe(aicpu, call)?,
            Work::Batch(calls) => self.describe_batch(calls)?,
        }
        // A batch always fits, and the length of any other record is the same on all ranks.
        if size_of_val(&*self.record) > ARGUMENT_BYTES {
            return Ok(Launch::Inner(Reason::Ranks));
        }
        let entry = self.streams.device.entry(&aicpu.descriptor)?;
        let Region { address, bytes } = self.resources.provide(&self.record)?;
        // SAFETY: the caller's promise.
        let caller = unsafe { self.streams.caller(stream) }?;

        if let Ok((param, _)) = OpParam::try_mut_from_prefix(self.record.as_mut_bytes()) {
            (param.stream, param.resources, param.resources_bytes) =
                (caller.exported, address, bytes);
            if let Some(tag) = tag {
                let tag = &tag.as_bytes()[..tag.len().min(TAG_BYTES - 1)];
                (param.op_mode, param.tag) = (OpMode::Graph, [0; TAG_BYTES]);
                param.tag[..tag.len()].copy_from_slice(tag);
            }
        }
        // SAFETY: a plan has been made of the record, and the rest is the caller's promise.
        unsafe {
            self.streams.launch((entry, &self.record), caller, &self.resources, tag.is_some())
        }
        .map_err(|failure| self.fail(aicpu, failure))?;
        Ok(Launch::Kernel)
    }

    /// The kernel's log, decoded.
    pub fn log(&self, aicpu: &Aicpu) -> Result<Vec<String>> {
        let log = self.resources.log()?;
        Ok(aicpu.decoder()?.lines(log.entries.get(..log.length as usize).unwrap_or(&log.entries)))
    }

    /// Work is refused once a kernel has failed, so that kernel's reason is added.
    fn fail(&mut self, aicpu: &Aicpu, mut failure: Failure) -> Failure {
        if self.resources.log().is_ok_and(|log| log.failure != 0) {
            let reason = self.log(aicpu).map_or_else(|why| Some(why.message), |mut log| log.pop());
            failure.message += &format!(", after the kernel's {}", reason.unwrap_or_default());
        }
        self.failure.insert(failure).clone()
    }

    fn describe(&mut self, aicpu: &Aicpu, call: &Call<'_>) -> Result<()> {
        let rank = self.validator.rank as u32;
        let (call, blocks) = self.validator.check(call)?;
        let size = self.selector.topology().size();
        let mut arguments = Arguments::of(&call, blocks, &self.name, rank, size);
        // The AICPU reaches no peer's memory, so what it reduces itself must land first.
        let is_software =
            call.operation.shape().reduces && !reduces_locally(call.data_type, call.reduce_op);
        arguments.modes.set(Modes::LOCAL_REDUCE, is_software || !aicpu.settings.reduces_in_transit);

        let (mut determinism, bytes) = (0, call.count * call.data_type.size());
        // SAFETY: it only writes the value, which `HcclSetConfig` may change between calls.
        let _ = unsafe { aicpu.vendor.HcclGetConfig(HCCL_DETERMINISTIC, &mut determinism) };
        let choice = if determinism == Determinism::Strict as u32 {
            self.selector.select_in_order(call.operation, bytes)
        } else {
            self.selector.select(call.operation, bytes)
        };
        choice?.write(&arguments, &mut self.record);
        Ok(())
    }

    fn describe_batch(&mut self, calls: &[Call<'_>]) -> Result<()> {
        if calls.len() > MAX_ITEMS {
            let complaint = format_args!("a batch has {} items, past {MAX_ITEMS}", calls.len());
            return Err(Failure::new(Status::NotSupported, complaint));
        }
        let item = |call| {
            let (call, _) = self.validator.check(call)?;
            let (direction, buffer) = match call.operation {
                Operation::Send => (Direction::Send, call.input),
                Operation::Receive => (Direction::Receive, call.output.cast_const()),
                other => {
                    let complaint = format_args!("a batch cannot hold {other}");
                    return Err(Failure::new(Status::Parameter, complaint));
                }
            };
            let (address, bytes) = (buffer.addr() as u64, buffer.len() as u64);
            Ok(Item { address, bytes, direction, peer: call.root })
        };
        let items: Vec<_> = calls.iter().map(item).collect::<Result<_>>()?;
        let plain = Arguments::new(self.validator.rank as u32, 0, DataType::Uint8);
        let arguments = Arguments { comm_name: &self.name, items: &items, ..plain };
        self.selector.select(Operation::BatchSendReceive, 0)?.write(&arguments, &mut self.record);
        Ok(())
    }
}

/// A timeout as HCOMM takes it: whole seconds, and 0 for ever.
fn seconds(timeout: Duration) -> u32 {
    timeout.as_millis().div_ceil(1000).max(1).try_into().unwrap_or(0)
}

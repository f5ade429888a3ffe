//! One launch, from the bytes of its arguments to its status.

#![allow(unsafe_code)]

use core::ffi::CStr;

use oxccl_device::lowering::{Lowering, Primitive, Queues};
use oxccl_device::registry::{self, Template};
use oxccl_device::{Plan, executor};
use oxccl_shared::chip::ARGUMENT_BYTES;
use oxccl_shared::{
    AicpuContext, KernelLog, Modes, OpParam, ParamView, RecordHeader, ResourceView, SignatureLog,
    Status, TaskIndex,
};
use zerocopy::FromBytes;

use crate::log;
use crate::queues::{Refusal, Session};
use crate::signatures::Signatures;

/// Queues the call that `param` describes, and answers with an `HcclResult`. The `custom` templates
/// of the first launch are registered.
///
/// # Safety
///
/// `param` is null, or as long as its header says. If it is an `OpParam`, then its addresses and
/// those in its resources are valid, and its handles belong to the communicator that it names.
pub unsafe fn launch(param: *const OpParam, custom: &[&'static Template]) -> u32 {
    static REGISTERED: spin::Once<Result<(), Status>> = spin::Once::new();
    let registered =
        REGISTERED.call_once(|| custom.iter().copied().try_for_each(registry::register));
    // SAFETY: the caller's promise.
    let launch = registered
        .map_err(|status| ("custom templates", status))
        .and_then(|()| unsafe { Launch::new(param) });
    match launch {
        // SAFETY: the caller's promise.
        Ok(launch) => unsafe { launch.run() },
        Err((part, status)) => {
            let entry = log::entry(|| {
                defmt::error!("cannot use its {=str}: status {=u32}", part, status as u32);
            });
            log::report(status as u32, &entry);
            status as u32
        }
    }
}

/// The records of a launch. Their contents are checked later, so that a failure can be logged.
struct Launch<'a> {
    record: &'a [u8],
    resources: &'a [u8],
    param: &'a OpParam,
    /// The communicator's, and the call's tag.
    names: [&'a CStr; 2],
    main: u64,
    staging: u64,
    aicpu: &'a AicpuContext,
    signatures: Option<Signatures>,
    /// A batch's number of items.
    items: usize,
}

/// Why a launch failed.
enum Cause {
    Hcomm(Refusal),
    Expansion(Status),
}

/// # Safety
///
/// `address` is 0, or valid for `length` bytes.
unsafe fn bytes<'a>(address: u64, length: u64) -> Result<&'a [u8], Status> {
    if address == 0 || !address.is_multiple_of(8) {
        return Err(Status::Pointer);
    }
    let length = isize::try_from(length).map_err(|_| Status::Parameter)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { core::slice::from_raw_parts(address as *const u8, length as usize) })
}

/// # Safety
///
/// As [`launch`].
unsafe fn record<'a>(address: u64) -> Result<&'a [u8], Status> {
    // SAFETY: the caller's promise.
    let header = unsafe { bytes(address, size_of::<RecordHeader>() as u64) }?;
    let header = RecordHeader::ref_from_bytes(header).map_err(|_| Status::Parameter)?;
    let length = header.tail_bytes.saturating_add(size_of::<OpParam>() as u64);
    // Another kind or version of record may be shorter. `ParamView` needs only its header.
    let is_ours = *header == OpParam::header(header.tail_bytes) && length <= ARGUMENT_BYTES as u64;
    // SAFETY: the caller's promise.
    unsafe { bytes(address, if is_ours { length } else { size_of::<RecordHeader>() as u64 }) }
}

impl<'a> Launch<'a> {
    /// # Safety
    ///
    /// As [`launch`].
    unsafe fn new(param: *const OpParam) -> Result<Self, (&'static str, Status)> {
        let (in_param, in_resources) = (|s| ("OpParam", s), |s| ("resources", s));
        // SAFETY: the caller's promise.
        let record = unsafe { record(param as u64) }.map_err(in_param)?;
        let ParamView { param, items, .. } = ParamView::new(record).map_err(in_param)?;
        let text = |bytes| CStr::from_bytes_until_nul(bytes).or(Err(in_param(Status::Parameter)));
        let names = [text(&param.comm_name)?, text(&param.tag)?];

        // SAFETY: the caller's promise.
        let all = unsafe { bytes(param.resources, param.resources_bytes) }.map_err(in_resources)?;
        let malformed = in_resources(Status::Parameter);
        let (resources, aicpu) = AicpuContext::ref_from_suffix(all).or(Err(malformed))?;
        let view = ResourceView::new(resources).map_err(in_resources)?;
        let (&main, staging) = (view.threads.first().ok_or(malformed)?, view.context.staging);
        if aicpu.log == 0 || !aicpu.log.is_multiple_of(8) {
            return Err(("log", Status::Pointer));
        }
        // SAFETY: the caller's promise. A communicator's launches are ordered as the log needs.
        let open = || unsafe { Signatures::new(aicpu.signatures, param.sequence) };
        let signatures = param.modes.contains(Modes::SIGNED).then(open).transpose();
        let signatures = signatures.map_err(|status| ("signatures", status))?;
        Ok(Self {
            record,
            resources,
            param,
            names,
            main,
            staging,
            aicpu,
            signatures,
            items: items.len(),
        })
    }

    /// # Safety
    ///
    /// As [`launch`].
    unsafe fn run(&self) -> u32 {
        let (only_compares, signatures) =
            (self.param.modes.contains(Modes::COMPARE_ONLY), self.signatures.as_ref());
        let is_on_stream = only_compares || self.param.sequence == 0;
        // In the middle of a call, a side lane may still be fetching a signature.
        let is_first = self.param.window.start == TaskIndex::default();
        if let Some(signatures) = signatures.filter(|_| is_on_stream && is_first) {
            signatures.compare();
        }
        let mismatch = signatures.and_then(Signatures::mismatch);
        let disagreed = mismatch.map_or(0, |_| Status::Parameter as u32);
        if let Some(mismatch) = mismatch.filter(|_| is_on_stream) {
            log::explain(disagreed, &mismatch);
        }
        if only_compares {
            return disagreed;
        }

        // SAFETY: the caller's promise. A communicator's launches queue tasks one at a time.
        let log = unsafe { &mut *(self.aicpu.log as *mut KernelLog) };
        let earlier = if log.failure == 0 { disagreed } else { log.failure };
        // SAFETY: the caller's promise, and a plan's tasks stay within what it names.
        let held = unsafe {
            Session::hold(self.names, self.aicpu.timeout, self.staging, signatures, |session| {
                self.make_room(session)?;
                session.push(self.main, Primitive::ThreadWait(self.aicpu.start))?;
                let expanded = if earlier == 0 { self.expand(session) } else { Ok(()) };
                // The caller's stream must not go on as if it had a result. It reports the failure
                // of a kernel of its own, as one that compares is, once it has come to its end.
                if (earlier == 0 && expanded.is_ok()) || is_on_stream || disagreed != 0 {
                    session.push(self.main, Primitive::ThreadRecord(self.param.stream, 0))?;
                }
                expanded.map(|()| session.tasks)
            })
        };
        if earlier != 0 {
            return earlier;
        }
        let outcome = held.map_err(Cause::Hcomm).and_then(|tasks| tasks.map_err(Cause::Expansion));
        let entry = log::entry(|| self.describe(&outcome));
        log::append(log, &entry);
        log.failure = match outcome {
            Ok(_) => return 0,
            Err(Cause::Hcomm(refusal)) => refusal.status,
            Err(Cause::Expansion(status)) => status as u32,
        };
        log::report(log.failure, &entry);
        log.failure
    }

    /// Waits for earlier launches, if this one has run so far ahead that its signatures may not fit.
    ///
    /// # Safety
    ///
    /// As [`launch`].
    unsafe fn make_room(&self, session: &mut Session<'_>) -> Result<(), Status> {
        let words = SignatureLog::words_of_launch(self.param.rank_size, self.items);
        match &self.signatures {
            Some(log) if self.param.sequence != 0 && !log.has_room(words) => {
                // SAFETY: the caller's promise.
                unsafe { session.join(self.main) }.map_err(|refusal| session.refuse(refusal))
            }
            _ => Ok(()),
        }
    }

    fn expand(&self, session: &mut Session<'_>) -> Result<(), Status> {
        let plan = Plan::new(self.record, self.resources)?;
        executor::expand(&plan, &mut Lowering::new(&plan, session)?)
    }

    // Each argument on a line of its own would hide which is which.
    #[rustfmt::skip]
    fn describe(&self, outcome: &Result<u64, Cause>) {
        let OpParam { rank, rank_size, operation, count, data_type, route, .. } = *self.param;
        let (operation, of): (&str, &str) = (operation.into(), data_type.into());
        let ([a, b, c], [x, y, z]) = (route.sizes, route.algorithms.map(registry::name));
        match *outcome {
            Ok(tasks) => defmt::println!(
                "rank {=u32} of {=u32}: {=str} of {=u64} {=str}: queued on levels of {=u32} {=str}, {=u32} {=str}, {=u32} {=str}, in {=u64} tasks",
                rank, rank_size, operation, count, of, a, x, b, y, c, z, tasks
            ),
            Err(Cause::Hcomm(Refusal { function, status })) => defmt::error!(
                "rank {=u32} of {=u32}: {=str} of {=u64} {=str}: HCOMM refused {=str} with status {=u32}",
                rank, rank_size, operation, count, of, function, status
            ),
            Err(Cause::Expansion(status)) => defmt::error!(
                "rank {=u32} of {=u32}: {=str} of {=u64} {=str}: cannot expand it with these resources: status {=u32}",
                rank, rank_size, operation, count, of, status as u32
            ),
        }
    }
}

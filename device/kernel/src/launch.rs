//! One launch, from the bytes of its arguments to its status.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;

use oxccl_device::lowering::{Lowering, Primitive, Queues, Signatures};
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

/// Exports `LaunchAicpuKernel`, which expands the built-in templates and those listed.
#[cfg(feature = "binary")]
#[macro_export]
macro_rules! entry {
    ($($template:expr),* $(,)?) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn LaunchAicpuKernel(param: *const $crate::OpParam) -> u32 {
            // SAFETY: the runtime passes its copy of the launch's arguments.
            unsafe { $crate::launch(param, &[$($template),*]) }
        }
    };
}

/// Exports `LaunchAicpuKernel`, which expands the built-in templates and those listed, when
/// `linker/build.sh` builds the crate. A host that links it for its templates gets nothing.
#[cfg(not(feature = "binary"))]
#[macro_export]
macro_rules! entry {
    ($($template:expr),* $(,)?) => {};
}

#[cfg(feature = "entry")]
entry!();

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
    // SAFETY: `Launch::new` asks what this function does.
    let launch = registered
        .map_err(|status| ("custom templates", status))
        .and_then(|()| unsafe { Launch::new(param) });
    match launch {
        Ok(launch) => launch.run(),
        Err((part, status)) => {
            let entry = log::entry(|| {
                defmt::error!("cannot use its {=str}: status {=u32}", part, status as u32);
            });
            log::report(status as u32, &entry);
            status as u32
        }
    }
}

/// The records of a launch, whose addresses and handles are valid. The rest of their contents is
/// checked later, so that a failure can be logged.
struct Launch<'a> {
    record: &'a [u8],
    resources: &'a [u8],
    param: &'a OpParam,
    /// The communicator's name, and the call's tag.
    names: [&'a CStr; 2],
    main: u64,
    staging: u64,
    aicpu: &'a AicpuContext,
    signatures: Option<Signatures<'a>>,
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
/// `address` is 0, or has `count` values of `T`, which is aligned to at most 8.
unsafe fn slice<'a, T>(address: u64, count: u64) -> Result<&'a [T], Status> {
    if address == 0 || !address.is_multiple_of(8) {
        return Err(Status::Pointer);
    }
    isize::try_from(count.saturating_mul(size_of::<T>() as u64)).or(Err(Status::Parameter))?;
    // SAFETY: the values are there, aligned, and not too long for a slice.
    Ok(unsafe { core::slice::from_raw_parts(address as *const T, count as usize) })
}

/// # Safety
///
/// `address` is 0, or has a record that is as long as its header says.
unsafe fn record<'a>(address: u64) -> Result<&'a [u8], Status> {
    const HEADER_BYTES: u64 = size_of::<RecordHeader>() as u64;
    // SAFETY: every record starts with a header.
    let header = RecordHeader::ref_from_bytes(unsafe { slice(address, HEADER_BYTES) }?);
    let header = header.or(Err(Status::Parameter))?;
    let length = header.tail_bytes.saturating_add(size_of::<OpParam>() as u64);
    let is_ours = *header == OpParam::header(header.tail_bytes) && length <= ARGUMENT_BYTES as u64;
    // SAFETY: another kind or version of record may be shorter, so only its header is taken.
    unsafe { slice(address, if is_ours { length } else { HEADER_BYTES }) }
}

/// # Safety
///
/// `address` is 0, or has a [`SignatureLog`] and its ring.
unsafe fn signature_log<'a>(address: u64) -> Result<&'a [AtomicU64], Status> {
    // SAFETY: a log starts with its capacity, which never changes.
    let capacity = unsafe { slice::<u64>(address, 1) }?.first().ok_or(Status::Internal)?;
    // SAFETY: the ring follows the log, and has that many words.
    unsafe { slice(address, capacity.saturating_add(size_of::<SignatureLog>() as u64 / 8)) }
}

impl<'a> Launch<'a> {
    /// # Safety
    ///
    /// As [`launch`].
    unsafe fn new(param: *const OpParam) -> Result<Self, (&'static str, Status)> {
        let (in_param, in_resources) = (|s| ("OpParam", s), |s| ("resources", s));
        // SAFETY: `param` is null, or as long as its header says.
        let record = unsafe { record(param as u64) }.map_err(in_param)?;
        let ParamView { param, items, .. } = ParamView::new(record).map_err(in_param)?;
        let text = |bytes| CStr::from_bytes_until_nul(bytes).or(Err(in_param(Status::Parameter)));
        let names = [text(&param.comm_name)?, text(&param.tag)?];

        // SAFETY: the record is an `OpParam`, so its addresses are valid.
        let all = unsafe { slice(param.resources, param.resources_bytes) }.map_err(in_resources)?;
        let malformed = in_resources(Status::Parameter);
        let (resources, aicpu) = AicpuContext::ref_from_suffix(all).or(Err(malformed))?;
        let view = ResourceView::new(resources).map_err(in_resources)?;
        let (&main, staging) = (view.threads.first().ok_or(malformed)?, view.context.staging);
        if aicpu.log == 0 || !aicpu.log.is_multiple_of(8) {
            return Err(("log", Status::Pointer));
        }
        // SAFETY: the addresses in the resources are valid.
        let open = || Signatures::new(unsafe { signature_log(aicpu.signatures) }?, param.sequence);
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

    fn run(&self) -> u32 {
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

        // SAFETY: the address is valid, and a communicator's launches queue tasks one at a time.
        let log = unsafe { &mut *(self.aicpu.log as *mut KernelLog) };
        let earlier = if log.failure == 0 { disagreed } else { log.failure };
        // SAFETY: a plan's tasks use only the handles and memory that the records name.
        let held = unsafe {
            Session::hold(self.names, self.aicpu.timeout, self.staging, signatures, |session| {
                self.make_room(session)?;
                session.push(self.main, Primitive::ThreadWait(self.aicpu.start))?;
                let expanded = if earlier == 0 { self.expand(session) } else { Ok(()) };
                // After a failure, the caller's stream is released only if it will report that
                // failure itself: it does for a kernel that runs on it, such as the one that
                // compares signatures. Otherwise it would go on as if it had a result.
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

    /// Waits for earlier launches, if this one is so far ahead that its signatures may not fit.
    fn make_room(&self, session: &mut Session<'_>) -> Result<(), Status> {
        let words = SignatureLog::words_of_launch(self.param.rank_size, self.items);
        match &self.signatures {
            Some(log) if self.param.sequence != 0 && !log.has_room(words) => {
                session.join(self.main).map_err(|refusal| session.refuse(refusal))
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

//! The operators on an Ascend NPU, or on the stand-in: oxccl's kernel, or else the vendor's.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxccl_plan::raw::Call;
use oxccl_plan::validate::Validator;
use oxccl_plan::{DataType, Operation, Result, Status};

use super::backend::{Backend, GraphMode, Handles, Invocation};
use super::environment::environment;
use crate::ascend::{BatchItem, Cann, Comm, Install, STREAM_TASKS, Unlaunched};
use crate::ffi::{HcclComm, OutArray, aclrtStream, report};

/// Says where one library finds HCOMM, ACL, the kernel and the vendor's operators.
///
/// # Safety
///
/// What [`vendors_operator`](Self::vendors_operator) gives has the signature that `hccl.h` gives
/// its name.
pub unsafe trait Installed {
    /// The `HcclOpExpansionMode` when nothing names one, unless that is the chip's default.
    const MODE: Option<u32> = None;

    /// Asked once, by the first operator.
    fn install() -> Result<Install>;

    /// Whether the program's `HcclGroupStart` and `HcclGroupEnd` are this library's.
    fn sees_groups() -> bool;

    /// The operator of that `name` in the vendor's `libhccl.so`.
    fn vendors_operator(name: &str) -> Result<*const c_void>;
}

/// The backend of a library that is installed as `I` says. A library has only one.
#[derive(Debug)]
pub struct Ascend<I>(PhantomData<I>);

static LAUNCHES: AtomicU64 = AtomicU64::new(0);

impl<I: Installed> Ascend<I> {
    /// Calls that this library has given to the kernel.
    pub fn launches() -> u64 {
        LAUNCHES.load(Relaxed)
    }

    /// Writes to `text` whether the kernel would run for `comm`, which may be null.
    pub fn explain(comm: HcclComm, text: OutArray<'_, c_char>) -> Result<()> {
        let text = text.required("text")?;
        let comm = (!comm.is_null()).then(|| Self::comm(comm)).transpose()?;
        let verdict = Self::cann()?.explain(comm)?;
        if text.room() <= verdict.len() {
            let expected = format_args!("at least {}", verdict.len() + 1);
            return Err(report::invalid(Status::Parameter, "room", text.room(), expected));
        }
        text.write_str(&verdict);
        Ok(())
    }

    /// Writes what the kernel has lately logged for `comm` to standard error.
    pub fn show_log(comm: HcclComm) -> Result<()> {
        let comm = Self::comm(comm)?;
        let lines = Self::cann()?.kernel_log(comm)?;
        lines.iter().for_each(|line| report::log(&format!("oxccl kernel: {line}")));
        Ok(())
    }

    fn cann() -> Result<&'static Cann> {
        static CANN: OnceLock<Result<Cann>> = OnceLock::new();
        let load = || {
            let mut settings = environment()?.clone();
            settings.expansion_mode = settings.expansion_mode.or(I::MODE);
            settings.kernel_messages.get_or_insert_with(I::sees_groups);
            Cann::load(I::install()?, settings)
        };
        CANN.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    /// Runs the vendor's operator in place of this one.
    fn fall_back(at: &Invocation<'_, Self>, comm: Comm) -> Result<()> {
        let (cann, name) = (Self::cann()?, at.operator);
        let inner = match name {
            // Only the public operators have the current scatter, and reach a peer by the host's
            // NIC.
            "HcclScatter" | "HcclSend" | "HcclRecv" | "HcclBatchSendRecv" => None,
            // A card's barrier is HCOMM's own, and has no other name.
            "HcclBarrier" => cann.inner_operator("HcclBarrierInner").or(cann.inner_operator(name)),
            _ => cann.inner_operator(&format!("{name}Inner")),
        };
        let address = inner.map_or_else(|| I::vendors_operator(name), Ok)?;
        // SAFETY: each of the vendor's forms of an operator has the public one's signature.
        cann.in_order(comm, at.stream, || match unsafe { at.forward(address) }.0 {
            0 => Ok(()),
            status => Err(report::error(status, format_args!("the vendor's {name:?} failed"))),
        })
    }
}

impl<I: Installed> Backend for Ascend<I> {
    type Comm = Comm;
    type Stream = aclrtStream;

    fn logs_entries() -> Result<bool> {
        Ok(environment()?.logs_entries)
    }

    fn comm(handle: HcclComm) -> Result<Comm> {
        if handle.is_null() { Err(report::null("comm")) } else { Self::cann()?.comm(handle) }
    }

    fn stream(handle: aclrtStream) -> Result<aclrtStream> {
        if handle.is_null() { Err(report::null("stream")) } else { Ok(handle) }
    }

    fn group(name: &str) -> Result<HcclComm> {
        Self::cann()?.group(&CString::new(name).unwrap_or_default())
    }

    fn rank(comm: Comm) -> u32 {
        comm.rank
    }

    fn size(comm: Comm) -> u32 {
        comm.size
    }

    fn name(comm: Comm) -> String {
        comm.name().unwrap_or_default().to_string_lossy().into()
    }

    fn numbers(stream: aclrtStream, _: aclrtStream) -> (i32, i32) {
        Self::cann().map_or((-1, -1), |cann| cann.numbers(stream))
    }

    unsafe fn launch(
        at: &Invocation<'_, Self>,
        on: Handles<Self>,
        calls: &[Call<'_>],
    ) -> Result<()> {
        at.graph.map_or(Ok(()), refuse_resources)?;
        let ((comm, stream), [first, ..]) = (on, calls) else { return Ok(()) };
        let mut validator = Validator::new(comm.rank as usize, comm.size as usize);
        // A call that falls back is the vendor's to validate.
        let launched =
            Self::cann()?.dispatch(comm, stream, first, at.tag()?).and_then(|dispatch| {
                // SAFETY: the buffers stay valid until the stream has finished the calls.
                unsafe {
                    if !first.operation.is_message() {
                        return dispatch.collective(&validator.borrow(first)?);
                    }
                    let messages =
                        calls.iter().map(|call| validator.borrow(call).map(BatchItem::from));
                    dispatch.batch(messages.collect::<Result<_>>()?)
                }
            });
        match launched {
            // One rank only copies.
            Ok(()) => Ok(_ = LAUNCHES.fetch_add((comm.size > 1).into(), Relaxed)),
            Err(Unlaunched::Error(error)) => Err(error),
            Err(Unlaunched::Fallback(reason)) if at.graph.is_some() => {
                let text = format_args!("graph mode has only the kernel, but {reason}");
                Err(report::error(Status::NotSupported, text))
            }
            Err(Unlaunched::Fallback(reason)) => {
                report::warn_once(&format!("using the vendor's operators, as {reason}"));
                Self::fall_back(at, comm)
            }
        }
    }
}

/// Graph mode's [`CountTasks`](super::sizing::CountTasks). The kernel's tasks go to the
/// communicator's threads, so all calls put the same few on their stream.
pub fn count_tasks(_: Operation, _: DataType, _: usize, _: usize) -> Result<u64> {
    Ok(STREAM_TASKS)
}

/// A kernel can give no task to a stream, and peers reach no memory but the HCCL buffer. So a call
/// that is meant to run on other streams or in scratch memory is refused.
fn refuse_resources(graph: GraphMode<'_>) -> Result<()> {
    let expected = "0, as sizing gives: the kernel runs on one stream and in the HCCL buffer";
    let offered = [("streamCount", graph.streams as u64), ("scratchMemSize", graph.scratch_bytes)];
    match offered.into_iter().find(|&(_, amount)| amount > 0) {
        Some((name, amount)) => Err(report::invalid(Status::NotSupported, name, amount, expected)),
        None => Ok(()),
    }
}

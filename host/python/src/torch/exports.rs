//! The functions that the adapter calls. One that can fail gives a failure, or else null.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use oxccl::{Error, ErrorKind, Store};
use pyo3::prelude::*;

use super::failure::{TorchFailure, guard};
use super::group::{TorchGroup, monitored};
use super::records::{Keeper, TorchCall, TorchClosure, TorchOperation, items};
use super::request::TorchRequest;
use super::store;
use crate::request::{SLICE, check_signals};

/// Some bytes. `data` is null where there may be none at all.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TorchBytes {
    pub data: *const u8,
    pub length: usize,
}

/// A `c10d::Store`, which is used on another thread. Each function says whether it succeeded.
#[derive(Debug)]
#[repr(C)]
pub struct TorchStore {
    pub context: *mut c_void,
    pub set: extern "C" fn(*mut c_void, TorchBytes, TorchBytes) -> bool,
    /// It does not wait. The value that it gives lasts until the next call.
    pub get: extern "C" fn(*mut c_void, TorchBytes, &mut TorchBytes) -> bool,
    /// The name of its server, if it has one.
    pub host: TorchBytes,
}

/// How far a request has got.
#[derive(Debug)]
#[repr(C)]
pub enum TorchProgress {
    Unfinished,
    Succeeded,
    TimedOut,
    Failed,
}

impl TorchBytes {
    fn of(bytes: &[u8]) -> Self {
        Self { data: bytes.as_ptr(), length: bytes.len() }
    }

    fn to_vec(self) -> Option<Vec<u8>> {
        // SAFETY: the adapter keeps the bytes that it gives until Rust calls it again or returns.
        (!self.data.is_null()).then(|| unsafe { items(self.data, self.length) }.to_vec())
    }

    fn text(self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.to_vec()?).into())
    }
}

// SAFETY: PyTorch's stores belong to no thread.
unsafe impl Send for TorchStore {}

fn answered(has_succeeded: bool) -> io::Result<()> {
    has_succeeded.then_some(()).ok_or_else(|| io::Error::other("it threw an exception"))
}

impl Store for TorchStore {
    fn set(&self, key: &str, value: &[u8]) -> io::Result<()> {
        answered((self.set)(self.context, TorchBytes::of(key.as_bytes()), TorchBytes::of(value)))
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let mut value = TorchBytes { data: std::ptr::null(), length: 0 };
        answered((self.get)(self.context, TorchBytes::of(key.as_bytes()), &mut value))?;
        Ok(value.to_vec())
    }

    fn host(&self) -> Option<String> {
        self.host.text()
    }
}

/// A group, as the adapter holds it.
#[derive(Debug)]
pub struct TorchHandle(Arc<TorchGroup>);

fn milliseconds(count: i64) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

/// Joins the ranks that share `store`, and fills `group`.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_join(
    store: TorchStore,
    name: TorchBytes,
    rank: usize,
    size: usize,
    timeout_ms: i64,
    group: &mut Option<Box<TorchHandle>>,
) -> Option<Box<TorchFailure>> {
    guard(|| {
        let (name, timeout) = (name.text().unwrap_or_default(), milliseconds(timeout_ms));
        Python::attach(|py| {
            let communicator = store::join(py, store, &name, (rank, size), timeout)?;
            *group = Some(Box::new(TorchHandle(TorchGroup::new(communicator))));
            Ok(())
        })
    })
}

/// Runs `call` to its end.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_run(
    group: &TorchHandle,
    call: &TorchCall,
) -> Option<Box<TorchFailure>> {
    guard(|| {
        // SAFETY: the adapter keeps the tensors until this returns.
        let run = |call| unsafe { group.0.queue.run_contiguous(&call, SLICE, check_signals) };
        match call
            .contiguous(group.0.queue.size())
            .and_then(run)
            .unwrap_or_else(|| group.0.run_on_tensors(call))
        {
            Err(cause) if call.operation == TorchOperation::MonitoredBarrier => {
                Err(monitored(cause))
            }
            outcome => outcome,
        }
    })
}

/// Gives the failure for which `call` would be refused, and makes no call.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_check(
    group: &TorchHandle,
    call: &TorchCall,
) -> Option<Box<TorchFailure>> {
    guard(|| group.0.check(call))
}

/// Begins `call`, and fills `request`. `release` is called once the tensors are needed no more.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_start(
    group: &TorchHandle,
    call: &TorchCall,
    release: TorchClosure,
    request: &mut Option<Box<TorchRequest>>,
) -> Option<Box<TorchFailure>> {
    guard(|| {
        *request = Some(Box::new(Arc::clone(&group.0).start(call, Keeper(Some(release)))?));
        Ok(())
    })
}

/// Waits for the collectives that have begun.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_await_collectives(group: &TorchHandle) -> Option<Box<TorchFailure>> {
    guard(|| group.0.queue.wait_for_collectives(SLICE, check_signals))
}

/// Changes how long the group's calls may go without progress.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_set_timeout(
    group: &TorchHandle,
    timeout_ms: i64,
) -> Option<Box<TorchFailure>> {
    guard(|| Ok(group.0.queue.set_timeout(milliseconds(timeout_ms)).map(drop)?))
}

/// Gives `take` the table of the calls that each rank has reached, unless the group is closed.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_flight_record(
    group: &TorchHandle,
    take: extern "C" fn(*mut c_void, TorchBytes),
    context: *mut c_void,
) {
    if let Some(table) = group.0.queue.monitor().flight_record() {
        take(context, TorchBytes::of(table.as_bytes()));
    }
}

/// Finishes the group's calls, and leaves it. Gives a failure that no call has.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_shut_down(group: &TorchHandle) -> Option<Box<TorchFailure>> {
    guard(|| group.0.queue.shut_down(true, SLICE, check_signals))
}

/// Fails the group on every rank, and leaves it.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_abort(group: &TorchHandle) -> Option<Box<TorchFailure>> {
    guard(|| group.0.abort())
}

/// Frees the handle. The group closes with the last of its requests.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_drop_group(_group: Box<TorchHandle>) {}

/// Waits for the call, for at most `limit_ms` if that is positive. Ctrl-C ends the wait, and
/// if it `aborts`, the group too.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_wait(
    request: &TorchRequest,
    limit_ms: i64,
    aborts: bool,
) -> Option<Box<TorchFailure>> {
    let limit = if limit_ms > 0 { milliseconds(limit_ms) } else { Duration::MAX };
    guard(|| if aborts { request.wait_or_abort(limit) } else { request.wait(limit) })
}

/// Waits for the call, on a thread that may hold the GIL.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_finish(request: &TorchRequest) -> Option<Box<TorchFailure>> {
    guard(|| request.finish())
}

/// As `oxccl_torch_finish`, and fills `source` with a receive's sender.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_source(
    request: &TorchRequest,
    source: &mut usize,
) -> Option<Box<TorchFailure>> {
    guard(|| request.source().map(|rank| *source = rank))
}

/// How far the call has got, after a little work if it `polls`. A failure stays unreported.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_progress(request: &TorchRequest, polls: bool) -> TorchProgress {
    let request = &request.request;
    match if polls { request.poll() } else { Ok(request.has_ended()) } {
        Ok(false) => TorchProgress::Unfinished,
        Ok(true) => match request.error_kind() {
            None => TorchProgress::Succeeded,
            Some(ErrorKind::Timeout) => TorchProgress::TimedOut,
            Some(_) => TorchProgress::Failed,
        },
        Err(_) => TorchProgress::Failed,
    }
}

/// Calls `callback` once the call has ended. If it `is_awaited`, a send or receive can time out
/// from now on.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_on_end(
    request: &TorchRequest,
    callback: TorchClosure,
    is_awaited: bool,
) {
    if is_awaited {
        request.request.mark_awaited();
    }
    request.request.on_end(|| callback.call());
}

/// Takes back a receive that no message has matched, and says whether it did.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_cancel(request: &TorchRequest) -> bool {
    request.request.cancel()
}

/// Frees the request. Its call goes on.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_drop_request(_request: Box<TorchRequest>) {}

/// The failure for an argument that the adapter cannot describe.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_refusal(message: TorchBytes) -> Box<TorchFailure> {
    let message = message.text().unwrap_or_default();
    TorchFailure::new(Error::new(ErrorKind::InvalidArgument, None, message).into())
}

/// The failure's message, which lasts as long as it does.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_message(failure: &TorchFailure) -> *const c_char {
    failure.message.as_ptr()
}

/// Frees the failure, and has this thread's next call of `raise_torch_failure` raise it.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_make_pending(failure: Box<TorchFailure>) {
    failure.make_pending();
}

/// Frees the failure.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_drop_failure(_failure: Box<TorchFailure>) {}

/// Calls `work` with this thread in IEEE 754's default floating-point mode.
#[unsafe(no_mangle)]
pub extern "C" fn oxccl_torch_in_default_float_mode(work: TorchClosure) {
    oxccl_cpu::in_default_float_mode(|| work.call());
}

//! Contexts. A thread's context gives it a device, a default stream and a set of options.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use oxccl_hccl::ffi::{Out, aclError, lock, report};
use oxccl_plan::{Error, Result};

use super::system::{self, OPTIONS, aclSysParamOpt};
use super::{RT_CONTEXT_NULL, RT_PARAM_INVALID, aclrtStream, device, exhausted, stream, unknown};
use crate::exports::exports;
use crate::handles::{Handle, Table};

type aclrtContext = Handle;

static CONTEXTS: Table<Context, 0xc7> = Table::new();

/// The context that `aclrtSetDevice` selects, by device. Each is made when first needed.
static PRIMARIES: Mutex<BTreeMap<u32, Handle>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Default)]
struct Context {
    device: AtomicU32,
    default_stream: Mutex<Option<Handle>>,
    options: Mutex<[Option<i64>; OPTIONS]>,
}

/// A thread's context. A primary one is kept as its device's number, since a fork ends handles.
#[derive(Clone, Copy, Debug)]
enum Selected {
    Primary(u32),
    Created(Handle),
}

thread_local! {
    static SELECTED: Cell<Option<Selected>> = const { Cell::new(None) };
}

#[cold]
fn no_context() -> Error {
    report::error(RT_CONTEXT_NULL, "this thread has no device; call aclrtSetDevice first")
}

fn selected() -> Result<Selected> {
    SELECTED
        .get()
        .or_else(|| system::default_device().map(Selected::Primary))
        .ok_or_else(no_context)
}

/// Logs no error for a missing context. Programs call some functions just to learn if there is one.
pub(super) fn quietly<T>(answer: Result<T>) -> Result<T> {
    answer.map_err(|error| match report::status(&error) == RT_CONTEXT_NULL {
        true => report::silent(RT_CONTEXT_NULL),
        false => error,
    })
}

/// Gives the calling thread the primary context of `device`, or no context.
pub(super) fn select(device: Option<u32>) {
    SELECTED.set(device.map(Selected::Primary));
}

/// The device of the calling thread's context.
pub(super) fn current_device() -> Result<u32> {
    match selected()? {
        Selected::Primary(device) => Ok(device),
        Selected::Created(_) => Ok(current()?.1.device.load(Relaxed)),
    }
}

fn create(device: u32) -> Result<Handle> {
    let handle = CONTEXTS.insert(|context| {
        context.device.store(device, Relaxed);
        *lock(&context.default_stream) = None;
        *lock(&context.options) = Default::default();
    });
    handle.ok_or_else(|| exhausted("contexts"))
}

fn primary(device: u32) -> Result<Handle> {
    let mut primaries = lock(&PRIMARIES);
    let live = primaries.get(&device).copied().filter(|&handle| CONTEXTS.get(handle).is_some());
    let handle = live.map_or_else(|| create(device), Ok)?;
    primaries.insert(device, handle);
    Ok(handle)
}

fn current() -> Result<(Handle, &'static Context)> {
    let handle = match selected()? {
        Selected::Primary(device) => primary(device)?,
        Selected::Created(handle) => handle,
    };
    Ok((handle, CONTEXTS.get(handle).ok_or_else(no_context)?))
}

/// The value of [`SELECTED`] that stands for the context of `handle`.
fn find(handle: Handle) -> Result<Selected> {
    let context = CONTEXTS.get(handle).ok_or_else(|| unknown("context", handle))?;
    let device = context.device.load(Relaxed);
    let is_primary = lock(&PRIMARIES).get(&device) == Some(&handle);
    Ok(if is_primary { Selected::Primary(device) } else { Selected::Created(handle) })
}

/// What a null stream stands for on the calling thread.
#[cold]
pub(super) fn default_stream() -> Result<Handle> {
    let (_, context) = current()?;
    let mut default = lock(&context.default_stream);
    let live = default.filter(|&handle| stream::STREAMS.get(handle).is_some());
    let handle = live.map_or_else(|| stream::create(context.device.load(Relaxed)), Ok)?;
    Ok(*default.insert(handle))
}

exports! { aclError, "";
    fn aclrtCreateContext(result: Out<'_, aclrtContext>, device: i32) {
        let result = result.required("context")?;
        let handle = create(device::check(device, "deviceId")?)?;
        result.write(handle);
        SELECTED.set(Some(Selected::Created(handle)));
        Ok(())
    }

    // Only its default stream is destroyed. Other streams, events and memory are the device's.
    fn aclrtDestroyContext(handle: aclrtContext) {
        if let Selected::Primary(_) = find(handle)? {
            let expect = "one from aclrtCreateContext";
            return Err(report::invalid(RT_PARAM_INVALID, "context", handle, expect));
        }
        let default = CONTEXTS.remove(handle, |context| lock(&context.default_stream).take());
        let default = default.ok_or_else(|| unknown("context", handle))?;
        default.filter(|&stream| stream::STREAMS.get(stream).is_some()).map_or(Ok(()), stream::destroy)
    }

    fn aclrtSetCurrentContext(handle: aclrtContext) {
        SELECTED.set(Some(find(handle)?));
        Ok(())
    }

    fn aclrtGetCurrentContext(result: Out<'_, aclrtContext>) {
        result.required("context")?.write(quietly(current())?.0);
        Ok(())
    }

    fn aclrtCtxGetCurrentDefaultStream(result: Out<'_, aclrtStream>) {
        result.required("stream")?.write(default_stream()?);
        Ok(())
    }

    fn aclrtCtxSetSysParamOpt(option: aclSysParamOpt, value: i64) {
        lock(&current()?.1.options)[system::option_index(option)?] = Some(value);
        Ok(())
    }

    fn aclrtCtxGetSysParamOpt(option: aclSysParamOpt, result: Out<'_, i64>) {
        let result = result.required("value")?;
        let unset = || report::invalid(RT_PARAM_INVALID, "opt", option, "one that has been set");
        result.write(lock(&current()?.1.options)[system::option_index(option)?].ok_or_else(unset)?);
        Ok(())
    }
}

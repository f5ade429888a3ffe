//! Asking about communicators, and the few switches that they have.

use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use oxccl::Status;
use oxccl::configurator::Determinism;
use oxccl_shared::limits::NAME_BYTES;
use strum::VariantArray;

use super::{HcclComm, algorithms, comm, name, non_null, out};
use crate::boundary::{Outcome, Problem, environment, exports};

type HcclResult = u32;
type HcclConfig = u32;
type HcclCommSymWindow = *mut c_void;
type aclrtDrvMemHandle = *mut c_void;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct HcclConfigValue {
    pub value: i32,
}

const READY: u32 = 0;
const SUSPENDING: u32 = 1;
const INVALID: u32 = 254;

/// `HCCL_COMM_CONFIG_RESERVED`: every field of a config is understood.
pub(crate) const CAPABILITY: u32 = 12;

fn check_config(config: HcclConfig) -> Outcome {
    if config != 0 {
        return Err(Problem::argument(Status::Parameter, "config", config, "HCCL_DETERMINISTIC"));
    }
    Ok(())
}

fn refuse() -> Outcome {
    Err(Problem::new(
        Status::NotSupported,
        "this is not supported on a CPU, where aclrtMalloc's memory needs no registering",
    ))
}

/// `HcclCommGetStatus`.
///
/// # Safety
///
/// As the crate.
pub(crate) unsafe fn tell_status(wanted: *const c_char, result: *mut u32) -> Outcome {
    // SAFETY: the caller's promise.
    let (wanted, result) = unsafe { (name(wanted, "commId", NAME_BYTES)?, out(result, "status")?) };
    result.write(match comm::named(wanted).and_then(|handle| comm::find(handle).ok()) {
        Some(comm) if comm.is_suspended.load(Relaxed) => SUSPENDING,
        Some(comm) if comm.any_failure().is_none() => READY,
        _ => INVALID,
    });
    Ok(())
}

/// `HcclConfigGetInfo`.
///
/// # Safety
///
/// As the crate.
pub(crate) unsafe fn tell_config(
    handle: HcclComm,
    kind: u32,
    room: u32,
    info: *mut c_void,
) -> Outcome {
    let fitting = comm::find(handle)?.identity().fitting;
    non_null(info, "info")?;
    // The AI CPU's, unless another is asked for.
    let mode = fitting.expansion_mode.or(environment()?.expansion_mode).unwrap_or(0);
    let bytes = match kind {
        0 => mode.to_ne_bytes().into(),
        1 => (fitting.algorithm + "\0").into_bytes(),
        _ => return Err(Problem::argument(Status::Parameter, "cfgType", kind, "0 or 1")),
    };
    if (room as usize) < bytes.len() {
        let expect = format_args!("at least {}", bytes.len());
        return Err(Problem::argument(Status::Parameter, "infoLen", room, expect));
    }
    // SAFETY: the caller's promise.
    unsafe { info.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

exports! { HcclResult, "";
    fn HcclGetRankSize(handle: HcclComm, result: *mut u32) {
        let size = comm::find(handle)?.size();
        // SAFETY: see the crate.
        unsafe { out(result, "rankSize") }?.write(size);
        Ok(())
    }

    fn HcclGetRankId(handle: HcclComm, result: *mut u32) {
        let rank = comm::find(handle)?.rank();
        // SAFETY: see the crate.
        unsafe { out(result, "rank") }?.write(rank);
        Ok(())
    }

    fn HcclGetCommName(handle: HcclComm, result: *mut c_char) {
        let name = comm::find(handle)?.identity().name + "\0";
        non_null(result, "commName")?;
        // SAFETY: see the crate. Every name fits the caller's 128 bytes.
        unsafe { result.copy_from_nonoverlapping(name.as_ptr().cast(), name.len()) };
        Ok(())
    }

    fn HcclCommGetHandleWithName(wanted: *const c_char, result: *mut HcclComm) {
        // SAFETY: see the crate.
        let (wanted, result) =
            unsafe { (name(wanted, "commName", NAME_BYTES)?, out(result, "comm")?) };
        let expect = "a communicator on this thread's device";
        let unknown =
            || Problem::argument(Status::Parameter, "commName", wanted.escape_debug(), expect);
        result.write(comm::named(wanted).ok_or_else(unknown)?);
        Ok(())
    }

    fn HcclGetCommAsyncError(handle: HcclComm, result: *mut HcclResult) {
        let failure = comm::find(handle)?.any_failure();
        // SAFETY: see the crate.
        unsafe { out(result, "asyncError") }?.write(failure.map_or(0, |it| oxccl_hccl::ffi::report::status(&it)));
        Ok(())
    }

    fn HcclCommSuspend(handle: HcclComm) {
        comm::find(handle).map(|comm| comm.is_suspended.store(true, Relaxed))
    }

    fn HcclCommResume(handle: HcclComm) {
        let comm = comm::find(handle)?;
        comm.is_suspended.store(false, Relaxed);
        // Resuming does not mend a communicator that has failed.
        comm.admit()
    }

    fn HcclSetConfig(config: HcclConfig, setting: HcclConfigValue) {
        check_config(config)?;
        let wrong = || Problem::argument(Status::Parameter, "configValue", setting.value, "0, 1, 2");
        algorithms::set_determinism(Determinism::from_repr(setting.value as u32).ok_or_else(wrong)?)
    }

    fn HcclGetConfig(config: HcclConfig, result: *mut HcclConfigValue) {
        // SAFETY: see the crate.
        let result = unsafe { out(result, "configValue") }?;
        check_config(config)?;
        result.write(HcclConfigValue { value: algorithms::determinism()? as i32 });
        Ok(())
    }

    fn HcclCommSetMemoryRange(
        _comm: HcclComm,
        _base: *mut c_void,
        _size: usize,
        _align: usize,
        _flags: u64,
    ) {
        refuse()
    }

    fn HcclCommUnsetMemoryRange(_comm: HcclComm, _base: *mut c_void) {
        refuse()
    }

    fn HcclCommActivateCommMemory(
        _comm: HcclComm,
        _address: *mut c_void,
        _size: usize,
        _offset: usize,
        _memory: aclrtDrvMemHandle,
        _flags: u64,
    ) {
        refuse()
    }

    fn HcclCommDeactivateCommMemory(_comm: HcclComm, _address: *mut c_void) {
        refuse()
    }

    fn HcclCommSymWinRegister(
        _comm: HcclComm,
        _address: *mut c_void,
        _size: u64,
        _window: *mut HcclCommSymWindow,
        _flag: u32,
    ) {
        refuse()
    }

    fn HcclCommSymWinDeregister(_window: HcclCommSymWindow) {
        refuse()
    }
}

#[unsafe(no_mangle)]
extern "C" fn HcclGetCommConfigCapability() -> u32 {
    CAPABILITY
}

#[unsafe(no_mangle)]
extern "C" fn HcclGetErrorString(code: HcclResult) -> *const c_char {
    static TEXTS: LazyLock<Vec<(u32, CString)>> = LazyLock::new(|| {
        let text = |status: &Status| CString::new(status.to_string()).unwrap_or_default();
        Status::VARIANTS.iter().map(|status| (*status as u32, text(status))).collect()
    });
    TEXTS.iter().find(|text| text.0 == code).map_or(c"unknown status", |text| &text.1).as_ptr()
}

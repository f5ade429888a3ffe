//! Asking about communicators, and the few switches that they have.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

use oxccl::Status;
use oxccl::configurator::Determinism;
use oxccl_hccl::ffi::{HcclResult, Out, report};
use oxccl_plan::Result;
use strum::VariantArray;

use super::{HcclComm, algorithms};
use crate::comm;
use crate::exports::{exports, records, unsupported};

type HcclConfig = u32;

records! { () HcclConfigValue { value: i32 } }

/// `HCCL_COMM_CONFIG_RESERVED`: every field of a config is understood.
pub(crate) const CAPABILITY: u32 = 12;

fn check_config(config: HcclConfig) -> Result<()> {
    if config != 0 {
        return Err(report::invalid(Status::Parameter, "config", config, "HCCL_DETERMINISTIC"));
    }
    Ok(())
}

fn refuse(_function: &str) -> Result<()> {
    let text = "this is not supported on a CPU, where aclrtMalloc's memory needs no registering";
    Err(report::error(Status::NotSupported, text))
}

exports! { HcclResult, "";
    fn HcclGetRankSize(handle: HcclComm, result: Out<'_, u32>) {
        let size = comm::find(handle)?.size();
        result.required("rankSize")?.write(size);
        Ok(())
    }

    fn HcclGetRankId(handle: HcclComm, result: Out<'_, u32>) {
        let rank = comm::find(handle)?.rank();
        result.required("rank")?.write(rank);
        Ok(())
    }

    fn HcclGetCommAsyncError(handle: HcclComm, result: Out<'_, HcclResult>) {
        let failure = comm::find(handle)?.poll_failure();
        result.required("asyncError")?.write(HcclResult(failure.as_ref().map_or(0, report::status)));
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
        let wrong = || report::invalid(Status::Parameter, "configValue", setting.value, "0, 1, 2");
        algorithms::set_determinism(Determinism::from_repr(setting.value as u32).ok_or_else(wrong)?)
    }

    fn HcclGetConfig(config: HcclConfig, result: Out<'_, HcclConfigValue>) {
        let result = result.required("configValue")?;
        check_config(config)?;
        result.write(HcclConfigValue { value: algorithms::determinism()? as i32 });
        Ok(())
    }
}

unsupported! { HcclResult, refuse;
    HcclCommSetMemoryRange(HcclComm, *mut c_void, usize, usize, u64);
    HcclCommUnsetMemoryRange(HcclComm, *mut c_void);
    HcclCommActivateCommMemory(HcclComm, *mut c_void, usize, usize, aclrtDrvMemHandle, u64);
    HcclCommDeactivateCommMemory(HcclComm, *mut c_void);
    HcclCommSymWinRegister(HcclComm, *mut c_void, u64, *mut HcclCommSymWindow, u32);
    HcclCommSymWinDeregister(HcclCommSymWindow);
}

exports! { u32, "";
    fn HcclGetCommConfigCapability() {
        Ok(CAPABILITY)
    }
}

exports! { *const c_char, "";
    fn HcclGetErrorString(code: HcclResult) {
        let status = Status::VARIANTS.iter().find(|&&status| status as u32 == code.0);
        Ok(status.map_or(c"unknown status".as_ptr(), algorithms::lasting))
    }
}

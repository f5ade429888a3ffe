//! What a program can ask HCOMM about a communicator, and the stand-in about its use.

use std::sync::atomic::Ordering::Relaxed;

use oxccl::Status;
use oxccl_hccl::ffi::{HcclResult, Out, Str, report};
use oxccl_shared::limits::NAME_BYTES;

use super::releases::since_release;
use super::{launch, machine};
use crate::comm;
use crate::device::{CURRENT_CALLS, INNER_CALLS};
use crate::exports::{Byte, exports};
use crate::hccl::{self, HcclComm, group};

type HcclCommStatus = u32;
type HcclConfigType = u32;

const READY: HcclCommStatus = 0;
const SUSPENDING: HcclCommStatus = 1;
const INVALID: HcclCommStatus = 254;

/// Each counts from the start of the process, over all its devices.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct OxcclStandInCounts {
    /// Kernels launched.
    kernels: u64,
    /// Calls of `Hccl<Op>Inner`.
    innerCalls: u64,
    /// Tasks that kernels have queued.
    tasks: u64,
    /// Calls that acquire threads or channels, make a context or load a binary.
    acquisitions: u64,
}

exports! { HcclResult, "";
    /// Gives the counts, or HCCL_E_NOT_SUPPORT without OXCCL_SOC.
    fn OxcclStandInGetCounts(counts: Out<'_, OxcclStandInCounts>) {
        let of_machine = machine()?.counts();
        counts.required("counts")?.write(OxcclStandInCounts {
            kernels: of_machine.kernels,
            innerCalls: INNER_CALLS.load(Relaxed),
            tasks: of_machine.tasks,
            acquisitions: of_machine.acquisitions + launch::binaries() as u64,
        });
        Ok(())
    }

    /// Gives the number of calls of a 950's current operators, which the vendor's libhccl.so has.
    /// On A2 and A3 those are the Inner ones, and count as such.
    fn OxcclStandInGetVendorCalls(calls: Out<'_, u64>) {
        machine()?;
        calls.required("calls")?.write(CURRENT_CALLS.load(Relaxed));
        Ok(())
    }
}

since_release! { HcclResult;
    fn HcclCommGetStatus(name: Str<'_>, result: Out<'_, HcclCommStatus>) {
        let (name, result) = (name.name("commId", NAME_BYTES)?, result.required("status")?);
        result.write(match hccl::named(name).and_then(|handle| comm::find(handle).ok()) {
            Some(comm) if comm.is_suspended.load(Relaxed) => SUSPENDING,
            Some(comm) if comm.poll_failure().is_none() => READY,
            _ => INVALID,
        });
        Ok(())
    }

    fn HcclConfigGetInfo(
        handle: HcclComm,
        kind: HcclConfigType,
        room: u32,
        #[len(room)] info: Out<'_, Byte>,
    ) {
        let (settings, info) = (comm::find(handle)?.identity().settings, info.required("info")?);
        let bytes = match kind {
            // Mode 0 is the AI CPU's.
            0 => settings.expansion_mode.unwrap_or(0).to_ne_bytes().into(),
            1 => [settings.comm_algo.as_bytes(), &[0]].concat(),
            _ => return Err(report::invalid(Status::Parameter, "cfgType", kind, "0 or 1")),
        };
        if info.room() < bytes.len() {
            let expect = format_args!("at least {}", bytes.len());
            return Err(report::invalid(Status::Parameter, "infoLen", room, expect));
        }
        info.write(&bytes);
        Ok(())
    }

    fn HcclGroupStatusGet(result: Out<'_, bool>) {
        result.required("inGroup")?.write(group::is_open());
        Ok(())
    }
}

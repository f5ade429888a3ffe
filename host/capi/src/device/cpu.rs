//! The CPU as a device. All its memory is the host's, and it has no tasks of its own.

use std::sync::Arc;

use oxccl::Status;
use oxccl_cpu::Allocation;
use oxccl_hccl::ffi::report;
use oxccl_plan::Result;
use oxccl_plan::settings::StandIn;
use oxccl_standin::Machine;

use super::{Device, DeviceRank, Properties};
use crate::handles::Handle;
use crate::identity::CommName;

pub(super) struct Cpu;

impl Device for Cpu {
    fn properties(&self) -> Properties {
        Properties {
            soc_name: c"CPU",
            cann_version: StandIn::HCOMM_VERSION,
            runs_kernels: false,
            has_peer_access: true,
            captures_streams: false,
            forwards_failures: true,
            simulates_servers: false,
        }
    }

    fn machine(&self) -> Result<&'static Machine> {
        let text = "this needs an Ascend chip; set OXCCL_SOC to A2, A3 or 950 for the stand-in";
        Err(report::error(Status::NotSupported, text))
    }

    fn add_memory(&self, _: u32, _: &Arc<Allocation>, _: usize) {}

    fn remove_memory(&self, _: usize) {}

    fn synchronize(&self, _: Handle, wait: &mut dyn FnMut()) -> Result<()> {
        wait();
        Ok(())
    }

    fn attach(&self, _: &CommName) -> Result<Option<Arc<dyn DeviceRank>>> {
        Ok(None)
    }
}

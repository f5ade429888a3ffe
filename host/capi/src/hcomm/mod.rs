//! HCOMM's C interface, and ACL's kernel launch. Only the stand-in, which `OXCCL_SOC` turns on, has
//! them. `oxccl_standin` is the model, and this folder only converts arguments.

mod context;
mod errors;
pub(crate) mod launch;
mod primitives;
mod queries;
mod rank_graph;
mod releases;
mod resources;

use std::any::Any;
use std::sync::Arc;

use oxccl::Status;
use oxccl_hccl::ffi::report;
use oxccl_plan::Result;
use oxccl_standin::{Machine, StreamTask};

use crate::acl::queue::Task;
use crate::comm;
use crate::device::{self, ChipRank};
use crate::hccl::HcclComm;
use crate::hccl::launch::{find_stream, push};

fn machine() -> Result<&'static Machine> {
    device::checked()?.machine()
}

/// The stand-in's record of the communicator's rank.
fn rank_of(handle: HcclComm) -> Result<Arc<ChipRank>> {
    let rank = comm::find(handle)?.device_rank();
    machine()?;
    let rank = rank.and_then(|rank| (rank as Arc<dyn Any + Send + Sync>).downcast().ok());
    rank.ok_or_else(|| report::error(Status::Parameter, "the communicator is being destroyed"))
}

/// Puts `task` on its stream.
fn enqueue(task: StreamTask) -> Result<()> {
    let stream = find_stream(task.stream().0.into())?;
    stream.refuse_capture().map_err(|error| error.with_status(Status::NotSupported))?;
    push(stream, [Task::Device(Box::new(task))])
}

//! Runs a call on an Ascend NPU by launching oxccl's kernel on the AICPU, or says why the vendor's
//! operator should run it.
//!
//! This code knows HCOMM and ACL only by their C symbols, and a communicator only as their handle.
//! So it serves a card and the stand-in alike. It has run only on the stand-in.

mod abi;
mod acl;
mod aicpu;
mod arguments;
mod cann;
mod channels;
mod communicator;
mod device;
mod fallback;
mod group;
mod hcomm;
mod install;
mod log;
mod planner;
mod resources;
mod streams;
mod table;
mod wiring;

pub(crate) use cann::Cann;
pub use cann::Versions;
pub(crate) use communicator::BatchItem;
pub(crate) use fallback::Unlaunched;
pub use group::{end_group, start_group};
pub use hcomm::Comm;
pub use install::Install;
pub use log::Decoder;
pub(crate) use streams::STREAM_TASKS;

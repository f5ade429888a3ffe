//! What the host and the kernel agree on.
//!
//! The host describes one call in an [`OpParam`], and a communicator's lanes, channels and staging
//! buffer in a [`ResourceContext`]. Both are C-layout records that start with a [`RecordHeader`],
//! and end in a tail. The kernel views them in place, as [`ParamView`] and [`ResourceView`].
//! `include/oxccl_kernel.h` declares the same records for C.

#![no_std]
#![forbid(unsafe_code)]

mod aicpu;
pub mod chip;
mod enums;
mod header;
pub mod limits;
mod param;
mod resources;
mod route;
pub mod rules;
mod shape;
mod signature;
mod status;

pub use aicpu::{AicpuContext, KernelLog};
pub use enums::{DataType, DeviceType, Direction, OpMode, Operation, ReduceOp, Stage};
pub use header::RecordHeader;
pub use param::{Block, Item, Modes, OpParam, ParamView, TaskIndex, Window};
pub use resources::{Capabilities, Channel, ResourceContext, ResourceView};
pub use route::{Algorithm, GroupRange, RankMapEntry, Route};
pub use shape::{BufferShape, Extent, Shape};
pub use signature::{Comparison, Signature, SignatureLog};
pub use status::Status;

/// A member's number within its communicator.
pub type Rank = u32;

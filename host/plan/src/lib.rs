//! The part of a call's road that knows no platform:
//!
//! ```text
//! raw::Call → validate → CheckedCall → select, by the topology and settings → OpParam
//! ```
//!
//! Programs use it through the crate `oxccl`.

mod blocks;
mod borrowed;
mod call;
pub mod configurator;
pub mod error;
mod intent;
pub mod network;
mod overrides;
pub mod raw;
pub mod reuse;
pub mod select;
pub mod settings;
mod signature;
mod sizing;
mod staging;
mod tactic;
pub mod topology;
pub mod validate;

pub use blocks::Blocks;
pub use borrowed::BorrowedCall;
pub use call::{CheckedCall, Order, Placement, Planner};
pub use error::{Error, ErrorKind, Result};
pub use intent::{Alias, Intent, Purpose};
pub use overrides::{Override, PerOperation};
pub use oxccl_device::registry;
pub use oxccl_shared::limits::MAX_RANKS;
pub use oxccl_shared::{Algorithm, DataType, Operation, ReduceOp, Status};
pub use select::cpu::CpuPlanner;
pub use signature::{CallSignature, Claim};
pub use sizing::count_tasks;
pub use staging::{Staging, Traffic};
pub use tactic::{Menu, Stores, Tactic};
pub use topology::Topology;

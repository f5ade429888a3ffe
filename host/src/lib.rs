//! Collective communication between the processes or threads of Linux hosts.
//!
//! Each *rank* holds a [`Communicator`], and all make the same calls in the same order. Start
//! processes with `oxccl run -n 4 -- PROGRAM` and call [`Communicator::from_env`], or make ranks
//! for threads:
//!
//! ```
//! use oxccl::{Communicator, ReduceOp};
//!
//! std::thread::scope(|scope| {
//!     for mut world in Communicator::local(4).unwrap() {
//!         scope.spawn(move || {
//!             let mut values = [1.0, world.rank() as f32];
//!             world.all_reduce_in_place(&mut values, ReduceOp::Sum).unwrap();
//!             assert_eq!(values, [4.0, 6.0]);
//!         });
//!     }
//! });
//! ```
//!
//! Calls block. [`Communicator::queue`] runs them beside other work instead. Any slice will do as a
//! buffer, and peers read a [`Buffer`] in place, which makes large calls faster.
//!
//! # Results
//!
//! - Every rank and every run gets the same bits.
//! - On one host with no algorithm forced, and anywhere in [strict mode](Config::determinism),
//!   elements are reduced left to right in rank order, and `f16` and `bf16` are rounded once.
//! - NaN wins in min and max. Integers wrap.
//! - Inputs are never changed, and nothing touches a buffer once its call has ended.
//! - Ranks that disagree about a call get an [`Error`], and every wait ends. A rank that only sends
//!   may succeed, and learns of a mismatch in a later call or when it closes.

mod algorithms;
mod borrow;
mod buffer;
mod communicator;
mod config;
mod element;
pub mod env;
mod identity;
mod join;
mod operations;
mod owned;
mod premultiply;
mod probe;
mod process_group;
mod queue;
pub mod raw;
mod scan;
mod scratch;
mod serialized;
mod split;
mod tactics;
pub mod tensor;
mod typed;

pub use borrow::{Prepare, Prepared};
pub use buffer::Buffer;
pub use communicator::Communicator;
pub use config::Config;
pub use element::Element;
pub use half::{bf16, f16};
pub use join::{Family, TableJoin};
pub use owned::{OwnedQueue, OwnedRequest};
pub use oxccl_cpu::{
    Interrupt, Invitation, MessageInfo, MessageQuery, Monitor, Store, flight_records,
};
pub use oxccl_device::registry;
pub use oxccl_hccl::rank_table;
use oxccl_plan::validate;
pub use oxccl_plan::{Blocks, Error, ErrorKind, Result, Topology, configurator, select, topology};
pub use oxccl_shared::limits::MAX_RANKS;
pub use oxccl_shared::{Algorithm, DataType, Operation, ReduceOp, Status};
pub use premultiply::{Float, premultiply, round};
pub use process_group::{GroupOptions, ProcessGroup};
pub use queue::{Queue, Request};
pub use scan::Prefix;
pub use serialized::{ObjectCall, ReceivedObjects};

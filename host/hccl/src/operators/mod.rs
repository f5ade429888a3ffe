//! HCCL's operators, from their C arguments to a checked call.
//!
//! Each of the [`entries`] checks its arguments in HCCL's order, logs them, and gives the call to a
//! [`Platform`]. This crate exports no symbol: a library chooses its platform, and exports the
//! entries with [`export_operators`].
//!
//! # Safety
//!
//! A pointer that C passes is null, or valid for what its header says.

#![allow(unsafe_code, non_snake_case, non_camel_case_types)]

pub mod ascend;
mod batch;
pub mod boundary;
pub mod check;
pub mod entries;
pub mod environment;
mod even;
mod log;
mod site;
pub mod sizing;
mod uneven;

pub use site::{Graph, Member, Platform, Road, Site, Target};

/// The C types in the operators' signatures.
pub mod types {
    pub use std::ffi::{c_char, c_void};

    pub use crate::operators::batch::HcclSendRecvItem;

    /// A communicator, which only its platform can look into.
    pub type HcclComm = *mut c_void;
    /// A stream, likewise.
    pub type aclrtStream = *mut c_void;
    /// A C enum, which may hold any value.
    pub type HcclDataType = u32;
    /// Another.
    pub type HcclReduceOp = u32;
}

// Count arrays are `uint64_t`, and are read as `usize`.
const _: () = assert!(size_of::<usize>() == 8);

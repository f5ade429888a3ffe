//! HCCL's and ACL's C interfaces, on the CPU runtime or on the stand-in for an Ascend chip.
//!
//! This one library holds all state: devices, streams, events and communicators. The operators are
//! exported as `oxccl_Hccl<Op>`, and the SDK's thin `libhccl.so` gives them their public names.
//! The headers in `include/` document each function, and a test checks them against this crate.
//!
//! From the bottom up, each folder importing only those before it:
//!
//! - `device`: the one trait for what runs the work, the CPU or the stand-in, and the choice of it.
//! - `comm`: a communicator, and a call on it that has not ended.
//! - `acl`: ACL's devices, contexts, memory, streams and events.
//! - `hccl`: HCCL's operators, groups, and the ways to make a communicator.
//! - `hcomm`: HCOMM and ACL's kernel launch, which only the stand-in has.

#![allow(unsafe_code, non_snake_case, non_camel_case_types)]

mod acl;
mod comm;
mod device;
mod exports;
#[cfg(test)]
mod generated_headers;
mod handles;
mod hccl;
mod hcomm;
#[cfg(test)]
mod headers;
mod identity;
mod records;

//! HCCL's and ACL's C interfaces, on the CPU runtime or on the stand-in for an Ascend chip.
//!
//! This one library holds all state: devices, streams, events and communicators. The operators are
//! exported as `oxccl_Hccl<Op>`, and the SDK's thin `libhccl.so` gives them their public names.
//! The headers in `include/` document each function, and a test checks them against this crate.
//!
//! # Safety
//!
//! A pointer that C passes is null, or valid for what its header says. A handle may be any value.

#![allow(unsafe_code, non_snake_case, non_camel_case_types)]

mod acl;
mod boundary;
mod handles;
mod hccl;
#[cfg(test)]
mod headers;
mod standin;

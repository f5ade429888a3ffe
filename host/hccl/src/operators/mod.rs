//! HCCL's operators, from their C arguments to a raw call.
//!
//! Each of the [`entries`] checks its arguments in HCCL's order, since that decides the status when
//! several are wrong. It logs them, and gives the call to a [`Backend`], which validates it as
//! every other interface's calls are. This crate exports no symbol: a library chooses its backend,
//! and exports the entries with [`export_operators`](crate::export_operators).

#![allow(non_snake_case)]

mod argument;
pub mod ascend;
mod backend;
mod batch;
pub mod check;
pub mod entries;
pub mod environment;
mod even;
mod log;
pub mod sizing;
mod uneven;

pub use backend::{Backend, GraphMode, Handles, Invocation};

/// The types in the operators' signatures.
pub mod types {
    pub use std::ffi::c_void;

    pub use super::argument::{Buf, ConstBuf, HcclDataType, HcclReduceOp};
    pub use super::batch::{HcclSendRecvItem, Items};
    pub use super::entries::{CountMatrix, Counts};
    pub use crate::ffi::{HcclComm, HcclResult, Str, aclrtStream};
}

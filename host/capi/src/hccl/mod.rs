//! HCCL's interface.
//!
//! `oxccl_hccl::operators` checks an operator's arguments, and `launch` gives the call to its
//! communicator, at once or through its stream's queue.

pub(crate) mod algorithms;
pub(crate) mod comm;
pub(crate) mod config;
pub(crate) mod control;
pub(crate) mod entries;
pub(crate) mod graph;
pub(crate) mod group;
pub(crate) mod init;
pub(crate) mod launch;
pub(crate) mod sizing;

use oxccl_hccl::operators::check::{self, name, non_null, out};

use crate::handles::Handle;

pub(crate) type HcclComm = Handle;

//! HCCL's interface.
//!
//! `oxccl_hccl` checks an operator's arguments, and `launch` gives the call to its communicator, at
//! once or through its stream.

mod algorithms;
pub(crate) mod config;
pub(crate) mod control;
mod entries;
pub(crate) mod group;
mod init;
pub(crate) mod launch;
mod members;
mod names;
mod on_chip;

pub(crate) use names::named;

use crate::handles::Handle;

pub(crate) type HcclComm = Handle;

//! The binary that an Ascend NPU loads on its AICPU: `oxccl-device`, over HCOMM's primitives.
//!
//! A launch holds the communicator, waits for the caller's stream, queues the call's tasks and lets
//! the stream go on. It returns before they have run. `linker/build.sh` links this crate, or one
//! that adds templates to it with [`entry!`].

#![no_std]
#![deny(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, clippy::expect_used)]

mod hcomm;
mod launch;
mod log;
mod queues;

pub use launch::launch;
pub use oxccl_shared::OpParam;

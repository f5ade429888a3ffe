//! oxccl's kernel: it turns the description of one call into tasks for a fabric.
//!
//! Three ideas are kept apart:
//!
//! - A [`schedule`] says who exchanges which slices at a step. It is arithmetic on ranks.
//! - A protocol says how a step crosses a channel: inline with its header, staged, or read directly
//!   from a mapped buffer. It owns the notifies and the reuse of staging memory.
//! - A [`Fabric`] does the work: it moves data, records notifies and waits for them.
//!
//! A [template](registry::Template) names an algorithm's schedules, and a call's route gives each
//! level of the hierarchy a template. A [`Plan`] is a call that has been checked and composed, and
//! the [`executor`] walks it chunk by chunk. The tasks are a pure function of the two records that
//! the host passes, so a fabric may keep them and run them again.
//!
//! Nothing here allocates, and no input makes it panic.

#![no_std]
#![deny(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, clippy::expect_used)]

pub mod arithmetic;
mod batch;
pub mod costs;
mod decomposition;
pub mod executor;
pub mod fabric;
pub mod lowering;
mod plan;
mod program;
mod protocol;
pub mod registry;
mod require;
mod resource_count;
pub mod schedule;
pub mod slice;
mod tasks;
pub mod upstream;
mod window;

pub use batch::Cutter;
pub use fabric::Fabric;
pub use plan::Plan;
pub use program::outline::{Leg, outline};

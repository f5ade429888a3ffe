//! Running one call.
//!
//! On the CPU, as on HCOMM, the kernel's fabric is a queue. The kernel's executor fills a window of
//! a command list, and the interpreter runs it on the rank's transports. A call that fits one
//! window stays in the plan cache, and its next launch runs the same commands with no selection or
//! expansion. A longer call fills the window again and again.

mod cache;
mod commands;
mod context;
mod float_mode;
mod interpreter;
mod kernels;
#[cfg(test)]
mod model;
mod mover;
mod proximity;
mod recorder;
mod runner;
mod transports;
mod tuner;

pub(crate) use context::{ExecContext, NextMessage};
pub use float_mode::in_default_float_mode;
pub use kernels::{accumulate, fold, vector_instructions};
pub(crate) use runner::PlanRunner;

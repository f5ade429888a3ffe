//! Ways to check the kernel that share no logic with it.
//!
//! A [`Case`] is one call on all ranks, with its data and the result that it must give. A
//! [`Simulator`] runs the kernel under HCOMM's limits, and reports any that it breaks.

#![forbid(unsafe_code)]

mod case;
mod simulator;
mod value;

pub use case::{Case, Layout, Region, Rounding};
pub use simulator::{Hardware, Simulator, Violation};

//! What ranks know of each other, and how they learn of failures.

mod control_block;
mod doorbell;
mod flight_record;
#[cfg(test)]
mod model;
mod monitor;
pub(crate) mod relatives;
mod report;
mod root_cause;
mod roster;
mod send_log;
mod status;
pub(crate) mod sync;

pub(crate) use control_block::ControlBlock;
pub use monitor::Monitor;
pub(crate) use relatives::{RankMap, Relative};
pub(crate) use report::StatusReport;
pub(crate) use roster::{DIED, Roster};
pub(crate) use send_log::{SendLog, Snapshot};
pub(crate) use status::{Awaited, HISTORY, Presence, RankStatus};

/// A value on cache lines of its own. Processors fetch lines in pairs, hence 128 bytes.
#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct Apart<T>(pub T);

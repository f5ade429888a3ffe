//! What the ranks of a communicator know of each other, and how they learn of a failure.
//!
//! Each rank publishes its [`RankStatus`] in the [`ControlBlock`], which the ranks of its host
//! share. Of a rank on another host it keeps a [`RemoteStatus`], which a [`ControlPlane`] updates from
//! that rank's [`StatusReport`]s. The [`Roster`] answers questions about any rank, wherever it is.

mod control_block;
mod control_plane;
mod doorbell;
mod flight_record;
mod mirror;
#[cfg(test)]
mod model;
mod monitor;
mod rank_map;
mod registry;
mod roster;
mod send_log;
mod shared_error;
mod status;
pub(crate) mod sync;
mod table;
mod trial_log;

pub(crate) use control_block::{ControlBlock, VERSION};
pub(crate) use control_plane::{ControlPlane, Recipients};
pub(crate) use mirror::{Fate, Flow, StatusReport};
pub use monitor::Monitor;
pub(crate) use rank_map::RankMap;
pub(crate) use registry::spread_root_cause;
pub(crate) use roster::{DIED, Roster};
pub(crate) use send_log::Snapshot;
pub(crate) use status::{Awaited, HISTORY, Presence, RankStatus, Tag};
pub(crate) use table::StatusTable;
pub(crate) use trial_log::{Finding, TRIALS};

/// A value on cache lines of its own. Processors fetch lines in pairs, hence 128 bytes.
#[derive(Debug, zerocopy::FromZeros)]
#[repr(C, align(128))]
pub(crate) struct Apart<T>(pub T);

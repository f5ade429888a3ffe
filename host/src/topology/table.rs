//! The topology that a rank table describes.

use oxccl_shared::DeviceType;

use super::Topology;
use crate::Result;
use crate::rank_table::RankTable;

/// The devices in a module of an A2 server. One with more has two modules.
const A2_MODULE: u32 = 8;

impl Topology {
    /// Where the ranks of `table` are, if they run on `device_type`. An A2 and a CPU have no pods.
    pub fn of_table(table: &RankTable, device_type: DeviceType) -> Result<Self> {
        Self::of_modules(table.ranks().iter().map(|rank| match device_type {
            DeviceType::Cpu => (None, rank.server, 0),
            DeviceType::A2 => (None, rank.server, rank.device_id / A2_MODULE),
            _ => (rank.pod, rank.server, 0),
        }))
    }
}

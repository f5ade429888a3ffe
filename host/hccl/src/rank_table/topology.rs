//! The topology that a rank table describes.

use oxccl_plan::Result;
use oxccl_plan::topology::{Location, Topology};
use oxccl_shared::DeviceType;

use super::{RankInfo, RankTable};

/// The devices in a module of an A2 server. A server with more has two modules.
const A2_MODULE: u32 = 8;

impl RankInfo {
    /// Where the rank is, if it runs on `device_type`. An A2 and a CPU have no pods. Unlike a
    /// topology's, these numbers may have gaps.
    pub fn location(&self, device_type: DeviceType) -> Location {
        // A server that is in no pod reaches the others as pods reach each other.
        let pod = self.pod.map_or(2 * self.server + 1, |pod| 2 * pod);
        let (pod, is_second_module) = match device_type {
            DeviceType::Cpu => (0, false),
            DeviceType::A2 => (0, self.device_id >= A2_MODULE),
            _ => (pod, false),
        };
        Location { pod, server: self.server, module: 2 * self.server + u32::from(is_second_module) }
    }
}

impl RankTable {
    /// Where the ranks are, by their [locations](RankInfo::location).
    pub fn topology(&self, device_type: DeviceType) -> Result<Topology> {
        let locations = self.ranks().iter().map(|rank| rank.location(device_type));
        Topology::of_modules(locations.map(|at| (at.pod, at.server, at.module)))
    }
}

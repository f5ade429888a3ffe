//! What a choice needs to know of the machine: its hardware, and what things cost there.

use oxccl_device::costs::{Costs, Link, Sharing};
use oxccl_shared::DeviceType;
use oxccl_shared::limits::{MAX_BYTES, MAX_RANKS};

use super::tuning::{self, USUAL_CORE_CACHE};
use crate::Traffic;
use crate::configurator::Hardware;
use crate::topology::Topology;

const GB: f64 = 1e9;
const GIB: f64 = (1u64 << 30) as f64;
pub(super) const MICROSECOND: f64 = 1e-6;

/// The machine that a communicator runs on. All ranks must describe the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Platform {
    /// The devices and their wiring.
    pub hardware: Hardware,
    /// What things cost.
    pub costs: Costs,
    /// The share of a core that each rank can count on: at most 1.
    pub core_share: f64,
    /// The bytes of a CPU core's own cache, which a call's chunks are cut to fit.
    pub core_cache: u64,
    /// The most bytes that travel inline, in a header.
    pub inline_bytes: u64,
    /// The most bytes of a collective's transfer that cross a staging buffer at a time, where that
    /// is known before the kernel runs.
    pub slot_bytes: u64,
}

impl Platform {
    /// The usual machines of `device_type`. CPU hosts have a core for each rank.
    pub fn new(device_type: DeviceType, topology: &Topology) -> Self {
        if device_type == DeviceType::Cpu {
            return Self::cpu(topology, 1.0);
        }
        let (task, bandwidth) = (2.0 * MICROSECOND, 56.0 * GB);
        let link =
            |latency, bandwidth, sharing| Link { latency, message: task, bandwidth, sharing };
        let roce = link(60.0 * MICROSECOND, 20.0 * GIB, Sharing::Rank);
        let wire = link(10.0 * MICROSECOND, bandwidth, Sharing::Pair);
        let switch = |latency| link(latency, 4.0 * bandwidth, Sharing::Rank);
        let links = match device_type {
            DeviceType::A2 | DeviceType::Ascend910 => [wire, roce, roce],
            DeviceType::A3 => [switch(wire.latency), switch(2.0 * wire.latency), roce],
            _ => [wire, switch(2.0 * wire.latency), roce],
        };
        Self {
            hardware: Hardware::new(device_type, topology),
            costs: Costs { links, copy: 750.0 * GB, reduce: 483.0 * GB },
            core_share: 1.0,
            core_cache: USUAL_CORE_CACHE,
            inline_bytes: 0,
            slot_bytes: MAX_BYTES,
        }
    }

    /// CPU hosts, on the busiest of which a rank has `core_share` of a core.
    pub fn cpu(topology: &Topology, core_share: f64) -> Self {
        let size = topology.size().min(MAX_RANKS);
        Self {
            hardware: Hardware::new(DeviceType::Cpu, topology),
            costs: tuning::costs(core_share),
            core_share: core_share.min(1.0),
            core_cache: USUAL_CORE_CACHE,
            inline_bytes: Traffic::Collectives.resources(size).inline_bytes,
            slot_bytes: Traffic::Collectives.staging(size).slot_bytes as u64,
        }
    }

    /// Whether ranks must take turns on the cores.
    pub fn is_crowded(&self) -> bool {
        self.core_share < 1.0
    }

    pub(super) fn is_cpu(&self) -> bool {
        self.hardware.device_type == DeviceType::Cpu
    }
}

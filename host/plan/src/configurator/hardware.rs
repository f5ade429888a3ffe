//! What a choice needs to know of the devices, beyond where they are.

use oxccl_shared::{DeviceType, OpMode};

use crate::topology::{Layout, Topology};

/// A communicator's devices and their wiring. All ranks must describe the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hardware {
    /// The processor.
    pub device_type: DeviceType,
    /// Who owns a call's streams and scratch memory.
    pub op_mode: OpMode,
    /// Whether the devices are PCIe cards, and not on a module.
    pub is_standard_card: bool,
    /// Whether they are 310P3 devices that a host drives.
    pub is_hosted_310p3: bool,
    /// Whether they are of more than one type.
    pub has_mixed_devices: bool,
    /// Whether a CPU is a rank among devices.
    pub has_cpu_rank: bool,
    /// Whether the communicator is one of HCCL's heterogeneous ones, which get no choice.
    pub is_heterogeneous: bool,
    /// Direct HCCS links in a server, as ordered pairs.
    pub hccs_links: u32,
    /// HCCS links through a switch in a server, as ordered pairs.
    pub switched_links: u32,
    /// SIO links between the dies of a package in a server, as ordered pairs.
    pub sio_links: u32,
    /// The devices of a module that own a NIC.
    pub nics: u32,
    /// Whether RDMA-lite makes a small transfer between servers cheap.
    pub has_rdma_lite: bool,
}

impl Hardware {
    /// Modules of `device_type` that are wired as they usually are, with a NIC on each device.
    pub fn new(device_type: DeviceType, topology: &Topology) -> Self {
        let devices = topology.hierarchy(Layout::Modules).sizes()[0];
        let pairs = devices * (devices - 1);
        let (hccs_links, switched_links, sio_links) = match device_type {
            DeviceType::A2 => (pairs, 0, 0),
            DeviceType::A3 if devices.is_multiple_of(2) => (0, pairs - devices, devices),
            DeviceType::A3 => (0, pairs, 0),
            _ => (0, 0, 0),
        };
        Self {
            device_type,
            op_mode: OpMode::Single,
            is_standard_card: false,
            is_hosted_310p3: false,
            has_mixed_devices: false,
            has_cpu_rank: false,
            is_heterogeneous: false,
            hccs_links,
            switched_links,
            sio_links,
            nics: devices,
            has_rdma_lite: device_type == DeviceType::A2,
        }
    }

    /// The levels that its links fall into.
    pub fn layout(&self) -> Layout {
        match self.device_type {
            DeviceType::A2 | DeviceType::Ascend910 => Layout::Modules,
            _ => Layout::Pods,
        }
    }
}

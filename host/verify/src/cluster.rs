//! The clusters that calls are checked on.

use oxccl_device::fabric::{REVERSE, SECOND_FABRIC};
use oxccl_plan::topology::Location;
use oxccl_plan::{MAX_RANKS, Topology, Traffic};
use oxccl_shared::chip::{self, Abilities, Chip, CommProtocol, Release};
use oxccl_shared::{Capabilities, DeviceType, Rank, ResourceContext, Signature};

/// Where a rank's processor is.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Site {
    /// Its module, or on CPUs its host, counted over the whole cluster.
    pub module: u32,
    /// Its super-pod.
    pub superpod: u32,
}

/// All ranks of one communicator, and the limits that they work under.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// The kind of processor.
    pub device_type: DeviceType,
    /// A site a rank.
    pub sites: Vec<Site>,
    /// The length of each rank's staging buffer, less the mailbox that a card's starts with.
    pub staging_bytes: u64,
    /// The most bytes that travel with a header, on CPUs.
    pub inline_bytes: u64,
    /// The length of an eager buffer, on CPUs.
    pub eager_bytes: u64,
    /// Threads that each rank has. A CPU uses one.
    pub lanes: u32,
    /// Tasks that a thread's queue holds. The kernel stalls when it would add another.
    pub queue_depth: u32,
    /// Whether every pair of chips has a second channel, over the network.
    pub has_second_rail: bool,
    /// Whether tasks carry signatures, as they do on every card.
    pub is_signed: bool,
}

/// What joins two ranks.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Medium {
    SharedMemory,
    Tcp,
    Hcomm(CommProtocol, Abilities),
}

impl Cluster {
    /// Processors at `sites`, with the staging buffer and threads that they have by default.
    pub fn new(device_type: DeviceType, sites: Vec<Site>) -> Self {
        let chip = Chip::of(device_type);
        let card = Self {
            device_type,
            sites,
            staging_bytes: 400 << 20,
            inline_bytes: 0,
            eager_bytes: 0,
            lanes: chip.map_or(1, |chip| chip.thread_limits(Release::V9_2).notifies),
            queue_depth: chip::QUEUE_DEPTH as u32,
            has_second_rail: false,
            is_signed: chip.is_some(),
        };
        card.sized_for(Traffic::Collectives)
    }

    /// As [`new`](Self::new), for the ranks of `topology`.
    pub fn of(device_type: DeviceType, topology: &Topology) -> Self {
        // The modules of a CPU host share its memory.
        let is_cpu = device_type == DeviceType::Cpu;
        let site = |at: &Location| Site {
            module: if is_cpu { at.server } else { at.module },
            superpod: at.pod,
        };
        Self::new(device_type, topology.locations().iter().map(site).collect())
    }

    /// The same cluster, with the sizes that the CPU runtime gives `traffic`. A card is unchanged.
    #[must_use]
    pub fn sized_for(self, traffic: Traffic) -> Self {
        if self.device_type != DeviceType::Cpu {
            return self;
        }
        let size = self.size().clamp(1, MAX_RANKS);
        let ResourceContext { staging_bytes, inline_bytes, .. } = traffic.resources(size);
        let eager_bytes = traffic.staging(size).eager_bytes as u64;
        Self { staging_bytes, inline_bytes, eager_bytes, ..self }
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.sites.len() as u32
    }

    /// The family of its chips, unless it is made of CPUs.
    pub(crate) fn chip(&self) -> Option<Chip> {
        Chip::of(self.device_type)
    }

    /// The bytes that signatures take at the start of each staging buffer.
    pub(crate) fn mailbox_bytes(&self) -> u64 {
        if self.is_signed { Signature::mailbox_bytes(self.size()) } else { 0 }
    }

    /// The lowest level that holds both ranks: 0 for a module, 1 for a super-pod, or else 2.
    pub(crate) fn distance(&self, a: Rank, b: Rank) -> usize {
        let (a, b) = (self.sites[a as usize], self.sites[b as usize]);
        if a.superpod != b.superpod { 2 } else { usize::from(a.module != b.module) }
    }

    pub(crate) fn medium(&self, a: Rank, b: Rank, rail: u8) -> Medium {
        self.medium_at(self.distance(a, b), rail)
    }

    pub(crate) fn medium_at(&self, distance: usize, rail: u8) -> Medium {
        let Some(chip) = self.chip() else {
            return if distance == 0 { Medium::SharedMemory } else { Medium::Tcp };
        };
        let protocol = match (chip, distance, rail == SECOND_FABRIC) {
            (Chip::A2, 0, false) | (Chip::A3, 0..=1, false) => CommProtocol::Hccs,
            (Chip::A2 | Chip::A3, ..) => CommProtocol::Roce,
            (Chip::Ascend950, 0..=1, false) => CommProtocol::UbCtp,
            (Chip::Ascend950, ..) => CommProtocol::Uboe,
        };
        Medium::Hcomm(protocol, chip.channel(protocol).expect("each chip has these two protocols"))
    }

    /// Whether two ranks are CPUs on different hosts.
    pub(crate) fn is_tcp(&self, a: Rank, b: Rank) -> bool {
        self.medium(a, b, 0) == Medium::Tcp
    }

    /// What the channel between two ranks on `rail` can do. It is empty if there is none.
    pub fn capabilities(&self, a: Rank, b: Rank, rail: u8) -> Capabilities {
        let medium = self.has_rail(rail).then(|| self.medium(a, b, rail));
        medium.map(Medium::capabilities).unwrap_or_default()
    }

    pub(crate) fn has_rail(&self, rail: u8) -> bool {
        match rail {
            SECOND_FABRIC => self.has_second_rail && self.chip().is_some(),
            REVERSE => self.chip().is_some(),
            _ => rail == 0,
        }
    }

    /// What every channel can do.
    pub(crate) fn common_capabilities(&self) -> Capabilities {
        let farthest = (0..self.size()).map(|rank| self.distance(0, rank)).max().unwrap_or(0);
        let links = (0..=REVERSE)
            .filter(|&rail| self.has_rail(rail))
            .map(|rail| self.medium_at(farthest, rail));
        links.fold(self.medium_at(0, 0).capabilities(), |all, link| all & link.capabilities())
    }
}

impl Medium {
    /// What the kernel is told of a channel over this medium.
    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::SharedMemory => Capabilities::SHARED_MEMORY,
            Self::Tcp => Capabilities::TCP,
            Self::Hcomm(_, abilities) => abilities.capabilities(),
        }
    }
}

impl std::fmt::Display for Medium {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::SharedMemory => f.write_str("shared memory"),
            Self::Tcp => f.write_str("TCP"),
            Self::Hcomm(CommProtocol::Roce, _) => f.write_str("RoCE"),
            Self::Hcomm(protocol, _) => protocol.fmt(f),
        }
    }
}

//! How large the buffers in shared memory are, which the choice of a route on CPUs depends on.

use oxccl_device::slice::align;
use oxccl_shared::{Capabilities, ResourceContext};

/// A longer chunk would not stay in a core's own cache.
const MAX_STAGING_SLOT: usize = 512 << 10;

/// An odd number of line pairs, so that a ring's headers fall in different cache sets.
const MAX_RING_SLOT: usize = 17 * 128;

/// One ring slot of each channel that a rank sends on for one kind of traffic.
const RING_BUDGET: usize = 80 << 10;

/// The eager buffers that a rank shares with all its peers for one kind of traffic.
const EAGER_BUDGET: usize = 1 << 20;

/// Each kind of call has its own channels and buffers, and so makes progress apart from the other.
#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    /// Every operation but sends and receives.
    Collectives,
    /// Sends and receives.
    Messages,
}

/// The sizes, in bytes, that one kind of traffic has in a communicator.
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    /// One slot of a channel's ring: a header and its inline payload.
    pub ring_slot: usize,
    /// One slot of a staging buffer, which has two banks of one slot a rank.
    pub slot_bytes: usize,
    /// One eager buffer.
    pub eager_bytes: usize,
}

impl Staging {
    /// What a header takes of a ring's slot.
    pub const HEADER_BYTES: usize = 32;
    /// Headers in a channel's ring: how far a sender can run ahead.
    pub const RING_SLOTS: u32 = 8;
    /// The eager buffers of a pair of ranks.
    pub const EAGER_BUFFERS: usize = 4;
}

impl Traffic {
    /// The sizes that this traffic has in a communicator of `size` ranks.
    pub fn staging(self, size: u32) -> Staging {
        let ranks = size as usize;
        let budget = match self {
            Self::Collectives => 3 << 20,
            Self::Messages => 1 << 20,
        };
        let share = |budget: usize, parts: usize| {
            align::down((budget / parts) as u64, align::SLICE) as usize
        };
        Staging {
            ring_slot: share(RING_BUDGET, ranks).min(MAX_RING_SLOT),
            slot_bytes: share(budget, 2 * ranks).min(MAX_STAGING_SLOT),
            eager_bytes: share(EAGER_BUDGET, Staging::EAGER_BUFFERS * (ranks - 1).max(1)),
        }
    }

    /// What the kernel is told of them. Its tasks name slots, so it needs no address.
    pub fn resources(self, size: u32) -> ResourceContext {
        let staging = self.staging(size);
        let staging_bytes = 2 * u64::from(size) * staging.slot_bytes as u64;
        ResourceContext::new(staging_bytes, Capabilities::SHARED_MEMORY)
            .with_inline((staging.ring_slot - Staging::HEADER_BYTES) as u64)
    }
}

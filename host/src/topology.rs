//! Where a communicator's ranks are.

use oxccl_cpu::Membership;

/// The ranks of one host: a single level, on which every pair has a channel. All ranks work out the
/// same one, so that choices made from it agree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Topology {
    pub size: u32,
    /// Cores that its ranks can count on: at most one each.
    pub cores: f64,
    /// The most bytes that travel with a flag.
    pub inline_bytes: u64,
    /// The most that cross a staging buffer at a time: for a collective, then for a message.
    pub slot_bytes: [u64; 2],
}

impl Topology {
    /// A sub-communicator's ranks still share their cores with the rest of its `parent`.
    pub fn new(membership: &Membership, parent: Option<&Self>) -> Self {
        let size = membership.size();
        let share = parent.map_or(1.0, |parent| parent.cores / f64::from(parent.size));
        let cores = f64::from(membership.cores()).min(share * f64::from(size));
        Self {
            size,
            cores,
            inline_bytes: membership.inline_bytes(),
            slot_bytes: membership.slot_bytes(),
        }
    }

    /// Whether ranks must take turns on the cores.
    pub fn is_crowded(&self) -> bool {
        self.cores < f64::from(self.size)
    }
}

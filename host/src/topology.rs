//! Where a communicator's ranks are.

use oxccl_cpu::Traffic;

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
    /// `size` ranks on `cores`. A sub-communicator's ranks still share theirs with the rest of its
    /// `parent`.
    pub fn new(size: u32, cores: u32, parent: Option<&Self>) -> Self {
        let share = parent.map_or(1.0, |parent| parent.cores / f64::from(parent.size));
        Self {
            size,
            cores: f64::from(cores).min(share * f64::from(size)),
            inline_bytes: Traffic::Collectives.resources(size).inline_bytes,
            slot_bytes: [Traffic::Collectives, Traffic::Messages]
                .map(|traffic| traffic.slot_bytes(size)),
        }
    }

    /// Whether ranks must take turns on the cores.
    pub fn is_crowded(&self) -> bool {
        self.cores < f64::from(self.size)
    }
}

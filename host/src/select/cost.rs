//! The cost function. A route's time is linear in the size of a call, so it is worked out once.

use super::Platform;
use super::levels::Path;
use crate::topology::Topology;
use crate::{Algorithm, Operation, registry};

/// A route's time in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Line {
    /// For an empty call whose data would travel with its flags, and for one whose would not.
    pub fixed: [f64; 2],
    /// For each byte of a block.
    pub slope: f64,
}

impl Line {
    pub fn at(&self, bytes: u64, is_inline: bool) -> f64 {
        self.fixed[usize::from(!is_inline)] + bytes as f64 * self.slope
    }
}

/// Prices the routes of one communicator.
#[derive(Debug)]
pub(super) struct Pricer<'a> {
    platform: &'a Platform,
    size: u32,
}

impl<'a> Pricer<'a> {
    pub fn new(platform: &'a Platform, topology: &Topology) -> Self {
        Self { platform, size: topology.size() }
    }

    /// The line of `path`, unless the kernel refuses it.
    pub fn line(&self, operation: Operation, path: &Path) -> Option<Line> {
        let algorithm = path.route.algorithms[0];
        let is_flat = path.route.sizes[0] == self.size && *path.tail == Default::default();
        (is_flat && registry::serves(algorithm, operation))
            .then(|| self.one_host(operation, algorithm))
    }

    /// A mesh on one CPU host, where flags take turns, and so may the ranks' moves.
    fn one_host(&self, operation: Operation, algorithm: Algorithm) -> Line {
        let (link, ranks) = (self.platform.costs.links[0], f64::from(self.size));
        let others = ranks - 1.0;
        // Flags in sequence, of which an offer that is inline needs no release. Then the buffers'
        // worth that the busiest rank and all ranks move. Staging counts as a move, because it
        // takes each line back from its last reader.
        let (flights, busiest, total) = match (algorithm, operation) {
            (Algorithm::MESH_ONE_SHOT, _) => ([1.0, 2.0], ranks, ranks * ranks),
            (Algorithm::STAR, Operation::Reduce) => ([1.0, 2.0], others, 2.0 * others),
            (Algorithm::STAR, _) => ([1.0, 2.0], 1.0, ranks),
            _ => ([2.0, 2.0], 2.0 * others / ranks, 2.0 * others),
        };
        let cores = self.platform.core_share * ranks;
        Line {
            fixed: flights.map(|flights| flights * link.message * others),
            slope: f64::max(busiest, total / cores) / link.bandwidth,
        }
    }
}

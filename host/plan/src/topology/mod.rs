//! Where a communicator's ranks are: in which module, server and pod. A CPU host is a server.
//!
//! ```
//! use oxccl_plan::topology::{Layout, Topology};
//!
//! let topology: Topology = "2x4x8".parse()?;
//! let hierarchy = topology.hierarchy(Layout::Pods);
//! assert_eq!(hierarchy.sizes(), [8, 4, 2]);
//! assert_eq!(hierarchy.coordinates(43)?, [3, 1, 1]);
//! # Ok::<(), oxccl_plan::Error>(())
//! ```

#![forbid(unsafe_code)]

mod hierarchy;
mod shape;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

pub use hierarchy::{Hierarchy, Layout};
pub use oxccl_device::slice::gcd;
use oxccl_shared::Rank;

use crate::refuse;
use crate::{Result, validate};

/// Where one rank is. Pods, servers and modules are each numbered from 0 across the communicator.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Location {
    /// Its pod: servers joined by a faster network than the rest, as in A3's superpod.
    pub pod: u32,
    /// Its server.
    pub server: u32,
    /// Its module: devices with direct links. A server is one module, but A2's A+X has two.
    pub module: u32,
}

/// The locations of a communicator's ranks, which may be numbered in any order. All ranks work out
/// the same one, so that choices made from it agree. A clone shares the tables.
///
/// It parses from a shape, and prints as one:
///
/// | Shape | Means |
/// |---|---|
/// | `8`, `1x8` | one server of 8 |
/// | `2x8` | 2 servers of 8 |
/// | `2x4x8` | 2 pods of 4 servers of 8 |
/// | `3+5`, `2x8+4` | unequal servers |
/// | `2+3/4+5`, `2x8/4x8` | unequal pods |
/// | `2x8:8` | 2 servers, each of two modules of 8 |
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Topology {
    locations: Arc<[Location]>,
    /// The ranks by location, and then by number.
    order: Arc<[Rank]>,
}

impl Topology {
    /// The most ranks in a topology.
    pub const MAX_RANKS: u32 = oxccl_shared::limits::MAX_KERNEL_RANKS;

    /// One server of `size` ranks.
    pub fn single(size: usize) -> Result<Self> {
        Self::of_servers(std::iter::repeat_n((), size))
    }

    /// One pod, from each rank's server. Ranks with equal labels share a server.
    pub fn of_servers(servers: impl IntoIterator<Item: Eq + Hash>) -> Result<Self> {
        Self::of_pods(servers.into_iter().map(|server| ((), server)))
    }

    /// From a label for each rank's pod, and one for its server in that pod.
    pub fn of_pods(
        ranks: impl IntoIterator<Item = (impl Eq + Hash, impl Eq + Hash)>,
    ) -> Result<Self> {
        Self::of_modules(ranks.into_iter().map(|(pod, server)| (pod, server, ())))
    }

    /// From labels for each rank's pod, its server in that pod, and its module in that server.
    pub fn of_modules(
        ranks: impl IntoIterator<Item = (impl Eq + Hash, impl Eq + Hash, impl Eq + Hash)>,
    ) -> Result<Self> {
        fn number<K: Eq + Hash>(seen: &mut HashMap<K, u32>, key: K) -> u32 {
            let next = seen.len() as u32;
            *seen.entry(key).or_insert(next)
        }
        let (mut pods, mut servers, mut modules) = (HashMap::new(), HashMap::new(), HashMap::new());
        let locate = |(pod, server, module)| {
            let pod = number(&mut pods, pod);
            let server = number(&mut servers, (pod, server));
            Location { pod, server, module: number(&mut modules, (server, module)) }
        };
        let most = Self::MAX_RANKS as usize;
        let locations: Arc<[Location]> = ranks.into_iter().take(most + 1).map(locate).collect();
        if !(1..=most).contains(&locations.len()) {
            refuse!("topology", "must have 1 to {most} ranks");
        }
        let mut order: Vec<Rank> = (0..locations.len() as Rank).collect();
        order.sort_by_key(|&rank| locations[rank as usize]);
        Ok(Self { locations, order: order.into() })
    }

    /// The topology of a sub-communicator whose rank `i` is `members[i]` here.
    pub fn subset(&self, members: &[usize]) -> Result<Self> {
        for &member in members {
            validate::rank(member, "member", self.locations.len())?;
        }
        let locations = members.iter().map(|&member| self.locations[member]);
        Self::of_modules(locations.map(|at| (at.pod, at.server, at.module)))
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.locations.len() as u32
    }

    /// Each rank's location. All three numbers count up in the order of their lowest ranks.
    pub fn locations(&self) -> &[Location] {
        &self.locations
    }

    /// The ranks pod by pod, server by server and module by module.
    pub fn order(&self) -> &[Rank] {
        &self.order
    }

    /// Whether [`order`](Self::order) is the order of the ranks' numbers.
    pub fn is_consecutive(&self) -> bool {
        self.order.is_sorted()
    }

    /// The ranks of each pod, in [`order`](Self::order).
    pub fn pods(&self) -> impl Iterator<Item = &[Rank]> + Clone {
        self.runs(&self.order, |at| at.pod)
    }

    /// The ranks of each server, in [`order`](Self::order).
    pub fn servers(&self) -> impl Iterator<Item = &[Rank]> + Clone {
        self.runs(&self.order, |at| at.server)
    }

    /// The ranks of each module, in [`order`](Self::order).
    pub fn modules(&self) -> impl Iterator<Item = &[Rank]> + Clone {
        self.runs(&self.order, |at| at.module)
    }

    /// Whether modules differ in their number of ranks.
    pub fn has_unequal_modules(&self) -> bool {
        differ(self.modules().map(<[Rank]>::len))
    }

    /// Whether pods differ in their number of ranks.
    pub fn has_unequal_pods(&self) -> bool {
        differ(self.pods().map(<[Rank]>::len))
    }

    fn runs<'a>(
        &'a self,
        ranks: &'a [Rank],
        key: fn(Location) -> u32,
    ) -> impl Iterator<Item = &'a [Rank]> + Clone {
        let key = move |rank: &Rank| key(self.locations[*rank as usize]);
        ranks.chunk_by(move |a, b| key(a) == key(b))
    }
}

fn differ(mut sizes: impl Iterator<Item = usize>) -> bool {
    sizes.next().is_some_and(|first| sizes.any(|size| size != first))
}

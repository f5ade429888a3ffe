//! A rank's place in a communicator.

use std::sync::Arc;
use std::time::Duration;

use oxccl_shared::Rank;
use uuid::Uuid;

use crate::os::{self, Generation};
use crate::shm::{Member, Presence, Segment};
use crate::{Fault, Relay, Watch, rendezvous};

/// Proves that this rank has joined, and that all others have. Dropping it tells them that the rank
/// has left.
#[derive(Debug)]
pub struct Membership {
    pub(crate) segment: Arc<Segment>,
    pub(crate) rank: Rank,
    pub(crate) generation: Generation,
    /// Reaches the ranks of other hosts, if there are any.
    pub(crate) relay: Option<Arc<dyn Relay>>,
}

impl Membership {
    /// Meets the other ranks that give the same `id`, waiting up to `timeout` for them. `rank` is
    /// below `size`, which is within the limit.
    pub fn join(
        id: Uuid,
        rank: Rank,
        size: u32,
        timeout: Duration,
        watch: Watch<'_>,
    ) -> Result<Self, Box<Fault>> {
        Ok(Self::new(Arc::new(rendezvous::meet(id, rank, size, timeout, watch)?), rank))
    }

    /// Makes all `size` ranks of a communicator at once, for the threads of this process.
    pub fn all(size: u32) -> Result<Vec<Self>, Box<Fault>> {
        let system = |error| Fault::system(0, "set up shared memory", error);
        let segment = Arc::new(Segment::create(size).map_err(system)?.0);
        let endpoint = os::endpoint().map_err(system)?;
        segment.board().add_cores();
        segment.members().iter().for_each(|member| _ = member.claim(endpoint));
        Ok((0..size).map(|rank| Self::new(Arc::clone(&segment), rank)).collect())
    }

    fn new(segment: Arc<Segment>, rank: Rank) -> Self {
        Self { segment, rank, generation: Generation::current(), relay: None }
    }

    /// This rank's number.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Ranks in the communicator.
    pub fn size(&self) -> u32 {
        self.segment.size()
    }

    /// The cores that they have between them. Every rank gets the same answer.
    pub fn cores(&self) -> u32 {
        self.segment.board().cores()
    }

    #[inline(always)]
    pub(crate) fn own(&self) -> &Member {
        self.segment.member(self.rank)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.generation.is_current() {
            self.roster().withdraw(Presence::Left);
        }
    }
}

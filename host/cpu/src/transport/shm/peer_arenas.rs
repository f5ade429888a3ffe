//! Peers' library memory, mapped read-only the first time that a flag points into it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use oxccl_shared::Rank;

use super::segment::Segment;
use crate::os::{ArenaOffset, MAX_ARENAS, Mapping, Owner, Query};

#[derive(Debug)]
enum Arena {
    Requested(Query),
    Mapped(Arc<Mapping>),
}

#[derive(Debug)]
struct Peer {
    owner: Arc<Owner>,
    arenas: [Option<Arena>; MAX_ARENAS],
}

/// By peer, made on first use.
#[derive(Debug)]
pub(crate) struct PeerArenas(Box<[Option<Box<Peer>>]>);

impl PeerArenas {
    pub fn new(size: u32) -> Self {
        Self((0..size).map(|_| None).collect())
    }

    /// As [`Owner::has_died`].
    pub fn has_died(&self, peer: Rank) -> bool {
        self.0[peer as usize].as_ref().is_some_and(|peer| peer.owner.has_died())
    }

    /// Lets go of all, including files that have been sent and not yet taken.
    pub fn clear(&mut self) {
        self.0.fill_with(|| None);
    }

    /// The address of `peer`'s `location`, or nothing until its control thread has sent the arena.
    pub fn address(
        &mut self,
        segment: &Segment,
        peer: Rank,
        location: ArenaOffset,
    ) -> io::Result<Option<*mut u8>> {
        let (endpoint, index) = (|| segment.status(peer).endpoint(), location.arena as usize);
        let new = || Box::new(Peer { owner: Owner::new(endpoint()), arenas: Default::default() });
        let Peer { owner, arenas } = &mut **self.0[peer as usize].get_or_insert_with(new);
        loop {
            arenas[index] = Some(match &mut arenas[index] {
                Some(Arena::Mapped(mapping)) => {
                    return Ok(Some(mapping.start().wrapping_add(location.offset)));
                }
                Some(Arena::Requested(query)) => match query.poll(Duration::ZERO)? {
                    Some(file) => Arena::Mapped(owner.map(file)?),
                    None => return Ok(None),
                },
                None => Arena::Requested(Query::new(endpoint(), location.arena)?),
            });
        }
    }
}

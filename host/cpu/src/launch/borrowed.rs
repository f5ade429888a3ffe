//! Peers' library memory, mapped read-only the first time that a flag points into it.

use std::io;
use std::time::Duration;

use oxccl_shared::Rank;

use crate::os::{Location, MAX_ARENAS, Mapping, Query};
use crate::shm::Segment;

#[derive(Debug)]
enum Arena {
    Requested(Query),
    Mapped(Mapping),
}

/// By peer, then by arena.
#[derive(Debug)]
pub(crate) struct Borrowed(Box<[[Option<Arena>; MAX_ARENAS]]>);

impl Borrowed {
    pub fn new(size: u32) -> Self {
        Self((0..size).map(|_| Default::default()).collect())
    }

    /// The address of `peer`'s `location`, or nothing until its control thread has sent the arena.
    pub fn address(
        &mut self,
        segment: &Segment,
        peer: Rank,
        location: Location,
    ) -> io::Result<Option<*mut u8>> {
        let (arenas, index) = (&mut self.0[peer as usize], location.arena as usize);

        loop {
            arenas[index] = Some(match &mut arenas[index] {
                Some(Arena::Mapped(mapping)) => {
                    return Ok(Some(mapping.start().wrapping_add(location.offset)));
                }
                Some(Arena::Requested(query)) => match query.poll(Duration::ZERO)? {
                    Some(file) => Arena::Mapped(Mapping::read_only(file)?),
                    None => return Ok(None),
                },
                None => {
                    Arena::Requested(Query::new(segment.member(peer).endpoint(), location.arena)?)
                }
            });
        }
    }
}

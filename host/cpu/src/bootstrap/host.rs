//! How the ranks of one host come to share a segment. One of them, the *leader*, makes it, and
//! hands its file to any process of the same user that asks for it by name.

use std::io::{self, ErrorKind};
use std::sync::atomic::{Ordering::SeqCst, fence};

use oxccl_plan::Error;
use oxccl_shared::Rank;
use uuid::Uuid;

use super::deadline::SLICE;
use super::duplicate;
use crate::os::{Descriptor, FileServer, Query, Server};
use crate::transport::shm::Segment;

/// Makes the segment of `size` ranks, for `server` to hand out.
pub(super) fn lead(
    server: Server<Descriptor>,
    rank: Rank,
    size: u32,
) -> Result<(Segment, FileServer), Error> {
    let (segment, file) = Segment::create(size)
        .map_err(|error| Error::system(rank, "create shared memory", error))?;
    Ok((segment, FileServer { server, file }))
}

/// Gets the segment of the ranks that give the same `id` and can share memory with this one: those
/// of its user and network namespace. The first of them to bind a name is their leader, so no rank
/// has to probe the others. `check` is called now and then, and may end the wait.
pub(super) fn elect(
    id: Uuid,
    rank: Rank,
    size: u32,
    mut check: impl FnMut() -> Result<(), Error>,
) -> Result<(Segment, Option<FileServer>), Error> {
    let system = |error: io::Error| Error::system(rank, "get its host's shared memory", error);
    // Each user of the host takes the first name that no other has.
    let mut name = Uuid::new_v5(&id, &[]);
    let mut query = None;
    loop {
        match Server::bind_private(name) {
            Ok(server) => return lead(server, rank, size).map(|(segment, it)| (segment, Some(it))),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            Err(error) => return Err(system(error)),
        }
        let mut asking = query.take().map_or_else(|| Query::new(name, rank), Ok).map_err(system)?;
        match asking.poll(SLICE) {
            Ok(Some(file)) => return Ok((Segment::open(file).map_err(system)?, None)),
            Ok(None) => query = Some(asking),
            // The next name is derived from the secret `id`, so that no outsider can take it first.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                name = Uuid::new_v5(&id, name.as_bytes());
            }
            Err(error) => return Err(system(error)),
        }
        check()?;
    }
}

/// Takes the place of `rank` in `segment`, for the process `endpoint`.
pub(super) fn claim(segment: &Segment, rank: Rank, size: u32, endpoint: Uuid) -> Result<(), Error> {
    if segment.control.size() != size {
        let message = format!(
            "ranks disagree about the size of the communicator: rank {rank} has {size}, another has {}",
            segment.control.size()
        );
        return Err(Error::new(crate::ErrorKind::Mismatch, rank, message));
    }
    segment.control.add_cores();
    // With this fence, the last rank to count the cores sees those of all.
    fence(SeqCst);
    if segment.control.status(rank).claim(endpoint) { Ok(()) } else { Err(duplicate(rank)) }
}

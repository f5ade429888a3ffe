//! How far one attempt at a call may go, and why it stopped.

use std::hint::spin_loop;

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;

use crate::transport::shm::Envelope;

/// How much one attempt at progress may do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effort {
    /// Looks at a flag that has not come.
    pub spins: u32,
    /// Bytes to move, give or take the last move.
    pub bytes: usize,
}

/// Why a call could not be played to its end. Each payload is one word, so it returns in registers.
#[derive(Debug)]
pub(crate) enum Stop {
    /// The effort is spent.
    Spent,
    /// It needs something of the peer of this rank.
    Blocked(usize),
    Unexpected(Box<Surprise>),
    Failed(Error),
}

/// A peer's next flag is not the one expected.
#[derive(Debug)]
pub(crate) struct Surprise {
    pub peer: Rank,
    pub expected: Envelope,
    pub found: Envelope,
}

impl Stop {
    #[inline(always)]
    pub fn blocked(peer: Rank) -> Self {
        Self::Blocked(peer as usize)
    }

    #[cold]
    pub fn unexpected(peer: Rank, expected: Envelope, found: Envelope) -> Self {
        Self::Unexpected(Box::new(Surprise { peer, expected, found }))
    }

    #[cold]
    pub fn withdrawn(peer: Rank, fate: &str) -> Self {
        let message = format!("rank {peer} {fate} while its buffer was being read");
        Self::Failed(Error::new(ErrorKind::PeerLost, peer, message))
    }
}

/// Looks for something that `peer` provides, up to `spins` times more.
#[inline(always)]
pub(crate) fn spin<T>(
    mut spins: u32,
    peer: Rank,
    mut look: impl FnMut() -> Option<T>,
) -> Result<T, Stop> {
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        spins = spins.checked_sub(1).ok_or(Stop::blocked(peer))?;
        spin_loop();
    }
}

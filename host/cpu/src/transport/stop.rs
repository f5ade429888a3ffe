//! How far one attempt at a call may go, and why it stopped.

use std::hint::spin_loop;

use oxccl_plan::Error;
use oxccl_shared::Rank;

use super::Envelope;

/// How much one attempt at progress may do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effort {
    /// How many more times to look for a header that has not come.
    pub spins: u32,
    /// How many bytes to move. The last move may go past this.
    pub bytes: usize,
}

impl Effort {
    /// Counts a move of `bytes` that has been made.
    #[inline(always)]
    pub fn spend(&mut self, bytes: usize) -> Result<(), Stop> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(Stop::Spent)?;
        Ok(())
    }
}

/// Why a call could not be run to its end. Each variant holds one word, so it returns in registers.
#[derive(Debug)]
pub(crate) enum Stop {
    /// The effort is spent.
    Spent,
    /// The call waits for the peer with this rank.
    Blocked(usize),
    Unexpected(Box<WrongHeader>),
    Failed(Error),
}

/// A peer's next header is not the one expected.
#[derive(Debug)]
pub(crate) struct WrongHeader {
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
        Self::Unexpected(Box::new(WrongHeader { peer, expected, found }))
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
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

//! The check that a rank makes as it closes.
//!
//! A rank that only sends learns of a mismatch in its next call that receives. Its last calls have
//! no next one: if two ranks both act as the root of a last broadcast, both succeed.

use std::time::{Duration, Instant};

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;

use super::{Engine, Subject, diagnosis};
use crate::health::{HISTORY, Presence, Roster};

/// How long peers get to reach this rank's last collective, and how often the rank looks.
const PATIENCE: Duration = Duration::from_secs(1);
const LOOK: Duration = Duration::from_millis(1);

impl Engine {
    /// The communicator's failure, or else a mismatch that this rank's calls could not show.
    pub fn check_last_calls(&mut self) -> Result<(), Error> {
        let roster = self.membership().roster();
        if let Some(failure) = &self.failure {
            // Closing gives up unmatched messages, so it does not matter which end closed first.
            let has_left = |rank| roster.status(rank).presence() == Presence::Left;
            // A failed call keeps its ticket.
            let is_wanted =
                |subject| matches!(subject, Subject::Send { peer, .. } if !has_left(peer));
            let is_unmatched = failure.kind() == ErrorKind::PeerLost
                && failure.culprit().is_some_and(has_left)
                && !self.collectives.is_busy()
                && !self.pending.entries().any(|(_, entry)| is_wanted(entry.subject));
            return if is_unmatched { Ok(()) } else { Err(failure.clone()) };
        }
        let known = || roster.control.failure().filter(|fault| fault.kind() == ErrorKind::Mismatch);
        let can_compare = !self.has_collectives() && roster.own_failure().is_none();
        let found = known().or_else(|| can_compare.then(|| compare(roster))?).or_else(known);
        found.map_or(Ok(()), |fault| Err(self.give_up("close", fault)))
    }
}

/// Compares the collectives since the last one that every rank had to agree on.
fn compare(roster: &Roster) -> Option<Error> {
    let (last, size) = (roster.own().finished(), roster.size());
    let recent = (last.saturating_sub(HISTORY) + 1..=last).rev();
    let first = recent.take_while(|&call| roster.needs_all(call) == Some(false)).last()?;
    // Asking another host takes a connection. If any two ranks differ, then two neighbours do.
    let is_compared = |&peer: &Rank| {
        !roster.is_remote(peer) || [1, size - 1].contains(&peer.abs_diff(roster.rank))
    };
    let mut peers: Vec<Rank> = roster.peers().filter(is_compared).collect();
    let start = Instant::now();
    loop {
        let is_behind = |&peer: &Rank| {
            roster.status(peer).started() < last && roster.fate(peer, true).is_none()
        };
        let behind: Vec<Rank> = peers.iter().copied().filter(is_behind).collect();
        let differs = |&peer: &Rank| diagnosis::disagreement(roster, peer, first..=last);
        let found = peers.iter().find_map(differs);
        if found.is_some() || behind.is_empty() || start.elapsed() > PATIENCE {
            return found;
        }
        peers = behind;
        roster.refresh(peers.iter().copied());
        std::thread::sleep(LOOK);
    }
}

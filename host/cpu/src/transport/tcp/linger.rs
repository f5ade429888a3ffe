//! The wait of a rank that leaves, until its peers' hosts have what it sent.
//!
//! The system would go on sending after an exit, but a container's network goes with its process.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::net::{Shutdown, shutdown};

use super::transport::{Wire, Wires};
use crate::health::{Presence, RankStatus};
use crate::os::connection;

/// No event announces an acknowledgement, so the rank looks for it ever less often.
const FIRST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(50);

impl Wires {
    /// Tells every peer that no more will come, and waits until each has acknowledged the frames
    /// that have left, or has gone. It gives up `patience` after `start`, or at the host timeout.
    pub fn linger(&self, start: Instant, patience: Duration) {
        let wires = self.wires.iter().flatten();
        let sockets = wires.filter_map(|wire| Some((&**wire, wire.socket.as_ref()?)));
        let mut open: Vec<(&Wire, _)> =
            sockets.filter(|(_, socket)| shutdown(socket, Shutdown::Write).is_ok()).collect();
        let (patience, mut nap) = (patience.min(self.group.host_timeout), FIRST_NAP);
        loop {
            open.retain(|(wire, socket)| {
                let presence = self.group.mirror(wire.peer).map(RankStatus::presence);
                presence == Some(Presence::Joined) && !wire.outbox.is_delivered(socket)
            });
            if open.is_empty() || start.elapsed() >= patience {
                return;
            }
            // With no events asked for, this reports only connections that the peer has closed.
            let mut events: Vec<_> =
                open.iter().map(|(_, socket)| PollFd::new(*socket, PollFlags::empty())).collect();
            connection::wait(&mut events, nap);
            let mut is_closed = events.iter().map(|event| !event.revents().is_empty());
            open.retain(|_| is_closed.next() == Some(false));
            nap = LONGEST_NAP.min(nap + nap / 2);
        }
    }
}

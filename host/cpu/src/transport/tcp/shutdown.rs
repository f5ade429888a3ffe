//! Shutdown notices: the reports that a rank sends as it fails or leaves. They go out even if it
//! has run out of descriptors.

use std::io;
use std::time::{Duration, Instant};

use oxccl_plan::Error;
use oxccl_shared::Rank;
use rustix::event::{EventfdFlags, eventfd};
use uuid::Uuid;

use super::event_loop::EventLoop;
use super::protocol::ControlMessage;
use crate::health::{Presence, Recipients};
use crate::os::Descriptor;

/// How long a rank that fails or leaves waits for its last reports to go out.
pub(super) const NOTICE_PATIENCE: Duration = Duration::from_millis(300);

/// A descriptor that is held only so that it can be closed when another is needed.
pub(super) fn spare() -> io::Result<Descriptor> {
    Descriptor::new(|| eventfd(0, EventfdFlags::CLOEXEC))
}

impl EventLoop {
    /// Sends the report of communicator `id`, and returns the ranks that it is for. It blocks only
    /// if no connection can be kept open, and then until [`NOTICE_PATIENCE`] after `began`.
    pub fn announce(&mut self, id: Uuid, audience: Recipients, began: Instant) -> Vec<Rank> {
        let remote = self
            .communicators
            .table(id)
            .map_or(Vec::new(), |table| table.remote_job_ranks().rev().collect());
        let listeners = remote.into_iter().enumerate().filter(|&(distance, peer)| {
            distance < audience as usize || self.control(peer).is_some()
        });
        let listeners: Vec<Rank> = listeners.map(|(_, peer)| peer).collect();
        let report = self.status(id, None);
        for &peer in &listeners {
            self.send(peer, &report);
            if self.control(peer).is_none() && !self.communicators.is_gone(peer) {
                self.spare = None;
                let _ =
                    self.call_once(peer, &report, NOTICE_PATIENCE.saturating_sub(began.elapsed()));
                self.spare = spare().ok();
            }
        }
        listeners
    }

    /// Sends `message` on a connection of its own.
    fn call_once(
        &self,
        peer: Rank,
        message: &ControlMessage,
        patience: Duration,
    ) -> io::Result<()> {
        let mut connection = self.connect(peer, None)?;
        connection.send(message);
        connection.send(&ControlMessage::Goodbye);
        connection.drain(patience);
        Ok(())
    }

    /// Fails every communicator, because the listener cannot go on.
    pub fn give_up(&mut self, error: &io::Error) {
        let began = Instant::now();
        for id in self.communicators.open_ids() {
            if let Some(table) = self.communicators.table(id) {
                table.report_failure(&Error::system(table.rank, "accept a connection", error));
                table.withdraw(Presence::Failed);
            }
            self.announce(id, Recipients::All, began);
        }
    }
}

//! A rank's last words. They go out even if it has run out of descriptors.

use std::io;
use std::time::{Duration, Instant};

use oxccl_plan::Error;
use oxccl_shared::Rank;
use rustix::event::{EventfdFlags, eventfd};
use uuid::Uuid;

use super::event_loop::EventLoop;
use super::protocol::ControlMessage;
use crate::os::Descriptor;

/// How long a rank that fails or leaves waits for its last bulletins to go out.
pub(super) const FAREWELL: Duration = Duration::from_millis(300);

/// Who is sent a bulletin, beside the ranks to which a connection is open. Others get it if they
/// ask in time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Audience {
    /// The ranks of other hosts that watch this one.
    Neighbours = 8,
    /// As many as all ranks can dial at once, and still have descriptors to recover with.
    Wide = 64,
    All = oxccl_shared::limits::MAX_RANKS as isize,
}

/// A descriptor that only keeps a place.
pub(super) fn spare() -> io::Result<Descriptor> {
    Descriptor::new(|| eventfd(0, EventfdFlags::CLOEXEC))
}

impl EventLoop {
    /// Sends the bulletin of communicator `id`, and returns the ranks that it is for. It blocks
    /// only if no connection can be kept, and then for the [`FAREWELL`] that `began`.
    pub fn announce(&mut self, id: Uuid, audience: Audience, began: Instant) -> Vec<Rank> {
        let remote =
            self.communicators.view(id).map_or(Vec::new(), |view| view.remote().rev().collect());
        let listeners = remote.into_iter().enumerate().filter(|&(distance, peer)| {
            distance < audience as usize || self.control(peer).is_some()
        });
        let listeners: Vec<Rank> = listeners.map(|(_, peer)| peer).collect();
        let bulletin = self.bulletin(id);
        for &peer in &listeners {
            self.send(peer, &bulletin);
            if self.control(peer).is_none() && !self.communicators.is_gone(peer) {
                self.spare = None;
                let _ = self.call_once(peer, &bulletin, FAREWELL.saturating_sub(began.elapsed()));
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
        connection.await_with(patience, |one| Ok((one.backlog() == 0).then_some(())))
    }

    /// Fails every communicator, because the listener cannot go on.
    pub fn give_up(&mut self, error: &io::Error) {
        let began = Instant::now();
        for id in self.communicators.open_ids() {
            if let Some(view) = self.communicators.view(id) {
                view.fail(&Error::system(view.rank, "accept a connection", error));
            }
            self.announce(id, Audience::All, began);
        }
    }
}

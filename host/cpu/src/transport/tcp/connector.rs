//! One communicator's use of its rank's connection manager.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use rustix::event::epoll::EventFlags;
use uuid::Uuid;

use super::ConnectionManager;
use super::communicators::DataSocket;
use super::event_loop::{DATA, EventLoop, Timer};
use super::protocol::ControlMessage;
use super::shutdown::NOTICE_PATIENCE;
use crate::health::{ControlPlane, Flow, Recipients, StatusTable};
use crate::os::Descriptor;

/// How long a rank that has closed a data connection gets to say why.
const EXPLANATION: Duration = Duration::from_millis(300);

/// Opens one rank's data connections to other hosts, and is its control plane. It numbers ranks as
/// the communicator does, and the event loop numbers them as the job does.
#[derive(Debug)]
pub(crate) struct TcpConnector {
    pub(in crate::transport) manager: Arc<ConnectionManager>,
    id: Uuid,
    pub(in crate::transport) table: Arc<StatusTable>,
}

impl TcpConnector {
    /// Opens the communicator `id`, whose mirrors in `table` the manager then keeps up to date.
    pub fn open(manager: Arc<ConnectionManager>, id: Uuid, table: Arc<StatusTable>) -> Arc<Self> {
        manager.visit(|event_loop| {
            event_loop.communicators.open(id, &table);
            event_loop.watch(table.remote_job_ranks());
        });
        Arc::new(Self { manager, id, table })
    }

    /// Runs `action` with the job's rank for `peer`.
    fn visit<T>(&self, peer: Rank, action: impl FnOnce(&mut EventLoop, Rank) -> T) -> T {
        self.manager.visit(|event_loop| action(event_loop, self.table.job_rank(peer)))
    }

    /// The socket of `flow` to `peer`, once it is open. It is given out only once. The end that has
    /// data to send `dials`, and the rank's doorbell rings when there is news.
    pub(super) fn socket(
        &self,
        peer: Rank,
        flow: Flow,
        dials: bool,
    ) -> io::Result<Option<Descriptor>> {
        let state = self.visit(peer, |event_loop, peer| {
            let sockets = event_loop.communicators.sockets(self.id)?;
            if let Some(DataSocket::Done(_)) = sockets.get(&(peer, flow)) {
                return sockets.insert((peer, flow), DataSocket::Taken);
            } else if dials && !sockets.contains_key(&(peer, flow)) {
                sockets.insert((peer, flow), DataSocket::Dialing);
                event_loop.dial(peer, Some((self.id, flow)), 1);
            }
            None
        });
        let Some(DataSocket::Done(outcome)) = state else { return Ok(None) };
        let opened = |_: &_| _ = self.table.mirror(peer).map(|one| one.note_flow(flow, false));
        outcome.inspect(opened).map(Some)
    }

    /// Has the rank's doorbell rung once, when `socket` is ready for one of `events`.
    pub(in crate::transport) fn ring_when_ready(&self, socket: &Descriptor, events: EventFlags) {
        // If this fails, the rank's sleep ends by its time limit.
        let _ = self.manager.poller().modify(socket, DATA, events | EventFlags::ONESHOT);
    }

    /// Notes that `peer` has closed a data connection. It may have given up because of another
    /// rank, so it is asked why before it is taken for dead.
    pub(super) fn note_hang_up(&self, peer: Rank, flow: Flow) {
        self.table.mirror(peer).inspect(|mirror| mirror.note_flow(flow, true));
        self.visit(peer, |event_loop, peer| {
            event_loop.send(peer, &ControlMessage::Ask(self.id));
            event_loop.set_timer(EXPLANATION, Timer::HungUp(peer, self.id));
        });
    }
}

impl ControlPlane for TcpConnector {
    /// A rank that asks is blocked, so it also starts to watch more of its neighbours.
    fn request_report(&self, peer: Rank) {
        self.visit(peer, |event_loop, peer| {
            event_loop.send(peer, &ControlMessage::Ask(self.id));
            let neighbours = self.table.remote_job_ranks().take(Recipients::Neighbours as usize);
            neighbours.for_each(|neighbour| event_loop.reach(neighbour));
        });
    }

    fn send_report(&self, audience: Recipients, began: Instant) {
        let told = self.manager.visit(|event_loop| event_loop.announce(self.id, audience, began));
        self.manager.await_sent(&told, NOTICE_PATIENCE.saturating_sub(began.elapsed()));
    }

    fn host_timeout(&self) -> Duration {
        self.manager.job().settings.host_timeout
    }

    fn address(&self, peer: Rank) -> SocketAddr {
        self.manager.job().addresses[self.table.job_rank(peer) as usize]
    }
}

impl Drop for TcpConnector {
    fn drop(&mut self) {
        if !self.manager.is_inherited() {
            self.manager.visit(|event_loop| event_loop.communicators.close(self.id));
        }
    }
}

//! A rank's transports to all its peers, for one kind of traffic.

use oxccl_plan::Traffic;
use oxccl_shared::{Capabilities, Rank};

use crate::bootstrap::Membership;
use crate::transport::shm::{Plane, ShmTransport};
use crate::transport::{NetworkTransport, Stop, Transport};

#[derive(Debug)]
struct Remote {
    transport: Box<dyn NetworkTransport>,
    /// Whether the peer is in [`Transports::active`].
    is_active: bool,
}

#[derive(Debug)]
pub(super) struct Transports {
    pub plane: Plane,
    /// By rank. Those for the ranks of other hosts are never used.
    pub shm: Box<[ShmTransport]>,
    /// By rank, for the ranks of other hosts.
    remote: Box<[Option<Remote>]>,
    /// The remote peers that have been used since the last flush, or that still have frames to
    /// send.
    active: Vec<Rank>,
    /// The kernel's `ResourceContext` with its tail, as words so that it is aligned.
    pub resources: Box<[u64]>,
}

impl Transports {
    pub fn new(membership: &Membership, traffic: Traffic, shm: Box<[ShmTransport]>) -> Self {
        let size = membership.size();
        let connect =
            |peer| Some(Remote { transport: membership.connect(peer, traffic)?, is_active: false });
        let remote: Box<_> = (0..size).map(connect).collect();
        let active = Vec::with_capacity(remote.iter().flatten().count());
        let channel = |peer: &Option<Remote>| {
            let capabilities = peer
                .as_ref()
                .map_or(Capabilities::SHARED_MEMORY, |peer| peer.transport.capabilities());
            oxccl_shared::Channel::new(0, 0, capabilities)
        };
        // On one host all channels are alike, and need no list.
        let listed = remote.iter().filter(|_| membership.roster().has_several_hosts()).map(channel);
        let resources = traffic.resources(size).with_tail(&[0], &Vec::from_iter(listed));
        Self { plane: Plane::new(size, traffic), shm, remote, active, resources }
    }

    pub fn is_remote(&self, peer: Rank) -> bool {
        self.remote[peer as usize].is_some()
    }

    /// The transport to `peer`, wherever that is.
    pub fn any(&mut self, peer: Rank) -> &mut (dyn Transport + 'static) {
        if self.is_remote(peer) { self.network(peer) } else { &mut self.shm[peer as usize] }
    }

    /// The transport to `peer`, which is on another host.
    pub fn network(&mut self, peer: Rank) -> &mut (dyn NetworkTransport + 'static) {
        let remote = self.remote[peer as usize].as_mut().expect("the peer is on another host");
        if !std::mem::replace(&mut remote.is_active, true) {
            self.active.push(peer);
        }
        &mut *remote.transport
    }

    /// Goes on sending every frame, since a peer that this rank waits for may be waiting for one.
    /// Says whether any bytes have come or gone since the last flush.
    pub fn flush(&mut self) -> Result<bool, Stop> {
        let mut has_moved = false;
        for index in (0..self.active.len()).rev() {
            let Some(remote) = &mut self.remote[self.active[index] as usize] else { continue };
            match remote.transport.flush() {
                Ok(()) => (remote.is_active, _) = (false, self.active.swap_remove(index)),
                Err(Stop::Blocked(_)) => {}
                Err(stop) => return Err(stop),
            }
            has_moved |= remote.transport.has_moved();
        }
        Ok(has_moved)
    }

    /// Calls [`NetworkTransport::try_close`] on every one, and says whether all have closed.
    pub fn try_close(&mut self) -> bool {
        let remote = self.remote.iter_mut().flatten();
        remote.map(|remote| remote.transport.try_close()).filter(|is_closed| !is_closed).count()
            == 0
    }
}

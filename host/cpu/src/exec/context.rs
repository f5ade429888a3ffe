//! What all of a rank's calls share.

use std::time::{Duration, Instant};

use oxccl_plan::{BorrowedCall, CheckedCall, Menu, Placement, Planner, Tactic, Traffic};
use oxccl_shared::{Modes, Rank};

use super::interpreter::Interpreter;
use super::proximity::Proximity;
use super::transports::Transports;
use super::tuner::Tuner;
use crate::bootstrap::Membership;
use crate::os::locate;
use crate::transport::shm::{Overflow, ShmTransport, open_transports};
use crate::transport::{Envelope, SendBuffer, Stop, Transport, spin};

/// No event announces that a peer's host has a frame, so a rank that closes looks ever less often.
const FIRST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// One rank's planner and transports.
#[derive(Debug)]
pub(crate) struct ExecContext {
    /// By [`Traffic`].
    pub(super) interpreters: [Interpreter; 2],
    pub overflow: Overflow,
    pub(super) planner: Box<dyn Planner>,
    pub(super) tuner: Tuner,
    pub(super) proximity: Proximity,
    pub membership: Membership,
}

/// The next message from a peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NextMessage {
    pub envelope: Envelope,
    /// Whether all of it lies in an overflow list. If not, a [`PlanRunner`] receives it.
    pub has_overflowed: bool,
}

impl ExecContext {
    pub fn new(membership: Membership, planner: Box<dyn Planner>) -> Self {
        let ([collectives, messages], overflow) =
            open_transports(&membership.segment, membership.rank);
        let interpreters = [(Traffic::Collectives, collectives), (Traffic::Messages, messages)]
            .map(|(traffic, shm)| Transports::new(&membership, traffic, shm))
            .map(|transports| Interpreter::new(membership.rank, transports));
        let proximity = Proximity::new(&membership);
        let tuner = Tuner::new(&*planner, &membership);
        Self { interpreters, overflow, planner, tuner, proximity, membership }
    }

    pub fn set_planner(&mut self, planner: Box<dyn Planner>) {
        self.tuner.follow(&*planner, &self.membership);
        self.planner = planner;
    }

    pub fn tactics(&self, call: &CheckedCall) -> Option<(Menu, Tactic)> {
        let found = locate(call.input).or_else(|| locate(call.output));
        let modes = if found.is_some() { Modes::INPUT_MAPPED } else { Modes::empty() };
        let placement = Placement { modes, is_near: self.proximity.is_near };
        self.tuner.tactics(&*self.planner, call, placement)
    }

    pub fn pin(&mut self, call: &CheckedCall, tactic: Option<Tactic>) {
        self.tuner.pin(call, tactic);
    }

    /// Sends `call`, the message numbered `serial`, through an overflow list if it is short and
    /// would otherwise wait for its peer. Says whether it did.
    #[inline(always)]
    pub fn try_overflow(&mut self, call: &BorrowedCall<'_>, serial: u32) -> bool {
        let transports = &mut self.interpreters[Traffic::Messages as usize].transports;
        let data = SendBuffer::input_of(call);
        !transports.is_remote(call.root) && {
            let transport = &mut transports.shm[call.root as usize];
            self.overflow.try_send(transport, serial, || Envelope::of(call), data)
        }
    }

    /// The next message from `peer`, which is number `serial`.
    #[inline(always)]
    pub fn peek(&mut self, peer: Rank, serial: u32, spins: u32) -> Result<NextMessage, Stop> {
        let transports = &mut self.interpreters[Traffic::Messages as usize].transports;
        let next = |has_overflowed| move |envelope| NextMessage { envelope, has_overflowed };
        if transports.is_remote(peer) {
            return transports.network(peer).peek().map(next(false));
        }
        let transport = &mut transports.shm[peer as usize];
        spin(spins, peer, || {
            // The channel is read first, so that a later message there cannot hide one in the list.
            let in_channel = transport.peek().ok().map(next(false));
            self.overflow.peek(peer, serial).map(next(true)).or(in_channel)
        })
    }

    /// Lets go of the peers' library memory, once no call will read it.
    pub fn unmap_peers(&mut self) {
        let all = self.interpreters.iter_mut().flat_map(|one| &mut one.transports.shm);
        all.for_each(ShmTransport::unmap);
    }

    /// Waits up to `patience` until other hosts have what this rank has sent them. The system would
    /// go on sending after an exit, but a container's network ends with its process.
    pub fn linger(&mut self, patience: Duration) {
        let (start, mut nap) = (Instant::now(), FIRST_NAP);
        while self.interpreters.each_mut().map(|one| one.transports.try_close()) != [true; 2]
            && start.elapsed() < patience
        {
            std::thread::sleep(nap);
            nap = LONGEST_NAP.min(nap + nap / 2);
        }
    }
}

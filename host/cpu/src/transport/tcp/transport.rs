//! The data connections of one plane. The engine reads and writes them itself, and never blocks, so
//! two ranks that both send cannot deadlock.
//!
//! A frame is a [`FrameHeader`] and its data, and goes out in one write, straight from the caller's
//! buffers. The receiver's own plan says how much it reads and where to, so a length that a peer
//! declares is only ever compared.

#![allow(unsafe_code)]

use std::sync::Arc;

use oxccl_plan::{Error, ErrorKind, Signature, Traffic};
use oxccl_shared::Rank;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::connector::TcpConnector;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::protocol::Flow;
use crate::os::Descriptor;
use crate::os::connection::is_shortage;
use crate::transport::Stop;
use crate::transport::shm::Envelope;

/// Little-endian, as are the elements that follow it.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(super) struct FrameHeader {
    pub(super) label: u64,
    pub(super) signature: u64,
    pub(super) count: u64,
    pub(super) bytes: u64,
}

/// One connection.
#[derive(Debug)]
pub(super) struct Wire {
    pub(super) peer: Rank,
    line: Flow,
    pub(super) socket: Option<Descriptor>,
    inbox: Inbox,
    pub(super) outbox: Outbox,
    /// Bytes of the frame last taken that have not been read.
    unread: u64,
    /// Whether reads, and writes, have failed for good.
    has_ended: [bool; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    In,
    Out,
}

#[derive(Debug)]
pub(crate) struct Wires {
    pub(super) group: Arc<TcpConnector>,
    rank: Rank,
    traffic: Traffic,
    /// Two a peer, made on first use. Collectives use only the first.
    pub(super) wires: Box<[Option<Box<Wire>>]>,
    /// The peers for which some frame of a collective has not left.
    backed_up: Vec<Rank>,
    has_moved: bool,
}

impl Wires {
    pub fn new(group: Arc<TcpConnector>, rank: Rank, size: u32, traffic: Traffic) -> Self {
        let wires = (0..2 * size).map(|_| None).collect();
        let backed_up = Vec::with_capacity(size as usize);
        Self { group, rank, traffic, wires, backed_up, has_moved: false }
    }

    /// Whether `peer` is on another host.
    pub fn reaches(&self, peer: Rank) -> bool {
        self.group.is_remote(peer)
    }

    /// Whether nothing more will come from `peer`.
    #[cfg(test)]
    pub fn has_ended(&mut self, peer: Rank) -> bool {
        self.wire(peer, Way::In).has_ended[Way::In as usize]
    }

    /// Whether any bytes have come or gone since this was last asked.
    pub fn has_moved(&mut self) -> bool {
        std::mem::take(&mut self.has_moved)
    }

    fn wire(&mut self, peer: Rank, way: Way) -> &mut Wire {
        Self::find(&mut self.wires, self.traffic, peer, way)
    }

    fn find(wires: &mut [Option<Box<Wire>>], traffic: Traffic, peer: Rank, way: Way) -> &mut Wire {
        let line = match (traffic, way) {
            (Traffic::Collectives, _) => Flow::Collectives,
            (Traffic::Messages, Way::In) => Flow::Inbound,
            (Traffic::Messages, Way::Out) => Flow::Outbound,
        };
        wires[2 * peer as usize + usize::from(line == Flow::Outbound)].get_or_insert_with(|| {
            let (inbox, outbox) = Default::default();
            Box::new(Wire {
                peer,
                line,
                socket: None,
                inbox,
                outbox,
                unread: 0,
                has_ended: [false; 2],
            })
        })
    }

    /// Makes system calls by `step` for as long as they move bytes, until the wire `is_done`.
    fn work(
        &mut self,
        peer: Rank,
        way: Way,
        is_done: impl Fn(&Wire) -> bool,
        mut step: impl FnMut(&Descriptor, &mut Inbox, &mut Outbox) -> Result<usize, Errno>,
    ) -> Result<&mut Wire, Stop> {
        let wire = Self::find(&mut self.wires, self.traffic, peer, way);
        while !is_done(wire) {
            if wire.socket.is_none() {
                wire.connect(&self.group, self.rank)?;
            }
            let Some(socket) = wire.socket.as_ref().filter(|_| !wire.has_ended[way as usize])
            else {
                return Err(Stop::blocked(peer));
            };
            match step(socket, &mut wire.inbox, &mut wire.outbox) {
                Ok(1..) => self.has_moved = true,
                Err(Errno::AGAIN | Errno::INTR) => {
                    wire.inbox.is_awaited |= way == Way::In;
                    if self.group.is_sleepy() {
                        let mut events = EventFlags::empty();
                        events.set(EventFlags::IN, wire.inbox.is_awaited);
                        events.set(
                            EventFlags::OUT,
                            wire.outbox.prepare_to_sleep(socket, way == Way::Out),
                        );
                        self.group.watch(socket, events);
                    }
                    return Err(Stop::blocked(peer));
                }
                // It may have given up because of another, so it is asked why.
                Ok(0) | Err(_) => {
                    wire.has_ended[way as usize] = true;
                    self.group.hung_up(peer, wire.line);
                }
            }
        }
        Ok(wire)
    }

    /// Adds `data` to the next frame for `peer`.
    ///
    /// # Safety
    ///
    /// It stays readable until that frame has left, or nothing more is asked of these wires.
    pub unsafe fn gather(&mut self, peer: Rank, data: *const [u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.wire(peer, Way::Out).outbox.gather(data) };
    }

    /// Sends what has been gathered, as far as the socket takes it. The frame becomes that of
    /// `bank`.
    pub fn send(&mut self, peer: Rank, envelope: Envelope, bank: u8) -> Result<(), Stop> {
        self.wire(peer, Way::Out).outbox.seal(envelope, bank);
        match self.write(peer) {
            Err(Stop::Blocked(_)) => {
                if matches!(self.traffic, Traffic::Collectives) && !self.backed_up.contains(&peer) {
                    self.backed_up.push(peer);
                }
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn write(&mut self, peer: Rank) -> Result<(), Stop> {
        let is_done = |wire: &Wire| wire.outbox.is_empty();
        self.work(peer, Way::Out, is_done, |socket, _, outbox| outbox.write(socket)).map(drop)
    }

    /// Goes on writing until the frame of `bank` has left.
    pub fn await_sent(&mut self, peer: Rank, bank: u8) -> Result<(), Stop> {
        let is_done = |wire: &Wire| wire.outbox.has_sent(bank);
        self.work(peer, Way::Out, is_done, |socket, _, outbox| outbox.push(socket, bank)).map(drop)
    }

    /// Goes on with every frame that has not left, since the peer awaited may be waiting for one.
    pub fn flush(&mut self) -> Result<(), Stop> {
        for index in (0..self.backed_up.len()).rev() {
            match self.write(self.backed_up[index]) {
                Ok(_) => _ = self.backed_up.swap_remove(index),
                Err(Stop::Blocked(_)) => {}
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    fn header(&mut self, peer: Rank) -> Result<(FrameHeader, &mut Wire), Stop> {
        let (rank, bytes) = (self.rank, size_of::<FrameHeader>());
        let wire = self.buffer(peer, bytes)?;
        match FrameHeader::read_from_prefix(wire.inbox.bytes()) {
            Ok((header, _)) if wire.unread == 0 && header.label <= u32::MAX.into() => {
                Ok((header, wire))
            }
            _ => Err(out_of_step(rank, peer)),
        }
    }

    /// Reads until `bytes` from `peer` lie in its inbox.
    fn buffer(&mut self, peer: Rank, bytes: usize) -> Result<&mut Wire, Stop> {
        let is_done = |wire: &Wire| wire.inbox.bytes().len() >= bytes;
        self.work(peer, Way::In, is_done, |socket, inbox, _| inbox.read(socket, bytes))
    }

    /// The envelope of the next frame from `peer`.
    pub fn peek(&mut self, peer: Rank) -> Result<Envelope, Stop> {
        self.header(peer).map(|(header, _)| header.envelope())
    }

    /// Begins the next frame from `peer`.
    pub fn take(&mut self, peer: Rank, expected: Envelope) -> Result<(), Stop> {
        let (header, wire) = self.header(peer)?;
        if header.envelope() != expected {
            return Err(Stop::unexpected(peer, expected, header.envelope()));
        }
        wire.inbox.consume(size_of::<FrameHeader>());
        wire.unread = header.bytes;
        Ok(())
    }

    fn check_unread(&mut self, peer: Rank, bytes: usize) -> Result<(), Stop> {
        let is_there = self.wire(peer, Way::In).unread >= bytes as u64;
        if is_there { Ok(()) } else { Err(out_of_step(self.rank, peer)) }
    }

    /// Reads until the frame's next `bytes` have come.
    pub fn fill(&mut self, peer: Rank, bytes: usize) -> Result<(), Stop> {
        self.check_unread(peer, bytes)?;
        self.buffer(peer, bytes).map(drop)
    }

    /// Where the `bytes` are that [`fill`](Self::fill) has read, until the next read from `peer`.
    pub fn consume(&mut self, peer: Rank, bytes: usize) -> *const u8 {
        let wire = self.wire(peer, Way::In);
        wire.unread -= bytes as u64;
        wire.inbox.consume(bytes).as_ptr()
    }

    /// Reads the frame's next bytes straight into `target`. After a stop, the same call goes on.
    ///
    /// # Safety
    ///
    /// `target` is valid for writes.
    pub unsafe fn read_into(&mut self, peer: Rank, target: *mut [u8]) -> Result<(), Stop> {
        self.check_unread(peer, target.len())?;
        let is_done = |wire: &Wire| wire.inbox.delivered() == target.len();
        // SAFETY: the caller's promise.
        let step =
            |socket: &_, inbox: &mut Inbox, _: &mut _| unsafe { inbox.deliver(socket, target) };
        let wire = self.work(peer, Way::In, is_done, step)?;
        wire.unread -= wire.inbox.end_delivery() as u64;
        Ok(())
    }
}

impl Wire {
    #[cold]
    fn connect(&mut self, group: &TcpConnector, rank: Rank) -> Result<(), Stop> {
        let unreachable = |error| {
            let fault = Error::system(rank, &format!("connect to rank {}", self.peer), &error);
            match is_shortage(&error) {
                true => fault,
                false => Error::new(ErrorKind::PeerLost, self.peer, fault.to_string()),
            }
        };
        let socket = group.socket(self.peer, self.line, !self.outbox.is_empty());
        self.socket = socket.map_err(|error| Stop::Failed(unreachable(error)))?;
        Ok(())
    }
}

impl FrameHeader {
    fn envelope(self) -> Envelope {
        Envelope {
            label: self.label as u32,
            signature: Signature(self.signature),
            count: self.count,
        }
    }
}

#[cold]
fn out_of_step(rank: Rank, peer: Rank) -> Stop {
    let message = format!(
        "ranks are out of step: rank {peer} sent rank {rank} a frame that does not fit the call"
    );
    Stop::Failed(Error::new(ErrorKind::Mismatch, peer, message))
}

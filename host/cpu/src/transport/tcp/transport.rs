//! The transport to one peer on another host. The thread that runs a call reads and writes the
//! sockets itself, and never blocks, so two ranks that both send cannot deadlock.
//!
//! A frame is a [`FrameHeader`] and its payload, and goes out in one write, straight from the
//! caller's buffers. The receiver's own plan says how much it reads and where to, so a length that
//! a peer declares is only ever compared.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oxccl_plan::{Error, ErrorKind, Traffic};
use oxccl_shared::{Capabilities, Rank};
use rustix::event::epoll::EventFlags;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use zerocopy::FromBytes;

use super::TcpConnector;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::protocol::FrameHeader;
use crate::health::{ControlPlane, Flow};
use crate::os::Descriptor;
use crate::os::connection::{self, is_shortage};
use crate::transport::{
    Arrival, Connector, Departure, Envelope, NO_BANK, NetworkTransport, SendBuffer, Stop, Transport,
};

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    In,
    Out,
}

#[derive(Debug)]
pub(super) struct TcpTransport {
    peer: Rank,
    traffic: Traffic,
    /// Opened on first use. The second is for outbound messages, and the first for all else.
    sockets: [Option<Descriptor>; 2],
    inbox: Inbox,
    outbox: Outbox,

    /// By [`Direction`]: whether the socket has failed for good.
    has_ended: [bool; 2],
    has_moved: bool,
    /// When the sockets were shut for writing.
    shut: Option<Instant>,
    connector: Arc<TcpConnector>,
}

impl Connector for TcpConnector {
    fn connect(self: Arc<Self>, peer: Rank, traffic: Traffic) -> Box<dyn NetworkTransport> {
        let (sockets, inbox, outbox, has_ended, has_moved, shut) = Default::default();
        let connector = self;
        Box::new(TcpTransport {
            peer,
            traffic,
            sockets,
            inbox,
            outbox,
            has_ended,
            has_moved,
            shut,
            connector,
        })
    }
}

impl TcpTransport {
    /// Makes system calls by `step` for as long as they move bytes, until the work `is_done`.
    fn work(
        &mut self,
        direction: Direction,
        is_done: impl Fn(&Self) -> bool,
        mut step: impl FnMut(&Descriptor, &mut Inbox, &mut Outbox) -> Result<usize, Errno>,
    ) -> Result<(), Stop> {
        let flow = match (self.traffic, direction) {
            (Traffic::Collectives, _) => Flow::Collectives,
            (Traffic::Messages, Direction::In) => Flow::Inbound,
            (Traffic::Messages, Direction::Out) => Flow::Outbound,
        };
        let (index, sends) = (usize::from(flow == Flow::Outbound), flow != Flow::Inbound);
        while !is_done(self) {
            if self.sockets[index].is_none() {
                self.sockets[index] = self.open(flow, sends && !self.outbox.is_empty())?;
            }
            let socket =
                self.sockets[index].as_ref().filter(|_| !self.has_ended[direction as usize]);
            let socket = socket.ok_or(Stop::blocked(self.peer))?;
            match step(socket, &mut self.inbox, &mut self.outbox) {
                Ok(1..) => self.has_moved = true,
                Err(Errno::AGAIN | Errno::INTR) => {
                    self.inbox.is_awaited |= direction == Direction::In;
                    if self.connector.table.own().doorbell.is_armed() {
                        let is_awaited = direction == Direction::Out;
                        let writes = sends && self.outbox.prepare_to_sleep(socket, is_awaited);
                        let mut events = EventFlags::empty();
                        events.set(EventFlags::IN, flow != Flow::Outbound && self.inbox.is_awaited);
                        events.set(EventFlags::OUT, writes);
                        self.connector.ring_when_ready(socket, events);
                    }
                    return Err(Stop::blocked(self.peer));
                }
                Ok(0) | Err(_) => {
                    self.has_ended[direction as usize] = true;
                    self.connector.note_hang_up(self.peer, flow);
                }
            }
        }
        Ok(())
    }

    /// As [`TcpConnector::socket`].
    #[cold]
    fn open(&self, flow: Flow, dials: bool) -> Result<Option<Descriptor>, Error> {
        self.connector.socket(self.peer, flow, dials).map_err(|cause| {
            let (rank, attempt) =
                (self.connector.table.rank, format!("connect to rank {}", self.peer));
            if is_shortage(&cause) {
                return Error::system(rank, &attempt, cause);
            }
            let address = self.connector.address(self.peer);
            let message = format!("rank {rank} could not {attempt}: {address}: {cause}");
            Error::new(ErrorKind::PeerLost, self.peer, message)
        })
    }

    /// Writes until the socket has taken every frame.
    fn write(&mut self) -> Result<(), Stop> {
        let is_done = |this: &Self| this.outbox.is_empty();
        self.work(Direction::Out, is_done, |socket, _, outbox| outbox.write(socket))
    }

    /// Reads until the inbox holds `bytes`.
    fn fill(&mut self, bytes: usize) -> Result<(), Stop> {
        let is_done = |this: &Self| this.inbox.bytes().len() >= bytes;
        self.work(Direction::In, is_done, |socket, inbox, _| inbox.read(socket, bytes))
    }

    /// The next frame's envelope and the length of its payload.
    fn header(&mut self) -> Result<(Envelope, u64), Stop> {
        self.fill(size_of::<FrameHeader>())?;
        let header = FrameHeader::read_from_prefix(self.inbox.bytes()).ok();
        let parts = header.and_then(|(header, _)| Some((header.envelope()?, header.bytes)));
        parts.filter(|_| self.inbox.unread == 0).ok_or_else(|| self.out_of_step())
    }

    fn check_unread(&self, bytes: usize) -> Result<(), Stop> {
        if self.inbox.unread >= bytes as u64 { Ok(()) } else { Err(self.out_of_step()) }
    }

    #[cold]
    fn out_of_step(&self) -> Stop {
        let (rank, peer) = (self.connector.table.rank, self.peer);
        let message = format!(
            "ranks are out of step: rank {peer} sent rank {rank} a frame that does not fit the call"
        );
        Error::new(ErrorKind::Mismatch, peer, message).into()
    }
}

impl Transport for TcpTransport {
    /// The frame is queued whatever the socket takes of it, so this is never blocked.
    fn post(&mut self, header: Departure, bank: Option<u8>, _: u32) -> Result<(), Stop> {
        self.outbox.seal(header.envelope, bank.unwrap_or(NO_BANK));
        self.write().or_else(|stop| if let Stop::Blocked(_) = stop { Ok(()) } else { Err(stop) })
    }

    fn peek(&mut self) -> Result<Envelope, Stop> {
        self.header().map(|(envelope, _)| envelope)
    }

    fn take(&mut self, expected: Envelope, _: u32) -> Result<Arrival, Stop> {
        let (envelope, bytes) = self.header()?;
        if envelope != expected {
            return Err(Stop::unexpected(self.peer, expected, envelope));
        }
        self.inbox.consume(size_of::<FrameHeader>());
        self.inbox.unread = bytes;
        Ok(Arrival::default())
    }

    /// The sender needs no answer, since it waits only for its frame to leave.
    fn release(&mut self) {}

    fn reclaim(&mut self, bank: u8, _: u32) -> Result<(), Stop> {
        let is_done = |this: &Self| this.outbox.has_sent(bank);
        self.work(Direction::Out, is_done, |socket, _, outbox| outbox.push(socket, bank))
    }
}

impl NetworkTransport for TcpTransport {
    fn capabilities(&self) -> Capabilities {
        Capabilities::TCP
    }

    fn gather(&mut self, data: SendBuffer) {
        self.outbox.gather(data);
    }

    fn read(&mut self, bytes: usize) -> Result<&[u8], Stop> {
        self.check_unread(bytes)?;
        self.fill(bytes)?;
        self.inbox.unread -= bytes as u64;
        Ok(self.inbox.consume(bytes))
    }

    fn read_into(&mut self, target: &mut [u8]) -> Result<(), Stop> {
        let bytes = target.len();
        self.check_unread(bytes)?;
        let is_done = |this: &Self| this.inbox.delivered == bytes;
        self.work(Direction::In, is_done, |socket, inbox, _| inbox.deliver(socket, target))?;
        (self.inbox.delivered, self.inbox.unread) = (0, self.inbox.unread - bytes as u64);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Stop> {
        match self.traffic {
            Traffic::Collectives => self.write(),
            // A send waits for nothing but its own frame, and no other call may fail for that.
            Traffic::Messages => Ok(()),
        }
    }

    fn has_moved(&mut self) -> bool {
        std::mem::take(&mut self.has_moved)
    }

    fn try_close(&mut self) -> bool {
        let shut = self.shut.get_or_insert_with(|| {
            self.sockets.iter().flatten().for_each(|socket| _ = shutdown(socket, Shutdown::Write));
            Instant::now()
        });
        let sending = &self.sockets[usize::from(matches!(self.traffic, Traffic::Messages))];
        let Some(socket) = sending else { return true };
        // With no events asked for, this reports only a connection that the peer has closed.
        let mut closed = [PollFd::new(socket, PollFlags::empty())];
        connection::wait(&mut closed, Duration::ZERO);
        !closed[0].revents().is_empty()
            || !self.connector.table.may_answer(self.peer)
            || self.outbox.is_delivered(socket)
            || shut.elapsed() >= self.connector.host_timeout()
    }
}

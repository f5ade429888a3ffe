//! Frames that a socket has not yet taken. Their data stays where it is.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use zerocopy::IntoBytes;

use super::protocol::FrameHeader;
use super::socket;
use crate::transport::{Envelope, SendBuffer};

/// The most parts in one write.
const PARTS: usize = 64;

/// Up to this many bytes are quicker to join than to write in parts.
const JOINED_BYTES: usize = 2 << 10;

/// A frame has left once the socket has no more than this of it to send, and the receiver has room
/// for that. The system sends it even after an exit, but does not wait long for room. To wait for
/// the last byte would hold small frames to the pace of the interface.
const UNSENT_BYTES: u64 = 16 << 10;

#[derive(Debug)]
enum Fragment {
    FrameHeader(FrameHeader),
    Data(SendBuffer),
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// The data of the next frame.
    gathered: Vec<SendBuffer>,
    parts: VecDeque<Fragment>,
    /// How much of the first part has been written.
    skip: usize,
    /// Bytes queued, written, and known to have been sent, ever.
    queued: u64,
    written: u64,
    sent: u64,
    /// Up to where the receiver is known to have room.
    window_end: u64,
    /// The socket counts as ready only when it has less than this to send. 0 is no limit.
    throttle: u64,
    /// Where the last frame of each bank ends. The third is that of
    /// [`NO_BANK`](crate::transport::NO_BANK).
    ends: [u64; 3],
    joined: Vec<u8>,
}

impl Outbox {
    /// Adds `data` to the next frame.
    pub fn gather(&mut self, data: SendBuffer) {
        self.gathered.push(data);
    }

    /// Queues what has been gathered as one frame.
    pub fn seal(&mut self, envelope: Envelope, bank: u8) {
        let bytes = self.gathered.iter().map(|data| data.bytes().len() as u64).sum();
        self.parts.push_back(Fragment::FrameHeader(FrameHeader::new(envelope, bytes)));
        self.parts.extend(self.gathered.drain(..).map(Fragment::Data));
        self.queued += size_of::<FrameHeader>() as u64 + bytes;
        self.ends[usize::from(bank)] = self.queued;
    }

    pub fn is_empty(&self) -> bool {
        self.written == self.queued
    }

    pub fn has_sent(&self, bank: u8) -> bool {
        self.left() >= self.ends[usize::from(bank)]
    }

    /// Bytes that have left, ever.
    fn left(&self) -> u64 {
        self.written.min(self.sent + UNSENT_BYTES).min(self.window_end.max(self.sent))
    }

    /// Makes one attempt towards the frame of `bank` having left, and returns the bytes gained.
    pub fn push(&mut self, socket: impl AsFd, bank: u8) -> Result<usize, Errno> {
        if self.written < self.ends[usize::from(bank)] {
            return self.write(socket);
        }
        let before = self.left();
        self.sent = self.sent.max(self.written.saturating_sub(socket::unsent(&socket)));
        if self.window_end < self.written {
            // In this order, an acknowledgement in between can only make the end seem nearer.
            let acknowledged = self.written.saturating_sub(socket::unacknowledged(&socket));
            self.window_end = self.window_end.max(acknowledged + socket::window(&socket));
        }
        match self.left() - before {
            // The counts above do not show a broken connection, and an empty write does.
            0 => send(socket, &[], SendFlags::NOSIGNAL).and(Err(Errno::AGAIN)),
            gained => Ok(gained as usize),
        }
    }

    /// Whether the peer's host has every frame that has left. The socket has been shut for writing.
    pub fn is_delivered(&self, socket: impl AsFd) -> bool {
        (self.written + 1).saturating_sub(socket::unacknowledged(socket)) >= self.left()
    }

    /// Sets when the socket counts as writable, and says whether the rank should be woken then: if
    /// there is more to write, or if it waits for a frame to leave (`is_awaited`).
    pub fn prepare_to_sleep(&mut self, socket: impl AsFd, is_awaited: bool) -> bool {
        let is_draining = is_awaited && self.is_empty();
        let unsent = if self.window_end < self.written { 1 } else { UNSENT_BYTES };
        self.throttle(socket, if is_draining { unsent } else { 0 });
        is_draining || !self.is_empty()
    }

    fn throttle(&mut self, socket: impl AsFd, bytes: u64) {
        if std::mem::replace(&mut self.throttle, bytes) != bytes {
            socket::limit_unsent(socket, bytes);
        }
    }

    /// Writes once.
    pub fn write(&mut self, socket: impl AsFd) -> Result<usize, Errno> {
        self.throttle(&socket, 0);
        let mut skip = self.skip;
        let parts = self.parts.iter().map(|part| &part.bytes()[std::mem::take(&mut skip)..]);
        let count = if self.queued - self.written <= JOINED_BYTES as u64 {
            self.joined.clear();
            parts.for_each(|part| self.joined.extend_from_slice(part));
            send(socket, &self.joined, SendFlags::NOSIGNAL)?
        } else {
            let mut slices = [IoSlice::new(&[]); PARTS];
            let used = slices
                .iter_mut()
                .zip(parts)
                .map(|(slice, part)| *slice = IoSlice::new(part))
                .count();
            sendmsg(
                socket,
                &slices[..used],
                &mut SendAncillaryBuffer::default(),
                SendFlags::NOSIGNAL,
            )?
        };
        (self.written, self.skip) = (self.written + count as u64, self.skip + count);
        while let Some(part) = self.parts.pop_front_if(|part| part.bytes().len() <= self.skip) {
            self.skip -= part.bytes().len();
        }
        Ok(count)
    }
}

impl Fragment {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::FrameHeader(header) => header.as_bytes(),
            Self::Data(data) => data.bytes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use super::*;

    fn eventually(looks: u32, mut is_so: impl FnMut() -> bool) -> bool {
        for _ in 0..looks {
            if is_so() {
                return true;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        false
    }

    #[test]
    fn a_frame_that_has_left_arrives_though_nobody_reads() {
        for len in [3000, 20_000] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            // Left to itself, the system makes room for many megabytes.
            rustix::net::sockopt::set_socket_recv_buffer_size(&listener, 64 << 10).unwrap();
            let sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (receiver, data) = (listener.accept().unwrap().0, &*vec![0u8; len].leak());
            sender.set_nodelay(true).and_then(|()| sender.set_nonblocking(true)).unwrap();
            let (mut outbox, mut left) = (Outbox::default(), 0);
            while outbox.queued == left && left < 1 << 20 {
                outbox.gather(data.into());
                outbox.seal(Envelope { label: 0, signature: Default::default(), count: 0 }, 0);
                if eventually(100, || {
                    while !outbox.has_sent(0) && outbox.push(&sender, 0).is_ok() {}
                    outbox.has_sent(0)
                }) {
                    left = outbox.queued;
                }
            }
            let arrived = || rustix::io::ioctl_fionread(&receiver).unwrap();
            let has_come = eventually(10_000, || arrived() >= left);
            assert!(left > 0 && has_come, "{} of {left} bytes", arrived());
        }
    }
}

//! Frames that a socket has not yet taken. Their data stays where it is.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use zerocopy::IntoBytes;

use super::Header;
use crate::shm::Envelope;

/// The most parts in one write.
const PARTS: usize = 64;

/// Up to this many bytes are quicker to join than to write in parts.
const JOINED_BYTES: usize = 2 << 10;

/// A frame has left once the socket has no more than this of it to send. The system gives up on
/// what a process leaves unsent at its exit if the receiver does not read it soon. But to wait for
/// the last byte would hold small frames to the pace of the interface.
const UNSENT_BYTES: u64 = 16 << 10;

#[derive(Debug)]
enum Part {
    Header(Header),
    Data(*const [u8]),
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// The data of the next frame.
    gathered: Vec<*const [u8]>,
    parts: VecDeque<Part>,
    /// How much of the first part has been written.
    skip: usize,
    /// Bytes queued, written, and known to have been sent, ever.
    queued: u64,
    written: u64,
    sent: u64,
    /// Whether the socket counts as ready only when it has little to send.
    is_throttled: bool,
    /// Where the last frame of each bank ends. The third is for frames of no bank.
    ends: [u64; 3],
    joined: Vec<u8>,
}

impl Outbox {
    /// # Safety
    ///
    /// As [`Wires::gather`](super::Wires::gather).
    pub unsafe fn gather(&mut self, data: *const [u8]) {
        self.gathered.push(data);
    }

    /// Queues what has been gathered as one frame.
    pub fn seal(&mut self, Envelope { label, signature, count }: Envelope, bank: u8) {
        let bytes = self.gathered.iter().map(|data| data.len() as u64).sum();
        self.parts.push_back(Part::Header(Header {
            label: label.into(),
            signature: signature.0,
            count,
            bytes,
        }));
        self.parts.extend(self.gathered.drain(..).map(Part::Data));
        self.queued += size_of::<Header>() as u64 + bytes;
        self.ends[usize::from(bank)] = self.queued;
    }

    pub fn is_empty(&self) -> bool {
        self.written == self.queued
    }

    pub fn has_sent(&self, bank: u8) -> bool {
        self.written.min(self.sent + UNSENT_BYTES) >= self.ends[usize::from(bank)]
    }

    /// Makes one attempt towards the frame of `bank` having left, and returns the bytes gained.
    pub fn push(&mut self, socket: impl AsFd, bank: u8) -> Result<usize, Errno> {
        if self.written < self.ends[usize::from(bank)] {
            return self.write(socket);
        }
        let mut unsent: libc::c_int = 0;
        // SAFETY: this request writes one integer.
        unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCOUTQNSD as _, &mut unsent) };
        let sent = self.sent.max(self.written.saturating_sub(unsent as u64));
        match sent - std::mem::replace(&mut self.sent, sent) {
            // That count does not show a connection that has broken.
            0 => send(socket, &[], SendFlags::NOSIGNAL).and(Err(Errno::AGAIN)),
            gained => Ok(gained as usize),
        }
    }

    /// Makes the socket ready when this could go on, and says whether it `is_awaited` or has more
    /// to write.
    pub fn prepare_to_sleep(&mut self, socket: impl AsFd, is_awaited: bool) -> bool {
        let is_draining = is_awaited && self.is_empty();
        self.throttle(socket, is_draining);
        is_draining || !self.is_empty()
    }

    fn throttle(&mut self, socket: impl AsFd, is_throttled: bool) {
        if std::mem::replace(&mut self.is_throttled, is_throttled) != is_throttled {
            // 0 is the system's default.
            let limit = if is_throttled { UNSENT_BYTES as libc::c_int } else { 0 };
            let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw const limit).cast());
            // SAFETY: the value is one integer.
            unsafe {
                libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, value, 4)
            };
        }
    }

    /// Writes once.
    pub fn write(&mut self, socket: impl AsFd) -> Result<usize, Errno> {
        self.throttle(&socket, false);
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

impl Part {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Header(header) => header.as_bytes(),
            // SAFETY: the promise made to `gather`.
            Self::Data(data) => unsafe { &**data },
        }
    }
}

//! Frames that a socket has not yet taken. Their data stays where it is.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use zerocopy::IntoBytes;

use super::Header;
use crate::shm::Envelope;

/// The most parts in one write.
const PARTS: usize = 64;

/// Up to this many bytes are quicker to join than to write in parts.
const JOINED_BYTES: usize = 2 << 10;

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
    /// Bytes queued, and written, ever.
    queued: u64,
    written: u64,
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
        self.written >= self.ends[usize::from(bank)]
    }

    /// Writes once.
    pub fn write(&mut self, socket: impl AsFd) -> Result<usize, Errno> {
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

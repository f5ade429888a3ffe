//! What has been read from a socket, and not yet used.

use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

/// How far past what is needed a read may go: a small frame comes in one with its header.
const READ_AHEAD: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// Bytes of the frame last taken that the transport has not yet given out.
    pub unread: u64,
    /// How much of the current target has been written.
    pub delivered: usize,
    /// Whether the rank has waited for the socket since it last read from it.
    pub is_awaited: bool,
}

impl Inbox {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, bytes: usize) -> &[u8] {
        self.start += bytes;
        &self.buffer[self.start - bytes..self.start]
    }

    /// Reads from the socket once. The inbox holds fewer than `bytes`, and makes room for that
    /// many.
    pub fn read(&mut self, socket: impl AsFd, bytes: usize) -> Result<usize, Errno> {
        let room = bytes + READ_AHEAD;
        if self.start == self.end || self.start + bytes > self.buffer.len() {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            // A connection keeps its buffer, which growth by doubling would make twice a chunk.
            let growth = room.saturating_sub(self.buffer.len());
            self.buffer.reserve_exact(growth);
            self.buffer.resize(self.buffer.len() + growth, 0);
        }
        let limit = self.buffer.len().min(self.start + room);
        let (count, _) = recv(socket, &mut self.buffer[self.end..limit], RecvFlags::empty())?;
        (self.end, self.is_awaited) = (self.end + count, false);
        Ok(count)
    }

    /// Writes some more of `target`: from the buffer, or once that is empty, from the socket.
    /// It is given the same target until that is full.
    pub fn deliver(&mut self, socket: impl AsFd, target: &mut [u8]) -> Result<usize, Errno> {
        let rest = &mut target[self.delivered..];
        let count = match rest.len().min(self.end - self.start) {
            0 => recv(socket, rest, RecvFlags::empty())?.1,
            buffered => {
                rest[..buffered].copy_from_slice(self.consume(buffered));
                buffered
            }
        };
        (self.delivered, self.is_awaited) = (self.delivered + count, false);
        Ok(count)
    }
}

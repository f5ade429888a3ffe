//! Stream sockets that never block, and the control messages on them.
//!
//! A message is its length as four bytes, then that many bytes in postcard's format. The reader
//! says how long one may be, and takes nothing from the socket that lies past it.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Descriptor;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 4096;
const LENGTH_BYTES: usize = size_of::<u32>();

/// Connections that a listener keeps before they have shown that they belong to the job. Past this
/// the oldest is dropped.
pub(crate) const MAX_STRANGERS: usize = 128;

fn socket(address: &impl SocketAddrArg) -> io::Result<Descriptor> {
    let family = address.as_any().address_family();
    let socket = Descriptor::new(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
    if family == AddressFamily::UNIX {
        // Set from the start, since bytes that come without credentials seem to be user 65534's.
        sockopt::set_socket_passcred(&socket, true)?;
    } else {
        // A listener's connections inherit both options.
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
    }
    Ok(socket)
}

pub(crate) fn listen(address: &impl SocketAddrArg) -> io::Result<Descriptor> {
    let listener = socket(address)?;
    net::bind(&listener, address)?;
    net::listen(&listener, BACKLOG)?;
    Ok(listener.into_server())
}

/// The socket's own address, if it is a TCP socket.
pub(crate) fn local_address(socket: impl AsFd) -> Option<SocketAddr> {
    net::getsockname(socket).ok()?.try_into().ok()
}

/// Whether this process, or the system, has run out of descriptors or memory.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    let kinds = [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM];
    Errno::from_io_error(error).is_some_and(|kind| kinds.contains(&kind))
}

/// Waits until one of `sockets` is ready, or for `patience`. It may return early.
pub(crate) fn wait(sockets: &mut [PollFd<'_>], patience: Duration) {
    let _ = poll(sockets, Timespec::try_from(patience).ok().as_ref());
}

/// The bytes that carry `message`.
pub(crate) fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_allocvec(message).expect("messages have no unknown lengths");
    [&(body.len() as u32).to_le_bytes(), &body[..]].concat()
}

#[derive(Debug)]
pub(crate) struct Connection {
    socket: Descriptor,
    /// As much of the next message as has come.
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// The error that a write met. It is reported once all that had come has been read.
    error: Option<Errno>,
}

impl Connection {
    fn new(socket: Descriptor) -> Self {
        Self { socket, incoming: Vec::new(), outgoing: Vec::new(), error: None }
    }

    /// Starts to connect. Messages can be sent at once.
    pub fn dial(address: &impl SocketAddrArg) -> io::Result<Self> {
        let socket = socket(address)?;
        match net::connect(&socket, address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        // With nobody at a local port, the system may pick that very port as the source.
        if net::getsockname(&socket)? == address.as_any() {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Ok(Self::new(socket))
    }

    /// The next connection that waits at `listener`. The only errors are [shortages](is_shortage).
    pub fn accept(listener: &Descriptor) -> io::Result<Option<Self>> {
        match Descriptor::new(|| net::accept_with(listener, FLAGS)) {
            Ok(socket) => Ok(Some(Self::new(socket))),
            Err(error) if is_shortage(&error) => Err(error),
            Err(_) => Ok(None),
        }
    }

    pub fn into_socket(self) -> Descriptor {
        self.socket
    }

    /// The peer's address, if this is a TCP connection that has been made.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        net::getpeername(self).ok()??.try_into().ok()
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.write(&[], &frame(message));
    }

    /// Sends `head` and `body` as they are.
    pub fn write(&mut self, head: &[u8], body: &[u8]) {
        self.outgoing.extend(head.iter().chain(body));
        self.flush();
    }

    /// Writes as much of what was sent as the socket takes.
    pub fn flush(&mut self) {
        while !self.outgoing.is_empty() {
            match net::send(&self.socket, &self.outgoing, SendFlags::NOSIGNAL) {
                Ok(bytes) => _ = self.outgoing.drain(..bytes),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => {
                    (self.outgoing, self.error) = (Vec::new(), self.error.or(Some(error)))
                }
            }
        }
    }

    /// Blocks until the socket has taken all that was sent, for up to `patience`.
    pub fn drain(&mut self, patience: Duration) {
        let start = Instant::now();
        while let Some(left) = patience.checked_sub(start.elapsed()).filter(|_| self.backlog() > 0)
        {
            wait(&mut [PollFd::new(self, PollFlags::OUT)], left);
            self.flush();
        }
    }

    /// Bytes that were sent, and that the socket has not taken.
    pub fn backlog(&self) -> usize {
        self.outgoing.len()
    }

    /// What to poll for before the connection can make progress.
    pub fn interest(&self) -> PollFd<'_> {
        let writes = if self.backlog() > 0 { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(self, PollFlags::IN | writes)
    }

    /// The next message, if all of it has come. It is at most `limit` bytes long.
    pub fn receive<M: DeserializeOwned>(&mut self, limit: usize) -> io::Result<Option<M>> {
        let junk = || io::Error::new(ErrorKind::InvalidData, "it does not speak oxccl's protocol");
        let Some(&length) = self.fill(LENGTH_BYTES)?.and_then(<[u8]>::first_chunk) else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(length) as usize;
        if length > limit {
            return Err(junk());
        }
        let Some(bytes) = self.take(LENGTH_BYTES + length)? else { return Ok(None) };
        postcard::from_bytes(&bytes[LENGTH_BYTES..]).map(Some).map_err(|_| junk())
    }

    /// The next `bytes` as they are, if all have come.
    pub fn take(&mut self, bytes: usize) -> io::Result<Option<Vec<u8>>> {
        Ok(self.fill(bytes)?.is_some().then(|| std::mem::take(&mut self.incoming)))
    }

    fn fill(&mut self, bytes: usize) -> io::Result<Option<&[u8]>> {
        let mut block = [0; 4096];
        while let missing @ 1.. = bytes.saturating_sub(self.incoming.len()) {
            let room = &mut block[..missing.min(4096)];
            match net::recv(&self.socket, &mut *room, RecvFlags::empty()) {
                Ok((0, _)) => {
                    let closed =
                        io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection");
                    return Err(self.error.map_or(closed, io::Error::from));
                }
                Ok((count, _)) => self.incoming.extend(&room[..count]),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(error) => return Err(self.error.unwrap_or(error).into()),
            }
        }
        Ok(Some(&self.incoming))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

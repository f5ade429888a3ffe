//! Passing memory files between the processes of one user.
//!
//! A server is a datagram socket in the abstract namespace, named by an id. A request is a number,
//! and its answer a descriptor. There are no connections, so a process holds one socket however
//! many peers it has, and the name vanishes with the process: that is how peers see it die.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType,
};
use uuid::Uuid;

use super::credentials::{self, Received};
use super::{Descriptor, connection, standard_streams, take_over};

/// How long a request goes unanswered before it is sent again.
const RESEND: Duration = Duration::from_millis(100);

fn address(id: Uuid) -> io::Result<SocketAddrUnix> {
    let mut name = *b"oxccl/00000000000000000000000000000000";
    id.simple().encode_lower(&mut name[6..]);
    Ok(SocketAddrUnix::new_abstract_name(&name)?)
}

const AT_ONCE: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::DONTWAIT);

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC;
    let open = || net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None);
    let socket = standard_streams::above(open)?;
    // The kernel then vouches for each sender.
    sockopt::set_socket_passcred(&socket, true)?;
    Ok(socket)
}

fn wait_readable(socket: impl AsFd, patience: Duration) {
    connection::wait(&mut [PollFd::new(&socket, PollFlags::IN)], patience);
}

/// The next datagram's number and what came with it, if there is one and it is well formed.
fn receive(socket: impl AsFd) -> Option<(u32, Received)> {
    let mut number = [0; 4];
    let received = credentials::receive(socket, &mut number, RecvFlags::empty()).ok()?;
    (received.bytes == number.len()).then(|| (u32::from_ne_bytes(number), received))
}

/// Whether the server `id` still exists. It is not disturbed, and need not be running.
pub(crate) fn is_listening(id: Uuid) -> bool {
    let refused =
        || io::Result::Ok(net::connect(socket()?, &address(id)?) == Err(Errno::CONNREFUSED));
    // A probe that cannot be made proves nothing.
    !refused().unwrap_or(false)
}

/// The answering end.
#[derive(Debug)]
pub(crate) struct Server<S = OwnedFd>(pub S);

impl Server {
    pub fn bind(id: Uuid) -> io::Result<Self> {
        let socket = socket()?;
        net::bind(&socket, &address(id)?)?;
        Ok(Self(socket))
    }

    /// As [`bind`](Self::bind), but a forked child does not keep the socket.
    pub fn bind_private(id: Uuid) -> io::Result<Server<Descriptor>> {
        let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::IO);
        let socket = Descriptor::new(|| Self::bind(id).map(|server| server.0).map_err(errno))?;
        Ok(Server(socket.into_server()))
    }

    /// As [`bind_private`](Self::bind_private), for a name that may have been in use. It waits up
    /// to `patience` for a child that is just starting, and still has a copy of the old socket.
    pub fn bind_here(id: Uuid, patience: Duration) -> io::Result<Server<Descriptor>> {
        let knock = || Ok(net::sendto(socket()?, &[], AT_ONCE, &address(id)?));
        let is_shut = || matches!(knock(), io::Result::Ok(Err(Errno::PIPE | Errno::CONNREFUSED)));
        take_over(patience, || Self::bind_private(id), is_shut)
    }
}

/// A request that has reached a [`Server`].
#[derive(Debug)]
pub(crate) struct FileRequest {
    pub number: u32,
    client: SocketAddrAny,
}

impl<S: AsFd> Server<S> {
    /// Waits up to `patience` for a request. Another user's request is refused.
    pub fn accept(&self, patience: Duration) -> Option<FileRequest> {
        wait_readable(&self.0, patience);
        let (number, received) = receive(&self.0)?;
        let client = received.sender?;
        if !received.is_own_user {
            let _ = net::sendto(&self.0, &number.to_ne_bytes(), AT_ONCE, &client);
            return None;
        }
        Some(FileRequest { number, client })
    }

    pub fn answer(&self, request: &FileRequest, file: BorrowedFd<'_>) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let (files, number) = ([file], request.number.to_ne_bytes());
        control.push(SendAncillaryMessage::ScmRights(&files));
        // A client that gets no answer asks again.
        let data = [IoSlice::new(&number)];
        let _ = net::sendmsg_addr(&self.0, &request.client, &data, &mut control, AT_ONCE);
    }
}

/// A server that answers every request with the same file.
#[derive(Debug)]
pub(crate) struct FileServer {
    pub server: Server<Descriptor>,
    pub file: OwnedFd,
}

impl FileServer {
    /// Answers a request, if one comes within `patience`, and says whether one did.
    pub fn serve(&self, patience: Duration) -> bool {
        let request = self.server.accept(patience);
        request.map(|request| self.server.answer(&request, self.file.as_fd())).is_some()
    }
}

/// A request for one file. It never blocks unless told to, and may start before its server does.
#[derive(Debug)]
pub(crate) struct Query {
    socket: OwnedFd,
    server: Uuid,
    number: u32,
    sent: Option<Instant>,
}

impl Query {
    pub fn new(server: Uuid, number: u32) -> io::Result<Self> {
        // An answer needs a name to go to, and gVisor gives a socket none of its own accord.
        let (socket, name) = (socket()?, format!("oxccl/client/{}", Uuid::new_v4().simple()));
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        Ok(Self { socket, server, number, sent: None })
    }

    /// Whether the server has ever been there.
    pub fn was_sent(&self) -> bool {
        self.sent.is_some()
    }

    /// Returns the file if it has come, waiting about `patience` for it. If the server is another
    /// user's, the error is `PermissionDenied`.
    pub fn poll(&mut self, patience: Duration) -> io::Result<Option<OwnedFd>> {
        if self.sent.is_none_or(|sent| sent.elapsed() > RESEND) {
            let request = self.number.to_ne_bytes();
            // A server's queue may hold as few as ten. Senders that block for room are woken
            // one at a time, so a caller with patience blocks.
            let flags = if patience.is_zero() {
                AT_ONCE
            } else {
                sockopt::set_socket_timeout(&self.socket, Timeout::Send, Some(patience))?;
                SendFlags::NOSIGNAL
            };
            match net::connect(&self.socket, &address(self.server)?)
                .and_then(|()| net::send(&self.socket, &request, flags))
            {
                Ok(_) => self.sent = Some(Instant::now()),
                Err(Errno::AGAIN | Errno::INTR) => return self.answer(),
                Err(Errno::CONNREFUSED | Errno::PIPE) => {}
                Err(error) => return Err(error.into()),
            }
        }
        wait_readable(&self.socket, patience);
        self.answer()
    }

    fn answer(&self) -> io::Result<Option<OwnedFd>> {
        let Some((_, received)) = receive(&self.socket) else { return Ok(None) };
        // Until the socket is connected, anyone can send to it.
        if received.sender != Some(address(self.server)?.into()) {
            return Ok(None);
        }
        match received.file? {
            Some(file) if received.is_own_user => Ok(Some(file)),
            _ => Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user")),
        }
    }
}

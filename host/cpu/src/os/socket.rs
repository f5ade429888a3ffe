//! Passing memory files between the processes of one user.
//!
//! A server is a datagram socket in the abstract namespace, named by an id. A request is a number,
//! and its answer a descriptor. There are no connections, so a process holds one socket however
//! many peers it has, and the name vanishes with the process: that is how peers see it die.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrAny, SocketAddrUnix,
    SocketFlags, SocketType,
};
use uuid::Uuid;

use super::{Descriptor, take_over};

/// How long a request goes unanswered before it is sent again.
const RESEND: Duration = Duration::from_millis(100);

fn address(id: Uuid) -> io::Result<SocketAddrUnix> {
    let mut name = *b"oxccl/00000000000000000000000000000000";
    id.simple().encode_lower(&mut name[6..]);
    Ok(SocketAddrUnix::new_abstract_name(&name)?)
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
    // The kernel then vouches for each sender, and names a client so that it can be answered.
    net::sockopt::set_socket_passcred(&socket, true)?;
    Ok(socket)
}

fn wait_readable(socket: impl AsFd, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // Callers loop, so an interruption is only an early return.
    let _ = poll(&mut [PollFd::new(&socket, PollFlags::IN)], timeout.as_ref());
}

struct Datagram {
    number: u32,
    sender: Option<SocketAddrAny>,
    /// An error if there was one, but no room for it among this process's descriptors.
    file: io::Result<Option<OwnedFd>>,
}

/// The next datagram, if there is one, it is well formed, and its sender is this user.
fn receive(socket: impl AsFd) -> Option<Datagram> {
    let mut number = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1), ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let data = &mut [IoSliceMut::new(&mut number)];
    let received = net::recvmsg(socket, data, &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    let (mut is_trusted, mut file) = (false, None);
    for message in control.drain() {
        match message {
            RecvAncillaryMessage::ScmCredentials(sender) => {
                is_trusted = sender.uid == rustix::process::getuid()
            }
            RecvAncillaryMessage::ScmRights(mut files) => file = files.next(),
            _ => {}
        }
    }
    let is_cut = received.flags.contains(ReturnFlags::CTRUNC);
    (is_trusted && received.bytes == number.len()).then(|| Datagram {
        number: u32::from_ne_bytes(number),
        sender: received.address,
        file: if is_cut { Err(Errno::MFILE.into()) } else { Ok(file) },
    })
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

    /// As [`bind`](Self::bind), but no child keeps the name taken for long. It waits up to
    /// `patience` for one that does.
    pub fn bind_here(id: Uuid, patience: Duration) -> io::Result<Server<Descriptor>> {
        let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::IO);
        let bind = || Descriptor::new(|| Self::bind(id).map(|server| server.0).map_err(errno));
        let knock = || Ok(net::sendto(socket()?, &[], SendFlags::NOSIGNAL, &address(id)?));
        let is_shut = || matches!(knock(), io::Result::Ok(Err(Errno::PIPE | Errno::CONNREFUSED)));
        take_over(patience, bind, is_shut).map(|socket| Server(socket.into_server()))
    }
}

/// A request that has reached a [`Server`].
#[derive(Debug)]
pub(crate) struct Request {
    pub number: u32,
    client: SocketAddrAny,
}

impl<S: AsFd> Server<S> {
    /// Waits for a request. May return early without one.
    pub fn accept(&self, timeout: Option<Duration>) -> Option<Request> {
        wait_readable(&self.0, timeout);
        let Datagram { number, sender, .. } = receive(&self.0)?;
        Some(Request { number, client: sender? })
    }

    pub fn answer(&self, request: &Request, file: BorrowedFd<'_>) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let (files, number) = ([file], request.number.to_ne_bytes());
        control.push(SendAncillaryMessage::ScmRights(&files));
        // A client that gets no answer asks again.
        let _ = net::sendmsg_addr(
            &self.0,
            &request.client,
            &[IoSlice::new(&number)],
            &mut control,
            SendFlags::empty(),
        );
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
        Ok(Self { socket: socket()?, server, number, sent: None })
    }

    /// Whether the server has ever been there.
    pub fn was_sent(&self) -> bool {
        self.sent.is_some()
    }

    /// Returns the file if it has come, waiting up to `patience` for it.
    pub fn poll(&mut self, patience: Duration) -> io::Result<Option<OwnedFd>> {
        if self.sent.is_none_or(|sent| sent.elapsed() > RESEND) {
            let request = self.number.to_ne_bytes();
            match net::connect(&self.socket, &address(self.server)?)
                .and_then(|()| net::send(&self.socket, &request, SendFlags::NOSIGNAL))
            {
                Ok(_) => self.sent = Some(Instant::now()),
                Err(Errno::CONNREFUSED | Errno::PIPE | Errno::AGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        wait_readable(&self.socket, Some(patience));
        receive(&self.socket).map_or(Ok(None), |answer| answer.file)
    }
}

//! Who sent a message on a Unix socket.
//!
//! This goes by `SCM_CREDENTIALS`, since gVisor answers `SO_PEERCRED` with the caller's own user.
//! It calls `recvmsg` itself, since a sender in another PID namespace has the process id 0, which
//! rustix's types cannot hold.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketAddrAny};
use rustix::process::{Pid, getuid, test_kill_process};

use super::standard_streams::{guarded, lifted};

/// The id that a user namespace shows for every user that it does not map.
const OVERFLOW_UID: libc::uid_t = 65534;

/// What the system says of a message that has been read.
pub(super) struct Received {
    pub bytes: usize,
    pub is_own_user: bool,
    pub sender: Option<SocketAddrAny>,
    /// The descriptor that came, if any. It is an error if this process had no room for that.
    pub file: io::Result<Option<OwnedFd>>,
}

/// Reads from a socket that has `SO_PASSCRED` set. It does not block.
pub(super) fn receive(
    socket: impl AsFd,
    data: &mut [u8],
    flags: RecvFlags,
) -> io::Result<Received> {
    let flags = (flags | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC).bits() as libc::c_int;
    let mut part = libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() };
    // Aligned room for credentials and a descriptor.
    let mut control = [0u64; 8];
    // SAFETY: zeros are valid for both records.
    let (mut header, mut name): (libc::msghdr, libc::sockaddr_storage) =
        unsafe { std::mem::zeroed() };
    (header.msg_name, header.msg_namelen) = ((&raw mut name).cast(), size_of_val(&name) as _);
    (header.msg_iov, header.msg_iovlen) = (&raw mut part, 1);
    (header.msg_control, header.msg_controllen) =
        (control.as_mut_ptr().cast(), size_of_val(&control) as _);
    let bytes = guarded(|| {
        // SAFETY: each pointer in the header is to a local, and comes with its length.
        let bytes = unsafe { libc::recvmsg(socket.as_fd().as_raw_fd(), &mut header, flags) };
        usize::try_from(bytes).map_err(|_| io::Error::last_os_error())
    })?;

    let (mut is_own_user, mut file) = (false, None);
    // SAFETY: the kernel wrote whole control messages, and each descriptor in them is new.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(&header);
        while !next.is_null() {
            let (message, body) = (next.read(), libc::CMSG_DATA(next));
            let length: usize = message.cmsg_len.saturating_sub(libc::CMSG_LEN(0) as _) as _;
            match (message.cmsg_level, message.cmsg_type) {
                (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) if length >= size_of::<libc::ucred>() => {
                    is_own_user = is_own(body.cast::<libc::ucred>().read_unaligned());
                }
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                    for index in 0..length / size_of::<RawFd>() {
                        let raw = body.cast::<RawFd>().add(index).read_unaligned();
                        file = Some(OwnedFd::from_raw_fd(raw));
                    }
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(&header, next);
        }
    }
    let has_name = header.msg_namelen as usize > size_of::<libc::sa_family_t>();
    // SAFETY: the kernel wrote an address of that length.
    let sender = has_name
        .then(|| unsafe { SocketAddrAny::read((&raw const name).cast(), header.msg_namelen) });
    let is_cut = header.msg_flags & libc::MSG_CTRUNC != 0;
    let file = if is_cut { Err(Errno::MFILE) } else { file.map(lifted).transpose() };
    let file = file.map_err(io::Error::from);
    Ok(Received { bytes, is_own_user, sender, file })
}

/// Whether the next unread bytes of a Unix connection come from this user. `None` if none have
/// come. The socket has had `SO_PASSCRED` since before it was connected.
pub(crate) fn is_from_own_user(connection: impl AsFd) -> io::Result<Option<bool>> {
    match receive(connection, &mut [0], RecvFlags::PEEK) {
        // A read of no bytes is the connection's end, which the next read reports.
        Ok(peeked) => Ok(Some(peeked.bytes > 0 && peeked.is_own_user)),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_own(sender: libc::ucred) -> bool {
    let maps_every_user = || match std::fs::read_to_string("/proc/self/uid_map") {
        Ok(map) => map.split_whitespace().eq(["0", "0", "4294967295"]),
        // A kernel without user namespaces has no such file.
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    // The kernel compares the true users before it lets one process signal another.
    let may_signal = || Pid::from_raw(sender.pid).is_some_and(|pid| test_kill_process(pid).is_ok());
    sender.uid == getuid().as_raw()
        && (sender.uid != OVERFLOW_UID || may_signal() || maps_every_user())
}

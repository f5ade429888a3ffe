//! What the system knows about a TCP connection, and the options that rustix lacks.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use libc::c_int;

/// The connection's `TCP_INFO`. Fields that the system does not fill are 0.
fn info(socket: impl AsFd) -> libc::tcp_info {
    // SAFETY: zeros are a valid record, and the option is written within `bytes`.
    unsafe {
        let (mut info, socket): (libc::tcp_info, _) = (std::mem::zeroed(), socket.as_fd());
        let (place, mut bytes) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut bytes);
        info
    }
}

fn queue_length(socket: impl AsFd, request: libc::Ioctl) -> u64 {
    let mut bytes: c_int = 0;
    // SAFETY: both callers' requests write one integer.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), request, &mut bytes) };
    bytes as u64
}

fn set_option(socket: impl AsFd, level: c_int, name: c_int, value: c_int) {
    let (socket, bytes) = (socket.as_fd().as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the value is one integer.
    unsafe { libc::setsockopt(socket, level, name, (&raw const value).cast(), bytes) };
}

/// The bytes written that have not been sent.
pub(super) fn unsent(socket: impl AsFd) -> u64 {
    queue_length(socket, libc::SIOCOUTQNSD as _)
}

/// The bytes written that the peer has not acknowledged. A shutdown counts as one.
pub(super) fn unacknowledged(socket: impl AsFd) -> u64 {
    queue_length(socket, libc::TIOCOUTQ)
}

/// The room that the peer has offered. Linux before 5.4 reports 0.
pub(super) fn window(socket: impl AsFd) -> u64 {
    info(socket).tcpi_snd_wnd.into()
}

/// How long the peer's host has sent nothing, if it has left packets unanswered. A host whose
/// process does not read is probed ever more rarely, but answers each probe.
pub(super) fn silence(socket: impl AsFd) -> Duration {
    let info = info(socket);
    let is_unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    let millis = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    Duration::from_millis(if is_unanswered { millis.into() } else { 0 })
}

/// Has the socket count as writable only while it has less than `bytes` to send. 0 is no limit.
pub(super) fn limit_unsent(socket: impl AsFd, bytes: u64) {
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes as c_int);
}

/// Lets `bytes` arrive while nobody reads, as far as `net.ipv4.tcp_rmem` allows.
///
/// Linux grows the buffer to fit a low-water mark, and does not shrink it again. `SO_RCVBUF` has a
/// far lower cap, and would stop the buffer from growing with the link.
pub(super) fn reserve_receive_buffer(socket: impl AsFd, bytes: usize) {
    for mark in [bytes as c_int, 1] {
        set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, mark);
    }
}

//! Tells a signal that was sent to the job's process group from one for the launcher alone.
//!
//! The ranks have had the first kind, and must not get it again. Nothing in a signal says which
//! kind it is, so one more process stands in the group, and is asked whether it has had it too.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{self, Signal};

use super::system;

/// Copies of a signal that come this close together are one. `timeout` signals its child, and then
/// the group.
const TOGETHER: Duration = Duration::from_millis(50);

/// A witness that takes this long to answer has been stopped, and is asked no more.
const LONGEST_ANSWER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Witness {
    socket: Option<UnixStream>,
    /// The last signal that the group had, and when.
    last: Option<(Signal, Instant)>,
}

impl Witness {
    /// Starts one in this process's group. This process has no other thread yet.
    pub fn start() -> io::Result<Self> {
        let ((socket, own), keeper) = (UnixStream::pair()?, process::getpid());
        system::fork(|| {
            let _ = rustix::thread::set_name(c"signal-witness");
            system::follow(keeper, Signal::KILL).and_then(|()| answer(own)).is_err().into()
        })?;
        socket.set_read_timeout(Some(LONGEST_ANSWER))?;
        Ok(Self { socket: Some(socket), last: None })
    }

    /// Whether the whole group has just had `signal`.
    pub fn has_had(&mut self, signal: Signal) -> bool {
        let is_copy = self.last.is_some_and(|(last, at)| last == signal && at.elapsed() < TOGETHER);
        let mut byte = [signal.as_raw() as u8];
        self.socket
            .take_if(|it| it.write_all(&byte).and_then(|()| it.read_exact(&mut byte)).is_err());
        let has_had = self.socket.is_some() && byte == [1];
        self.last = has_had.then(|| (signal, Instant::now()));
        has_had || is_copy
    }
}

/// The witness's own work. Its signals stay blocked, and so wait until it is asked about them.
fn answer(mut socket: UnixStream) -> io::Result<()> {
    loop {
        let mut signal = [0];
        socket.read_exact(&mut signal)?;
        socket.write_all(&[system::take(signal[0].into(), TOGETHER).into()])?;
    }
}

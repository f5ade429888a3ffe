//! How the command ends: its statuses, and the errors that give them.

use std::{fmt, io};

pub const SUCCESS: u8 = 0;
/// A check was made, and failed.
pub const WRONG: u8 = 1;
/// The command line is wrong. clap gives the same status for the mistakes that it finds.
const MISUSE: u8 = 2;
/// The work could not be done.
const TROUBLE: u8 = 3;
/// The output's reader has left. A shell reports this status for a program that SIGPIPE ends.
pub const UNREAD: u8 = 128 + libc::SIGPIPE as u8;

/// The command line asks for something impossible.
#[derive(Debug)]
pub struct Misuse(pub String);

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

/// Returns a [`Misuse`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        anyhow::ensure!($condition, $crate::exit::Misuse(format!($($message)+)))
    };
}
pub(crate) use require;

/// Writes a line to standard error in one piece, so that those of several ranks do not mix.
pub fn complain(message: impl fmt::Display) {
    let line = format!("oxccl: {message}\n");
    // There is nowhere else to say that this failed.
    let _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
}

/// Says what went wrong, if anything did, and returns the exit status.
pub fn report(outcome: anyhow::Result<u8>) -> u8 {
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return UNREAD;
        }
        complain(format_args!("{error:#}"));
        let is_refused =
            error.downcast_ref().map(oxccl::Error::kind) == Some(oxccl::ErrorKind::InvalidArgument);
        if is_refused || error.is::<Misuse>() { MISUSE } else { TROUBLE }
    })
}

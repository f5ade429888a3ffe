//! The two ways in which a join stops waiting: its timeout, and an interrupt.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use oxccl_plan::Error;
use oxccl_plan::error::name_ranks;
use oxccl_shared::Rank;

use crate::os::connection::{self, Connection};

/// How long a wait goes without a look at what cannot wake it, such as an interrupt.
pub(super) const SLICE: Duration = Duration::from_millis(100);

const SHORTEST_NAP: Duration = Duration::from_micros(100);

thread_local! {
    static INTERRUPT: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

/// Lets one thread end the joins of another, as Ctrl-C should.
///
/// A rank that is interrupted while it waits for the others leaves no trace. They go on waiting,
/// and it can join again.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Runs `work`, in which this thread's joins can be interrupted.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Interrupt>);
        impl Drop for Restore {
            fn drop(&mut self) {
                INTERRUPT.set(self.0.take());
            }
        }
        let _outer = Restore(INTERRUPT.replace(Some(self.clone())));
        work()
    }

    /// Makes those joins fail soon, with [`ErrorKind::Aborted`](crate::ErrorKind::Aborted).
    pub fn raise(&self) {
        self.0.store(true, Relaxed);
    }
}

pub(super) fn is_interrupted() -> bool {
    INTERRUPT.with_borrow(|interrupt| interrupt.as_ref().is_some_and(|one| one.0.load(Relaxed)))
}

/// How much of `wait` this thread may sleep at a stretch.
pub(super) fn slice(wait: Duration) -> Duration {
    if INTERRUPT.with_borrow(Option::is_some) { wait.min(SLICE) } else { wait }
}

/// Blocks until `read` gives something, for up to `patience` or until an interrupt.
pub(super) fn wait_for<T>(
    connection: &mut Connection,
    patience: Duration,
    read: impl Fn(&mut Connection) -> io::Result<Option<T>>,
) -> io::Result<T> {
    let deadline = Deadline::new(patience);
    loop {
        connection.flush();
        if let Some(found) = read(connection)? {
            return Ok(found);
        } else if is_interrupted() {
            return Err(ErrorKind::Interrupted.into());
        } else if deadline.is_over() {
            return Err(io::Error::new(ErrorKind::TimedOut, "it did not answer"));
        }
        connection::wait(&mut [connection.interest()], slice(deadline.left()));
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    began: Instant,
    patience: Duration,
    /// As the user gave it, for errors.
    pub timeout: Duration,
}

impl Deadline {
    pub fn new(timeout: Duration) -> Self {
        Self::after(timeout, timeout)
    }

    /// A deadline that ends after `patience`, and whose errors name the user's `timeout`.
    pub fn after(patience: Duration, timeout: Duration) -> Self {
        Self { began: Instant::now(), patience, timeout }
    }

    pub fn elapsed(self) -> Duration {
        self.began.elapsed()
    }

    pub fn left(self) -> Duration {
        self.patience.saturating_sub(self.elapsed())
    }

    pub fn is_over(self) -> bool {
        self.left().is_zero()
    }

    /// How long to sleep between tries: a small part of the time waited so far.
    pub fn nap(self, longest: Duration) -> Duration {
        slice((self.elapsed() / 8).min(self.left()).clamp(SHORTEST_NAP, longest))
    }

    /// The error that names the `missing` ranks, of which there is at least one.
    pub fn missed_by(self, missing: &[Rank]) -> Error {
        let message = format!("{} did not join within {:?}", name_ranks(missing), self.timeout);
        Error::new(crate::ErrorKind::Timeout, missing[0], message)
    }
}

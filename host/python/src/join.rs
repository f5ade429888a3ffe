//! What the ways to form a communicator share.

use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use oxccl::{Config, Interrupt};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::Result;
use crate::request::SLICE;

/// How long an interrupted join gets to let go of its rank and port. A name server may hold it up.
const WIND_DOWN: Duration = Duration::from_secs(3);

/// Runs the join `work` on a thread of its own, so that Ctrl-C can end it.
pub fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> oxccl::Result<T> + Send + 'static,
) -> Result<T> {
    let ((sender, receiver), interrupt) = (channel(), Interrupt::default());
    let scope = interrupt.clone();
    let work = move || drop(sender.send(scope.scope(work)));
    std::thread::Builder::new().spawn(work).map_err(PyErr::from)?;
    let receiver = Mutex::new(receiver);
    let wait = |time| py.detach(|| receiver.lock().map(|one| one.recv_timeout(time)).ok());
    loop {
        match wait(SLICE) {
            Some(Ok(outcome)) => return Ok(outcome?),
            Some(Err(RecvTimeoutError::Timeout)) => py.check_signals().inspect_err(|_| {
                interrupt.raise();
                wait(WIND_DOWN);
            })?,
            _ => return Err(PyRuntimeError::new_err("the thread that was joining panicked").into()),
        }
    }
}

/// The configuration that keyword arguments ask for. `None` leaves a setting at its default.
pub fn config(settings: Option<&Bound<'_, PyDict>>) -> Result<Config> {
    let mut given = settings.into_iter().flatten().filter(|(_, value)| !value.is_none());
    let set = |config: Config, (name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
        config.set(&name.to_string(), &value.to_string())
    };
    Ok(given.try_fold(Config::new(), set)?)
}

//! A call that goes on in the background.

use std::time::Duration;

use pyo3::prelude::*;

use crate::call::Started;
use crate::error::Result;
use crate::queue::{Queue, duration};

/// How long a wait goes between looks at Python's signals.
pub const SLICE: Duration = Duration::from_millis(200);

/// Waits without the GIL, and says whether the call finished within `limit`.
pub fn wait(py: Python<'_>, request: &Started, limit: Duration) -> Result<bool> {
    if request.outcome().transpose()?.is_some() {
        return Ok(true);
    }
    py.detach(|| request.wait_in_slices(limit, SLICE, check_signals))
}

/// Runs Python's signal handlers, from a thread that has let go of the GIL.
pub fn check_signals() -> Result<()> {
    Ok(Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))?)
}

/// A call that goes on in the background. Leave its arrays alone until it has ended.
#[derive(Debug)]
#[pyclass(frozen, module = "oxccl")]
pub struct Request {
    request: Started,
    queue: Py<Queue>,
}

impl Request {
    pub fn new(request: Started, queue: Py<Queue>) -> Self {
        Self { request, queue }
    }
}

#[pymethods]
impl Request {
    /// Waits for the call, and raises its error. Returns False if `timeout` seconds pass first, and
    /// the call then goes on, as it does after Ctrl-C.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        duration(timeout.unwrap_or(f64::INFINITY), "timeout")
            .and_then(|limit| wait(py, &self.request, limit))
            .map_err(|exception| self.queue.get().raise(py, exception))
    }

    /// Gives this call a timeout of its own, longer or shorter than its communicator's.
    fn set_timeout(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        duration(seconds, "timeout")
            .map(|timeout| py.detach(|| self.request.set_timeout(timeout)))
            .map_err(|exception| self.queue.get().raise(py, exception))
    }

    /// Takes back a receive that no message has matched, and says whether it did. `wait` then
    /// raises an error of kind "cancelled", and the communicator is as it was.
    fn cancel(&self, py: Python<'_>) -> bool {
        py.detach(|| self.request.cancel())
    }

    /// Does a little of the work, and says whether the call has ended, well or badly.
    fn done(&self, py: Python<'_>) -> bool {
        self.request.has_ended() || py.detach(|| self.request.poll()).unwrap_or(true)
    }

    /// The sender of a finished receive from any rank, and otherwise None.
    #[getter]
    fn source(&self) -> Option<usize> {
        self.request.source()
    }

    /// Calls `callback` with this request once it has ended: now if it has, and otherwise on a
    /// thread of the library's.
    fn add_done_callback(slf: &Bound<'_, Self>, callback: Py<PyAny>) {
        let (this, request) = (slf.get(), slf.clone().unbind());
        let run = move || {
            // Nothing can be done for an interpreter that is shutting down.
            Python::try_attach(|py| {
                let (callback, request) = (callback.into_bound(py), request.into_bound(py));
                if let Err(error) = callback.call1((request,)) {
                    error.write_unraisable(py, Some(&callback));
                }
            });
        };
        // This takes the queue's lock, which a split holds until other ranks, maybe threads, come.
        slf.py().detach(|| this.request.on_end(run));
    }
}

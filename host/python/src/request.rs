//! A call that goes on in the background.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oxccl::tensor::Operands;
use oxccl::{MessageQuery, OwnedRequest};
use pyo3::prelude::*;
use pyo3::sync::OnceLockExt;
use pyo3::{PyTraverseError, PyVisit};

use crate::error::{Result, refuse};
use crate::member::Member;
use crate::message;
use crate::output::Output;

/// How long a wait goes between looks at Python's signals.
pub const SLICE: Duration = Duration::from_millis(200);

/// Runs Python's signal handlers, from a thread that has let go of the GIL.
pub fn check_signals() -> Result<()> {
    Ok(Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))?)
}

/// A duration that Python gave in seconds, as the argument `name`.
pub fn duration(seconds: f64, name: &'static str) -> Result<Duration> {
    match Duration::try_from_secs_f64(seconds) {
        Ok(duration) => Ok(duration),
        Err(_) if seconds > 0.0 => Ok(Duration::MAX),
        Err(_) => refuse!(name, "is {seconds}, but must be 0 or more seconds"),
    }
}

/// A call that has been made, and where its result will be.
#[derive(Debug)]
pub enum Started {
    Arrays(OwnedRequest<Operands<Py<PyAny>>>, Output),
    /// A receive that has no array.
    Query(OwnedRequest<()>, MessageQuery),
}

/// Evaluates `$action` with the library's `$request`, whichever its type.
macro_rules! with_request {
    ($started:expr, |$request:ident| $action:expr) => {
        match &$started {
            Started::Arrays($request, _) => $action,
            Started::Query($request, _) => $action,
        }
    };
}

/// A call that goes on in the background. Leave its arrays alone until it has ended.
#[derive(Debug)]
#[pyclass(frozen, module = "oxccl")]
pub struct Request {
    started: Started,
    result: OnceLock<PyResult<Py<PyAny>>>,
    /// The rank leaves once nothing holds this.
    member: Arc<Member>,
}

impl Request {
    pub fn new(started: Started, member: &Arc<Member>) -> Self {
        Self { started, result: OnceLock::new(), member: Arc::clone(member) }
    }
}

#[pymethods]
impl Request {
    /// Waits for the call, and raises its error. Returns False if `timeout` seconds pass first, and
    /// the call then goes on, as it does after Ctrl-C.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Result<bool> {
        let limit = duration(timeout.unwrap_or(f64::INFINITY), "timeout")?;
        with_request!(self.started, |request| match request.outcome() {
            Some(outcome) => Ok(outcome.map(|()| true)?),
            None => py.detach(|| request.wait_in_slices(limit, SLICE, check_signals)),
        })
    }

    /// Waits for the call, and returns its output as the blocking call does.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.wait(py, None)?;
        let result = self.result.get_or_init_py_attached(py, || match &self.started {
            Started::Arrays(_, output) => output.value(py),
            Started::Query(_, query) => Ok(message::received(py, &self.member, query)?),
        });
        result.as_ref().map(|value| value.clone_ref(py)).map_err(|error| error.clone_ref(py))
    }

    /// An object that was received may come to hold its request.
    fn __traverse__(&self, visit: PyVisit<'_>) -> std::result::Result<(), PyTraverseError> {
        visit.call(self.result.get().and_then(|result| result.as_ref().ok()))
    }

    /// Gives this call a timeout of its own, longer or shorter than its communicator's.
    fn set_timeout(&self, py: Python<'_>, seconds: f64) -> Result<()> {
        let timeout = duration(seconds, "timeout")?;
        py.detach(|| with_request!(self.started, |request| request.set_timeout(timeout)));
        Ok(())
    }

    /// Takes back a receive that no message has matched, and says whether it did. `wait` then
    /// raises an error of kind "cancelled", and the communicator is as it was.
    fn cancel(&self, py: Python<'_>) -> bool {
        py.detach(|| with_request!(self.started, |request| request.cancel()))
    }

    /// Does a little of the work, and says whether the call has ended, well or badly.
    fn done(&self, py: Python<'_>) -> bool {
        with_request!(self.started, |request| {
            request.has_ended() || py.detach(|| request.poll()).unwrap_or(true)
        })
    }

    /// The sender of a finished receive from any rank, and otherwise None.
    #[getter]
    fn source(&self) -> Option<usize> {
        with_request!(self.started, |request| request.source())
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
        slf.py().detach(|| with_request!(this.started, |request| request.on_end(run)));
    }
}

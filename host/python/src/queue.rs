//! A communicator, as Python holds it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use oxccl::{Communicator, OwnedQueue};
use pyo3::intern;
use pyo3::prelude::*;

use crate::call::Arguments;
use crate::error::{Exception, Result, refuse};
use crate::request::{self, Request, SLICE};

/// One rank's calls. Any thread may use it, and none holds the GIL while it waits or copies.
#[derive(Debug)]
#[pyclass(frozen, weakref, module = "oxccl._native")]
pub struct Queue {
    queue: OwnedQueue,
    /// Makes its exceptions.
    errors: Py<PyAny>,
    #[pyo3(get)]
    name: String,
    calls: AtomicU64,
}

/// A duration that Python gave in seconds, as the argument `name`.
pub fn duration(seconds: f64, name: &'static str) -> Result<Duration> {
    match Duration::try_from_secs_f64(seconds) {
        Ok(duration) => Ok(duration),
        Err(_) if seconds > 0.0 => Ok(Duration::MAX),
        Err(_) => refuse!(name, "is {seconds}, but must be 0 or more seconds"),
    }
}

impl Queue {
    pub fn new(communicator: Communicator, errors: Py<PyAny>) -> Self {
        let name = communicator.name().into();
        Self { queue: OwnedQueue::new(communicator), errors, name, calls: AtomicU64::new(0) }
    }

    pub fn raise(&self, py: Python<'_>, exception: impl Into<Exception>) -> PyErr {
        exception.into().raise(self.errors.bind(py))
    }
}

#[pymethods]
impl Queue {
    #[getter]
    fn rank(&self) -> usize {
        self.queue.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.queue.size()
    }

    /// How many calls have been made.
    #[getter]
    fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// Makes any call. It ends before this returns, or else has a request. `timeout` is PyTorch's:
    /// a `timedelta` that is the call's own timeout, unless it is negative.
    #[pyo3(signature = (
        operation, input, output, is_queued, op = None, root = Some(0), tag = 0,
        input_counts = None, output_counts = None, step_of = None, timeout = None,
    ))]
    #[allow(clippy::too_many_arguments)]
    fn call(
        slf: &Bound<'_, Self>,
        operation: &str,
        input: &Bound<'_, PyAny>,
        output: &Bound<'_, PyAny>,
        is_queued: bool,
        op: Option<&Bound<'_, PyAny>>,
        root: Option<i64>,
        tag: i64,
        input_counts: Option<Vec<i64>>,
        output_counts: Option<Vec<i64>>,
        step_of: Option<&str>,
        timeout: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Option<Request>> {
        let (py, this, counts) = (slf.py(), slf.get(), [input_counts, output_counts]);
        let seconds = timeout.map(|timeout| timeout.call_method0(intern!(py, "total_seconds")));
        let seconds: f64 = seconds.transpose()?.map_or(Ok(-1.0), |seconds| seconds.extract())?;
        let convert = || {
            let timeout = (seconds >= 0.0).then(|| duration(seconds, "timeout")).transpose()?;
            let Ok(operation) = operation.parse() else { refuse!("operation", "is not known") };
            let arguments = Arguments { operation, input, output, op, root, tag, counts, step_of };
            Result::Ok((arguments.convert(this.rank(), this.size())?, timeout))
        };
        let (call, timeout) = convert().map_err(|exception| {
            let context = format_args!("rank {} of {:?}: {operation}", this.rank(), this.name);
            this.raise(py, exception.within(context))
        })?;
        let patience = if is_queued || timeout.is_some() { Duration::ZERO } else { SLICE };
        let start = || {
            if this.queue.may_be_full() {
                this.queue.wait_for_room(SLICE, request::check_signals)?;
            }
            let request = this.queue.call_on_tensors(call, patience)?;
            timeout.into_iter().for_each(|timeout| request.set_timeout(timeout));
            Result::Ok(request)
        };
        let request = py.detach(start).map_err(|exception| this.raise(py, exception))?;
        this.calls.fetch_add(1, Relaxed);
        if is_queued {
            return Ok(Some(Request::new(request, slf.clone().unbind())));
        }
        request::wait(py, &request, Duration::MAX).map(|_| None).map_err(|exception| {
            if matches!(exception, Exception::Python(_)) {
                // After Ctrl-C, so that nothing is written once the call has raised.
                this.abort(py, "a blocking call was interrupted");
            }
            this.raise(py, exception)
        })
    }

    fn split(&self, py: Python<'_>, color: u32, key: i64) -> PyResult<Self> {
        let child = py.detach(|| self.queue.split(color, key)).map_err(|e| self.raise(py, e))?;
        Ok(Self::new(child, self.errors.clone_ref(py)))
    }

    fn set_timeout(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        let set = |timeout| Ok(py.detach(|| self.queue.set_timeout(timeout).map(drop))?);
        duration(seconds, "timeout").and_then(set).map_err(|exception| self.raise(py, exception))
    }

    fn flight_record(&self, py: Python<'_>) -> Option<String> {
        py.detach(|| self.queue.monitor().flight_record())
    }

    /// Fails the communicator on every rank.
    fn abort(&self, py: Python<'_>, reason: &str) {
        py.detach(|| {
            self.queue.monitor().abort(reason);
            // The calls end with that reason, and let go of their buffers.
            while self.queue.drain(SLICE).is_ok_and(|is_drained| !is_drained) {}
        });
    }

    /// Tells the other ranks that this one is about to leave because of an exception.
    fn note_exception(&self, py: Python<'_>) {
        py.detach(|| self.queue.monitor().note_crash("an exception"));
    }

    /// Leaves the communicator. If it `drains`, it first finishes its calls, and raises a failure
    /// that no call has.
    fn close(&self, py: Python<'_>, drains: bool) -> PyResult<()> {
        let close = || {
            let mut signalled = Ok(());
            while drains && signalled.is_ok() && !self.queue.drain(SLICE).unwrap_or(true) {
                signalled = request::check_signals();
            }
            if signalled.is_err() {
                self.queue.leave_at_once();
            } else if !drains {
                signalled = self.queue.leave_in_slices(SLICE, request::check_signals);
            }
            signalled.and(self.queue.close_in_slices(SLICE, request::check_signals))
        };
        py.detach(close).map_err(|exception| self.raise(py, exception))
    }
}

//! A communicator, as Python holds it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use oxccl::{Communicator, OwnedQueue};
use pyo3::intern;
use pyo3::prelude::*;

use crate::call::Arguments;
use crate::error::{Failure, Result, refuse};
use crate::request::{self, Request, SLICE};

/// How long a queue that closes gives its messages, which peers may never match.
const GRACE: Duration = Duration::from_secs(1);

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
pub fn duration(seconds: f64, name: &str) -> Result<Duration> {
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

    pub fn raise(&self, py: Python<'_>, failure: impl Into<Failure>) -> PyErr {
        failure.into().raise(self.errors.bind(py))
    }

    /// Gives up the communicator after Ctrl-C, so that nothing is written once the call has raised.
    fn interrupted(&self, py: Python<'_>) {
        self.abort(py, "a blocking call was interrupted");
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
        let start = || {
            let timeout = (seconds >= 0.0).then(|| duration(seconds, "timeout")).transpose()?;
            let Ok(operation) = operation.parse() else { refuse!("operation", "is not known") };
            let arguments = Arguments { operation, input, output, op, root, tag, counts, step_of };
            let call = arguments.convert(this.rank(), this.size())?;
            if this.queue.may_be_full() {
                py.detach(|| this.queue.wait_for_room(SLICE, request::check_signals))?;
            }
            let patience = if is_queued || timeout.is_some() { Duration::ZERO } else { SLICE };
            py.detach(|| {
                let request = this.queue.call_on_tensors(call, patience)?;
                timeout.into_iter().for_each(|timeout| request.set_timeout(timeout));
                Ok::<_, Failure>(request)
            })
        };
        let request = start().map_err(|failure| {
            let context = format_args!("rank {} of {:?}: {operation}", this.rank(), this.name);
            this.raise(py, failure.within(context))
        })?;
        this.calls.fetch_add(1, Relaxed);
        if is_queued {
            return Ok(Some(Request::new(request, slf.clone().unbind())));
        }
        request::wait(py, &request, Duration::MAX).map(|_| None).map_err(|failure| {
            if matches!(failure, Failure::Python(_)) {
                this.interrupted(py);
            }
            this.raise(py, failure)
        })
    }

    fn split(&self, py: Python<'_>, color: u32, key: i64) -> PyResult<Self> {
        let child = py.detach(|| self.queue.split(color, key)).map_err(|e| self.raise(py, e))?;
        Ok(Self::new(child, self.errors.clone_ref(py)))
    }

    fn set_timeout(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        let set = |timeout| Ok(py.detach(|| self.queue.set_timeout(timeout).map(drop))?);
        duration(seconds, "timeout").and_then(set).map_err(|failure| self.raise(py, failure))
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

    /// Leaves the communicator. If it `drains`, that is when its collectives have ended, and it
    /// raises a failure that no call has.
    fn close(&self, py: Python<'_>, drains: bool) -> PyResult<()> {
        let mut outcome = Ok(());
        while drains && outcome.is_ok() && !py.detach(|| self.queue.drain(GRACE)).unwrap_or(true) {
            outcome = py.check_signals();
        }
        let reports = drains && outcome.is_ok();
        let closed = py.detach(|| {
            if !reports {
                self.queue.leave();
            }
            self.queue.close()
        });
        outcome.and_then(|()| closed.map_err(|error| self.raise(py, error)))
    }
}

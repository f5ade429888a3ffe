//! The ways to form a communicator.

use std::io;
use std::mem::replace;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use oxccl::{Communicator, Interrupt};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::error::{Exception, Result};
use crate::queue::{Queue, duration};
use crate::request::SLICE;

/// The settings of a communicator, and what makes its exceptions.
#[derive(Debug)]
#[pyclass(frozen, module = "oxccl._native")]
pub struct Config {
    config: oxccl::Config,
    errors: Py<PyAny>,
}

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

impl Config {
    fn queue(&self, py: Python<'_>, joined: Result<Communicator>) -> PyResult<Queue> {
        let communicator = joined.map_err(|exception| exception.raise(self.errors.bind(py)))?;
        Ok(Queue::new(communicator, self.errors.clone_ref(py)))
    }

    fn join_by(
        &self,
        py: Python<'_>,
        how: impl FnOnce(oxccl::Config) -> oxccl::Result<Communicator> + Send + 'static,
    ) -> PyResult<Queue> {
        let config = self.config.clone();
        self.queue(py, interruptibly(py, move || how(config)))
    }
}

#[pymethods]
impl Config {
    /// `default_timeout` is for each timeout that neither an argument nor the environment gives.
    #[new]
    #[pyo3(signature = (errors, *, default_timeout = None, **settings))]
    fn new(
        errors: Py<PyAny>,
        default_timeout: Option<f64>,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        let mut config = oxccl::Config::new();
        if let Some(seconds) = default_timeout {
            config = config.default_timeouts(duration(seconds, "timeout")?);
        }
        for (name, value) in settings.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
            config = config.set(&name.to_string(), &value.to_string())?;
        }
        Ok(Self { config, errors })
    }

    fn launched(&self, py: Python<'_>) -> PyResult<Queue> {
        self.join_by(py, |config| config.from_env())
    }

    fn join(&self, py: Python<'_>, id: String, rank: usize, size: usize) -> PyResult<Queue> {
        self.join_by(py, move |config| config.join(&id, rank, size))
    }

    fn join_master(
        &self,
        py: Python<'_>,
        address: String,
        port: u16,
        rank: usize,
        size: usize,
    ) -> PyResult<Queue> {
        self.join_by(py, move |config| config.join_master(&address, port, rank == 0, rank, size))
    }

    /// `store` has `set(key, value)`, a `get(key)` that does not wait, and `host`.
    fn join_store(
        &self,
        store: &Bound<'_, PyAny>,
        key: String,
        rank: usize,
        size: usize,
    ) -> PyResult<Queue> {
        let (py, host) = (store.py(), store.getattr("host")?.extract()?);
        let access = Arc::new(Mutex::new(Access::Open(store.clone().unbind())));
        let store = Store { access: Arc::clone(&access), host };
        let joined = self.join_by(py, move |config| config.join_store(&store, &key, rank, size));
        // After Ctrl-C the thread may go on, and must not be in Python when the interpreter stops.
        match py
            .detach(|| access.lock().map(|mut access| replace(&mut *access, Access::Closed)).ok())
        {
            Some(Access::Failed(error)) => Err(error),
            _ => joined,
        }
    }

    fn local(&self, py: Python<'_>, size: usize) -> PyResult<Vec<Queue>> {
        let ranks = self.config.local(size).map_err(Exception::from)?;
        ranks.into_iter().map(|rank| self.queue(py, Ok(rank))).collect()
    }
}

/// A key-value store of Python's, as the thread that joins uses it.
#[derive(Debug)]
struct Store {
    access: Arc<Mutex<Access>>,
    host: Option<String>,
}

#[derive(Debug)]
enum Access {
    Open(Py<PyAny>),
    /// The store raised this exception, which the caller gets unchanged.
    Failed(PyErr),
    /// The Python call that was joining has returned.
    Closed,
}

impl Store {
    fn ask<T>(&self, request: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> io::Result<T> {
        let mut access = self.access.lock().unwrap_or_else(PoisonError::into_inner);
        let Access::Open(store) = &*access else { return Err(io::ErrorKind::Interrupted.into()) };
        Python::attach(|py| request(store.bind(py))).map_err(|error| {
            *access = Access::Failed(error);
            io::Error::other("it raised an exception")
        })
    }
}

impl oxccl::Store for Store {
    fn set(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.ask(|store| {
            store.call_method1("set", (key, PyBytes::new(store.py(), value))).map(drop)
        })
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.ask(|store| store.call_method1("get", (key,))?.extract())
    }

    fn host(&self) -> Option<String> {
        self.host.clone()
    }
}

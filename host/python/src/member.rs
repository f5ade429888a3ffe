//! One rank of a communicator, as its Python objects share it, and how it leaves.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use oxccl::OwnedQueue;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;

use crate::error::{Exception, Result};
use crate::request::{SLICE, check_signals};

/// Any thread may use it, and none holds the GIL while it waits or copies.
#[derive(Debug)]
pub struct Member {
    pub queue: OwnedQueue,
    pub name: String,
}

/// The members of this process. It is locked only with the GIL held, so never during a fork.
static ALL: Mutex<Vec<Weak<Member>>> = Mutex::new(Vec::new());

impl Member {
    pub fn new(communicator: oxccl::Communicator) -> Arc<Self> {
        let name = communicator.name().into();
        let member = Arc::new(Self { queue: OwnedQueue::new(communicator), name });
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() == all.capacity() {
            all.retain(|member| member.strong_count() > 0);
        }
        all.push(Arc::downgrade(&member));
        member
    }

    /// Has the errors of `convert`, which checks the arguments of `operation`, name this rank.
    pub fn checking<T>(&self, operation: &str, convert: impl FnOnce() -> Result<T>) -> Result<T> {
        let (rank, name) = (self.queue.rank(), &self.name);
        let within =
            |error: Exception| error.within(format_args!("rank {rank} of {name:?}: {operation}"));
        convert().map_err(within)
    }

    /// Leaves the communicator. If it `drains`, it first finishes its calls. If it `has_crashed`,
    /// the other ranks are told that an exception is the reason.
    pub fn leave(&self, py: Python<'_>, drains: bool, has_crashed: bool) -> Result<()> {
        py.detach(|| {
            if has_crashed {
                self.queue.monitor().note_crash("an exception");
            }
            self.queue.shut_down(drains, SLICE, check_signals)
        })
    }
}

impl Drop for Member {
    /// The receiver of the sends that leaving waits for may be a thread that needs the GIL.
    fn drop(&mut self) {
        if self.queue.owes_messages() {
            Python::try_attach(|py| {
                if let Err(error) = py.detach(|| self.queue.leave_in_slices(SLICE, check_signals)) {
                    PyErr::from(error).write_unraisable(py, None);
                }
            });
        }
    }
}

/// Whether a `with` block that `raised` this has succeeded, as it has with `sys.exit(0)`.
#[pyfunction]
pub fn is_normal_end(raised: &Bound<'_, PyAny>) -> PyResult<bool> {
    let is_exit = raised.is_instance_of::<PySystemExit>();
    Ok(raised.is_none() || (is_exit && !raised.getattr("code")?.is_truthy()?))
}

/// Leaves every communicator before the interpreter stops, while callbacks can still run.
#[pyfunction]
pub fn leave_all(py: Python<'_>) -> Result<()> {
    // Python sets this when it prints an exception that nothing has caught.
    let has_crashed = py.import("sys")?.hasattr("last_value")?;
    let all = std::mem::take(&mut *ALL.lock().unwrap_or_else(PoisonError::into_inner));
    let left = all.iter().filter_map(Weak::upgrade).map(|one| one.leave(py, false, has_crashed));
    Vec::from_iter(left).into_iter().collect()
}

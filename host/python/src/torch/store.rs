//! Forms a communicator through the store that PyTorch gives a backend.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use oxccl::{Communicator, Config, Store};
use pyo3::prelude::*;

use crate::error::Result;
use crate::join::interruptibly;

/// What PyTorch gives a group whose user named no timeout.
const PYTORCH_DEFAULT: Duration = Duration::from_secs(30 * 60);

/// A store that the joining thread can use until the call that lent it returns. After Ctrl-C the
/// thread may outlive that call.
struct Lent<S>(Mutex<Option<S>>);

impl<S> Lent<S> {
    fn with<T>(&self, action: impl FnOnce(&mut Option<S>) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn ask<T>(&self, request: impl FnOnce(&S) -> io::Result<T>) -> io::Result<T> {
        self.with(|store| request(store.as_ref().ok_or(io::ErrorKind::Interrupted)?))
    }
}

impl<S: Store> Store for Lent<S> {
    fn set(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.ask(|store| store.set(key, value))
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.ask(|store| store.get(key))
    }

    fn host(&self) -> Option<String> {
        self.with(|store| store.as_ref()?.host())
    }
}

/// Joins the ranks that share `store`, which is not used once this has returned.
pub fn join(
    py: Python<'_>,
    store: impl Store + Send + 'static,
    name: &str,
    (rank, size): (usize, usize),
    timeout: Duration,
) -> Result<Communicator> {
    let config = Config::new().name(&name[..name.floor_char_boundary(60)]);
    let config = match timeout {
        // It is no wish of the user's, so the environment may replace it.
        PYTORCH_DEFAULT => config.default_timeouts(timeout),
        _ => config.timeout(timeout).join_timeout(timeout),
    };
    let store = Arc::new(Lent(Mutex::new(Some(store))));
    let lent = Arc::clone(&store);
    let joined = interruptibly(py, move || config.join_store(&*lent, "oxccl", rank, size));
    // A store that is written in Python needs the GIL to finish a request.
    py.detach(|| store.with(|store| *store = None));
    joined
}

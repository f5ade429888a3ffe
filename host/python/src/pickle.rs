//! To and from the bytes that an object travels as.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;

use crate::array;

/// The newest that every supported Python has. It writes an array's memory with no copy between.
const PROTOCOL: u8 = 5;

/// A pickle of up to this length is quicker to copy than to make a view of.
const COPIED_BYTES: usize = 4096;

pub fn dumps<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    static DUMPS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(DUMPS.import(object.py(), "pickle", "dumps")?.call1((object, PROTOCOL))?.cast_into()?)
}

pub fn loads<'py>(py: Python<'py>, pickle: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let loads = LOADS.import(py, "pickle", "loads")?;
    match pickle.len() {
        ..=COPIED_BYTES => loads.call1((PyBytes::new(py, pickle),)),
        _ => array::load_in_place(loads, pickle),
    }
}

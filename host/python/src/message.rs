//! Messages that are found by a probe, or received with no array.

use std::time::Duration;

use oxccl::raw::Alias;
use oxccl::tensor::ScalarType;
use oxccl::{DataType, MessageQuery, OwnedRequest};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::error::Result;
use crate::member::Member;
use crate::request::{SLICE, check_signals};
use crate::{numpy, pickle};

/// What a probe has found. `receive(peer=info.source, tag=info.tag)` takes the message.
#[derive(Debug)]
#[pyclass(frozen, module = "oxccl")]
pub struct MessageInfo(pub oxccl::MessageInfo);

impl MessageInfo {
    /// A type that the library moves as bytes shows as bytes.
    fn scalar_type(&self) -> ScalarType {
        match self.0.alias {
            Alias::Opaque => DataType::Uint8.into(),
            alias => ScalarType::aliased(self.0.data_type, alias),
        }
    }
}

#[pymethods]
impl MessageInfo {
    /// The rank that sent it.
    #[getter]
    fn source(&self) -> usize {
        self.0.source
    }

    /// The tag that it was sent with.
    #[getter]
    fn tag(&self) -> u32 {
        self.0.tag
    }

    /// The name of its elements' type: "object" for a pickle, and "uint8" for a type that oxccl
    /// cannot reduce.
    #[getter]
    fn dtype(&self) -> String {
        self.scalar_type().to_string()
    }

    /// Its length in elements of `dtype`, or a pickle's in bytes.
    #[getter]
    fn count(&self) -> usize {
        self.nbytes() / self.scalar_type().size()
    }

    /// Its length in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.count.saturating_mul(self.0.data_type.size() as usize)
    }

    fn __repr__(&self) -> String {
        let (source, tag, dtype, count) = (self.source(), self.tag(), self.dtype(), self.count());
        format!("MessageInfo(source={source}, tag={tag}, dtype='{dtype}', count={count})")
    }
}

/// Makes `query` of the messages from `peer`, and works on it for at most `patience`. The caller
/// has let go of the GIL.
pub fn start(
    member: &Member,
    query: &MessageQuery,
    peer: Option<usize>,
    patience: Duration,
) -> Result<OwnedRequest<()>> {
    if member.queue.may_be_full() {
        member.queue.wait_for_room(SLICE, check_signals)?;
    }
    Ok(member.queue.query(query, peer, patience)?)
}

/// Runs `query` to its end. Ctrl-C aborts the communicator, as in any blocking call.
pub fn run(
    py: Python<'_>,
    member: &Member,
    query: &MessageQuery,
    peer: Option<usize>,
) -> Result<()> {
    py.detach(|| {
        let request = start(member, query, peer, SLICE)?;
        let mut check = member.queue.aborting(check_signals);
        if !request.has_ended() {
            check()?;
        }
        request.wait_in_slices(Duration::MAX, SLICE, check).map(drop)
    })
}

/// What the receive `query` has brought: an object, or a flat NumPy array.
pub fn received(py: Python<'_>, query: &MessageQuery) -> PyResult<Py<PyAny>> {
    let (info, data) = query.take_answer().expect("a receive that has succeeded has its message");
    if info.alias == Alias::Object {
        return Ok(pickle::loads(py, &data)?.unbind());
    }
    let dtype = numpy::dtype(py, MessageInfo(info).scalar_type())?;
    Ok(py
        .import("numpy")?
        .call_method1("frombuffer", (PyByteArray::new(py, &data), dtype))?
        .unbind())
}

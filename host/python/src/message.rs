//! Messages that are found by a probe, or received with no array.

use std::time::Duration;

use oxccl::raw::Alias;
use oxccl::tensor::ScalarType;
use oxccl::{Error, ErrorKind, MessageQuery, OwnedRequest};
use pyo3::prelude::*;

use crate::error::Result;
use crate::member::Member;
use crate::pickle;
use crate::request::{SLICE, check_signals};

/// What a probe has found. `receive(peer=info.source, tag=info.tag)` takes the message.
#[derive(Debug)]
#[pyclass(frozen, module = "oxccl")]
pub struct MessageInfo(pub oxccl::MessageInfo);

impl MessageInfo {
    fn scalar_type(&self) -> ScalarType {
        ScalarType::aliased(self.0.data_type, self.0.alias)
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

    /// The name of its elements' type: "object" for a pickle, and NumPy's "V1" for a type that
    /// moves as bytes.
    #[getter]
    fn dtype(&self) -> String {
        if self.0.alias == Alias::Opaque { "V1".into() } else { self.scalar_type().to_string() }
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

/// The object that the receive `query` has brought. An array's message has lost its shape, and
/// maybe its type, so it is a mismatch.
pub fn received(py: Python<'_>, member: &Member, query: &MessageQuery) -> Result<Py<PyAny>> {
    let (info, data) = query.take_answer().expect("a receive that has succeeded has its message");
    if info.alias == Alias::Object {
        return Ok(pickle::loads(py, &data)?.unbind());
    }
    let subject = format!("the message with tag {}", info.tag);
    let ours = (member.queue.rank() as u32, "object");
    let theirs = (info.source as u32, MessageInfo(info).dtype());
    let fault = with_advice(Error::mismatch(&subject, "data type", ours, theirs));
    member.queue.monitor().fail(&fault);
    member.checking("receive", || Err(fault.into()))
}

/// Adds the usual cure to the error of a call on objects that has met one on arrays.
pub fn with_advice(error: Error) -> Error {
    if error.kind() != ErrorKind::Mismatch || !error.message().contains("data type") {
        return error;
    }
    let advice = "To pass arrays, bytes or NumPy's scalars as objects, use `objects` on every rank";
    error.reworded(format!("{}. {advice}", error.message()))
}

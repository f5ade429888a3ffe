//! The methods that a communicator and its queue both have.

use std::sync::Arc;

use oxccl::Operation;
use pyo3::prelude::*;

use crate::call::{Arguments, Optional};
use crate::error::Result;
use crate::member::Member;

/// The operations. On a `Communicator` each blocks, and returns its output. On its `queue` each
/// returns a `Request`, whose `result()` is that output.
#[derive(Debug)]
#[pyclass(frozen, subclass, module = "oxccl._native")]
pub struct Operations {
    pub member: Arc<Member>,
    pub is_queued: bool,
}

type Returned = Result<Py<PyAny>>;

#[pymethods]
impl Operations {
    /// Reduces all ranks' `input` into every rank's `output`.
    ///
    /// With no `output` it works in place. For a number or a JAX array it returns a new one.
    #[pyo3(signature = (input, output = None, *, op = None))]
    #[pyo3(text_signature = "($self, input, output=None, *, op='sum')")]
    fn all_reduce<'py>(
        &self,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        op: Optional<'_, 'py>,
    ) -> Returned {
        let call = Arguments::new(Operation::AllReduce, Some(input), output);
        self.serve(input.py(), Arguments { op, ..call })
    }

    /// As `all_reduce` on the `root`. The others only give their `input`, and get None.
    #[pyo3(signature = (input, output = None, *, root, op = None))]
    #[pyo3(text_signature = "($self, input, output=None, *, root, op='sum')")]
    fn reduce<'py>(
        &self,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        root: i64,
        op: Optional<'_, 'py>,
    ) -> Returned {
        let call = Arguments::new(Operation::Reduce, Some(input), output);
        self.serve(input.py(), Arguments { op, root: Some(root), ..call })
    }

    /// Copies the `root`'s `array` to every other rank's. For a JAX array it returns a new one.
    ///
    /// If no rank gives an array, it returns the root's object. To send an array to ranks that have
    /// none, use `objects.broadcast`.
    #[pyo3(signature = (array = None, *, root))]
    fn broadcast<'py>(&self, py: Python<'py>, array: Optional<'_, 'py>, root: i64) -> Returned {
        let call = Arguments::new(Operation::Broadcast, None, array);
        self.serve(py, Arguments { root: Some(root), ..call })
    }

    /// Fills every rank's `output` with all ranks' `input`, which have `counts` elements.
    ///
    /// With no `output` it stacks arrays along a new first axis, or with `counts` lays them end to
    /// end. For a scalar or any other object it returns a list.
    #[pyo3(signature = (input, output = None, *, counts = None))]
    fn all_gather<'py>(
        &self,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        counts: Optional<'_, 'py>,
    ) -> Returned {
        let call = Arguments::new(Operation::AllGather, Some(input), output);
        self.serve(input.py(), Arguments { counts: [None, counts], ..call })
    }

    /// Reduces block `i` of all ranks' `input`, of `counts[i]` elements, to rank `i`'s `output`.
    ///
    /// With no `output` it returns a row of `input`'s shape, or a slice if `input` is flat.
    #[pyo3(signature = (input, output = None, *, op = None, counts = None))]
    #[pyo3(text_signature = "($self, input, output=None, *, op='sum', counts=None)")]
    fn reduce_scatter<'py>(
        &self,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        op: Optional<'_, 'py>,
        counts: Optional<'_, 'py>,
    ) -> Returned {
        let call = Arguments::new(Operation::ReduceScatter, Some(input), output);
        self.serve(input.py(), Arguments { op, counts: [counts, None], ..call })
    }

    /// Copies block `i` of the `root`'s `input` to rank `i`'s `output`. Others' `input` is ignored.
    ///
    /// If no rank gives an `output`, it returns a row of the root's array, a slice if that is flat,
    /// or an entry of the root's list of objects.
    #[pyo3(signature = (input = None, output = None, *, root))]
    fn scatter<'py>(
        &self,
        py: Python<'py>,
        input: Optional<'_, 'py>,
        output: Optional<'_, 'py>,
        root: i64,
    ) -> Returned {
        let call = Arguments::new(Operation::Scatter, input, output);
        self.serve(py, Arguments { root: Some(root), ..call })
    }

    /// Fills the `root`'s `output` with all ranks' `input`. The others get None.
    ///
    /// With no `output` it stacks arrays along a new first axis. For other objects it returns a list.
    #[pyo3(signature = (input, output = None, *, root))]
    fn gather<'py>(
        &self,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        root: i64,
    ) -> Returned {
        let call = Arguments::new(Operation::Gather, Some(input), output);
        self.serve(input.py(), Arguments { root: Some(root), ..call })
    }

    /// Copies block `j` of rank `i`'s `input` to block `i` of rank `j`'s `output`.
    ///
    /// With no `output` it returns an array of `input`'s shape, or a flat one of `output_counts`.
    /// For a list of objects it returns a list.
    #[pyo3(signature = (input, output = None, *, input_counts = None, output_counts = None))]
    fn all_to_all<'py>(
        &self,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        input_counts: Optional<'_, 'py>,
        output_counts: Optional<'_, 'py>,
    ) -> Returned {
        let call = Arguments::new(Operation::AllToAll, Some(input), output);
        self.serve(input.py(), Arguments { counts: [input_counts, output_counts], ..call })
    }

    /// Sends `array`, or any other object, to `peer`, which receives it with the same `tag`.
    #[pyo3(signature = (array, peer, *, tag = 0))]
    fn send(&self, array: &Bound<'_, PyAny>, peer: i64, tag: i64) -> Returned {
        let call = Arguments::new(Operation::Send, Some(array), None);
        self.serve(array.py(), Arguments { root: Some(peer), tag, ..call })
    }

    /// Fills `array` with the oldest message that has this `tag`, from `peer` or else from any rank.
    /// The message must have the array's type and size.
    ///
    /// With no `array` it returns an object, which must have been sent as one.
    #[pyo3(signature = (array = None, peer = None, *, tag = 0))]
    pub fn receive<'py>(
        &self,
        py: Python<'py>,
        array: Optional<'_, 'py>,
        peer: Option<i64>,
        tag: i64,
    ) -> Returned {
        let call = Arguments::new(Operation::Receive, None, array);
        self.serve(py, Arguments { root: peer, tag, ..call })
    }

    /// Ends when every rank has called it.
    fn barrier(&self, py: Python<'_>) -> Returned {
        self.serve(py, Arguments::new(Operation::Barrier, None, None))
    }
}

/// A communicator's operations, which return at once and go on in the background.
#[derive(Debug)]
#[pyclass(frozen, extends = Operations, module = "oxccl._native")]
pub struct Queued;

#[pymethods]
impl Queued {
    /// Receives from any rank. The request's `source` then says which.
    #[pyo3(signature = (array, *, tag = 0))]
    fn receive_any<'py>(slf: &Bound<'py, Self>, array: &Bound<'py, PyAny>, tag: i64) -> Returned {
        slf.as_super().get().receive(slf.py(), Some(array), None, tag)
    }
}

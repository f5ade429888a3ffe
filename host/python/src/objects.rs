//! The operations on Python's objects.

use std::slice::from_ref;
use std::sync::Arc;
use std::time::Duration;

use oxccl::tensor::ViewCall;
use oxccl::{MessageQuery, ObjectCall, Operation, Prefix, ReceivedObjects, ReduceOp};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::array::{self, Array};
use crate::call::{self, Gil, Optional};
use crate::error::{Exception, Result, refuse};
use crate::member::Member;
use crate::operand::Operand;
use crate::operator::Operator;
use crate::output::Output;
use crate::request::{Request, SLICE, Started, check_signals};
use crate::{message, pickle};

type Object<'py> = Bound<'py, PyAny>;

/// A communicator's operations on any Python objects, arrays included. They are mpi4py's methods in
/// lower case.
///
/// Objects travel as pickles, and loading a pickle can run any code. So the ranks must trust each
/// other.
#[derive(Debug)]
#[pyclass(frozen, module = "oxccl")]
pub struct Objects(pub Arc<Member>);

impl Objects {
    pub fn root(&self, operation: &str, root: i64) -> Result<(usize, bool)> {
        let root = self.0.checking(operation, || call::rank(root, "root", self.0.queue.size()))?;
        Ok((root, root == self.0.queue.rank()))
    }

    /// Sends `objects` by `operation`, which is how this rank does `meaning`.
    pub fn exchange(
        &self,
        py: Python<'_>,
        (operation, meaning): (Operation, &str),
        root: usize,
        objects: &[Object<'_>],
    ) -> Result<ReceivedObjects> {
        let pickles = objects.iter().map(pickle::dumps).collect::<PyResult<Vec<_>>>()?;
        let objects = &Vec::from_iter(pickles.iter().map(|pickle| pickle.as_bytes()));
        let call = ObjectCall { operation, meaning, root, objects };
        py.detach(|| self.0.queue.run_on_objects(call, SLICE, check_signals)).map_err(|failure| {
            match failure {
                Exception::Library(error) => message::with_advice(error).into(),
                python => python,
            }
        })
    }

    /// As [`exchange`](Self::exchange), for an operation that only moves the objects.
    fn moved<'py>(
        &self,
        py: Python<'py>,
        operation: Operation,
        root: usize,
        objects: &[Object<'_>],
    ) -> Result<Bound<'py, PyList>> {
        let received = self.exchange(py, (operation, operation.into()), root, objects)?;
        let objects = received.iter().map(|pickle| pickle::loads(py, pickle));
        Ok(PyList::new(py, objects.collect::<PyResult<Vec<_>>>()?)?)
    }

    /// The entries of `values`, which has one for each rank.
    pub fn entries<'py>(
        &self,
        operation: Operation,
        values: &Object<'py>,
    ) -> Result<Vec<Object<'py>>> {
        let size = self.0.queue.size();
        self.0.checking(operation.into(), || {
            let Ok(entries) = values.try_iter() else {
                let class = values.get_type().name()?;
                refuse!("input", "is a {class}, but needs an entry for each of {size} ranks")
            };
            // One more than enough is taken, since an iterator may have no end.
            let entries = entries.take(size + 1).collect::<PyResult<Vec<_>>>()?;
            if entries.len() != size {
                let count = values.len().unwrap_or(entries.len());
                refuse!("input", "has {count} entries, but there are {size} ranks");
            }
            Ok(entries)
        })
    }

    /// Gathers every rank's `value` by `operation`, and reduces those of the first `ranks`.
    fn reduced<'py>(
        &self,
        (operation, name): (Operation, &str),
        root: usize,
        value: &Object<'py>,
        op: Optional<'_, 'py>,
        ranks: usize,
    ) -> Result<Option<Object<'py>>> {
        let (py, operator) = (value.py(), self.0.checking(name, || Operator::new(op))?);
        let meaning = [name, " by ", operator.name()].concat();
        let terms = self.exchange(py, (operation, &meaning), root, &[operator.term(value)?])?;
        Ok(operator.reduce(terms.iter().take(ranks).map(|pickle| pickle::loads(py, pickle)))?)
    }

    pub fn scanned<'py>(
        &self,
        prefix: Prefix,
        value: &Object<'py>,
        op: Optional<'_, 'py>,
    ) -> Result<Option<Object<'py>>> {
        let ranks = self.0.queue.rank() + usize::from(prefix == Prefix::Inclusive);
        self.reduced((Operation::AllGather, prefix.name()), 0, value, op, ranks)
    }

    /// The pickle, the peer and the tag of a send.
    fn sending(&self, value: &Object<'_>, peer: i64, tag: i64) -> Result<(Array, usize, u32)> {
        self.0.checking("send", || {
            let (peer, tag) = (call::rank(peer, "peer", self.0.queue.size())?, call::tag(tag)?);
            Ok((array::pickled(pickle::dumps(value)?), peer, tag))
        })
    }

    /// The sender and the query of a receive.
    fn receiving(&self, peer: Option<i64>, tag: i64) -> Result<(Option<usize>, MessageQuery)> {
        self.0.checking("receive", || {
            let peer =
                peer.map(|peer| call::rank(peer, "peer", self.0.queue.size())).transpose()?;
            Ok((peer, MessageQuery::receive(call::tag(tag)?)))
        })
    }
}

#[pymethods]
impl Objects {
    /// Returns the `root`'s `value` on every rank. The others' is ignored.
    #[pyo3(signature = (value = None, *, root))]
    pub fn broadcast<'py>(
        &self,
        py: Python<'py>,
        value: Optional<'_, 'py>,
        root: i64,
    ) -> Result<Object<'py>> {
        let (root, is_root) = self.root("broadcast", root)?;
        if !is_root {
            return Ok(self.moved(py, Operation::Broadcast, root, &[])?.get_item(0)?);
        }
        let value = value.cloned().unwrap_or_else(|| py.None().into_bound(py));
        self.moved(py, Operation::Broadcast, root, from_ref(&value)).map(|_| value)
    }

    /// Returns a list of every rank's `value`.
    pub fn all_gather<'py>(&self, value: &Object<'py>) -> Result<Bound<'py, PyList>> {
        self.moved(value.py(), Operation::AllGather, 0, from_ref(value))
    }

    /// Returns a list of every rank's `value` on the `root`, and None on the others.
    #[pyo3(signature = (value, *, root))]
    pub fn gather<'py>(
        &self,
        value: &Object<'py>,
        root: i64,
    ) -> Result<Option<Bound<'py, PyList>>> {
        let (root, is_root) = self.root("gather", root)?;
        Ok(is_root.then_some(self.moved(value.py(), Operation::Gather, root, from_ref(value))?))
    }

    /// Returns entry `i` of the `root`'s `values` on rank `i`. The others' are ignored.
    #[pyo3(signature = (values = None, *, root))]
    pub fn scatter<'py>(
        &self,
        py: Python<'py>,
        values: Optional<'_, 'py>,
        root: i64,
    ) -> Result<Object<'py>> {
        let ((root, is_root), none) = (self.root("scatter", root)?, py.None().into_bound(py));
        let entries = is_root.then(|| self.entries(Operation::Scatter, values.unwrap_or(&none)));
        let entries = entries.transpose()?.unwrap_or_default();
        Ok(self.moved(py, Operation::Scatter, root, &entries)?.get_item(0)?)
    }

    /// Returns a list whose entry `j` on rank `i` is entry `i` of rank `j`'s `values`.
    pub fn all_to_all<'py>(&self, values: &Object<'py>) -> Result<Bound<'py, PyList>> {
        self.moved(values.py(), Operation::AllToAll, 0, &self.entries(Operation::AllToAll, values)?)
    }

    /// Returns the reduction of every rank's `value`, in rank order. `op` names one of Python's
    /// operators, or is a function of two values.
    #[pyo3(signature = (value, *, op = None), text_signature = "($self, value, *, op='sum')")]
    pub fn all_reduce<'py>(
        &self,
        value: &Object<'py>,
        op: Optional<'_, 'py>,
    ) -> Result<Option<Object<'py>>> {
        self.reduced((Operation::AllGather, "all_reduce"), 0, value, op, usize::MAX)
    }

    /// As `all_reduce` on the `root`. It returns None on the others.
    #[pyo3(signature = (value, *, root, op = None), text_signature = "($self, value, *, root, op='sum')")]
    pub fn reduce<'py>(
        &self,
        value: &Object<'py>,
        root: i64,
        op: Optional<'_, 'py>,
    ) -> Result<Option<Object<'py>>> {
        let (root, _) = self.root("reduce", root)?;
        self.reduced((Operation::Gather, "reduce"), root, value, op, usize::MAX)
    }

    /// Returns the reduction of the `value` of ranks 0 to `r` on rank `r`.
    #[pyo3(signature = (value, *, op = None), text_signature = "($self, value, *, op='sum')")]
    fn scan<'py>(&self, value: &Object<'py>, op: Optional<'_, 'py>) -> Result<Option<Object<'py>>> {
        self.scanned(Prefix::Inclusive, value, op)
    }

    /// Returns the reduction of the `value` of the ranks before `r` on rank `r`, and None on rank 0.
    #[pyo3(signature = (value, *, op = None), text_signature = "($self, value, *, op='sum')")]
    fn exclusive_scan<'py>(
        &self,
        value: &Object<'py>,
        op: Optional<'_, 'py>,
    ) -> Result<Option<Object<'py>>> {
        self.scanned(Prefix::Exclusive, value, op)
    }

    /// Sends `value` to `peer`. A pickle of over 2 KiB may wait for its receive.
    #[pyo3(signature = (value, peer, *, tag = 0))]
    pub fn send(&self, value: &Object<'_>, peer: i64, tag: i64) -> Result<()> {
        let ((pickle, root, tag), operation) = (self.sending(value, peer, tag)?, Operation::Send);
        let call = ViewCall {
            operation,
            input: Some(&pickle),
            output: None,
            op: ReduceOp::Sum,
            root,
            tag,
        };
        let sent = self.0.queue.run_on_views(call, Gil(value.py()), SLICE, check_signals);
        sent.expect("a pickle is contiguous, and the other arguments have been checked")
    }

    /// As `send`, but returns at once. Later changes to `value` are not sent.
    #[pyo3(signature = (value, peer, *, tag = 0))]
    pub fn queue_send(&self, value: &Object<'_>, peer: i64, tag: i64) -> Result<Request> {
        let ((pickle, peer, tag), mut input) =
            (self.sending(value, peer, tag)?, Operand::new("array", false));
        input.push(pickle)?;
        let (py, call, queue) =
            (value.py(), call::plain(Operation::Send, input, peer, tag), &self.0.queue);
        let request = py.detach(|| queue.queue_on_tensors(call, None, SLICE, check_signals))?;
        Ok(Request::new(Started::Arrays(request, Output::given(py.None())), &self.0))
    }

    /// Returns the oldest object with this `tag` from `peer`, or from any rank.
    #[pyo3(signature = (peer = None, *, tag = 0))]
    pub fn receive(&self, py: Python<'_>, peer: Option<i64>, tag: i64) -> Result<Py<PyAny>> {
        let (peer, query) = self.receiving(peer, tag)?;
        message::run(py, &self.0, &query, peer)?;
        message::received(py, &self.0, &query)
    }

    /// As `receive`, but returns at once. The request's `result()` is the object.
    #[pyo3(signature = (peer = None, *, tag = 0))]
    pub fn queue_receive(&self, py: Python<'_>, peer: Option<i64>, tag: i64) -> Result<Request> {
        let (peer, query) = self.receiving(peer, tag)?;
        let request = py.detach(|| message::start(&self.0, &query, peer, Duration::ZERO))?;
        Ok(Request::new(Started::Query(request, query), &self.0))
    }
}

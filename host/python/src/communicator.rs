//! A rank's handle on its group: forming it, the calls that only block, and leaving.

use std::sync::Arc;

use oxccl::raw::Purpose;
use oxccl::tensor::TensorCall;
use oxccl::{Config, MessageQuery, Operation, Prefix};
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{self, Arguments, Optional};
use crate::error::Result;
use crate::join::{config, interruptibly};
use crate::member::{Member, is_normal_end};
use crate::message::{self, MessageInfo};
use crate::objects::Objects;
use crate::operand::Operand;
use crate::operations::{Operations, Queued};
use crate::request::{SLICE, check_signals, duration};

/// One rank of a group of processes or threads. All make the same collectives in one order.
///
/// A call releases the GIL to wait. Ctrl-C ends it, and aborts the communicator. What is not an
/// array travels as a pickle, so the ranks must trust each other.
#[derive(Debug)]
#[pyclass(frozen, weakref, extends = Operations, module = "oxccl")]
pub struct Communicator {
    member: Arc<Member>,
    /// The same operations, which return a `Request` at once.
    #[pyo3(get)]
    queue: Py<Queued>,
    /// The same operations on any Python objects, arrays included.
    #[pyo3(get)]
    objects: Py<Objects>,
}

impl Communicator {
    fn new(py: Python<'_>, communicator: oxccl::Communicator) -> Result<Py<Self>> {
        let member = Member::new(communicator);
        let base =
            |is_queued| PyClassInitializer::from(Operations { member: member.clone(), is_queued });
        let queue = Py::new(py, base(true).add_subclass(Queued))?;
        let objects = Py::new(py, Objects(member.clone()))?;
        Ok(Py::new(py, base(false).add_subclass(Self { member: member.clone(), queue, objects }))?)
    }

    fn join_by(
        py: Python<'_>,
        settings: Option<&Bound<'_, PyDict>>,
        join: impl FnOnce(Config) -> oxccl::Result<oxccl::Communicator> + Send + 'static,
    ) -> Result<Py<Self>> {
        let config = config(settings)?;
        Self::new(py, interruptibly(py, move || join(config))?)
    }

    /// The peer and the tag of a probe.
    fn probing(&self, peer: Option<i64>, tag: Option<i64>) -> Result<(Option<usize>, Option<u32>)> {
        self.member.checking("probe", || {
            let peer = peer.map(|peer| call::rank(peer, "peer", self.size())).transpose()?;
            Ok((peer, tag.map(call::tag).transpose()?))
        })
    }
}

#[pymethods]
impl Communicator {
    /// Joins the job that `oxccl run`, `torchrun`, `mpirun` or Slurm started.
    #[staticmethod]
    #[pyo3(signature = (**settings))]
    fn from_env(py: Python<'_>, settings: Option<&Bound<'_, PyDict>>) -> Result<Py<Self>> {
        Self::join_by(py, settings, |config| config.from_env())
    }

    /// Joins the `size` processes or threads of this host and user that give the same `id`.
    #[staticmethod]
    #[pyo3(signature = (id, rank, size, **settings))]
    fn join(
        py: Python<'_>,
        id: String,
        rank: usize,
        size: usize,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> Result<Py<Self>> {
        Self::join_by(py, settings, move |config| config.join(&id, rank, size))
    }

    /// Joins the ranks, on any hosts, that connect to rank 0's `address` and `port`.
    #[staticmethod]
    #[pyo3(signature = (address, port, rank, size, **settings))]
    fn join_master(
        py: Python<'_>,
        address: String,
        port: u16,
        rank: usize,
        size: usize,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> Result<Py<Self>> {
        Self::join_by(py, settings, move |it| it.join_master(&address, port, rank == 0, rank, size))
    }

    /// Makes every rank of a new communicator, for the threads of this process.
    #[staticmethod]
    #[pyo3(signature = (size, **settings))]
    fn local(
        py: Python<'_>,
        size: usize,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> Result<Vec<Py<Self>>> {
        config(settings)?.local(size)?.into_iter().map(|rank| Self::new(py, rank)).collect()
    }

    /// Makes a communicator for each `color`, in order of `key`. All ranks must call this.
    #[pyo3(signature = (color, key = 0))]
    fn split(&self, py: Python<'_>, color: u32, key: i64) -> Result<Py<Self>> {
        let barrier = call::plain(Operation::Barrier, Operand::new("input", false), 0, 0);
        let (barrier, queue) =
            (TensorCall { purpose: Purpose::Split, ..barrier }, &self.member.queue);
        // The split itself cannot be interrupted, so the waiting is done here.
        py.detach(|| queue.run_on_tensors(barrier, None, SLICE, check_signals))?;
        Self::new(py, py.detach(|| queue.split(color, key))?)
    }

    /// This rank's number, from 0.
    #[getter]
    fn rank(&self) -> usize {
        self.member.queue.rank()
    }

    /// The number of ranks.
    #[getter]
    fn size(&self) -> usize {
        self.member.queue.size()
    }

    /// What errors call this communicator.
    #[getter]
    fn name(&self) -> &str {
        &self.member.name
    }

    /// Reduces the `input` of ranks 0 to `r`, in rank order, into rank `r`'s `output`.
    ///
    /// With no `output` it returns a new array, or for a number a number.
    #[pyo3(signature = (input, output = None, *, op = None))]
    #[pyo3(text_signature = "($self, input, output=None, *, op='sum')")]
    fn scan<'py>(
        slf: &Bound<'py, Self>,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        op: Optional<'_, 'py>,
    ) -> Result<Py<PyAny>> {
        slf.as_super().get().serve_scan(Prefix::Inclusive, input, output, op)
    }

    /// As `scan`, of the ranks before `r`. Rank 0's `output` is left alone, and with no `output` it
    /// gets None.
    #[pyo3(signature = (input, output = None, *, op = None))]
    #[pyo3(text_signature = "($self, input, output=None, *, op='sum')")]
    fn exclusive_scan<'py>(
        slf: &Bound<'py, Self>,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        op: Optional<'_, 'py>,
    ) -> Result<Py<PyAny>> {
        slf.as_super().get().serve_scan(Prefix::Exclusive, input, output, op)
    }

    /// Receives from any rank, and returns that rank.
    #[pyo3(signature = (array, *, tag = 0))]
    fn receive_any(&self, array: &Bound<'_, PyAny>, tag: i64) -> Result<Option<usize>> {
        let (py, queue) = (array.py(), &self.member.queue);
        let arguments = Arguments::new(Operation::Receive, None, Some(array));
        let arguments = Arguments { root: None, tag, ..arguments };
        let call = self.member.checking("receive", || arguments.convert(py, queue))?;
        Ok(py.detach(|| queue.run_on_tensors(call, None, SLICE, check_signals))?.source())
    }

    /// Waits for a message from `peer` with `tag`, and says what it is, but leaves it for a receive.
    /// None stands for any peer, or any tag.
    #[pyo3(signature = (peer = None, *, tag = None))]
    fn probe(&self, py: Python<'_>, peer: Option<i64>, tag: Option<i64>) -> Result<MessageInfo> {
        let (peer, tag) = self.probing(peer, tag)?;
        let probe = MessageQuery::probe(tag);
        message::run(py, &self.member, &probe, peer)?;
        Ok(MessageInfo(probe.take_answer().expect("a probe that ends has an answer").0))
    }

    /// As `probe`, but returns None if no such message has come.
    #[pyo3(signature = (peer = None, *, tag = None))]
    fn try_probe(
        &self,
        py: Python<'_>,
        peer: Option<i64>,
        tag: Option<i64>,
    ) -> Result<Option<MessageInfo>> {
        let (peer, tag) = self.probing(peer, tag)?;
        Ok(py.detach(|| self.member.queue.try_probe(peer, tag))?.map(MessageInfo))
    }

    /// Changes how long this rank's calls may go without progress.
    fn set_timeout(&self, py: Python<'_>, seconds: f64) -> Result<()> {
        let timeout = duration(seconds, "timeout")?;
        Ok(py.detach(|| self.member.queue.set_timeout(timeout)).map(drop)?)
    }

    /// A table of the calls that each rank has reached.
    fn flight_record(&self, py: Python<'_>) -> Option<String> {
        py.detach(|| self.member.queue.monitor().flight_record())
    }

    /// Fails the communicator on every rank. Any thread can call this.
    #[pyo3(signature = (reason = "its caller asked"))]
    fn abort(&self, py: Python<'_>, reason: &str) {
        py.detach(|| self.member.queue.abort(reason));
    }

    /// Finishes queued collectives and sends, gives queued receives a second, and leaves.
    ///
    /// It raises a failure that no call or request has, such as that of a queued call.
    fn close(&self, py: Python<'_>) -> Result<()> {
        self.member.leave(py, true, false)
    }

    fn __enter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    #[pyo3(signature = (_kind, raised, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        raised: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> Result<()> {
        let has_crashed = !raised.is_none() && !raised.is_instance_of::<PySystemExit>();
        self.member.leave(raised.py(), is_normal_end(raised)?, has_crashed)
    }

    fn __repr__(&self) -> String {
        format!("<oxccl.Communicator '{}', rank {} of {}>", self.name(), self.rank(), self.size())
    }
}

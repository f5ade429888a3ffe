//! The inference server's process group.

#![allow(unsafe_code)]

use std::fmt::Debug;
use std::ops::Deref;

use oxccl::{DataType, GroupOptions, ProcessGroup};
use pyo3::prelude::*;

use crate::call::operator;
use crate::dlpack::Dtype;
use crate::error::{Result, refuse};
use crate::join::interruptibly;
use crate::queue::duration;
use crate::side::Side;

/// The master's address and port, the local address, rank, size, is-master and timeout.
type Options = (String, u16, String, usize, usize, bool, f64);

fn convert(options: Options) -> Result<GroupOptions> {
    let (address, port, local_address, rank, size, is_master, seconds) = options;
    let mut options = GroupOptions::new(address, port, rank, size, is_master);
    (options.local_address, options.timeout) = (local_address, duration(seconds, "timeout")?);
    Ok(options)
}

/// A group of its own, or the process's.
#[derive(Debug)]
#[pyclass(frozen, module = "oxccl._native")]
pub struct Group(Box<dyn Holder>);

trait Holder: Deref<Target = ProcessGroup> + Debug + Send + Sync {}
impl Holder for Box<ProcessGroup> {}
impl Holder for &'static ProcessGroup {}

/// A list of arrays of one type, each a side of its own so that none is copied needlessly.
struct Tensors(Vec<Side>, Dtype);

impl Tensors {
    fn new(list: Vec<Bound<'_, PyAny>>, name: &str, is_written: bool) -> Result<Self> {
        let sides = list.iter().map(|array| Side::new(array, name, is_written));
        let sides = sides.collect::<Result<Vec<_>>>()?;
        let mut dtypes = sides.iter().filter_map(Side::dtype);
        let Some(first) = dtypes.next() else { refuse!(name, "is empty") };
        if let Some(other) = dtypes.find(|&dtype| dtype != first) {
            refuse!(name, "holds both {first} and {other}");
        }
        Ok(Self(sides, first))
    }

    /// Runs `call` on their memory.
    fn lend(
        &mut self,
        call: impl FnOnce(DataType, Vec<*mut [u8]>) -> oxccl::Result<()>,
    ) -> Result<()> {
        let memory =
            self.0.iter_mut().map(|side| side.memory(true, false)).collect::<PyResult<_>>()?;
        Ok(call(self.1.data_type().unwrap_or(DataType::Uint8), memory)?)
    }

    fn deliver(&mut self) {
        self.0.iter_mut().for_each(Side::deliver);
    }
}

#[pymethods]
impl Group {
    #[new]
    fn new(py: Python<'_>, options: Options) -> Result<Self> {
        let options = convert(options)?;
        Ok(Self(Box::new(Box::new(interruptibly(py, move || ProcessGroup::new(&options))?))))
    }

    #[staticmethod]
    fn instance(py: Python<'_>, options: Option<Options>) -> Result<Self> {
        let options = options.map(convert).transpose()?;
        Ok(Self(Box::new(interruptibly(py, move || ProcessGroup::instance(options.as_ref()))?)))
    }

    #[staticmethod]
    fn local_host_ip(nodes: Vec<String>, own: Vec<String>) -> Result<String> {
        Ok(ProcessGroup::local_host_ip(&nodes, &own)?.into())
    }

    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    fn abort(&self, py: Python<'_>, reason: &str) {
        py.detach(|| self.0.monitor().abort(reason));
    }

    fn all_gather(&self, inputs: Vec<Bound<'_, PyAny>>, output: &Bound<'_, PyAny>) -> Result<()> {
        let (py, mut inputs) = (output.py(), Tensors::new(inputs, "inputs", false)?);
        let mut output = Side::new(output, "output", true)?;
        if let Some(other) = output.dtype().filter(|&dtype| dtype != inputs.1) {
            refuse!("output", "holds {other}, but `inputs` holds {}", inputs.1);
        }
        py.detach(|| {
            let to = output.memory(false, false)?;
            // SAFETY: the sides keep the memory where it is.
            inputs.lend(|data_type, from| unsafe { self.0.all_gather_raw(data_type, from, to) })?;
            output.deliver();
            Ok(())
        })
    }

    fn all_reduce(&self, tensors: Vec<Bound<'_, PyAny>>, op: &Bound<'_, PyAny>) -> Result<()> {
        let (py, mut tensors) = (op.py(), Tensors::new(tensors, "tensors", true)?);
        let (op, None) = operator(op, tensors.1)? else {
            refuse!("op", "must be an operator's name")
        };
        py.detach(|| {
            // SAFETY: the sides keep the memory where it is.
            tensors.lend(|data_type, all| unsafe { self.0.all_reduce_raw(data_type, all, op) })?;
            tensors.deliver();
            Ok(())
        })
    }

    fn broadcast(&self, py: Python<'_>, tensors: Vec<Bound<'_, PyAny>>) -> Result<()> {
        let mut tensors = Tensors::new(tensors, "tensors", true)?;
        py.detach(|| {
            // SAFETY: the sides keep the memory where it is.
            tensors.lend(|data_type, all| unsafe { self.0.broadcast_raw(data_type, all) })?;
            tensors.deliver();
            Ok(())
        })
    }
}

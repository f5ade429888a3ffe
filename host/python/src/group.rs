//! The inference server's process group.

use std::fmt::Debug;
use std::ops::Deref;

use oxccl::tensor::Reduction;
use oxccl::{GroupOptions, ProcessGroup};
use pyo3::prelude::*;

use crate::call::reduction;
use crate::error::{Result, refuse};
use crate::join::interruptibly;
use crate::operand::{Operand, operand};
use crate::request::duration;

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

/// An operand for each array of the argument `name`, so that none is copied needlessly.
fn operands(
    list: &[Bound<'_, PyAny>],
    name: &'static str,
    is_written: bool,
) -> Result<Vec<Operand>> {
    list.iter().map(|array| operand(array, name, is_written)).collect()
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

    fn close(&self, py: Python<'_>) -> Result<()> {
        Ok(py.detach(|| self.0.close())?)
    }

    fn all_gather(&self, inputs: Vec<Bound<'_, PyAny>>, output: &Bound<'_, PyAny>) -> Result<()> {
        let (py, mut inputs) = (output.py(), operands(&inputs, "inputs", false)?);
        let mut output = operand(output, "output", true)?;
        Ok(py.detach(|| self.0.all_gather_tensors(&mut inputs, &mut output))?)
    }

    fn all_reduce(&self, tensors: Vec<Bound<'_, PyAny>>, op: &Bound<'_, PyAny>) -> Result<()> {
        let (py, mut tensors) = (op.py(), operands(&tensors, "tensors", true)?);
        let Reduction::Op(op) = reduction(op)? else { refuse!("op", "must be an operator's name") };
        Ok(py.detach(|| self.0.update_tensors(&mut tensors, Some(op)))?)
    }

    fn broadcast(&self, py: Python<'_>, tensors: Vec<Bound<'_, PyAny>>) -> Result<()> {
        let mut tensors = operands(&tensors, "tensors", true)?;
        Ok(py.detach(|| self.0.update_tensors(&mut tensors, None))?)
    }
}

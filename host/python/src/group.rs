//! The inference server's process group.

#![allow(unsafe_code)]

use std::fmt::Debug;
use std::ops::Deref;

use oxccl::tensor::{Reduction, ScalarType};
use oxccl::{GroupOptions, ProcessGroup};
use pyo3::prelude::*;

use crate::call::reduction;
use crate::error::{Result, refuse};
use crate::join::interruptibly;
use crate::operand::{Operand, operand};
use crate::queue::duration;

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

/// A list of arrays of one type, each an operand of its own so that none is copied needlessly.
struct Tensors(Vec<Operand>, ScalarType);

impl Tensors {
    fn new(list: Vec<Bound<'_, PyAny>>, name: &'static str, is_written: bool) -> Result<Self> {
        let operands = list.iter().map(|array| operand(array, name, is_written));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let mut types = operands.iter().filter_map(Operand::scalar_type);
        let Some(first) = types.next() else { refuse!(name, "is empty") };
        if let Some(other) = types.find(|&other| other != first) {
            refuse!(name, "holds both {first} and {other}");
        }
        Ok(Self(operands, first))
    }

    /// Runs `call` on their memory.
    fn lend(
        &mut self,
        call: impl FnOnce(ScalarType, Vec<*mut [u8]>) -> oxccl::Result<()>,
    ) -> Result<()> {
        let memory = self.0.iter_mut().map(Operand::memory).collect::<oxccl::Result<_>>()?;
        self.0.iter_mut().for_each(Operand::pack);
        call(self.1, memory)?;
        self.0.iter_mut().for_each(Operand::finish);
        Ok(())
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
        let mut output = operand(output, "output", true)?;
        if let Some(other) = output.scalar_type().filter(|&other| other != inputs.1) {
            refuse!("output", "holds {other}, but `inputs` holds {}", inputs.1);
        }
        py.detach(|| {
            let to = output.memory()?;
            // SAFETY: the operands keep the memory where it is.
            inputs.lend(|scalar_type, from| unsafe {
                self.0.all_gather_raw(scalar_type, from, to)
            })?;
            output.finish();
            Ok(())
        })
    }

    fn all_reduce(&self, tensors: Vec<Bound<'_, PyAny>>, op: &Bound<'_, PyAny>) -> Result<()> {
        let (py, mut tensors) = (op.py(), Tensors::new(tensors, "tensors", true)?);
        let Reduction::Op(op) = reduction(op)? else { refuse!("op", "must be an operator's name") };
        py.detach(|| {
            // SAFETY: the operands keep the memory where it is.
            tensors.lend(|scalar_type, all| unsafe { self.0.all_reduce_raw(scalar_type, all, op) })
        })
    }

    fn broadcast(&self, py: Python<'_>, tensors: Vec<Bound<'_, PyAny>>) -> Result<()> {
        let mut tensors = Tensors::new(tensors, "tensors", true)?;
        py.detach(|| {
            // SAFETY: the operands keep the memory where it is.
            tensors.lend(|scalar_type, all| unsafe { self.0.broadcast_raw(scalar_type, all) })
        })
    }
}

//! Decides how a method's arguments are served: as arrays or as objects, and into which output.
//!
//! Every rank must decide alike from its own arguments. Where only a root has an output, the others
//! cannot tell whether it gave one, so there the input alone decides.

use oxccl::ReduceOp;
use oxccl::tensor::Reduction;
use oxccl::{Operation, Prefix};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFloat, PyInt, PyTuple, PyType};

use crate::call::{Arguments, Optional, reduction};
use crate::error::{Result, refuse};
use crate::objects::Objects;
use crate::operand::{first_array, holds_arrays, is_empty_list, operand};
use crate::operations::Operations;
use crate::output::{Output, Shape, is_immutable, lengths};
use crate::request::{Request, SLICE, Started, check_signals};
use crate::{array, numpy, pickle};

impl Operations {
    /// Makes a call, and gives what its method returns.
    #[inline(always)]
    pub fn serve(&self, py: Python<'_>, arguments: Arguments<'_, '_>) -> Result<Py<PyAny>> {
        let Arguments { operation, input, output, .. } = arguments;
        let is_in_place = matches!(operation, Operation::AllReduce | Operation::Reduce);
        let output = output.or(input.filter(|_| is_in_place));
        match self.run_directly(py, Arguments { output, ..arguments }) {
            Some(outcome) => outcome.map(|()| self.result(py, output, arguments)),
            None => self.route(py, arguments),
        }
    }

    #[inline(always)]
    fn run_directly(&self, py: Python<'_>, arguments: Arguments<'_, '_>) -> Option<Result<()>> {
        if self.is_queued { None } else { arguments.run_directly(py, &self.member.queue) }
    }

    /// `output`, or `None` on a rank that the call gives nothing.
    #[inline(always)]
    fn result(
        &self,
        py: Python<'_>,
        output: Optional<'_, '_>,
        call: Arguments<'_, '_>,
    ) -> Py<PyAny> {
        let [_, has_output] = call.sides(self.member.queue.rank());
        output.filter(|_| has_output).map_or_else(|| py.None(), |output| output.clone().unbind())
    }

    #[inline(never)]
    fn route<'py>(&self, py: Python<'py>, arguments: Arguments<'_, 'py>) -> Result<Py<PyAny>> {
        if is_on_objects(arguments, self.is_queued)? {
            return self.serve_objects(py, arguments);
        }
        let name = arguments.operation.into();
        self.serve_arrays(py, arguments, self.member.checking(name, || self.output(py, arguments))?)
    }

    fn serve_arrays<'py>(
        &self,
        py: Python<'py>,
        given: Arguments<'_, 'py>,
        output: Output,
    ) -> Result<Py<PyAny>> {
        let (member, queue) = (&self.member, &self.member.queue);
        let arguments = Arguments { output: Some(output.array.bind(py)), ..given };
        let is_new = ![given.input, given.output].iter().flatten().any(|it| it.is(&output.array));
        if is_new && let Some(outcome) = self.run_directly(py, arguments) {
            return outcome.and_then(|()| Ok(output.value(py)?));
        }
        let call = member.checking(given.operation.into(), || arguments.convert(py, queue))?;
        if self.is_queued {
            let request = py.detach(|| queue.queue_on_tensors(call, None, SLICE, check_signals))?;
            return Ok(Request::new(Started::Arrays(request, output), member).into_py_any(py)?);
        }
        py.detach(|| queue.run_on_tensors(call, None, SLICE, check_signals))?;
        Ok(output.value(py)?)
    }

    /// What a call on arrays writes.
    fn output<'py>(&self, py: Python<'py>, arguments: Arguments<'_, 'py>) -> Result<Output> {
        let Arguments { operation, input, output, root, counts, .. } = arguments;
        let (rank, size) = (self.member.queue.rank(), self.member.queue.size());
        let (none, given) = (py.None().into_bound(py), |array: &Bound<'_, PyAny>| {
            Ok(Output::given(array.clone().unbind()))
        });
        if !arguments.sides(rank)[1] {
            return given(&none);
        } else if let Some(output) = output {
            let is_written = operation == Operation::Broadcast && root != Some(rank as i64);
            let is_model = is_written && is_immutable(output)?;
            return if is_model { Output::like(output, Shape::Same) } else { given(output) };
        }
        let input = input.unwrap_or(&none);
        let [sent, received] = counts.map(|counts| counts.map(checked_counts));
        let length = match (operation, sent.transpose()?, received.transpose()?) {
            (_, _, Some(received)) => Some([received.into_iter().fold(0, usize::saturating_add)]),
            (Operation::AllToAll, Some(_), None) => {
                refuse!("output_counts", "is needed with `input_counts`, if there is no `output`")
            }
            (_, sent, None) => sent.map(|sent| [sent.get(rank).copied().unwrap_or(0)]),
        };
        let shape = match (operation, &length) {
            (Operation::AllReduce | Operation::Reduce, _) if !is_immutable(input)? => {
                return given(input);
            }
            (_, Some(length)) => Shape::Exactly(length),
            // The other ranks cannot know that the root has no output, so they send their arrays.
            (Operation::Gather, _) if !array::is_array(input) && holds_arrays(input) => {
                let first = first_array(input).expect("it holds one");
                let count = operand(input, "input", false)?.count();
                return Output::like(&first, Shape::Exactly(&[size, count]));
            }
            (Operation::AllToAll, _) if is_shaped(input)? => {
                Shape::Block(size).of(&lengths(input)?).map(|_| Shape::Same)?
            }
            (Operation::AllGather | Operation::Gather, _) => Shape::Stacked(size),
            (Operation::ReduceScatter, _) => Shape::Block(size),
            _ => Shape::Same,
        };
        Output::like(input, shape)
    }

    fn serve_objects<'py>(&self, py: Python<'py>, call: Arguments<'_, 'py>) -> Result<Py<PyAny>> {
        let (objects, none) = (Objects(self.member.clone()), py.None().into_bound(py));
        let (value, root) = (call.input.or(call.output).unwrap_or(&none), call.root.unwrap_or(0));
        Ok(match (call.operation, self.is_queued) {
            (Operation::Send, false) => objects.send(value, root, call.tag).map(|()| py.None())?,
            (Operation::Send, true) => {
                objects.queue_send(value, root, call.tag)?.into_py_any(py)?
            }
            (Operation::Receive, false) => objects.receive(py, call.root, call.tag)?,
            (Operation::Receive, true) => {
                objects.queue_receive(py, call.root, call.tag)?.into_py_any(py)?
            }
            (operation, true) => self.member.checking(operation.into(), || {
                let class = value.get_type().name()?;
                match operation {
                    Operation::Scatter => refuse!("output", "is needed in a queued scatter"),
                    _ => refuse!("input", "is a {class}, but a queued collective takes arrays"),
                }
            })?,
            (Operation::Broadcast, _) => objects.broadcast(py, Some(value), root)?.unbind(),
            (Operation::AllGather, _) => objects.all_gather(value)?.into_py_any(py)?,
            (Operation::Gather, _) => objects.gather(value, root)?.into_py_any(py)?,
            (Operation::AllToAll, _) => objects.all_to_all(value)?.into_py_any(py)?,
            (Operation::AllReduce, _) => objects.all_reduce(value, call.op)?.into_py_any(py)?,
            (Operation::Reduce, _) => objects.reduce(value, root, call.op)?.into_py_any(py)?,
            _ => self.scatter_without_output(&objects, value, call)?,
        })
    }

    /// Only the root knows what it has, so it first broadcasts that: an empty array of its input's
    /// kind and the shape of a block, or `None` for objects.
    fn scatter_without_output<'py>(
        &self,
        objects: &Objects,
        input: &Bound<'py, PyAny>,
        arguments: Arguments<'_, 'py>,
    ) -> Result<Py<PyAny>> {
        let (py, queue, root) = (input.py(), &self.member.queue, arguments.root.unwrap_or(0));
        let describe = || {
            // A wrong argument must be refused before the first step.
            operand(input, "input", false)?;
            let shape = Shape::Block(queue.size()).of(&lengths(input)?)?;
            let model = Output::like(input, Shape::Exactly(&[0]))?.value(py)?;
            Ok((model, shape).into_bound_py_any(py)?)
        };
        let (sender, is_root) = objects.root("scatter", root)?;
        let entries = match is_root && !is_shaped(input)? {
            true => Some(PyTuple::new(py, objects.entries(Operation::Scatter, input)?)?.into_any()),
            false => None,
        };
        let own = match (is_root, &entries) {
            (false, _) => None,
            (true, Some(_)) => Some(py.None().into_bound(py)),
            (true, None) => Some(self.member.checking("scatter", describe)?),
        };
        let sent =
            objects.exchange(py, (Operation::Broadcast, "scatter"), sender, own.as_slice())?;
        let prepare = || {
            let loaded = sent.iter().next().map(|pickle| pickle::loads(py, pickle)).transpose()?;
            let description = own.or(loaded).expect("every rank but the root gets one");
            let description = description.extract::<Option<(Bound<'_, PyAny>, Vec<usize>)>>()?;
            description
                .map(|(model, shape)| Output::like(&model, Shape::Exactly(&shape)))
                .transpose()
        };
        // The other ranks are in the second step by now.
        let give_up = |_: &_| py.detach(|| queue.abort("a scatter failed between its steps"));
        match prepare().inspect_err(give_up)? {
            Some(output) => self.serve_arrays(py, arguments, output),
            None => Ok(objects.scatter(py, entries.as_ref(), root).inspect_err(give_up)?.unbind()),
        }
    }

    /// Runs a scan, and gives what its method returns.
    pub fn serve_scan<'py>(
        &self,
        prefix: Prefix,
        input: &Bound<'py, PyAny>,
        output: Optional<'_, 'py>,
        op: Optional<'_, 'py>,
    ) -> Result<Py<PyAny>> {
        let (py, queue) = (input.py(), &self.member.queue);
        if output.is_none() && (is_number(input)? || numpy::is_scalar(input)) {
            return Ok(Objects(self.member.clone()).scanned(prefix, input, op)?.into_py_any(py)?);
        }
        let (mut from, mut to, result, op) = self.member.checking(prefix.name(), || {
            let Reduction::Op(op) = op.map_or(Ok(Reduction::Op(ReduceOp::Sum)), reduction)? else {
                refuse!("op", "is a premultiplied sum, which a scan of arrays does not take")
            };
            let from = operand(input, "input", false)?;
            let result = match output {
                Some(output) => Output::given(output.clone().unbind()),
                None => Output::like(input, Shape::Same)?,
            };
            Ok((from, operand(result.array.bind(py), "output", true)?, result, op))
        })?;
        let operands = [&mut from, &mut to];
        py.detach(|| queue.scan_tensors(prefix, operands, op, SLICE, check_signals))?;
        let is_unwritten = output.is_none() && prefix == Prefix::Exclusive && queue.rank() == 0;
        Ok(if is_unwritten { py.None() } else { result.value(py)? })
    }
}

fn checked_counts(counts: &Bound<'_, PyAny>) -> Result<Vec<usize>> {
    let check = |count: i64| count.try_into().or_else(|_| refuse!("counts", "has {count} in it"));
    counts.extract::<Vec<i64>>()?.into_iter().map(check).collect()
}

/// Whether the call is served on objects.
fn is_on_objects(arguments: Arguments<'_, '_>, is_queued: bool) -> PyResult<bool> {
    let Arguments { operation, input, output, counts, .. } = arguments;
    let is_array_too = |value| numpy::is_scalar(value) || is_empty_list(value);
    if operation == Operation::Receive {
        // The send of an empty list pickles it.
        return Ok(output.is_none_or(is_empty_list));
    } else if is_queued
        && !matches!(operation, Operation::Send | Operation::Scatter)
        && input.or(output).is_some_and(is_array_too)
    {
        return Ok(false);
    } else if operation == Operation::Broadcast {
        return Ok(!output.is_some_and(holds_arrays));
    } else if output.is_some() || counts.iter().any(Option::is_some) {
        return Ok(false);
    }
    Ok(match (operation, input) {
        (Operation::Barrier | Operation::ReduceScatter, _) => false,
        (Operation::Scatter, _) | (_, None) => true,
        (Operation::Reduce, Some(input)) => is_number(input)? && !numpy::is_scalar(input),
        (Operation::AllReduce, Some(input)) => is_number(input)? || numpy::is_scalar(input),
        (Operation::AllGather | Operation::AllToAll, Some(input)) => !is_shaped(input)?,
        (_, Some(input)) => !holds_arrays(input),
    })
}

/// Whether `object` is an array with a `shape`, and so neither a scalar nor a string of bytes.
fn is_shaped(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let shape = pyo3::intern!(object.py(), "shape");
    Ok(array::is_array(object) && !numpy::is_scalar(object) && object.hasattr(shape)?)
}

fn is_number(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    static NUMBER: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    Ok(object.is_instance_of::<PyInt>()
        || object.is_instance_of::<PyFloat>()
        || (!array::is_array(object)
            && object.is_instance(NUMBER.import(object.py(), "numbers", "Number")?)?))
}

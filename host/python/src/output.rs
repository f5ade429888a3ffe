//! The outputs that calls make when they are given none.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyTuple};

use crate::error::{Result, refuse};
use crate::{array, numpy};

/// The array that a call writes, and how that becomes the call's result.
#[derive(Debug)]
pub struct Output {
    pub array: Py<PyAny>,
    conversion: Conversion,
}

#[derive(Debug)]
enum Conversion {
    None,
    /// To one of NumPy's scalars, from an array with no axes.
    Scalar,
    /// By the `asarray` of this namespace, whose own arrays cannot be written.
    Namespace(Py<PyAny>),
}

/// A new output's shape, in terms of the input's.
#[derive(Clone, Copy, Debug)]
pub enum Shape<'a> {
    Same,
    /// With a first axis of this many ranks before the input's own.
    Stacked(usize),
    /// That of one block of an input for this many ranks.
    Block(usize),
    /// These lengths, whatever the input's.
    Exactly(&'a [usize]),
}

impl Shape<'_> {
    pub fn of(self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(match (self, input) {
            (Self::Same, lengths) | (Self::Exactly(lengths), _) => lengths.to_vec(),
            (Self::Stacked(ranks), _) => [&[ranks], input].concat(),
            (Self::Block(ranks), &[length]) if length.is_multiple_of(ranks) => vec![length / ranks],
            (Self::Block(ranks), [first, rest @ ..]) if *first == ranks => rest.to_vec(),
            (Self::Block(ranks), _) => refuse!(
                "input",
                "has the shape {input:?}, but with no `output` needs a first axis of {ranks}, or \
                 one axis that {ranks} divides"
            ),
        })
    }
}

impl Output {
    /// An output that is returned as it is.
    pub fn given(array: Py<PyAny>) -> Self {
        Self { array, conversion: Conversion::None }
    }

    /// A new array of the library and type of `input`, or else NumPy's.
    pub fn like(input: &Bound<'_, PyAny>, shape: Shape<'_>) -> Result<Self> {
        let py = input.py();
        if !array::is_array(input) {
            let class = input.get_type().name()?;
            refuse!("output", "is needed, since `input` is a {class} and not one array");
        }
        let is_ndarray = numpy::is_ndarray(input);
        if !is_ndarray && let Some(new_empty) = input.getattr_opt(intern!(py, "new_empty"))? {
            let shape = PyTuple::new(py, shape.of(&lengths(input)?)?)?;
            return Ok(Self::given(new_empty.call1((shape,))?.unbind()));
        }
        let model = if is_ndarray { input.clone() } else { as_ndarray(input)? };
        let shape = shape.of(&lengths(&model)?)?;
        let conversion = match namespace(input)? {
            Some(namespace) => Conversion::Namespace(namespace),
            None if shape.is_empty() && numpy::is_scalar(input) => Conversion::Scalar,
            None => Conversion::None,
        };
        let array = numpy::empty(PyTuple::new(py, shape)?, model.getattr(intern!(py, "dtype"))?)?;
        Ok(Self { array: array.unbind(), conversion })
    }

    /// The result of its call, which has succeeded.
    pub fn value(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match &self.conversion {
            Conversion::None => Ok(self.array.clone_ref(py)),
            Conversion::Scalar => Ok(self.array.bind(py).get_item(())?.unbind()),
            Conversion::Namespace(namespace) => {
                namespace.call_method1(py, "asarray", (&self.array,))
            }
        }
    }
}

/// Whether `object` is of a kind that can never be written, as JAX's arrays and NumPy's scalars
/// are. A call that would work in place returns a new one. An array that only happens to be
/// read-only is refused, since its caller may expect it to change.
pub fn is_immutable(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let is_read_only = array::try_view(object).transpose()?.is_some_and(|view| !view.is_writable());
    Ok(is_read_only && (numpy::is_scalar(object) || namespace(object)?.is_some()))
}

/// The lengths of the axes of an array that has a `shape`.
pub fn lengths(array: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    array.getattr(intern!(array.py(), "shape"))?.extract()
}

/// The library of an array of the array API standard, unless that is NumPy.
fn namespace(array: &Bound<'_, PyAny>) -> PyResult<Option<Py<PyAny>>> {
    if numpy::is_ndarray(array) || numpy::is_scalar(array) {
        return Ok(None);
    }
    let namespace = array.getattr_opt(intern!(array.py(), "__array_namespace__"))?;
    namespace.map(|namespace| Ok(namespace.call0()?.unbind())).transpose()
}

fn as_ndarray<'py>(array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let numpy = array.py().import("numpy")?;
    if array.hasattr("__array__")? {
        numpy.call_method1("asarray", (array,))
    } else if let Ok(buffer) = PyMemoryView::from(array) {
        // NumPy would take a `bytes` itself for one string.
        numpy.call_method1("asarray", (buffer,))
    } else {
        numpy.call_method1("from_dlpack", (array,))
    }
}

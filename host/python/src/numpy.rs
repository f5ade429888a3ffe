//! NumPy's types of elements. The package never imports NumPy to look at an argument.

use std::sync::OnceLock;

use oxccl::DataType;
use oxccl::tensor::ScalarType;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};

use crate::dlpack::Dtype;

/// The classes of NumPy's arrays and scalars.
#[derive(Debug)]
pub struct Classes {
    pub ndarray: Py<PyType>,
    pub generic: Py<PyType>,
}

/// NumPy's classes, if the program has imported a version whose arrays' layout is known.
#[inline(always)]
pub fn classes(py: Python<'_>) -> Option<&'static Classes> {
    static CLASSES: OnceLock<Classes> = OnceLock::new();
    CLASSES.get().or_else(|| find_classes(py).map(|found| CLASSES.get_or_init(|| found)))
}

#[cold]
fn find_classes(py: Python<'_>) -> Option<Classes> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let numpy =
        MODULES.import(py, "sys", "modules").ok()?.get_item(intern!(py, "numpy")).ok()??;
    let version: String = numpy.getattr("__version__").ok()?.extract().ok()?;
    let class = |name| Some(numpy.getattr(name).ok()?.cast_into().ok()?.unbind());
    matches!(version.split('.').next(), Some("1" | "2"))
        .then(|| Some(Classes { ndarray: class("ndarray")?, generic: class("generic")? }))?
}

pub fn is_ndarray(object: &Bound<'_, PyAny>) -> bool {
    let ndarray = classes(object.py()).map(|classes| classes.ndarray.bind(object.py()));
    ndarray.is_some_and(|ndarray| object.is_instance(ndarray).unwrap_or(false))
}

/// Whether `object` is one of NumPy's scalars, or one of `ml_dtypes`'.
pub fn is_scalar(object: &Bound<'_, PyAny>) -> bool {
    let generic = classes(object.py()).map(|classes| classes.generic.bind(object.py()));
    generic.is_some_and(|generic| object.get_type().is_subclass(generic).unwrap_or(false))
}

/// `value` as a `float32` if it is a scalar of a narrower float, and otherwise as it is.
pub fn widened(value: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyAny>> {
    let name = value.get_type().name()?;
    let is_narrow =
        ["float16", "bfloat16", "float8"].iter().any(|it| name.to_string().starts_with(it));
    if is_narrow {
        value.py().import("numpy")?.call_method1("float32", (value,))
    } else {
        Ok(value)
    }
}

/// The number of the first type that another package, such as `ml_dtypes`, can add to NumPy.
const FIRST_ADDED: usize = 256;

/// The type of the elements of `dtype`, whose number is `number`. `None` if they hold objects.
#[inline(always)]
pub fn scalar_type(dtype: &Bound<'_, PyAny>, number: usize, is_native: bool) -> Option<ScalarType> {
    use DataType::*;
    const IS_LP64: bool = size_of::<std::ffi::c_long>() == 8;
    Some(ScalarType::plain(match number {
        _ if !is_native => return opaque(dtype),
        0 => Bool,
        1 => Int8,
        2 => Uint8,
        3 => Int16,
        4 => Uint16,
        5 => Int32,
        6 => Uint32,
        7 => {
            if IS_LP64 {
                Int64
            } else {
                Int32
            }
        }
        8 => {
            if IS_LP64 {
                Uint64
            } else {
                Uint32
            }
        }
        9 => Int64,
        10 => Uint64,
        11 => Fp32,
        12 => Fp64,
        14 => return Some(ScalarType::COMPLEX64),
        15 => return Some(ScalarType::COMPLEX128),
        23 => Fp16,
        _ => return added(dtype, number).or_else(|| opaque(dtype)),
    }))
}

/// A type that another package has added, if its name is one that PyTorch has too.
fn added(dtype: &Bound<'_, PyAny>, number: usize) -> Option<ScalarType> {
    static KNOWN: [OnceLock<Option<ScalarType>>; 64] = [const { OnceLock::new() }; 64];
    let known = KNOWN.get(number.checked_sub(FIRST_ADDED)?)?;
    known.get().copied().unwrap_or_else(|| {
        let name = dtype.getattr("name").ok()?.to_string();
        *known.get_or_init(|| Dtype::named(&name)?.scalar_type())
    })
}

fn opaque(dtype: &Bound<'_, PyAny>) -> Option<ScalarType> {
    let field = |name| dtype.getattr(name).ok();
    let has_objects = field(intern!(dtype.py(), "hasobject"))?.is_truthy().ok()?;
    let bytes = field(intern!(dtype.py(), "itemsize"))?.extract().ok()?;
    (!has_objects).then(|| ScalarType::opaque(bytes))
}

/// NumPy's `dtype` for `scalar_type`. Those that NumPy lacks are `ml_dtypes`'.
pub fn dtype(py: Python<'_>, scalar_type: ScalarType) -> PyResult<Bound<'_, PyAny>> {
    let (numpy, name) = (py.import("numpy")?, scalar_type.to_string());
    if !numpy.getattr("sctypeDict")?.contains(&name)? {
        py.import("ml_dtypes")?;
    }
    numpy.call_method1("dtype", (name,))
}

/// `numpy.empty`.
pub fn empty<'py>(
    shape: Bound<'py, PyTuple>,
    dtype: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    EMPTY.import(shape.py(), "numpy", "empty")?.call1((shape, dtype))
}

//! Finds the memory of a Python array: in NumPy's own record, or by the buffer protocol or DLPack.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackExchangeAPI, DLTensor,
};
use oxccl::tensor::{ScalarType, View};
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{
    IntoPyDict, PyBytes, PyCapsule, PyDict, PyFloat, PyInt, PyList, PyMemoryView, PyString,
    PyTuple, PyType,
};
use pyo3::{ffi, intern};

use crate::dlpack::{self, Dtype};
use crate::error::{Exception, Result, refuse};
use crate::numpy;

pub type Array = View<Py<PyAny>>;

/// How a library that has DLPack's exchange API describes a tensor, with no allocation.
type Describe = unsafe extern "C" fn(*mut c_void, *mut DLTensor) -> c_int;

/// The start of NumPy's `PyArrayObject`, which is the same in versions 1 and 2. Reading it takes a
/// tenth of the time of the buffer protocol, which also lacks many of NumPy's types.
#[repr(C)]
struct NumpyArray {
    head: ffi::PyObject,
    data: *mut u8,
    ndim: c_int,
    shape: *const isize,
    strides: *const isize,
    base: *mut ffi::PyObject,
    dtype: *mut NumpyDtype,
    flags: c_int,
}

/// Likewise, of its `PyArray_Descr`.
#[repr(C)]
struct NumpyDtype {
    head: ffi::PyObject,
    scalar_class: *mut ffi::PyObject,
    kind: u8,
    letter: u8,
    byte_order: u8,
    flags: u8,
    number: c_int,
}

/// `NPY_ARRAY_WRITEABLE`.
const WRITEABLE: c_int = 0x400;

/// Python's `Py_buffer`. It and the functions below joined the stable ABI in 3.11, so PyO3 leaves
/// them out of a build for 3.10. That version exports them just as they were then frozen.
#[repr(C)]
struct BufferRecord {
    data: *mut u8,
    exporter: *mut ffi::PyObject,
    bytes: isize,
    item_bytes: isize,
    is_read_only: c_int,
    ndim: c_int,
    format: *const c_char,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut c_void,
}

/// `PyBUF_RECORDS_RO`: a format, lengths and strides, and no promise of writing.
const RECORDS_READ_ONLY: c_int = 0x1c;

unsafe extern "C" {
    fn PyObject_CheckBuffer(object: *mut ffi::PyObject) -> c_int;
    fn PyObject_GetBuffer(object: *mut ffi::PyObject, to: *mut BufferRecord, flags: c_int)
    -> c_int;
    fn PyBuffer_Release(record: *mut BufferRecord);
}

/// How an object shares its memory.
#[derive(Clone, Copy)]
enum Sharing {
    Numpy(ScalarType),
    /// One of NumPy's scalars, not all of which have the buffer protocol.
    NumpyScalar,
    Buffer,
    Exchange(Describe),
    /// A tensor of a PyTorch that lacks the exchange API. Its `__dlpack__` may not say that it can be
    /// written, and refuses many tensors.
    OldTensor,
    Capsule,
}

#[inline(always)]
fn sharing(object: &Bound<'_, PyAny>) -> Option<Sharing> {
    let ndarray = numpy::classes(object.py()).map(|classes| classes.ndarray.as_ptr().cast());
    // SAFETY: the object and the class are alive, and this thread is attached.
    if ndarray.is_none_or(|class| unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), class) } == 0) {
        return other_sharing(object);
    }
    // SAFETY: it is one of NumPy's arrays, which holds a reference to its `dtype`.
    let (dtype, number, byte_order) = unsafe {
        let dtype = (*object.as_ptr().cast::<NumpyArray>()).dtype;
        (Borrowed::from_ptr(object.py(), dtype.cast()), (*dtype).number, (*dtype).byte_order)
    };
    numpy::scalar_type(&dtype, number as usize, byte_order != b'>').map(Sharing::Numpy)
}

#[inline(never)]
fn other_sharing(object: &Bound<'_, PyAny>) -> Option<Sharing> {
    if let Some(describe) = known_exchange(object) {
        return Some(Sharing::Exchange(describe));
    }
    // To find that an object lacks an attribute takes longer than a short call.
    let is_plain = object.is_none()
        || object.is_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_instance_of::<PyString>()
        || object.is_instance_of::<PyList>()
        || object.is_instance_of::<PyTuple>()
        || object.is_instance_of::<PyDict>();
    let has = |name| object.hasattr(name).unwrap_or(false);
    if is_plain {
        None
    } else if numpy::is_scalar(object) {
        Some(Sharing::NumpyScalar)
    // SAFETY: the object is alive, and this thread is attached.
    } else if unsafe { PyObject_CheckBuffer(object.as_ptr()) } == 1 {
        Some(Sharing::Buffer)
    } else if let Ok(Some(describe)) = exchange(object) {
        Some(Sharing::Exchange(describe))
    } else if !has(intern!(object.py(), "__dlpack__")) || object.is_instance_of::<PyType>() {
        // A class of arrays has the method too.
        None
    } else if has(intern!(object.py(), "untyped_storage")) {
        Some(Sharing::OldTensor)
    } else {
        Some(Sharing::Capsule)
    }
}

/// Whether `object` offers its memory. One of NumPy's arrays that holds objects does not.
pub fn is_array(object: &Bound<'_, PyAny>) -> bool {
    sharing(object).is_some()
}

/// The array `object` for a blocking call, unless [`view`] would refuse it. An error is Ctrl-C, or
/// its like.
#[inline(always)]
pub fn try_view(object: &Bound<'_, PyAny>) -> Option<PyResult<Array>> {
    match sharing(object)? {
        // SAFETY: `sharing` has checked its class.
        Sharing::Numpy(scalar_type) => Some(Ok(unsafe { from_numpy(object, scalar_type, true) })),
        sharing => match shared(object, sharing, object, "array") {
            Err(Exception::Python(cause)) if !cause.is_instance_of::<PyException>(object.py()) => {
                Some(Err(cause))
            }
            found => found.ok().map(Ok),
        },
    }
}

/// The array `object`, which errors call `name`.
pub fn view(object: &Bound<'_, PyAny>, name: &'static str) -> Result<Array> {
    let Some(sharing) = sharing(object) else {
        let class = object.get_type().name()?;
        if numpy::is_ndarray(object) {
            refuse!(name, "is a {class} that holds objects, whose memory cannot be shared");
        }
        refuse!(name, "is a {class}, which is not an array");
    };
    // A tensor can be given another storage while a queued call still uses this one.
    let storage = matches!(sharing, Sharing::Exchange(_) | Sharing::OldTensor)
        .then(|| object.call_method0(intern!(object.py(), "untyped_storage")).ok());
    let owner = match storage.flatten() {
        Some(storage) => PyTuple::new(object.py(), [object, &storage])?.into_any(),
        None => object.clone(),
    };
    match shared(object, sharing, &owner, name) {
        Err(Exception::Python(cause)) if cause.is_instance_of::<PyException>(object.py()) => {
            // PyTorch adds a C++ backtrace.
            let cause = cause.value(object.py()).to_string();
            refuse!(name, "does not share its memory: {}", cause.lines().next().unwrap_or(""))
        }
        found => found,
    }
}

/// The pickle of an object, as the message that carries it.
pub fn pickled(pickle: Bound<'_, PyBytes>) -> Array {
    let (data, bytes) = (pickle.as_bytes().as_ptr().cast_mut(), pickle.as_bytes().len());
    let (axes, owner) = ([(bytes, 1)].into_iter(), pickle.into_any().unbind());
    // SAFETY: a `bytes` keeps its memory, and never changes it.
    unsafe { View::new(data, ScalarType::OBJECT, axes, false, owner) }
}

/// Calls pickle's `loads` with a `memoryview` of `bytes`, of which that keeps no part.
pub fn load_in_place<'py>(loads: &Bound<'py, PyAny>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    const READ: c_int = 0x100;
    let (py, data) = (loads.py(), bytes.as_ptr().cast_mut().cast());
    // SAFETY: the view is read-only, and is released while `bytes` is still borrowed.
    let view = unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyMemoryView_FromMemory(data, bytes.len() as isize, READ),
        )
    }?;
    let result = loads.call1((&view,));
    view.call_method0(intern!(py, "release"))?;
    result
}

/// `owner` keeps a tensor's memory.
#[inline(never)]
fn shared(
    object: &Bound<'_, PyAny>,
    sharing: Sharing,
    owner: &Bound<'_, PyAny>,
    name: &'static str,
) -> Result<Array> {
    match sharing {
        // SAFETY: `sharing` has checked its class.
        Sharing::Numpy(scalar_type) => Ok(unsafe { from_numpy(object, scalar_type, true) }),
        Sharing::NumpyScalar => read_through_numpy(object, name),
        Sharing::Buffer => match from_buffer(object, name) {
            // The buffer protocol has no format for JAX's bfloat16, and others of its types.
            Err(Exception::Python(_)) if object.hasattr("__array__")? => {
                read_through_numpy(object, name)
            }
            found => found,
        },
        Sharing::Exchange(describe) => {
            with_signs(from_exchange(object, describe, owner, name)?, object)
        }
        Sharing::OldTensor => with_signs(from_old_tensor(object, owner, name)?, object),
        Sharing::Capsule => with_signs(from_capsule(object, name)?, object),
    }
}

/// # Safety
///
/// `object` is one of NumPy's arrays, with elements of `scalar_type`.
#[inline(always)]
unsafe fn from_numpy(object: &Bound<'_, PyAny>, scalar_type: ScalarType, may_write: bool) -> Array {
    // SAFETY: it has `ndim` lengths and strides. NumPy resizes no array that has another reference.
    unsafe {
        let NumpyArray { data, ndim, shape, strides, flags, .. } =
            *object.as_ptr().cast::<NumpyArray>();
        let axes = (0..ndim as usize).map(|axis| (*shape.add(axis) as usize, *strides.add(axis)));
        let is_writable = may_write && flags & WRITEABLE != 0;
        View::new(data, scalar_type, axes, is_writable, object.clone().unbind())
    }
}

/// What NumPy makes of `object`. That may be a copy, so it is never written.
fn read_through_numpy(object: &Bound<'_, PyAny>, name: &'static str) -> Result<Array> {
    let array = object.py().import("numpy")?.call_method1("asarray", (object,))?;
    let Some(Sharing::Numpy(scalar_type)) = sharing(&array) else {
        refuse!(name, "holds objects, whose memory cannot be shared")
    };
    // SAFETY: `sharing` has checked its class.
    Ok(unsafe { from_numpy(&array, scalar_type, false) })
}

fn from_buffer(object: &Bound<'_, PyAny>, name: &'static str) -> Result<Array> {
    // It holds the export, which stops a resize, and unlike a `Py_buffer` any thread can drop
    // it.
    let owner = PyMemoryView::from(object)?.into_any();
    let mut record = MaybeUninit::uninit();
    // SAFETY: the record is read only once it is filled, and is released once. With these flags it
    // has a format, and `ndim` lengths and strides.
    unsafe {
        if PyObject_GetBuffer(owner.as_ptr(), record.as_mut_ptr(), RECORDS_READ_ONLY) < 0 {
            return Err(PyErr::fetch(object.py()).into());
        }
        let record = record.assume_init_mut();
        let (format, is_writable) = (CStr::from_ptr(record.format), record.is_read_only == 0);
        let axes = (0..record.ndim as usize)
            .map(|axis| (*record.shape.add(axis) as usize, *record.strides.add(axis)));
        let array = match dlpack::of_format(format.to_bytes(), record.item_bytes as usize) {
            Some(of) => Ok(View::new(record.data, of, axes, is_writable, owner.unbind())),
            None => {
                let complaint = format_args!("has the format {format:?}, which holds objects");
                Err(oxccl::Error::invalid(name, complaint).into())
            }
        };
        PyBuffer_Release(record);
        array
    }
}

fn from_exchange(
    object: &Bound<'_, PyAny>,
    describe: Describe,
    owner: &Bound<'_, PyAny>,
    name: &'static str,
) -> Result<Array> {
    let mut tensor = MaybeUninit::uninit();
    // SAFETY: the function is that of the object's own type, and fills the record or raises.
    unsafe {
        if describe(object.as_ptr().cast(), tensor.as_mut_ptr()) != 0 {
            return Err(PyErr::fetch(object.py()).into());
        }
        from_tensor(tensor.assume_init_ref(), true, owner, name)
    }
}

fn from_old_tensor(
    tensor: &Bound<'_, PyAny>,
    owner: &Bound<'_, PyAny>,
    name: &'static str,
) -> Result<Array> {
    let py = tensor.py();
    if !tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
        refuse!(name, "is on {}, but oxccl takes only CPU memory", tensor.getattr("device")?);
    }
    // A sparse tensor raises here.
    let data: usize = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
    let strides: Vec<isize> = tensor.call_method0(intern!(py, "stride"))?.extract()?;
    let shape: Vec<usize> = tensor.getattr(intern!(py, "shape"))?.extract()?;
    let dtype = tensor.getattr(intern!(py, "dtype"))?.str()?;
    let scalar_type = match Dtype::named(dtype.to_str()?.trim_start_matches("torch.")) {
        Some(known) => known.scalar_type().expect("it has a name"),
        None => ScalarType::opaque(tensor.call_method0("element_size")?.extract()?),
    };
    let strides = strides.into_iter().map(|stride| stride * scalar_type.size() as isize);
    let (data, axes) =
        (std::ptr::with_exposed_provenance_mut(data), shape.into_iter().zip(strides));
    // SAFETY: that is where PyTorch says that the elements are, and `owner` keeps them.
    Ok(unsafe { View::new(data, scalar_type, axes, true, owner.clone().unbind()) })
}

fn from_capsule(object: &Bound<'_, PyAny>, name: &'static str) -> Result<Array> {
    let (py, method) = (object.py(), intern!(object.py(), "__dlpack__"));
    let (major, minor) = (dlpack::VERSION.major, dlpack::VERSION.minor);
    let wish = [("max_version", (major, minor))].into_py_dict(py)?;
    let capsule = match object.call_method(method, (), Some(&wish)) {
        // The standard's way to reach a producer from before versions.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0(method),
        capsule => capsule,
    };
    // It is never consumed, so its own destructor releases the tensor.
    let capsule = capsule?.cast_into::<PyCapsule>().map_err(PyErr::from)?;
    // SAFETY: a capsule's name says what it points to, for as long as it lives.
    unsafe {
        if !capsule.is_valid_checked(Some(dlpack::VERSIONED)) {
            let old = capsule.pointer_checked(Some(dlpack::UNVERSIONED))?.cast::<DLManagedTensor>();
            // It has no way to say that it may be written.
            return from_tensor(&old.as_ref().dl_tensor, false, &capsule, name);
        }
        let new =
            capsule.pointer_checked(Some(dlpack::VERSIONED))?.cast::<DLManagedTensorVersioned>();
        if new.cast::<u32>().read() != major {
            refuse!(name, "has a version of DLPack other than {major}");
        }
        let is_writable =
            !new.as_ref().flags.intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED);
        from_tensor(&new.as_ref().dl_tensor, is_writable, &capsule, name)
    }
}

/// # Safety
///
/// `tensor` is valid, and its data stays so while `owner` lives.
unsafe fn from_tensor(
    tensor: &DLTensor,
    is_writable: bool,
    owner: &Bound<'_, PyAny>,
    name: &'static str,
) -> Result<Array> {
    let DLDevice { device_type: kind, device_id: index } = tensor.device;
    if !dlpack::HOST_DEVICES.contains(&kind) {
        refuse!(name, "is on {}:{index}, but oxccl takes only CPU memory", dlpack::device(kind));
    }
    let (ndim, unit) = (tensor.ndim.max(0) as usize, Dtype(tensor.dtype).bytes() as isize);
    // SAFETY: a valid tensor has `ndim` lengths.
    let length = |axis| unsafe { *tensor.shape.add(axis) } as usize;
    let stride = |axis| match tensor.strides.is_null() {
        true => (axis + 1..ndim).map(length).product::<usize>() as isize,
        // SAFETY: and as many strides, if it has any.
        false => (unsafe { *tensor.strides.add(axis) }) as isize,
    };
    let axes = (0..ndim).map(|axis| (length(axis), stride(axis).wrapping_mul(unit)));
    let data = tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize);
    let Some(scalar_type) = Dtype(tensor.dtype).scalar_type() else {
        refuse!(name, "holds {}, whose elements are not whole bytes", Dtype(tensor.dtype));
    };
    // SAFETY: `owner` keeps the data. As with any library, Python's caller must leave an array alone
    // until its call has ended.
    Ok(unsafe { View::new(data, scalar_type, axes, is_writable, owner.clone().unbind()) })
}

/// PyTorch conjugates and negates lazily, and DLPack has no way to say so.
fn with_signs(mut array: Array, object: &Bound<'_, PyAny>) -> Result<Array> {
    let ask = |test| object.getattr_opt(test)?.map_or(Ok(false), |test| test.call0()?.is_truthy());
    if array.scalar_type().is_complex() && ask(intern!(object.py(), "is_conj"))? {
        array.conjugate();
    }
    if ask(intern!(object.py(), "is_neg"))? {
        array.negate();
    }
    Ok(array)
}

/// The first type found to have the exchange API. Asking it again would cost a tenth of a small call.
static KNOWN: OnceLock<(Py<PyType>, Describe)> = OnceLock::new();

fn known_exchange(object: &Bound<'_, PyAny>) -> Option<Describe> {
    KNOWN.get().filter(|(known, _)| known.is(object.get_type())).map(|&(_, describe)| describe)
}

/// The function with which the object's type describes its instances, if it has one.
fn exchange(object: &Bound<'_, PyAny>) -> PyResult<Option<Describe>> {
    let name = intern!(object.py(), "__dlpack_c_exchange_api__");
    let Some(capsule) = object.get_type().getattr_opt(name)? else { return Ok(None) };
    let table = capsule.cast::<PyCapsule>()?.pointer_checked(Some(dlpack::EXCHANGE))?;
    // SAFETY: every version of the table starts with its version, and lives as long as the process.
    let describe = unsafe {
        let is_known = table.cast::<u32>().read() == dlpack::VERSION.major;
        is_known
            .then(|| table.cast::<DLPackExchangeAPI>().as_ref().dltensor_from_py_object_no_sync)
            .flatten()
    };
    Ok(describe.inspect(|&describe| _ = KNOWN.set((object.get_type().unbind(), describe))))
}

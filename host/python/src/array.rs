//! Finds the memory of a Python array, through the buffer protocol or DLPack.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackExchangeAPI, DLTensor,
};
use oxccl::tensor::View;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyMemoryView, PyType};
use pyo3::{ffi, intern};

use crate::dlpack::{self, Dtype};
use crate::error::{Exception, Result, refuse};

type Array = View<Py<PyAny>>;

/// How a library that has DLPack's exchange API describes a tensor, with no allocation.
type Describe = unsafe extern "C" fn(*mut c_void, *mut DLTensor) -> c_int;

/// The array `object`, which errors call `name`.
pub fn view(object: &Bound<'_, PyAny>, name: &'static str) -> Result<Array> {
    let py = object.py();
    // SAFETY: the object is alive, and this thread is attached.
    let found = if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } == 1 {
        from_buffer(object, name)
    } else if let Some(exchange) = exchange(object)? {
        from_exchange(object, exchange, name).and_then(|array| with_signs(array, object))
    } else if object.hasattr(intern!(py, "__dlpack__"))? {
        from_capsule(object, name).and_then(|array| with_signs(array, object))
    } else {
        refuse!(name, "is a {}, which is not an array", object.get_type().name()?);
    };
    match found {
        Err(Exception::Python(cause)) => {
            // PyTorch adds a C++ backtrace.
            let cause = cause.value(py).to_string();
            refuse!(name, "does not share its memory: {}", cause.lines().next().unwrap_or(""))
        }
        found => found,
    }
}

fn from_buffer(object: &Bound<'_, PyAny>, name: &'static str) -> Result<Array> {
    // It holds the export, which stops a resize, and unlike a `Py_buffer` any thread can drop
    // it.
    let owner = PyMemoryView::from(object)?.into_any();
    let mut view = MaybeUninit::uninit();
    // SAFETY: a view is read only once it is filled, and is released once. With these flags it
    // has a format, and `ndim` lengths and strides.
    unsafe {
        if ffi::PyObject_GetBuffer(owner.as_ptr(), view.as_mut_ptr(), ffi::PyBUF_RECORDS_RO) < 0 {
            return Err(PyErr::fetch(object.py()).into());
        }
        let view = view.assume_init_mut();
        let format = std::ffi::CStr::from_ptr(view.format);
        let axes = (0..view.ndim as usize)
            .map(|axis| (*view.shape.add(axis) as usize, *view.strides.add(axis)));
        let array = match Dtype::of_format(format.to_bytes(), view.itemsize as usize) {
            Some(dtype) => lay_out(view.buf.cast(), dtype, axes, view.readonly == 0, &owner, name),
            None => {
                let complaint =
                    format_args!("has the format {format:?}, which is not a native number");
                Err(oxccl::Error::invalid(name, complaint).into())
            }
        };
        ffi::PyBuffer_Release(view);
        array
    }
}

fn from_exchange(
    object: &Bound<'_, PyAny>,
    describe: Describe,
    name: &'static str,
) -> Result<Array> {
    let mut tensor = MaybeUninit::uninit();
    // SAFETY: the function is that of the object's own type, and fills the record or raises.
    unsafe {
        if describe(object.as_ptr().cast(), tensor.as_mut_ptr()) != 0 {
            return Err(PyErr::fetch(object.py()).into());
        }
        from_tensor(tensor.assume_init_ref(), true, object, name)
    }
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
    // SAFETY: `owner` keeps the data.
    unsafe { lay_out(data, Dtype(tensor.dtype), axes, is_writable, owner, name) }
}

/// # Safety
///
/// The memory stays valid while `owner` lives.
unsafe fn lay_out(
    data: *mut u8,
    dtype: Dtype,
    axes: impl DoubleEndedIterator<Item = (usize, isize)>,
    is_writable: bool,
    owner: &Bound<'_, PyAny>,
    name: &'static str,
) -> Result<Array> {
    let Some(scalar_type) = dtype.scalar_type() else {
        refuse!(name, "holds {dtype}, which oxccl does not know");
    };
    // SAFETY: `owner` keeps the memory. As with any library, Python's caller must leave an array alone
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

/// The function with which the object's type describes its instances, if it has one.
fn exchange(object: &Bound<'_, PyAny>) -> PyResult<Option<Describe>> {
    /// The first such type. Asking it again would cost a tenth of a small call.
    static KNOWN: OnceLock<(Py<PyType>, Describe)> = OnceLock::new();
    if let Some((_, describe)) = KNOWN.get().filter(|(known, _)| known.is(object.get_type())) {
        return Ok(Some(*describe));
    }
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

//! Finds the memory of a Python array, through the buffer protocol or DLPack.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyMemoryView, PyType};
use pyo3::{ffi, intern};

use crate::dlpack::{self, Describe, Dtype, Exchange, Tensor, Unversioned, Versioned};
use crate::error::{Failure, Result, refuse};

/// An array's elements, which stay where they are for as long as this lives.
#[derive(Debug)]
pub struct Array {
    pub dtype: Dtype,
    pub bytes: usize,
    pub is_writable: bool,
    data: *mut u8,
    /// The bytes that lie together, and the length and stride in bytes of each axis outside them,
    /// from the innermost.
    run: usize,
    axes: Vec<(usize, isize)>,
    _owner: Py<PyAny>,
}

// SAFETY: the memory belongs to no thread, and `Py` can be dropped on any.
unsafe impl Send for Array {}

impl Array {
    /// The array `object`, which errors call `name`.
    pub fn new(object: &Bound<'_, PyAny>, name: &str) -> Result<Self> {
        let py = object.py();
        // SAFETY: the object is alive, and this thread is attached.
        let found = if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } == 1 {
            Self::from_buffer(object, name)
        } else if let Some(exchange) = exchange(object)? {
            Self::from_exchange(object, exchange, name)
        } else if object.hasattr(intern!(py, "__dlpack__"))? {
            Self::from_capsule(object, name)
        } else {
            refuse!(name, "is a {}, which is not an array", object.get_type().name()?);
        };
        match found {
            Err(Failure::Python(cause)) => {
                // PyTorch adds a C++ backtrace.
                let cause = cause.value(py).to_string();
                refuse!(name, "does not share its memory: {}", cause.lines().next().unwrap_or(""))
            }
            found => found,
        }
    }

    fn from_buffer(object: &Bound<'_, PyAny>, name: &str) -> Result<Self> {
        // It holds the export, which stops a resize, and unlike a `Py_buffer` any thread can drop
        // it.
        let owner = PyMemoryView::from(object)?.into_any();
        let mut view = MaybeUninit::uninit();
        // SAFETY: a view is read only once it is filled, and is released once. With these flags it
        // has a format, and `ndim` lengths and strides.
        unsafe {
            if ffi::PyObject_GetBuffer(owner.as_ptr(), view.as_mut_ptr(), ffi::PyBUF_RECORDS_RO) < 0
            {
                return Err(PyErr::fetch(object.py()).into());
            }
            let view = view.assume_init_mut();
            let format = std::ffi::CStr::from_ptr(view.format);
            let axes = (0..view.ndim as usize)
                .map(|axis| (*view.shape.add(axis) as usize, *view.strides.add(axis)));
            let array = match Dtype::of_format(format.to_bytes(), view.itemsize as usize) {
                Some(dtype) => {
                    Self::lay_out(view.buf.cast(), dtype, axes, view.readonly == 0, &owner, name)
                }
                None => Err(Failure::Argument(format!(
                    "`{name}` has the format {format:?}, which is not a native number"
                ))),
            };
            ffi::PyBuffer_Release(view);
            array
        }
    }

    fn from_exchange(object: &Bound<'_, PyAny>, describe: Describe, name: &str) -> Result<Self> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the function is that of the object's own type, and fills the record or raises.
        let (array, has_unit_stride) = unsafe {
            if describe(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                return Err(PyErr::fetch(object.py()).into());
            }
            let tensor: &Tensor = tensor.assume_init_ref();
            let has_unit_stride = tensor.ndim > 0
                && (tensor.strides.is_null() || *tensor.strides.add(tensor.ndim as usize - 1) == 1);
            (Self::from_tensor(tensor, true, object, name)?, has_unit_stride)
        };
        // PyTorch conjugates lazily, and this interface does not say so. The imaginary part of such
        // a view is negated lazily, and has gaps unless it is a scalar.
        let test = match (array.dtype.is_complex(), has_unit_stride) {
            (true, _) => intern!(object.py(), "is_conj"),
            (false, false) => intern!(object.py(), "is_neg"),
            (false, true) => return Ok(array),
        };
        if object.getattr_opt(test)?.map_or(Ok(false), |test| test.call0()?.is_truthy())? {
            refuse!(name, "is a lazily conjugated or negated view; resolve it first");
        }
        Ok(array)
    }

    fn from_capsule(object: &Bound<'_, PyAny>, name: &str) -> Result<Self> {
        let (py, method) = (object.py(), intern!(object.py(), "__dlpack__"));
        let [major, minor] = dlpack::VERSION;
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
                let old = capsule.pointer_checked(Some(dlpack::UNVERSIONED))?.cast::<Unversioned>();
                // It has no way to say that it may be written.
                return Self::from_tensor(&old.as_ref().tensor, false, &capsule, name);
            }
            let new = capsule.pointer_checked(Some(dlpack::VERSIONED))?.cast::<Versioned>();
            if new.cast::<u32>().read() != major {
                refuse!(name, "has a version of DLPack other than {major}");
            }
            let is_writable = new.as_ref().flags & (dlpack::READ_ONLY | dlpack::IS_COPIED) == 0;
            Self::from_tensor(&new.as_ref().tensor, is_writable, &capsule, name)
        }
    }

    /// # Safety
    ///
    /// `tensor` is valid, and its data stays so while `owner` lives.
    unsafe fn from_tensor(
        tensor: &Tensor,
        is_writable: bool,
        owner: &Bound<'_, PyAny>,
        name: &str,
    ) -> Result<Self> {
        let [kind, index] = tensor.device;
        if !dlpack::HOST_DEVICES.contains(&kind) {
            refuse!(
                name,
                "is on {}:{index}, but oxccl takes only CPU memory",
                dlpack::device(kind)
            );
        }
        let (ndim, unit) = (tensor.ndim.max(0) as usize, tensor.dtype.bytes() as isize);
        // SAFETY: the caller's promise.
        let length = |axis| unsafe { *tensor.shape.add(axis) } as usize;
        let stride = |axis| match tensor.strides.is_null() {
            true => (axis + 1..ndim).map(length).product::<usize>() as isize,
            // SAFETY: the caller's promise.
            false => (unsafe { *tensor.strides.add(axis) }) as isize,
        };
        let axes = (0..ndim).map(|axis| (length(axis), stride(axis).wrapping_mul(unit)));
        let data = tensor.data.wrapping_add(tensor.byte_offset as usize);
        Self::lay_out(data, tensor.dtype, axes, is_writable, owner, name)
    }

    fn lay_out(
        data: *mut u8,
        dtype: Dtype,
        all_axes: impl DoubleEndedIterator<Item = (usize, isize)>,
        is_writable: bool,
        owner: &Bound<'_, PyAny>,
        name: &str,
    ) -> Result<Self> {
        if dtype.data_type().is_none() {
            refuse!(name, "holds {dtype}, which oxccl does not know");
        }
        let (mut bytes, mut run, mut axes) = (dtype.bytes(), dtype.bytes(), Vec::new());
        for (length, stride) in all_axes.rev().filter(|&(length, _)| length != 1) {
            bytes = bytes.saturating_mul(length);
            if axes.is_empty() && stride == run as isize {
                run = bytes;
            } else {
                axes.push((length, stride));
            }
        }
        if bytes == 0 {
            (run, axes) = (0, Vec::new());
        } else if data.is_null() {
            refuse!(name, "has elements but no memory");
        }
        Ok(Self { dtype, bytes, is_writable, data, run, axes, _owner: owner.clone().unbind() })
    }

    /// The elements, if they lie together in order.
    pub fn contiguous(&self) -> Option<*mut [u8]> {
        self.axes.is_empty().then(|| slice_from_raw_parts_mut(self.data, self.bytes))
    }

    /// Copies the elements to `packed`, in row-major order.
    pub fn pack(&self, packed: &mut [u8]) {
        let mut to = packed[..self.bytes].as_mut_ptr();
        // SAFETY: the runs are the array's memory, and add up to `bytes`.
        self.each_run(|run, bytes| unsafe {
            to.copy_from_nonoverlapping(run, bytes);
            to = to.add(bytes);
        });
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(&self, packed: &[u8]) {
        assert!(self.is_writable);
        let mut from = packed[..self.bytes].as_ptr();
        // SAFETY: as in `pack`, and the array may be written.
        self.each_run(|run, bytes| unsafe {
            from.copy_to_nonoverlapping(run, bytes);
            from = from.add(bytes);
        });
    }

    fn each_run(&self, mut visit: impl FnMut(*mut u8, usize)) {
        fn walk(start: *mut u8, axes: &[(usize, isize)], visit: &mut impl FnMut(*mut u8)) {
            let Some((&(length, stride), inner)) = axes.split_last() else { return visit(start) };
            for start in (0..length as isize).map(|index| start.wrapping_offset(index * stride)) {
                if inner.is_empty() { visit(start) } else { walk(start, inner, visit) }
            }
        }
        // With a constant length, a copy of one element is no call.
        match self.run {
            0 => {}
            2 => walk(self.data, &self.axes, &mut |run| visit(run, 2)),
            4 => walk(self.data, &self.axes, &mut |run| visit(run, 4)),
            8 => walk(self.data, &self.axes, &mut |run| visit(run, 8)),
            bytes => walk(self.data, &self.axes, &mut |run| visit(run, bytes)),
        }
    }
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
        let is_known = table.cast::<u32>().read() == dlpack::VERSION[0];
        is_known.then(|| table.cast::<Exchange>().as_ref().describe).flatten()
    };
    Ok(describe.inspect(|&describe| _ = KNOWN.set((object.get_type().unbind(), describe))))
}

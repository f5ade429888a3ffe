//! Library memory, as an array that DLPack can hand to any library.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use oxccl::Buffer;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use crate::dlpack::{self, Dtype};
use crate::error::{Result, refuse};

/// What an array and its exports share. It holds nothing of Python's, so any thread can free it.
#[derive(Debug)]
struct Block {
    start: *mut u8,
    shape: Vec<i64>,
    strides: Vec<i64>,
    _buffer: Buffer<u8>,
}

// SAFETY: the pointer is to the buffer, and is only handed out.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

/// An array that peers read in place. Wrap it with `torch.from_dlpack` or `numpy.from_dlpack`.
#[derive(Debug)]
#[pyclass(frozen, module = "oxccl")]
pub struct Memory(Arc<Block>, Dtype);

#[pymethods]
impl Memory {
    #[new]
    fn new(shape: Vec<i64>, dtype: &str) -> Result<Self> {
        let Some(dtype) = Dtype::named(dtype) else {
            refuse!("dtype", "is {dtype:?}, which is not known")
        };
        let (mut strides, mut count) = (vec![0; shape.len()], Some(1i64));
        for (stride, &length) in strides.iter_mut().zip(&shape).rev() {
            *stride = count.unwrap_or(0);
            count = count.filter(|_| length >= 0).and_then(|count| count.checked_mul(length));
        }
        let Some(bytes) = count.and_then(|count| (count as usize).checked_mul(dtype.bytes()))
        else {
            refuse!("shape", "is {shape:?}, which is negative or overflows");
        };
        let mut buffer = Buffer::zeroed(bytes)?;
        let block = Block { start: buffer.as_mut_ptr(), shape, strides, _buffer: buffer };
        Ok(Self(Arc::new(block), dtype))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.shape)
    }

    #[getter]
    fn dtype(&self) -> String {
        self.1.to_string()
    }

    fn __repr__(&self) -> String {
        format!("oxccl.empty({:?}, \"{}\")", self.0.shape, self.1)
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        slf: &Bound<'py, Self>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (numpy, Self(block, own)) = (slf.py().import("numpy")?, slf.get());
        let scalar_type = own.scalar_type().expect("it has a name");
        // NumPy's DLPack lacks `ml_dtypes`' types, so the memory crosses as another of its size.
        let same_size = Dtype::named(&format!("uint{}", own.0.bits)).unwrap_or(*own);
        let array = numpy.call_method1("from_dlpack", (Self(Arc::clone(block), same_size),))?;
        let array = array.call_method1("view", (crate::numpy::dtype(slf.py(), scalar_type)?,))?;
        let method = if copy == Some(true) { "array" } else { "asarray" };
        numpy.call_method1(method, (array, dtype))
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        (DLDeviceType::CPU.0, 0)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let is_elsewhere = dl_device.is_some_and(|device| device != self.__dlpack_device__());
        if stream.is_some() || is_elsewhere || copy == Some(true) {
            return Err(PyBufferError::new_err("library memory is only shared, and on the CPU"));
        }
        let block = &self.0;
        let dl_tensor = DLTensor {
            data: block.start.cast(),
            device: DLDevice { device_type: DLDeviceType::CPU, device_id: 0 },
            ndim: block.shape.len() as i32,
            dtype: self.1.0,
            shape: block.shape.as_ptr().cast_mut(),
            strides: block.strides.as_ptr().cast_mut(),
            byte_offset: 0,
        };
        let (version, manager_ctx) = (dlpack::VERSION, std::ptr::null_mut());
        if max_version.is_some_and(|(major, _)| major >= version.major) {
            let (deleter, flags) =
                (Some(delete::<DLManagedTensorVersioned> as _), DlpackFlags::empty());
            export(
                py,
                DLManagedTensorVersioned { version, manager_ctx, deleter, flags, dl_tensor },
                block,
            )
        } else {
            export(py, DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) }, block)
        }
    }
}

/// A record that a capsule can hold.
trait Record {
    const NAME: &CStr;
}

impl Record for DLManagedTensorVersioned {
    const NAME: &CStr = dlpack::VERSIONED;
}

impl Record for DLManagedTensor {
    const NAME: &CStr = dlpack::UNVERSIONED;
}

/// The record comes first, so that its address is the export's.
#[repr(C)]
struct Export<R>(R, Arc<Block>);

fn export<'py, R: Record>(
    py: Python<'py>,
    record: R,
    block: &Arc<Block>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let export = NonNull::from(Box::leak(Box::new(Export(record, Arc::clone(block))))).cast();
    // SAFETY: the export lives until its consumer or the capsule's destructor deletes it.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, export, R::NAME, Some(destroy::<R>)) }
}

/// # Safety
///
/// `record` came from [`export`], and is not used again.
unsafe extern "C" fn delete<R>(record: *mut R) {
    // SAFETY: `export` leaked this box.
    drop(unsafe { Box::from_raw(record.cast::<Export<R>>()) });
}

/// # Safety
///
/// `capsule` came from [`export`], and is being destroyed.
unsafe extern "C" fn destroy<R: Record>(capsule: *mut ffi::PyObject) {
    // SAFETY: the capsule still owns the record if it has its name. A consumer that will delete the record renames the capsule.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, R::NAME.as_ptr()) == 1 {
            delete::<R>(ffi::PyCapsule_GetPointer(capsule, R::NAME.as_ptr()).cast());
        }
    }
}

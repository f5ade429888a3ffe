//! The records of DLPack 1, by which array libraries share memory.

use std::ffi::{CStr, c_int, c_void};
use std::fmt;

use oxccl::DataType;
use oxccl::tensor::ScalarType;
use pyo3::ffi::PyObject;

pub const VERSION: [u32; 2] = [1, 0];

/// The names of capsules that nobody has consumed.
pub const VERSIONED: &CStr = c"dltensor_versioned";
pub const UNVERSIONED: &CStr = c"dltensor";
pub const EXCHANGE: &CStr = c"dlpack_exchange_api";

pub const CPU: i32 = 1;
/// The CPU's own memory, and that which CUDA or ROCm has pinned.
pub const HOST_DEVICES: [i32; 3] = [CPU, 3, 11];

pub const READ_ONLY: u64 = 1;
pub const IS_COPIED: u64 = 2;

/// `DLDataType`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(C)]
pub struct Dtype {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// `DLTensor`. Strides are in elements, and null means row-major.
#[derive(Debug)]
#[repr(C)]
pub struct Tensor {
    pub data: *mut u8,
    pub device: [i32; 2],
    pub ndim: i32,
    pub dtype: Dtype,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLManagedTensor`.
#[derive(Debug)]
#[repr(C)]
pub struct Unversioned {
    pub tensor: Tensor,
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[derive(Debug)]
#[repr(C)]
pub struct Versioned {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub flags: u64,
    pub tensor: Tensor,
}

/// The start of `DLPackExchangeAPI`, by which a library describes a tensor with no allocation.
#[derive(Debug)]
#[repr(C)]
pub struct Exchange {
    pub version: [u32; 2],
    unused: [*const c_void; 4],
    pub describe: Option<Describe>,
}

pub type Describe = unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int;

/// What people call a `DLDeviceType`.
pub fn device(kind: i32) -> String {
    match kind {
        2 | 13 => "cuda".into(),
        8 => "mps".into(),
        10 => "rocm".into(),
        14 => "xpu".into(),
        _ => format!("DLPack's device {kind}"),
    }
}

/// Each type's code and bits.
const TYPES: [(u8, u8, ScalarType); 21] = [
    (Dtype::FLOAT, 32, ScalarType::plain(DataType::Fp32)),
    (4, 16, ScalarType::plain(DataType::Bf16)),
    (Dtype::FLOAT, 16, ScalarType::plain(DataType::Fp16)),
    (Dtype::FLOAT, 64, ScalarType::plain(DataType::Fp64)),
    (Dtype::INT, 64, ScalarType::plain(DataType::Int64)),
    (Dtype::INT, 32, ScalarType::plain(DataType::Int32)),
    (Dtype::INT, 16, ScalarType::plain(DataType::Int16)),
    (Dtype::INT, 8, ScalarType::plain(DataType::Int8)),
    (Dtype::UINT, 8, ScalarType::plain(DataType::Uint8)),
    (Dtype::UINT, 16, ScalarType::plain(DataType::Uint16)),
    (Dtype::UINT, 32, ScalarType::plain(DataType::Uint32)),
    (Dtype::UINT, 64, ScalarType::plain(DataType::Uint64)),
    (Dtype::BOOL, 8, ScalarType::plain(DataType::Bool)),
    (Dtype::COMPLEX, 32, ScalarType::COMPLEX32),
    (Dtype::COMPLEX, 64, ScalarType::COMPLEX64),
    (Dtype::COMPLEX, 128, ScalarType::COMPLEX128),
    (10, 8, ScalarType::plain(DataType::Fp8e4m3)),
    (11, 8, ScalarType::FP8E4M3FNUZ),
    (12, 8, ScalarType::plain(DataType::Fp8e5m2)),
    (13, 8, ScalarType::FP8E5M2FNUZ),
    (14, 8, ScalarType::plain(DataType::Fp8e8m0)),
];

impl Dtype {
    const INT: u8 = 0;
    const UINT: u8 = 1;
    const FLOAT: u8 = 2;
    const COMPLEX: u8 = 5;
    const BOOL: u8 = 6;

    pub fn named(name: &str) -> Option<Self> {
        let &(code, bits, _) = TYPES.iter().find(|entry| entry.2.to_string() == name)?;
        Some(Self { code, bits, lanes: 1 })
    }

    /// The type that the buffer protocol calls `format`, if it is a number in this machine's order.
    pub fn of_format(format: &[u8], bytes: usize) -> Option<Self> {
        let code = match format {
            [b'@' | b'=' | b'<', rest @ ..] => return Self::of_format(rest, bytes),
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Self::INT,
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N' | b'c'] => Self::UINT,
            [b'e' | b'f' | b'd'] => Self::FLOAT,
            b"Zf" | b"Zd" => Self::COMPLEX,
            b"?" => Self::BOOL,
            _ => return None,
        };
        Some(Self { code, bits: u8::try_from(8 * bytes).ok()?, lanes: 1 })
    }

    pub fn scalar_type(self) -> Option<ScalarType> {
        Some(TYPES.iter().find(|&&(code, bits, _)| self == Self { code, bits, lanes: 1 })?.2)
    }

    pub fn bytes(self) -> usize {
        usize::from(self.bits / 8)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scalar_type() {
            Some(known) => known.fmt(f),
            None => write!(f, "DLPack's type {} of {}x{} bits", self.code, self.lanes, self.bits),
        }
    }
}

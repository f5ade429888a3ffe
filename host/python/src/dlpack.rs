//! The records of DLPack 1, by which array libraries share memory.

use std::ffi::{CStr, c_int, c_void};
use std::fmt;

use oxccl::DataType;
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

/// Each type's name in NumPy or PyTorch, its code and bits, and what it travels as. A complex
/// number is two floats. The library has no name for the `fnuz` floats, and never looks into any
/// 8-bit float.
const TYPES: [(&str, u8, u8, DataType); 21] = [
    ("float32", Dtype::FLOAT, 32, DataType::Fp32),
    ("bfloat16", 4, 16, DataType::Bf16),
    ("float16", Dtype::FLOAT, 16, DataType::Fp16),
    ("float64", Dtype::FLOAT, 64, DataType::Fp64),
    ("int64", Dtype::INT, 64, DataType::Int64),
    ("int32", Dtype::INT, 32, DataType::Int32),
    ("int16", Dtype::INT, 16, DataType::Int16),
    ("int8", Dtype::INT, 8, DataType::Int8),
    ("uint8", Dtype::UINT, 8, DataType::Uint8),
    ("uint16", Dtype::UINT, 16, DataType::Uint16),
    ("uint32", Dtype::UINT, 32, DataType::Uint32),
    ("uint64", Dtype::UINT, 64, DataType::Uint64),
    ("bool", Dtype::BOOL, 8, DataType::Bool),
    ("complex32", Dtype::COMPLEX, 32, DataType::Fp16),
    ("complex64", Dtype::COMPLEX, 64, DataType::Fp32),
    ("complex128", Dtype::COMPLEX, 128, DataType::Fp64),
    ("float8_e4m3fn", 10, 8, DataType::Fp8e4m3),
    ("float8_e4m3fnuz", 11, 8, DataType::Fp8e4m3),
    ("float8_e5m2", 12, 8, DataType::Fp8e5m2),
    ("float8_e5m2fnuz", 13, 8, DataType::Fp8e5m2),
    ("float8_e8m0fnu", 14, 8, DataType::Fp8e8m0),
];

impl Dtype {
    const INT: u8 = 0;
    const UINT: u8 = 1;
    const FLOAT: u8 = 2;
    const COMPLEX: u8 = 5;
    const BOOL: u8 = 6;

    pub const BYTE: Self = Self { code: Self::UINT, bits: 8, lanes: 1 };

    pub fn named(name: &str) -> Option<Self> {
        let &(_, code, bits, _) = TYPES.iter().find(|entry| entry.0 == name)?;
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

    fn entry(self) -> Option<(&'static str, u8, u8, DataType)> {
        TYPES.iter().find(|&&(_, code, bits, _)| self == Self { code, bits, lanes: 1 }).copied()
    }

    pub fn data_type(self) -> Option<DataType> {
        Some(self.entry()?.3)
    }

    pub fn bytes(self) -> usize {
        usize::from(self.bits / 8)
    }

    /// The bytes in one of the elements that it travels as.
    pub fn part_bytes(self) -> usize {
        self.bytes() >> u8::from(self.is_complex())
    }

    pub fn is_complex(self) -> bool {
        self.code == Self::COMPLEX
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry() {
            Some((name, ..)) => f.write_str(name),
            None => write!(f, "DLPack's type {} of {}x{} bits", self.code, self.lanes, self.bits),
        }
    }
}

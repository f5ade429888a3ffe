//! What the binding adds to DLPack's records: the types and devices that it knows.

use std::ffi::CStr;
use std::fmt;

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code, DLDeviceType, DLPackVersion};
use oxccl::DataType;
use oxccl::tensor::ScalarType;

pub const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 0 };

/// The names of capsules that nobody has consumed.
pub const VERSIONED: &CStr = c"dltensor_versioned";
pub const UNVERSIONED: &CStr = c"dltensor";
pub const EXCHANGE: &CStr = c"dlpack_exchange_api";

/// The CPU's own memory, and that which CUDA or ROCm has pinned.
pub const HOST_DEVICES: [DLDeviceType; 3] =
    [DLDeviceType::CPU, DLDeviceType::CUDAHOST, DLDeviceType::ROCMHOST];

/// A type of elements, as DLPack describes it.
#[derive(Clone, Copy, Debug)]
pub struct Dtype(pub DLDataType);

/// What people call a `DLDeviceType`.
pub fn device(kind: DLDeviceType) -> String {
    match kind {
        DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => "cuda".into(),
        DLDeviceType::METAL => "mps".into(),
        DLDeviceType::ROCM => "rocm".into(),
        DLDeviceType::ONEAPI => "xpu".into(),
        DLDeviceType(number) => format!("DLPack's device {number}"),
    }
}

/// Each type's code and bits.
const TYPES: [(Code, u8, ScalarType); 21] = [
    (Code::FLOAT, 32, ScalarType::plain(DataType::Fp32)),
    (Code::BFLOAT, 16, ScalarType::plain(DataType::Bf16)),
    (Code::FLOAT, 16, ScalarType::plain(DataType::Fp16)),
    (Code::FLOAT, 64, ScalarType::plain(DataType::Fp64)),
    (Code::INT, 64, ScalarType::plain(DataType::Int64)),
    (Code::INT, 32, ScalarType::plain(DataType::Int32)),
    (Code::INT, 16, ScalarType::plain(DataType::Int16)),
    (Code::INT, 8, ScalarType::plain(DataType::Int8)),
    (Code::UINT, 8, ScalarType::plain(DataType::Uint8)),
    (Code::UINT, 16, ScalarType::plain(DataType::Uint16)),
    (Code::UINT, 32, ScalarType::plain(DataType::Uint32)),
    (Code::UINT, 64, ScalarType::plain(DataType::Uint64)),
    (Code::BOOL, 8, ScalarType::plain(DataType::Bool)),
    (Code::COMPLEX, 32, ScalarType::COMPLEX32),
    (Code::COMPLEX, 64, ScalarType::COMPLEX64),
    (Code::COMPLEX, 128, ScalarType::COMPLEX128),
    (Code::FLOAT8_E4M3FN, 8, ScalarType::plain(DataType::Fp8e4m3)),
    (Code::FLOAT8_E4M3FNUZ, 8, ScalarType::FP8E4M3FNUZ),
    (Code::FLOAT8_E5M2, 8, ScalarType::plain(DataType::Fp8e5m2)),
    (Code::FLOAT8_E5M2FNUZ, 8, ScalarType::FP8E5M2FNUZ),
    (Code::FLOAT8_E8M0FNU, 8, ScalarType::plain(DataType::Fp8e8m0)),
];

impl Dtype {
    pub fn named(name: &str) -> Option<Self> {
        let &(code, bits, _) = TYPES.iter().find(|entry| entry.2.to_string() == name)?;
        Some(Self(DLDataType { code, bits, lanes: 1 }))
    }

    /// `None` if an element is not a whole number of bytes.
    pub fn scalar_type(self) -> Option<ScalarType> {
        let is_it = |&&(code, bits, _): &&_| self.0 == DLDataType { code, bits, lanes: 1 };
        let opaque = || self.bits().is_multiple_of(8).then(|| ScalarType::opaque(self.bits() / 8));
        TYPES.iter().find(is_it).map(|known| known.2).or_else(opaque)
    }

    fn bits(self) -> u32 {
        u32::from(self.0.bits) * u32::from(self.0.lanes)
    }

    pub fn bytes(self) -> usize {
        self.bits() as usize / 8
    }
}

/// The type that the buffer protocol calls `format`, unless it holds Python's objects.
pub fn of_format(format: &[u8], bytes: usize) -> Option<ScalarType> {
    let code = match format {
        [b'@' | b'=' | b'<', rest @ ..] => return of_format(rest, bytes),
        [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Code::INT,
        [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N' | b'c'] => Code::UINT,
        [b'e' | b'f' | b'd'] => Code::FLOAT,
        b"Zf" | b"Zd" => Code::COMPLEX,
        b"?" => Code::BOOL,
        _ => {
            // The names of a structure's fields stand between colons.
            let mut codes = format.split(|&byte| byte == b':').step_by(2).flatten();
            return codes
                .all(|&code| code != b'O')
                .then_some(ScalarType::opaque(bytes.try_into().ok()?));
        }
    };
    Dtype(DLDataType { code, bits: u8::try_from(8 * bytes).ok()?, lanes: 1 }).scalar_type()
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scalar_type() {
            Some(known) => known.fmt(f),
            None => write!(
                f,
                "DLPack's type {} of {}x{} bits",
                self.0.code.0, self.0.lanes, self.0.bits
            ),
        }
    }
}

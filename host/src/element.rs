//! The Rust types that buffers can hold.

use half::{bf16, f16};
use oxccl_shared::DataType;

mod sealed {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    pub trait Sealed: FromBytes + IntoBytes + Immutable {}
}

/// A number that ranks can exchange and reduce. Every bit pattern of one is a value.
pub trait Element: Copy + Send + Sync + sealed::Sealed + 'static {
    /// Its name at run time.
    const DATA_TYPE: DataType;
}

macro_rules! elements {
    ($($element:ty => $data_type:ident),*) => {$(
        impl sealed::Sealed for $element {}

        impl Element for $element {
            const DATA_TYPE: DataType = DataType::$data_type;
        }
    )*};
}

elements! {
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64,
    u8 => Uint8, u16 => Uint16, u32 => Uint32, u64 => Uint64,
    f16 => Fp16, bf16 => Bf16, f32 => Fp32, f64 => Fp64
}

//! The start of every record, and the one way to view a record in place.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::Status;

/// Says what a record is, and how long its tail is.
#[derive(Clone, Copy, Debug, Eq, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq)]
#[repr(C)]
pub struct RecordHeader {
    /// The kind of record.
    pub magic: u32,
    /// The version of its layout. Host and kernel must have the same.
    pub version: u32,
    /// Bytes that follow the fixed part.
    pub tail_bytes: u64,
}

impl RecordHeader {
    /// Splits `bytes` into a record of this header's kind and version, and the record's tail.
    pub(crate) fn view<T>(self, bytes: &[u8]) -> Result<(&T, &[u8]), Status>
    where
        T: TryFromBytes + KnownLayout + Immutable,
    {
        let (found, _) = Self::ref_from_prefix(bytes).map_err(|error| match error {
            zerocopy::CastError::Alignment(_) => Status::Pointer,
            _ => Status::Parameter,
        })?;
        if found.magic != self.magic {
            return Err(Status::Parameter);
        }
        // The version is checked before the length, which another version is free to change.
        if found.version != self.version {
            return Err(Status::NotSupported);
        }
        let (record, rest) = T::try_ref_from_prefix(bytes).map_err(|_| Status::Parameter)?;
        let tail = usize::try_from(found.tail_bytes).ok().and_then(|length| rest.get(..length));
        Ok((record, tail.ok_or(Status::Parameter)?))
    }
}

/// Pins a record's size, alignment and field offsets when the crate compiles.
macro_rules! pin_layout {
    ($record:ty, size $size:literal, align $align:literal, { $($field:ident @ $offset:literal),* $(,)? }) => {
        static_assertions::assert_eq_size!($record, [u8; $size]);
        static_assertions::const_assert_eq!(align_of::<$record>(), $align);
        $(static_assertions::const_assert_eq!(core::mem::offset_of!($record, $field), $offset);)*
    };
}
pub(crate) use pin_layout;

pin_layout!(RecordHeader, size 16, align 8, { magic @ 0, version @ 4, tail_bytes @ 8 });

//! An operator's arguments, each with its name in HCCL's header, and the checks of one or two.

use std::ffi::c_void;
use std::fmt::Display;
use std::ptr::slice_from_raw_parts_mut;

use oxccl_plan::{DataType, Error, Operation, ReduceOp, Result, Status};

use super::check;
use crate::ffi::report;

/// A buffer that the header declares as `void *`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Buf(pub(super) *mut c_void);

/// A buffer that the header declares as `const void *`, which it does even for some outputs.
pub type ConstBuf = Buf;

/// A C enum, which may hold any value.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct HcclDataType(pub(super) u32);

/// A C enum, which may hold any value.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct HcclReduceOp(pub(super) u32);

/// An argument, and the name that reports and the entry log give it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Named<T>(pub &'static str, pub T);

impl<T> Named<T> {
    /// The same parameter, with what its value has been found to mean.
    #[inline(always)]
    pub fn with<U>(self, value: U) -> Named<U> {
        Named(self.0, value)
    }
}

impl<T: Display> Named<T> {
    #[inline(always)]
    pub fn refused(self, status: Status, expected: impl Display) -> Error {
        report::invalid(status, self.0, self.1, expected)
    }
}

impl Named<Buf> {
    /// A buffer may be null only if it holds nothing.
    #[inline(always)]
    pub fn check(self, is_used: bool) -> Result<()> {
        if is_used { check::non_null(self.1.0, self.0) } else { Ok(()) }
    }

    /// An all-to-all cannot be in place.
    #[inline(always)]
    pub fn check_apart(self, send: Self) -> Result<()> {
        if self.1 == send.1 && !self.1.0.is_null() {
            let address = self.with(format!("{:p}", self.1.0));
            return Err(address.refused(Status::Parameter, "a buffer other than sendBuf"));
        }
        Ok(())
    }

    /// The memory of `count` elements. Counts have been checked, so this does not overflow.
    #[inline(always)]
    pub fn memory(self, count: u64, data_type: DataType) -> *mut [u8] {
        slice_from_raw_parts_mut(self.1.0.cast(), (count * data_type.size()) as usize)
    }
}

impl Named<u64> {
    /// Checks a count or a displacement.
    #[inline(always)]
    pub fn check(self) -> Result<u64> {
        const MOST: u64 = (1 << 35) - 1;
        match self.1 {
            count @ ..=MOST => Ok(count),
            _ => Err(self.refused(Status::Parameter, format_args!("at most {MOST}"))),
        }
    }

    /// Checks that the value is `expected`, which is what the words `other` describe.
    #[inline(always)]
    pub fn check_equal(self, Named(other, expected): Self) -> Result<()> {
        if self.1 != expected {
            let expected = format!("{other}, which is {}", { expected });
            return Err(self.refused(Status::Parameter, expected));
        }
        Ok(())
    }
}

impl Named<u32> {
    /// Checks that the value is one of `size` ranks.
    #[inline(always)]
    pub fn check(self, size: u32) -> Result<usize> {
        check::rank(self.1, self.0, size)
    }
}

impl Named<HcclDataType> {
    #[inline(always)]
    pub fn check(self, operation: Operation) -> Result<DataType> {
        check::data_type(self.1.0, self.0, operation.shape().reduces)
    }

    #[inline(always)]
    pub fn check_equal(self, other: Self) -> Result<()> {
        self.with(u64::from(self.1.0)).check_equal(other.with(other.1.0.into()))
    }
}

impl Named<HcclReduceOp> {
    #[inline(always)]
    pub fn check(self) -> Result<ReduceOp> {
        check::reduce_op(self.1.0)
    }
}

//! The pointers that C passes to an exported function.
//!
//! Each has the layout of a plain pointer, and safe code cannot make one from an address. By
//! passing one, C promises that it is null, or that it is valid until the function returns and that
//! no other argument writes to what it reads. Each `name` is the parameter's, for error reports.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

use oxccl_plan::Result;
use oxccl_shared::Status;

use super::report;

/// A `const T *`. It may be null.
#[derive(Debug)]
#[repr(transparent)]
pub struct In<'a, T>(*const T, PhantomData<&'a T>);

impl<T> Clone for In<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<'_, T> {}

impl<'a, T> In<'a, T> {
    /// The value, unless the pointer is null or misaligned.
    pub fn get(self, name: &'static str) -> Result<&'a T> {
        Ok(&Array { first: self, len: 1 }.get(name)?[0])
    }

    /// As [`get`](Self::get), for a parameter that may be null.
    pub fn optional(self) -> Option<&'a T> {
        self.get("").ok()
    }

    /// The array that starts here.
    ///
    /// # Safety
    ///
    /// The pointer is null, or leads to `len` elements.
    #[inline(always)]
    pub unsafe fn with_len(self, len: usize) -> Array<'a, T> {
        Array { first: self, len }
    }
}

/// An array that C passes to be read. It may be null.
#[derive(Debug)]
pub struct Array<'a, T> {
    first: In<'a, T>,
    len: usize,
}

impl<'a, T> Array<'a, T> {
    /// The elements. An array that has none may be null.
    #[inline(always)]
    pub fn get(&self, name: &'static str) -> Result<&'a [T]> {
        let first = self.first.0;
        match self.len {
            0 => Ok(&[]),
            _ if first.is_null() => Err(report::null(name)),
            _ if !first.is_aligned() => Err(misaligned(name, first.addr(), align_of::<T>())),
            len if len > isize::MAX as usize / size_of::<T>().max(1) => {
                Err(report::invalid(Status::Parameter, name, format!("{len} entries"), "fewer"))
            }
            // SAFETY: the type's promise covers a pointer that is not null.
            len => Ok(unsafe { std::slice::from_raw_parts(first, len) }),
        }
    }

    /// Whether C passed null.
    pub fn is_null(&self) -> bool {
        self.first.0.is_null()
    }
}

#[cold]
fn misaligned(name: &'static str, address: usize, alignment: usize) -> oxccl_plan::Error {
    let expect = format_args!("a pointer that is aligned to {alignment} bytes");
    report::invalid(Status::Pointer, name, format_args!("{address:#x}"), expect)
}

/// A `T *` where a function puts a result. It may be null.
#[derive(Debug)]
#[repr(transparent)]
pub struct Out<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<'a, T> Out<'a, T> {
    /// Refuses null.
    #[inline(always)]
    pub fn required(self, name: &'static str) -> Result<Self> {
        if self.0.is_null() { Err(report::null(name)) } else { Ok(self) }
    }

    /// Writes the result, unless the pointer is null.
    #[inline(always)]
    pub fn write(&self, value: T) {
        if !self.0.is_null() {
            // SAFETY: the type's promise covers a pointer that is not null.
            unsafe { self.0.write_unaligned(value) };
        }
    }

    /// The array that starts here.
    ///
    /// # Safety
    ///
    /// The pointer is null, or has room for `len` elements.
    pub unsafe fn with_len(self, len: usize) -> OutArray<'a, T> {
        OutArray { first: self, room: len }
    }
}

/// An array where a function puts its results. It may be null.
#[derive(Debug)]
pub struct OutArray<'a, T> {
    first: Out<'a, T>,
    room: usize,
}

impl<T: Copy> OutArray<'_, T> {
    /// Refuses null.
    pub fn required(self, name: &'static str) -> Result<Self> {
        Ok(Self { first: self.first.required(name)?, ..self })
    }

    /// How many elements fit.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Writes `values` at the array's start, unless it is null.
    ///
    /// # Panics
    ///
    /// If they do not fit.
    pub fn write(&self, values: &[T]) {
        assert!(values.len() <= self.room);
        if !self.first.0.is_null() {
            let (to, from) = (self.first.0.cast::<u8>(), values.as_ptr().cast());
            // SAFETY: there is room, as just checked. Bytes need no alignment.
            unsafe { to.copy_from(from, size_of_val(values)) };
        }
    }
}

impl OutArray<'_, c_char> {
    /// Writes `text` and a NUL, as [`write`](Self::write) does.
    pub fn write_str(&self, text: &str) {
        self.write(&text.bytes().chain([0]).map(|byte| byte as c_char).collect::<Vec<_>>());
    }
}

/// A `T *` that a function reads, and may then write. It may be null.
#[derive(Debug)]
#[repr(transparent)]
pub struct InOut<'a, T>(Out<'a, T>);

impl<'a, T> InOut<'a, T> {
    /// A copy of the value.
    pub fn read(&self, name: &'static str) -> Result<T>
    where
        T: Copy,
    {
        In(self.0.0, PhantomData).get(name).copied()
    }

    /// The pointer, only to be read.
    pub fn into_in(self) -> In<'a, T> {
        In(self.0.0, PhantomData)
    }

    /// The pointer, only to be written.
    pub fn into_out(self) -> Out<'a, T> {
        self.0
    }

    /// The array that starts here, only to be read.
    ///
    /// # Safety
    ///
    /// The pointer is null, or leads to `len` elements.
    pub unsafe fn with_len(self, len: usize) -> Array<'a, T> {
        Array { first: self.into_in(), len }
    }
}

/// A `const char *` that ends with a NUL. It may be null.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Str<'a>(In<'a, c_char>);

impl<'a> Str<'a> {
    /// The text, unless the pointer is null.
    pub fn get(self, name: &'static str) -> Result<&'a CStr> {
        self.optional().ok_or_else(|| report::null(name))
    }

    /// As [`get`](Self::get), for a parameter that may be null.
    pub fn optional(self) -> Option<&'a CStr> {
        // SAFETY: the type's promise covers a pointer that is not null.
        (!self.0.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0.0) })
    }

    /// The text as a name: 1 to `limit` - 1 bytes of UTF-8. At most `limit` bytes are read, so C
    /// may pass a full buffer with no NUL.
    pub fn name(self, parameter: &'static str, limit: usize) -> Result<&'a str> {
        self.0.get(parameter)?;
        let first = self.0.0.cast::<u8>();
        // SAFETY: neither read goes past the first NUL.
        let bytes = unsafe {
            let len = (0..limit).find(|&index| first.add(index).read() == 0);
            len.map(|len| std::slice::from_raw_parts(first, len))
        };
        let value = match bytes.map(str::from_utf8) {
            Some(Ok("")) => "empty",
            Some(Ok(text)) => return Ok(text),
            _ => "too long, or not UTF-8",
        };
        let expect = format_args!("1 to {} bytes of UTF-8", limit - 1);
        Err(report::invalid(Status::Parameter, parameter, value, expect))
    }
}

impl<'a> From<&'a CStr> for Str<'a> {
    fn from(text: &'a CStr) -> Self {
        Self(In(text.as_ptr(), PhantomData))
    }
}

impl Default for Str<'_> {
    /// Null.
    fn default() -> Self {
        Self(In(std::ptr::null(), PhantomData))
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// It is null, or stays valid until every call that is made on it has been queued.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
        #[repr(transparent)]
        pub struct $name(usize);

        impl $name {
            /// The handle at `address`.
            ///
            /// # Safety
            ///
            /// The handle is as the type says, for the library that it is given to.
            pub unsafe fn new(address: usize) -> Self {
                Self(address)
            }

            /// The handle as a number.
            #[inline(always)]
            pub fn address(self) -> usize {
                self.0
            }

            /// Whether it is null.
            pub fn is_null(self) -> bool {
                self.0 == 0
            }
        }
    )*};
}

handles! {
    /// A communicator's handle, which only the library that made it can look into.
    HcclComm;
    /// A stream's handle, which only the library that made it can look into.
    aclrtStream;
}

//! Memory that peers can map.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use oxccl_cpu::Allocation;
use zerocopy::FromBytes;

use crate::{Element, Error, Result};
use oxccl_plan::refuse;

/// A slice in *library memory*, which peers read in place. Large calls on it skip a copy.
///
/// It belongs to no communicator. Any part of it can be passed to any call, and ranks need not
/// agree on which kind of memory they use.
///
/// ```
/// let mut weights = oxccl::Buffer::<f32>::zeroed(1 << 20)?;
/// weights[7] = 0.5;
/// # Ok::<(), oxccl::Error>(())
/// ```
pub struct Buffer<T> {
    bytes: Allocation,
    elements: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// Allocates `len` zeros. Pages take memory when they are first touched.
    pub fn zeroed(len: usize) -> Result<Self> {
        let Some(bytes) = T::DATA_TYPE.bytes(len as u64) else {
            refuse!("len", "is {len}, and the size in bytes overflows");
        };
        let bytes = Allocation::new(bytes as usize)
            .map_err(|error| Error::system(None, &format!("allocate {bytes} bytes"), error))?;
        Ok(Self { bytes, elements: PhantomData })
    }

    /// Allocates a copy of `values`.
    pub fn from_slice(values: &[T]) -> Result<Self> {
        let mut buffer = Self::zeroed(values.len())?;
        buffer.copy_from_slice(values);
        Ok(buffer)
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        <[T]>::ref_from_bytes(&self.bytes).expect("the bytes are aligned, and hold whole elements")
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        <[T]>::mut_from_bytes(&mut self.bytes).expect("as in `deref`")
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

//! Memory that a transport sends from.

#![allow(unsafe_code)]

use oxccl_plan::BorrowedCall;

/// Bytes that a transport may read for as long as it has them to send.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SendBuffer(*const [u8]);

impl SendBuffer {
    /// # Safety
    ///
    /// `data` is empty, or stays readable and unchanged until the transport has finished with it.
    /// Shared memory copies it at once. A network transport has finished when its frame has been
    /// reclaimed, or when nothing but `try_close` will be called again.
    #[inline(always)]
    pub unsafe fn new(data: *const [u8]) -> Self {
        Self(data)
    }

    /// The input of `call`, which borrows it until the call has ended.
    #[inline(always)]
    pub fn input_of(call: &BorrowedCall<'_>) -> Self {
        Self(call.input)
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *const [u8] {
        self.0
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the constructor requires that it can be read. An empty one may be null.
        if self.0.is_empty() { &[] } else { unsafe { &*self.0 } }
    }
}

impl From<&'static [u8]> for SendBuffer {
    fn from(data: &'static [u8]) -> Self {
        Self(data)
    }
}

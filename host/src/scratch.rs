//! Memory for the copies that a call makes of its buffers.

use std::ptr::slice_from_raw_parts_mut;

use oxccl_plan::refuse;
use zerocopy::{FromZeros, IntoBytes};

use crate::Result;

/// Bytes, aligned for any number.
#[derive(Debug)]
pub(crate) struct Scratch(Vec<u64>, usize);

impl Scratch {
    pub fn new(name: &'static str, bytes: usize) -> Result<Self> {
        match u64::new_vec_zeroed(bytes.div_ceil(size_of::<u64>())) {
            Ok(words) => Ok(Self(words, bytes)),
            Err(_) => refuse!(name, "needs a packed copy of {bytes} bytes, and there is no room"),
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.0.as_mut_bytes()[..self.1]
    }

    /// The bytes, by a pointer that stays valid when [`bytes`](Self::bytes) is used in between.
    pub fn memory(&mut self) -> *mut [u8] {
        slice_from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.1)
    }
}

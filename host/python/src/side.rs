//! One buffer of a call: an array, or a list of them end to end.
//!
//! The library takes contiguous memory. A side that is not has a *stand-in*, which is packed before
//! the call or unpacked as it ends.

use std::ptr::slice_from_raw_parts_mut;

use oxccl::{DataType, Float, bf16, f16, raw};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::array::Array;
use crate::dlpack::Dtype;
use crate::error::{Result, refuse};

#[derive(Debug, Default)]
pub struct Side {
    arrays: Vec<Array>,
    /// If it is a list, the bytes in each entry.
    pub entries: Option<Vec<usize>>,
    pub bytes: usize,
    stand_in: Option<Scratch>,
    /// For a premultiplied sum, which runs on these in place of the stand-in.
    terms: Option<Scratch>,
}

/// Bytes, aligned for any number.
#[derive(Debug)]
struct Scratch(Vec<u64>, usize);

impl Scratch {
    fn new(bytes: usize) -> PyResult<Self> {
        let words = u64::new_vec_zeroed(bytes.div_ceil(size_of::<u64>()));
        let full =
            |_| PyMemoryError::new_err(format!("no room for a packed copy of {bytes} bytes"));
        Ok(Self(words.map_err(full)?, bytes))
    }

    fn view<T: FromBytes + Immutable + IntoBytes>(&mut self) -> &mut [T] {
        <[T]>::mut_from_bytes(&mut self.0.as_mut_bytes()[..self.1])
            .expect("whole, aligned elements")
    }
}

/// Calls the generic function `$function` for the float type `$data_type`.
macro_rules! for_float {
    ($data_type:expr, $function:ident $arguments:tt) => {
        match $data_type {
            DataType::Fp16 => $function::<f16> $arguments,
            DataType::Bf16 => $function::<bf16> $arguments,
            DataType::Fp32 => $function::<f32> $arguments,
            _ => $function::<f64> $arguments,
        }
    };
}

trait Plain: FromBytes + Immutable + IntoBytes {}
impl<T: FromBytes + Immutable + IntoBytes> Plain for T {}

fn is_list(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

impl Side {
    /// The side `object`, which errors call `name`. An entry of a list may be a list in turn.
    pub fn new(object: &Bound<'_, PyAny>, name: &str, is_written: bool) -> Result<Self> {
        let mut side = Self::default();
        if !is_list(object) {
            side.push(object, name, is_written)?;
            return Ok(side);
        }
        let mut entries = Vec::new();
        for entry in object.try_iter()? {
            let (entry, before) = (entry?, side.bytes);
            let pushed = match is_list(&entry) {
                true => entry.try_iter()?.try_for_each(|part| side.push(&part?, name, is_written)),
                false => side.push(&entry, name, is_written),
            };
            pushed.map_err(|failure| failure.within(format_args!("entry {}", entries.len())))?;
            entries.push(side.bytes - before);
        }
        Ok(Self { entries: Some(entries), ..side })
    }

    fn push(&mut self, object: &Bound<'_, PyAny>, name: &str, is_written: bool) -> Result<()> {
        let array = Array::new(object, name)?;
        if is_written && !array.is_writable {
            refuse!(name, "is read-only");
        }
        if let Some(first) = self.dtype().filter(|&first| first != array.dtype) {
            refuse!(name, "holds {}, but its first entry holds {first}", array.dtype);
        }
        self.bytes = self.bytes.saturating_add(array.bytes);
        self.arrays.push(array);
        Ok(())
    }

    pub fn dtype(&self) -> Option<Dtype> {
        Some(self.arrays.first()?.dtype)
    }

    /// The caller's own memory, if it is all in one piece.
    pub fn contiguous(&self) -> Option<*mut [u8]> {
        let Some((first, rest)) = self.arrays.split_first() else { return Some(raw::NONE) };
        // Views that follow each other, as `chunk` and `unbind` make them, need no copy.
        rest.iter().try_fold(first.contiguous()?, |whole, array| {
            let next =
                array.contiguous().filter(|next| next.addr() == whole.addr() + whole.len())?;
            Some(slice_from_raw_parts_mut(whole.cast::<u8>(), whole.len() + next.len()))
        })
    }

    /// The memory for the library: a stand-in if the side is in pieces or `needs_copy`. It holds
    /// the side's elements if `is_read`.
    pub fn memory(&mut self, is_read: bool, needs_copy: bool) -> PyResult<*mut [u8]> {
        if let Some(own) = self.contiguous().filter(|_| !needs_copy) {
            return Ok(own);
        }
        let packed = self.stand_in.insert(Scratch::new(self.bytes)?).view();
        if is_read {
            self.arrays.iter().fold(0, |at, array| {
                array.pack(&mut packed[at..]);
                at + array.bytes
            });
        }
        Ok(packed)
    }

    /// As [`memory`](Self::memory), for a sum of floats whose terms are `wide`. If there is a
    /// `factor`, it holds the side's elements times that.
    pub fn terms(
        &mut self,
        [narrow, wide]: [DataType; 2],
        factor: Option<f64>,
    ) -> PyResult<*mut [u8]> {
        fn premultiply<T: Float<Wide: Plain> + Plain>(
            from: &mut Scratch,
            by: f64,
            to: &mut Scratch,
        ) {
            oxccl::premultiply::<T>(from.view(), by, to.view());
        }
        self.memory(factor.is_some(), true)?;
        let bytes = self.bytes / narrow.size() as usize * wide.size() as usize;
        let terms = self.terms.insert(Scratch::new(bytes)?);
        if let Some((factor, mut values)) = factor.and_then(|by| Some((by, self.stand_in.take()?)))
        {
            for_float!(narrow, premultiply(&mut values, factor, terms));
        }
        Ok(terms.view())
    }

    /// Moves a finished call's result from the stand-in to the caller's arrays.
    pub fn deliver(&mut self) {
        fn round<T: Float<Wide: Plain> + Plain>(from: &mut Scratch, to: &mut Scratch) {
            oxccl::round::<T>(from.view(), to.view());
        }
        let Some(mut stand_in) = self.stand_in.take() else { return };
        if let Some((mut sums, narrow)) =
            self.terms.take().zip(self.dtype().and_then(Dtype::data_type))
        {
            for_float!(narrow, round(&mut sums, &mut stand_in));
        }
        let packed = stand_in.view();
        self.arrays.iter().fold(0, |at, array| {
            array.unpack(&packed[at..]);
            at + array.bytes
        });
    }

    /// Frees the copies of a side that was only read.
    pub fn release(&mut self) {
        (self.stand_in, self.terms) = (None, None);
    }
}

//! Where one tensor's elements are.

#![allow(unsafe_code)]

use std::ptr::slice_from_raw_parts_mut;

use super::ScalarType;
use super::float8::Float8;

/// A tensor's elements, and the owner `O` that keeps them where they are.
#[derive(Debug)]
pub struct View<O> {
    pub(super) scalar_type: ScalarType,
    pub(super) bytes: usize,
    pub(super) is_writable: bool,
    data: *mut u8,
    /// The bytes that lie together, and the length and stride in bytes of each axis outside them,
    /// from the innermost.
    run: usize,
    axes: Vec<(usize, isize)>,
    /// Whether real parts, then imaginary ones, are the negatives of what memory holds.
    is_negated: [bool; 2],
    /// `None` in the input of a call in place, whose output has the owner.
    _owner: Option<O>,
}

// SAFETY: the memory belongs to no thread.
unsafe impl<O: Send> Send for View<O> {}

impl<O> View<O> {
    /// The elements from `data` on. `axes` gives each axis's length and its stride in bytes, from
    /// the outermost.
    ///
    /// # Safety
    ///
    /// While `owner` lives, wherever it is moved, the elements are valid for reads, and for writes
    /// too if the view `is_writable`. Until its call has ended, only the collectives of the same
    /// queue write them, or read them if the call writes them.
    #[inline(always)]
    pub unsafe fn new(
        data: *mut u8,
        scalar_type: ScalarType,
        all_axes: impl DoubleEndedIterator<Item = (usize, isize)>,
        is_writable: bool,
        owner: O,
    ) -> Self {
        let (mut bytes, mut run, mut axes) = (scalar_type.size(), scalar_type.size(), Vec::new());
        for (length, stride) in all_axes.rev().filter(|&(length, _)| length != 1) {
            bytes = bytes.saturating_mul(length);
            if axes.is_empty() && stride == run as isize {
                run = bytes;
            } else {
                axes.push((length, stride));
            }
        }
        if bytes == 0 {
            (run, axes) = (0, Vec::new());
        }
        let (is_negated, _owner) = ([false; 2], Some(owner));
        Self { scalar_type, bytes, is_writable, data, run, axes, is_negated, _owner }
    }

    /// The type of its elements.
    pub fn scalar_type(&self) -> ScalarType {
        self.scalar_type
    }

    /// Whether a call may write its elements.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Makes it show the complex conjugates of what it showed.
    pub fn conjugate(&mut self) {
        self.is_negated[1] ^= self.scalar_type.is_complex();
    }

    /// Makes it show the negatives of what it showed.
    pub fn negate(&mut self) {
        self.is_negated = self.is_negated.map(|is_negated| !is_negated);
    }

    /// The same elements, to be read while `self` lives.
    pub(super) fn reader(&self) -> Self {
        Self { axes: self.axes.clone(), is_writable: false, _owner: None, ..*self }
    }

    pub(super) fn lacks_memory(&self) -> bool {
        self.bytes > 0 && self.data.is_null()
    }

    /// The elements, if memory holds them together, in order and as they are shown.
    #[inline(always)]
    pub(super) fn contiguous(&self) -> Option<*mut [u8]> {
        let is_plain = self.axes.is_empty() && self.is_negated == [false; 2];
        is_plain.then(|| slice_from_raw_parts_mut(self.data, self.bytes))
    }

    /// Copies the elements to `packed`, in row-major order.
    pub(super) fn pack(&self, packed: &mut [u8]) {
        let mut to = packed[..self.bytes].as_mut_ptr();
        // SAFETY: the runs are the view's memory, and add up to `bytes`.
        self.each_run(|run, bytes| unsafe {
            to.copy_from_nonoverlapping(run, bytes);
            to = to.add(bytes);
        });
        self.flip_signs(packed);
    }

    /// The reverse of [`pack`](Self::pack). It may change `packed`.
    pub(super) fn unpack(&self, packed: &mut [u8]) {
        assert!(self.is_writable);
        self.flip_signs(packed);
        let mut from = packed[..self.bytes].as_ptr();
        // SAFETY: as in `pack`, and the view may be written.
        self.each_run(|run, bytes| unsafe {
            from.copy_to_nonoverlapping(run, bytes);
            from = from.add(bytes);
        });
    }

    /// Turns what memory holds into what the view shows, or back. Numbers are little-endian.
    fn flip_signs(&self, packed: &mut [u8]) {
        if self.is_negated == [false; 2] {
            return;
        }
        let (data_type, float8) = (self.scalar_type.data_type(), Float8::of(self.scalar_type));
        let parts = packed[..self.bytes].chunks_exact_mut(data_type.size() as usize);
        for (part, _) in parts.zip(self.is_negated.iter().cycle()).filter(|(_, flips)| **flips) {
            let top = part.len() - 1;
            if let Some(format) = float8 {
                part[0] = format.negate(part[0]);
            } else if data_type.is_float() {
                part[top] ^= 0x80;
            } else {
                let mut carry = true;
                for byte in part {
                    (*byte, carry) = (!*byte).overflowing_add(carry.into());
                }
            }
        }
    }

    fn each_run(&self, mut visit: impl FnMut(*mut u8, usize)) {
        fn walk(start: *mut u8, axes: &[(usize, isize)], visit: &mut impl FnMut(*mut u8)) {
            let Some((&(length, stride), inner)) = axes.split_last() else { return visit(start) };
            for start in (0..length as isize).map(|index| start.wrapping_offset(index * stride)) {
                if inner.is_empty() { visit(start) } else { walk(start, inner, visit) }
            }
        }
        // With a constant length, a copy of one element is no call.
        match self.run {
            0 => {}
            2 => walk(self.data, &self.axes, &mut |run| visit(run, 2)),
            4 => walk(self.data, &self.axes, &mut |run| visit(run, 4)),
            8 => walk(self.data, &self.axes, &mut |run| visit(run, 8)),
            bytes => walk(self.data, &self.axes, &mut |run| visit(run, bytes)),
        }
    }
}

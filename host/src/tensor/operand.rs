//! One buffer of a call: a tensor, or a list of them end to end.

use std::ptr::slice_from_raw_parts_mut;

use super::{ScalarType, View, widening};
use crate::scratch::Scratch;
use crate::{Result, raw};
use oxccl_plan::refuse;

/// The tensors that a call reads or writes as one buffer, and their packed copy if they need one.
#[derive(Debug)]
pub struct Operand<O> {
    /// The argument that errors name.
    pub(super) name: &'static str,
    views: Vec<View<O>>,
    /// If it is a list, the bytes in each entry.
    pub(super) entries: Option<Vec<usize>>,
    pub(super) bytes: usize,
    is_written: bool,
    packed: Option<Scratch>,
    /// The elements as wider floats, if the call runs on those.
    wide: Option<Scratch>,
}

impl<O> Operand<O> {
    /// An operand with no tensor yet, which errors call `name`.
    pub fn new(name: &'static str, is_written: bool) -> Self {
        let (views, entries) = (Vec::new(), None);
        Self { name, views, entries, bytes: 0, is_written, packed: None, wide: None }
    }

    /// As [`new`](Self::new), for a list. Where a call needs a block for each rank, those are its
    /// entries.
    pub fn list(name: &'static str, is_written: bool) -> Self {
        Self { entries: Some(Vec::new()), ..Self::new(name, is_written) }
    }

    /// Begins a list's next entry, which holds the tensors that are pushed from now on.
    pub fn begin_entry(&mut self) {
        self.entries.get_or_insert_default().push(0);
    }

    /// Adds a tensor at the end.
    pub fn push(&mut self, view: View<O>) -> Result<()> {
        let (name, own) = (self.name, view.scalar_type);
        if view.lacks_memory() {
            refuse!(name, "has elements but no memory");
        } else if self.is_written && !view.is_writable {
            refuse!(name, "is read-only");
        } else if let Some(first) = self.scalar_type().filter(|&first| first != own) {
            refuse!(name, "holds {own}, but its first entry holds {first}");
        }
        let entry = self.entries.as_mut().and_then(|entries| entries.last_mut());
        for total in entry.into_iter().chain([&mut self.bytes]) {
            *total = total.saturating_add(view.bytes);
        }
        self.views.push(view);
        Ok(())
    }

    /// The type of its elements, unless it has no tensor.
    pub fn scalar_type(&self) -> Option<ScalarType> {
        Some(self.views.first()?.scalar_type)
    }

    /// The number of its elements.
    pub fn count(&self) -> usize {
        self.scalar_type().map_or(0, |of| self.bytes / of.size().max(1))
    }

    /// The same tensors as a call's input. It must not outlive `self`.
    pub(super) fn reader(&self) -> Self {
        let (views, entries) =
            (self.views.iter().map(View::reader).collect(), self.entries.clone());
        Self { views, entries, bytes: self.bytes, ..Self::new("input", false) }
    }

    pub(crate) fn is_written(&self) -> bool {
        self.is_written
    }

    /// The caller's own memory, if a call can use it where it lies.
    pub(super) fn contiguous(&self) -> Option<*mut [u8]> {
        let Some((first, rest)) = self.views.split_first() else { return Some(raw::NONE) };
        // Views that follow each other, as `chunk` and `unbind` make them, need no copy.
        rest.iter().try_fold(first.contiguous()?, |whole, view| {
            let next =
                view.contiguous().filter(|next| next.addr() == whole.addr() + whole.len())?;
            Some(slice_from_raw_parts_mut(whole.cast::<u8>(), whole.len() + next.len()))
        })
    }

    /// The memory for a raw call: the caller's own, or else room for a copy, which
    /// [`pack`](Self::pack) fills and [`finish`](Self::finish) frees.
    pub(crate) fn memory(&mut self) -> Result<*mut [u8]> {
        self.contiguous().map_or_else(|| self.copy_memory(), Ok)
    }

    /// As [`memory`](Self::memory), but always a copy.
    pub(super) fn copy_memory(&mut self) -> Result<*mut [u8]> {
        Ok(self.packed.insert(Scratch::new(self.name, self.bytes)?).memory())
    }

    /// As [`copy_memory`](Self::copy_memory), for the elements [widened](ScalarType::widened).
    pub(super) fn wide_memory(&mut self) -> Result<*mut [u8]> {
        let Some(narrow) = self.scalar_type() else { return Ok(raw::NONE) };
        self.copy_memory()?;
        let bytes = (self.bytes / narrow.size()).saturating_mul(narrow.widened().size());
        Ok(self.wide.insert(Scratch::new(self.name, bytes)?).memory())
    }

    /// Fills the copy, if there is one.
    pub(crate) fn pack(&mut self) {
        let Some(packed) = self.packed.as_mut().map(Scratch::bytes) else { return };
        self.views.iter().fold(0, |at, view| {
            view.pack(&mut packed[at..]);
            at + view.bytes
        });
    }

    /// Fills the wide copy, if there is one, with the packed elements times `factor`.
    pub(super) fn widen(&mut self, factor: f64) {
        if let Some((scalar_type, wide)) = self.scalar_type().zip(self.wide.as_mut())
            && let Some(mut packed) = self.packed.take()
        {
            widening::widen(scalar_type, packed.bytes(), factor, wide.bytes());
        }
    }

    /// Divides the integers in the copy, if there is one, by `ranks`.
    pub(super) fn divide(&mut self, ranks: usize) {
        if let Some((scalar_type, packed)) = self.scalar_type().zip(self.packed.as_mut()) {
            widening::divide(scalar_type, packed.bytes(), ranks);
        }
    }

    /// Frees the copies of a call that has succeeded, and first unpacks them if it wrote them.
    pub(crate) fn finish(&mut self) {
        let (packed, wide) = (self.packed.take(), self.wide.take());
        let Some(mut packed) = packed.filter(|_| self.is_written) else { return };
        let packed = packed.bytes();
        if let Some((scalar_type, mut wide)) = self.scalar_type().zip(wide) {
            widening::narrow(scalar_type, wide.bytes(), packed);
        }
        self.views.iter().fold(0, |at, view| {
            view.unpack(&mut packed[at..]);
            at + view.bytes
        });
    }
}

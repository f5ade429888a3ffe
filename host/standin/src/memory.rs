//! Device memory: which addresses are a device's, and the moving of data between them.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::slice::{from_raw_parts, from_raw_parts_mut};

use oxccl_device::arithmetic::{self, Element, Instantiate, Operands, Operator, Portable};

use crate::Machine;
use crate::task::Transfer;

/// Each block's end and device, by its start.
#[derive(Debug, Default)]
pub(crate) struct Memory(BTreeMap<usize, (usize, u32)>);

impl Memory {
    /// # Safety
    ///
    /// The block is valid for reads and writes until it is removed.
    pub unsafe fn insert(&mut self, device: u32, block: Range<usize>) {
        self.0.insert(block.start, (block.end, device));
    }

    pub fn remove(&mut self, start: usize) {
        self.0.remove(&start);
    }

    /// Why `device` cannot reach `range`, if it cannot.
    pub fn objection(&self, device: u32, range: &Range<usize>) -> Option<String> {
        match self.0.range(..=range.start).next_back().filter(|(_, block)| range.start < block.0) {
            None => Some("is not device memory".into()),
            Some((_, &(_, owner))) if owner != device => {
                Some(format!("is device {owner}'s memory"))
            }
            Some((_, &(end, _))) if range.end > end => {
                Some(format!("runs {} bytes past its allocation", range.end - end))
            }
            Some(_) => None,
        }
    }
}

impl Machine {
    /// Makes `block` memory of `device`, which tasks can reach.
    ///
    /// # Safety
    ///
    /// It is valid for reads and writes until [`remove_memory`](Self::remove_memory).
    pub unsafe fn add_memory(&self, device: u32, block: *mut [u8]) {
        let start = block.expose_provenance();
        // SAFETY: the caller's promise.
        unsafe { self.lock().memory.insert(device, start..start + block.len()) };
    }

    /// Takes back the block at `start`, if there is one. A task that still names it is reported.
    pub fn remove_memory(&self, start: usize) {
        self.lock().memory.remove(start);
    }
}

struct Fold;

impl Instantiate for Fold {
    type Output = unsafe fn(&Operands<'_>);

    fn instantiate<T: Element, O: Operator>() -> Self::Output {
        arithmetic::fold::<T, O, Portable>
    }
}

impl Transfer {
    /// Moves the data.
    ///
    /// # Safety
    ///
    /// Both ends are valid, and are the same or apart.
    pub unsafe fn perform(&self) {
        let target = with_exposed_provenance_mut::<u8>(self.target);
        let (source, bytes) = (with_exposed_provenance::<u8>(self.source), self.bytes);
        let fold = self.reduction.and_then(|(of, op)| arithmetic::instantiate::<Fold>(of, op));
        let operands =
            Operands { sources: &[target, source], targets: &[target], bytes, streaming: false };
        // SAFETY: the caller's promise.
        unsafe {
            match (self.add.filter(|_| source != target), fold) {
                (Some(add), _) => {
                    add(from_raw_parts_mut(target, bytes), from_raw_parts(source, bytes))
                }
                (None, Some(fold)) => oxccl_cpu::in_default_float_mode(|| fold(&operands)),
                (None, None) => target.copy_from(source, bytes),
            }
        }
    }
}

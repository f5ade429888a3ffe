//! Device memory: which addresses are a device's, and the moving of data between them.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;

use oxccl_cpu::{Allocation, CommonMemory, in_default_float_mode};
use oxccl_device::arithmetic::accumulator;

use crate::task::AdmittedMove;

/// A range of addresses that stays mapped for as long as the region is held.
#[derive(Clone, Debug)]
pub struct Region {
    range: Range<usize>,
    _owner: Arc<dyn Debug + Send + Sync>,
}

impl Region {
    /// The first `bytes` of `allocation`.
    pub fn allocated(allocation: Arc<Allocation>, bytes: usize) -> Self {
        let start = allocation.start().expose_provenance();
        Self { range: start..start + allocation.bytes(), _owner: allocation }.part(0..bytes)
    }

    pub(crate) fn shared(memory: Arc<CommonMemory>) -> Self {
        let start = memory.bytes().expose_provenance();
        Self { range: start..start + memory.bytes().len(), _owner: memory }
    }

    /// The bytes at `offsets`. It panics unless they are within the region.
    pub(crate) fn part(&self, offsets: Range<usize>) -> Self {
        assert!(offsets.start <= offsets.end && offsets.end <= self.range.len());
        let start = self.range.start;
        Self { range: start + offsets.start..start + offsets.end, ..self.clone() }
    }

    /// Its addresses.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Overwrites the region with `bytes`, which must be as long.
    pub fn write(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.range.len());
        let target = with_exposed_provenance_mut::<u8>(self.range.start);
        // SAFETY: the region is mapped, and that long.
        unsafe { target.copy_from(bytes.as_ptr(), bytes.len()) };
    }

    pub(crate) fn fill(&self, byte: u8) {
        let target = with_exposed_provenance_mut::<u8>(self.range.start);
        // SAFETY: the region is mapped.
        unsafe { target.write_bytes(byte, self.range.len()) };
    }
}

/// Each region of device memory and its device, by its first address.
#[derive(Debug, Default)]
pub(crate) struct Regions(BTreeMap<usize, (Region, u32)>);

impl Regions {
    pub fn insert(&mut self, device: u32, region: Region) {
        self.0.insert(region.range.start, (region, device));
    }

    pub fn remove(&mut self, start: usize) {
        self.0.remove(&start);
    }

    fn find(&self, address: usize) -> Option<&(Region, u32)> {
        let (_, found) = self.0.range(..=address).next_back()?;
        found.0.range.contains(&address).then_some(found)
    }

    /// Why `device` cannot reach `range`, if it cannot.
    pub fn objection(&self, device: u32, range: &Range<usize>) -> Option<String> {
        match self.find(range.start) {
            None => Some("is not device memory".into()),
            Some((_, owner)) if *owner != device => Some(format!("is device {owner}'s memory")),
            Some((region, _)) if range.end > region.range.end => {
                Some(format!("runs {} bytes past its allocation", range.end - region.range.end))
            }
            Some(_) => None,
        }
    }

    /// Moves the data of an admitted `transfer`. It panics unless each end is device memory or in
    /// `remote`, and the two are the same or apart.
    pub fn perform(&self, transfer: &AdmittedMove, remote: &Region) {
        let AdmittedMove { target, source, bytes, reduction, add, .. } = *transfer;
        if bytes == 0 {
            return;
        }
        let is_mapped = |start: usize| {
            let Region { range, .. } = self.find(start).map_or(remote, |found| &found.0);
            range.contains(&start) && bytes <= range.end - start
        };
        assert!(is_mapped(target) && is_mapped(source));
        assert!(target == source || target.abs_diff(source) >= bytes);

        let target = with_exposed_provenance_mut::<u8>(target);
        let source = with_exposed_provenance::<u8>(source);
        let accumulate = add.or_else(|| reduction.and_then(|(of, op)| accumulator(of, op)));
        // SAFETY: both ends are mapped. If they are the same, the source is read before the target
        // is borrowed.
        unsafe {
            let Some(accumulate) = accumulate else { return target.copy_from(source, bytes) };
            let copy = (source == target).then(|| from_raw_parts(source, bytes).to_vec());
            let source = copy.as_deref().unwrap_or_else(|| from_raw_parts(source, bytes));
            in_default_float_mode(|| accumulate(from_raw_parts_mut(target, bytes), source));
        }
    }
}

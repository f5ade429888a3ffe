//! A copy into a tensor with any strides, as a task on a stream.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

/// Bytes that one step copies at the most, unless a run is longer.
const STEP_BYTES: usize = 256 << 10;

/// Where a tensor's elements are.
#[derive(Clone, Debug)]
pub(super) struct StridedView {
    pub address: usize,
    /// In bytes.
    pub strides: Vec<usize>,
}

impl StridedView {
    fn address_of(&self, index: &[usize]) -> usize {
        self.address + index.iter().zip(&self.strides).map(|(at, by)| at * by).sum::<usize>()
    }
}

#[derive(Debug)]
pub(super) enum Source {
    View(StridedView),
    /// One value for every element, padded with zeros.
    Element([u8; 16]),
}

/// A copy that moves one *run* at a time: the last dimensions, as far as both ends are contiguous.
#[derive(Debug)]
pub(crate) struct StridedCopy {
    target: StridedView,
    source: Source,
    run_bytes: usize,
    /// The dimensions outside a run, and the index of the next run unless all are done.
    shape: Vec<usize>,
    next: Option<Vec<usize>>,
}

impl StridedCopy {
    /// # Safety
    ///
    /// Both views have that `shape`, and stay valid until the copy has ended or is dropped. A
    /// [`Source::Element`] holds `element_bytes`.
    pub(super) unsafe fn new(
        mut shape: Vec<usize>,
        element_bytes: usize,
        target: StridedView,
        source: Source,
    ) -> Self {
        let (is_empty, mut run_bytes) = (shape.contains(&0), element_bytes);
        while let (Source::View(source), Some(&length)) = (&source, shape.last())
            && (length == 1
                || [&target, source].iter().all(|view| view.strides[shape.len() - 1] == run_bytes))
        {
            run_bytes *= length;
            shape.pop();
        }
        let next = (!is_empty).then(|| vec![0; shape.len()]);
        Self { target, source, run_bytes, shape, next }
    }

    /// Copies a few runs, so that its stream is not held for long, and says whether it has ended.
    pub fn advance(&mut self) -> bool {
        let Some(index) = &mut self.next else { return true };
        for _ in 0..STEP_BYTES.div_ceil(self.run_bytes) {
            let from = match &self.source {
                Source::View(view) => with_exposed_provenance(view.address_of(index)),
                Source::Element(bytes) => bytes.as_ptr(),
            };
            let to = with_exposed_provenance_mut::<u8>(self.target.address_of(index));
            // SAFETY: the promise made to `new`. A run of `Source::Element` is one element.
            unsafe { to.copy_from(from, self.run_bytes) };

            let has_room = |&axis: &usize| index[axis] + 1 < self.shape[axis];
            let Some(axis) = (0..index.len()).rfind(has_room) else {
                self.next = None;
                return true;
            };
            index[axis] += 1;
            index[axis + 1..].fill(0);
        }
        false
    }
}

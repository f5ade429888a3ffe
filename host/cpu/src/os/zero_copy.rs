//! Which library memory peers may read in place, and which they are reading.
//!
//! A fork makes pages private, and peers' mappings then no longer show them. So a call first
//! publishes its buffers and then looks for private pages, while a fork first locks those and then
//! looks for published buffers. With a fence between the two steps, one always sees the other.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use rangemap::RangeSet;

use super::arena::locate;
use super::{ArenaOffset, process};

/// The addresses of the pages that a fork has made private.
static PRIVATE: RwLock<RangeSet<usize>> = RwLock::new(RangeSet::new());

/// Until this is set no page is private, and a call need not take the lock.
static HAS_FORKED: AtomicBool = AtomicBool::new(false);

pub(super) type PrivatePages = RwLockWriteGuard<'static, RangeSet<usize>>;

/// Locks the private pages. Meanwhile no call that begins offers its buffers in place.
pub(super) fn private_pages() -> PrivatePages {
    PRIVATE.write().unwrap_or_else(PoisonError::into_inner)
}

/// As [`private_pages`], if a fork may have made any page private.
pub(super) fn any_private_pages() -> Option<PrivatePages> {
    HAS_FORKED.load(Relaxed).then(private_pages)
}

/// The start and end of a call's input and output. It has cache lines of its own, since each call
/// writes it.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Published([[AtomicUsize; 2]; 2]);

/// What every [`Exposure`] of the process has published, by its address.
pub(super) struct Exposures(BTreeMap<usize, Arc<Published>>);

impl Exposures {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Before a fork: locks the private pages, and gives the buffers that peers may be reading.
    pub fn freeze(&self) -> (PrivatePages, Vec<Range<usize>>) {
        let private = private_pages();
        HAS_FORKED.store(true, Relaxed);
        fence(SeqCst);
        let buffers = self.0.values().flat_map(|published| &published.0);
        let buffers = buffers.map(|[start, end]| start.load(Acquire)..end.load(Acquire));
        (private, buffers.filter(|buffer| !buffer.is_empty()).collect())
    }
}

/// The buffers that one call at a time offers to peers in place.
#[derive(Debug)]
pub(crate) struct Exposure {
    published: Arc<Published>,
    is_open: bool,
}

impl Exposure {
    pub fn new() -> Self {
        let published = Arc::<Published>::default();
        let key = Arc::as_ptr(&published).addr();
        process::lock().exposures.0.insert(key, Arc::clone(&published));
        Self { published, is_open: false }
    }

    /// Where peers can read each of `buffers`, if they can. That holds until
    /// [`close`](Self::close).
    #[inline(always)]
    pub fn open(&mut self, buffers: [*const [u8]; 2]) -> [Option<ArenaOffset>; 2] {
        let mut locations = buffers.map(locate);
        if locations == [None; 2] {
            return locations;
        }
        let ranges = buffers.map(|buffer| buffer.addr()..buffer.addr() + buffer.len());
        for ([start, end], range) in self.published.0.iter().zip(&ranges) {
            start.store(range.start, Relaxed);
            end.store(range.end, Relaxed);
        }
        self.is_open = true;
        fence(SeqCst);
        if HAS_FORKED.load(Relaxed) {
            self.drop_private(&ranges, &mut locations);
        }
        locations
    }

    #[cold]
    fn drop_private(&self, ranges: &[Range<usize>; 2], locations: &mut [Option<ArenaOffset>; 2]) {
        let private = PRIVATE.try_read();
        let buffers = ranges.iter().zip(locations).zip(&self.published.0);
        for ((range, location), [_, end]) in buffers {
            if range.is_empty() || private.as_ref().map_or(true, |pages| pages.overlaps(range)) {
                *location = None;
                end.store(0, Relaxed);
            }
        }
    }

    /// Notes that no peer reads the buffers any more.
    #[inline(always)]
    pub fn close(&mut self) {
        if self.is_open {
            self.is_open = false;
            self.published.0.iter().for_each(|[_, end]| end.store(0, Release));
        }
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        process::lock().exposures.0.remove(&Arc::as_ptr(&self.published).addr());
    }
}

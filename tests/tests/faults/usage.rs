//! What a process holds.

use std::alloc::System;
use std::time::{Duration, Instant};

use cap::Cap;
use procfs::process::{MMapPath, Process};

/// Counts the heap's bytes, and sets them no limit.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub descriptors: usize,
    pub threads: u64,
    /// Of memory files.
    pub mappings: usize,
    pub heap_bytes: usize,
    pub resident_bytes: u64,
}

impl Usage {
    pub fn now() -> Self {
        let heap_bytes = HEAP.allocated();
        let own = Process::myself().unwrap();
        let (status, maps) = (own.status().unwrap(), own.maps().unwrap());
        let files: Vec<_> = (maps.iter().map(|map| &map.pathname))
            .filter_map(|path| if let MMapPath::Path(path) = path { path.to_str() } else { None })
            .collect();
        assert!(!files.iter().any(|path| path.starts_with("/dev/shm")), "it could be left behind");
        Self {
            descriptors: own.fd_count().unwrap(),
            threads: status.threads,
            mappings: files.iter().filter(|path| path.starts_with("/memfd:")).count(),
            heap_bytes,
            resident_bytes: status.vmrss.unwrap() << 10,
        }
    }

    /// Checks that the process holds no more than it did at `self`, but for `heap_slack`. A thread
    /// that has been joined may take a moment to go.
    #[track_caller]
    pub fn expect_no_growth(self, heap_slack: usize) -> Self {
        let start = Instant::now();
        loop {
            let now = Self::now();
            if now.descriptors <= self.descriptors
                && now.threads <= self.threads
                && now.mappings <= self.mappings
                && now.heap_bytes <= self.heap_bytes + heap_slack
            {
                return now;
            }
            assert!(start.elapsed() < Duration::from_secs(10), "{self:?} has grown to {now:?}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

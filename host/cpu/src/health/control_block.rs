//! The start of a communicator's memory file on one host: the fields that its ranks have in
//! common, then a status for each rank, a send log for each ordered pair of ranks, and each rank's
//! part of the trial log.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use oxccl_plan::Error;
use oxccl_shared::Rank;
use oxccl_shared::limits::MAX_RANKS;
use rustix::thread::CpuSet;
use uuid::Uuid;

use super::send_log::SendLog;
use super::shared_error::SharedError;
use super::trial_log::{TrialLog, TrialLogPart};
use super::{Apart, RankStatus, sync};
use crate::os::{self, Mapping};

/// Changes with anything that two processes must agree on, the choice of algorithm included.
pub(crate) const VERSION: u32 = 6;

/// The fields that belong to no one rank. They start as zeros.
#[derive(Debug)]
#[repr(C, align(128))]
struct Common {
    /// The version stays first, and the size second, in every version.
    version: AtomicU32,
    size: AtomicU32,
    core_cache: AtomicU64,
    shared_cache: AtomicU64,
    is_complete: AtomicBool,
    /// The first collective that a failure affects, with its bits inverted.
    failed_at: sync::AtomicU64,
    /// A bit for each core that some rank may run on.
    cpus: Apart<[AtomicU64; CpuSet::MAX_CPU / 64]>,
    id: [AtomicU64; 2],
    is_failure_claimed: sync::AtomicU32,
    is_failure_published: sync::AtomicU32,
    failure: SharedError,
}

/// A handle on the control block, which keeps the whole file mapped.
#[derive(Clone, Debug)]
pub(crate) struct ControlBlock {
    /// It is writable, and at least [`bytes`](Self::bytes) long.
    mapping: Arc<Mapping>,
    size: u32,
}

impl ControlBlock {
    /// The length of the control block of `size` ranks.
    pub fn bytes(size: u32) -> usize {
        Self::trial_log_offset(size) + size as usize * size_of::<TrialLogPart>()
    }

    fn trial_log_offset(size: u32) -> usize {
        let end = Self::send_logs_offset(size) + (size as usize).pow(2) * size_of::<SendLog>();
        end.next_multiple_of(align_of::<TrialLogPart>())
    }

    #[inline(always)]
    fn send_logs_offset(size: u32) -> usize {
        size_of::<Common>() + size as usize * size_of::<RankStatus>()
    }

    /// Sets up a control block for `size` ranks in a new file's `mapping`.
    pub fn create(mapping: Mapping, size: u32) -> Self {
        assert!(mapping.bytes() >= Self::bytes(size));
        let control = Self { mapping: mapping.into(), size };
        let (common, (high, low)) = (control.common(), Uuid::new_v4().as_u64_pair());
        common.version.store(VERSION, Relaxed);
        common.size.store(size, Relaxed);
        common.core_cache.store(os::core_cache_bytes().unwrap_or(0), Relaxed);
        common.shared_cache.store(os::cache_bytes().unwrap_or(0), Relaxed);
        common.id.iter().zip([high, low]).for_each(|(cell, word)| cell.store(word, Relaxed));
        control
    }

    /// The control block in `mapping`, unless another version of the library made it.
    pub fn open(mapping: Mapping) -> Option<Self> {
        let bytes = mapping.bytes();
        let empty = (bytes >= Self::bytes(0)).then(|| Self { mapping: mapping.into(), size: 0 })?;
        let size = empty.common().size.load(Relaxed);
        let is_valid = empty.common().version.load(Relaxed) == VERSION
            && (1..=MAX_RANKS).contains(&size)
            && bytes >= Self::bytes(size);
        is_valid.then_some(Self { size, ..empty })
    }

    #[inline(always)]
    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    /// Ranks in the communicator, on all hosts.
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    #[inline(always)]
    fn common(&self) -> &Common {
        // SAFETY: the mapping starts with these fields, which are all atomics.
        unsafe { &*self.mapping.start().cast() }
    }

    /// The status of `rank`. It stays zeros if that rank is on another host.
    #[inline(always)]
    pub fn status(&self, rank: Rank) -> &RankStatus {
        assert!(rank < self.size);
        // SAFETY: the status lies within the mapping, and is all atomics.
        unsafe {
            &*self.mapping.start().add(size_of::<Common>()).cast::<RankStatus>().add(rank as _)
        }
    }

    /// The log of the messages `from` one rank `to` another. If the sender is on another host, it
    /// is a copy that the receiver keeps.
    #[inline(always)]
    pub fn send_log(&self, from: Rank, to: Rank) -> &SendLog {
        assert!(from < self.size && to < self.size);
        let logs = self.mapping.start().wrapping_add(Self::send_logs_offset(self.size));
        // SAFETY: the log lies within the mapping, and is all atomics.
        unsafe { &*logs.cast::<SendLog>().add((to * self.size + from) as usize) }
    }

    /// Where the ranks agree on what they have timed.
    pub fn trial_log(&self) -> TrialLog<'_> {
        let parts = self.mapping.start().wrapping_add(Self::trial_log_offset(self.size));
        // SAFETY: the parts lie within the mapping, and are all atomics.
        TrialLog(unsafe { std::slice::from_raw_parts(parts.cast(), self.size as usize) })
    }

    /// Wakes every rank of the host, after a change that any of them may be waiting for.
    pub fn ring_all(&self) {
        (0..self.size).for_each(|rank| _ = self.status(rank).doorbell.ring());
    }

    /// A random id, which tells this file from that of any other host or communicator.
    pub fn id(&self) -> Uuid {
        let [high, low] = self.common().id.each_ref().map(|cell| cell.load(Relaxed));
        Uuid::from_u64_pair(high, low)
    }

    /// The bytes of a core's own cache, if the rank that made the file could find them.
    pub fn core_cache(&self) -> Option<u64> {
        Some(self.common().core_cache.load(Relaxed)).filter(|&bytes| bytes > 0)
    }

    /// The bytes of the last-level cache, likewise.
    pub fn shared_cache(&self) -> Option<u64> {
        Some(self.common().shared_cache.load(Relaxed)).filter(|&bytes| bytes > 0)
    }

    /// Set once all the ranks that a sub-communicator has on this host have joined it.
    pub fn is_complete(&self) -> &AtomicBool {
        &self.common().is_complete
    }

    /// The first collective that can no longer succeed on all ranks, or `u64::MAX`.
    #[inline(always)]
    pub fn failed_at(&self) -> u64 {
        !self.common().failed_at.load(Relaxed)
    }

    /// The communicator's failure, if that affects collective `sequence`.
    #[inline(always)]
    pub fn failure_of(&self, sequence: u64) -> Option<Error> {
        if self.failed_at() <= sequence { self.failure() } else { None }
    }

    /// Fails the collectives from `sequence` on. If `error` is the first, all ranks report it.
    pub fn report(&self, error: &Error, sequence: u64) {
        let common = self.common();
        if common.is_failure_claimed.swap(1, Relaxed) == 0 {
            common.failure.store(error);
            common.is_failure_published.store(1, Release);
        } else {
            // Lets the first rank finish writing, so that nobody blames this one for giving up. The
            // wait has a limit, since that rank may have been killed as it wrote.
            let waits = (0..500).take_while(|_| common.is_failure_published.load(Relaxed) == 0);
            waits.for_each(|_| sync::sleep(Duration::from_millis(1)));
        }
        common.failed_at.fetch_max(!sequence, Relaxed);
    }

    /// The first failure that any rank has reported.
    pub fn failure(&self) -> Option<Error> {
        let common = self.common();
        (common.is_failure_published.load(Acquire) != 0).then(|| common.failure.load())?
    }

    /// Adds the cores that the calling thread may use to the host's.
    pub fn add_cores(&self) {
        let Ok(allowed) = rustix::thread::sched_getaffinity(None) else { return };
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            self.common().cpus.0[cpu / 64].fetch_or(1 << (cpu % 64), Relaxed);
        }
    }

    /// The cores that the host's ranks have between them. Launchers often bind each rank to one.
    pub fn cores(&self) -> u32 {
        let words = self.common().cpus.0.iter();
        words.map(|word| word.load(Relaxed).count_ones()).sum::<u32>().max(1)
    }
}

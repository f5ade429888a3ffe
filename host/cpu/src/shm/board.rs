//! What ranks publish about themselves: who they are, their recent calls, and the first failure.
//!
//! Peers read this only when they join or have waited a while, so a rank's own lines stay in its
//! cache and publishing costs a call a few stores. All of it is valid as zeros.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, fence};

use oxccl_shared::Rank;
use rustix::thread::CpuSet;
use strum::FromRepr;
use uuid::Uuid;

use super::Apart;
use super::bell::Bell;
use crate::call::Signature;
use crate::{Fault, FaultKind};

/// Calls that a rank remembers.
const HISTORY: u64 = 64;

const CPU_WORDS: usize = CpuSet::MAX_CPU / 64;

/// The part that belongs to no one rank.
#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct Board {
    /// The layout's version. It stays first, and the size second, in every version.
    pub version: AtomicU32,
    pub size: AtomicU32,
    /// Set once all ranks have joined.
    pub is_complete: AtomicBool,
    /// Whether the ranks' cores were last found to share a cache.
    pub is_near: AtomicBool,
    /// The first collective that the failure affects, or 0.
    failed_at: AtomicU64,
    /// The cores that any rank may run on.
    cpus: Apart<[AtomicU64; CPU_WORDS]>,
    /// The tightest CPU quota of any rank, as its distance below `u32::MAX`.
    quota: AtomicU32,
    is_fault_claimed: AtomicBool,
    fault_kind: AtomicU32,
    fault_rank: AtomicU32,
    fault_message: [AtomicU8; 512],
}

impl Board {
    /// Whether collective `sequence` is past succeeding on all ranks.
    #[inline(always)]
    pub fn is_failed(&self, sequence: u64) -> bool {
        self.failed_at.load(Relaxed).wrapping_sub(1) < sequence
    }

    /// Makes `fault` the cause that all ranks report from collective `sequence` on, if it is the
    /// first.
    pub fn report(&self, fault: &Fault, sequence: u64) {
        if self.is_fault_claimed.swap(true, Relaxed) {
            // Gives the first time to finish writing, so that nobody blames this rank for giving
            // up.
            let unpublished = (0..100).take_while(|_| self.failed_at.load(Relaxed) == 0);
            return unpublished
                .for_each(|_| std::thread::sleep(std::time::Duration::from_millis(1)));
        }
        self.fault_kind.store(fault.kind as u32, Relaxed);
        self.fault_rank.store(fault.rank.unwrap_or(Rank::MAX), Relaxed);
        for (cell, byte) in self.fault_message.iter().zip(fault.message.bytes()) {
            cell.store(byte, Relaxed);
        }
        self.failed_at.store(sequence, Release);
    }

    /// The first failure.
    pub fn fault(&self) -> Option<Box<Fault>> {
        if self.failed_at.load(Acquire) == 0 {
            return None;
        }
        let bytes = self.fault_message.iter().map(|cell| cell.load(Relaxed));
        let bytes: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        let kind = FaultKind::from_repr(self.fault_kind.load(Relaxed))?;
        let rank = Some(self.fault_rank.load(Relaxed)).filter(|&rank| rank != Rank::MAX);
        Some(Fault::new(kind, rank, String::from_utf8_lossy(&bytes).into()))
    }

    /// Adds the cores that the calling thread may use.
    pub fn add_cores(&self) {
        let Ok(allowed) = rustix::thread::sched_getaffinity(None) else { return };
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            self.cpus.0[cpu / 64].fetch_or(1 << (cpu % 64), Relaxed);
        }
        // This is the affinity's count, unless a cgroup's quota is lower.
        if let Ok(usable) = std::thread::available_parallelism()
            && usable.get() < allowed.count() as usize
        {
            self.quota.fetch_max(u32::MAX - usable.get() as u32, Relaxed);
        }
    }

    /// The cores that the ranks have between them. Launchers often bind each rank to one.
    pub fn cores(&self) -> u32 {
        let allowed: u32 = self.cpus.0.iter().map(|word| word.load(Relaxed).count_ones()).sum();
        allowed.min(u32::MAX - self.quota.load(Relaxed)).max(1)
    }
}

/// Where a rank stands. A process that dies leaves this as it was.
#[derive(Clone, Copy, Debug, Eq, FromRepr, PartialEq)]
#[repr(u32)]
pub(crate) enum Presence {
    Absent,
    Joining,
    Joined,
    /// It has given up its calls, and their buffers may be in other use.
    Failed,
    Left,
}

/// One rank's part.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Member {
    pub bell: Bell,
    presence: AtomicU32,
    endpoint: [AtomicU64; 2],
    calls: Apart<Calls>,
}

#[derive(Debug)]
#[repr(C)]
struct Calls {
    started: AtomicU64,
    finished: AtomicU64,
    /// Counts the times that the rank has looked into a blocked call.
    beats: AtomicU64,
    /// The signature and count of recent collectives, by sequence number.
    recent: [[AtomicU64; 2]; HISTORY as usize],
}

impl Member {
    /// Takes this place for the process `endpoint`, unless it is taken.
    pub fn claim(&self, endpoint: Uuid) -> bool {
        let (absent, joining) = (Presence::Absent as u32, Presence::Joining as u32);
        if self.presence.compare_exchange(absent, joining, Relaxed, Relaxed).is_err() {
            return false;
        }
        let (high, low) = endpoint.as_u64_pair();
        self.endpoint[0].store(high, Relaxed);
        self.endpoint[1].store(low, Relaxed);
        self.set_presence(Presence::Joined);
        true
    }

    pub fn endpoint(&self) -> Uuid {
        Uuid::from_u64_pair(self.endpoint[0].load(Relaxed), self.endpoint[1].load(Relaxed))
    }

    pub fn presence(&self) -> Presence {
        Presence::from_repr(self.presence.load(Acquire)).unwrap_or(Presence::Failed)
    }

    pub fn set_presence(&self, presence: Presence) {
        self.presence.store(presence as u32, Release);
        // Whoever sees the caller's next write to a buffer that it lent must see this too.
        fence(SeqCst);
    }

    /// Whether what was just read from this rank's buffers was read before it gave them up.
    pub fn still_lends(&self) -> bool {
        fence(Acquire);
        self.presence() == Presence::Joined
    }

    #[inline(always)]
    pub fn start(&self, sequence: u64, signature: Signature, count: u64) {
        let calls = &self.calls.0;
        let entry = &calls.recent[(sequence % HISTORY) as usize];
        // A reader that sees either word also sees the `started` before it, and so knows that the
        // entry is being replaced.
        entry[0].store(signature.0, Release);
        entry[1].store(count, Release);
        calls.started.store(sequence, Release);
    }

    #[inline(always)]
    pub fn finish(&self, sequence: u64) {
        self.calls.0.finished.store(sequence, Release);
    }

    pub fn beat(&self) {
        self.calls.0.beats.fetch_add(1, Relaxed);
    }

    pub fn beats(&self) -> u64 {
        self.calls.0.beats.load(Relaxed)
    }

    /// The last collective that the rank began. They count from 1.
    pub fn started(&self) -> u64 {
        self.calls.0.started.load(Acquire)
    }

    /// The last collective whose part the rank has done.
    pub fn finished(&self) -> u64 {
        self.calls.0.finished.load(Acquire)
    }

    /// The signature and count of collective `sequence`, if it has begun and is remembered.
    pub fn call(&self, sequence: u64) -> Option<(Signature, u64)> {
        let has_begun = (1..=self.started()).contains(&sequence);
        let [signature, count] = &self.calls.0.recent[(sequence % HISTORY) as usize];
        let call = (Signature(signature.load(Acquire)), count.load(Acquire));
        (has_begun && self.started() + 1 < sequence + HISTORY).then_some(call)
    }
}

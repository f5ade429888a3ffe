//! What the ranks of a host share about their communicator: its size, their cores, and the first
//! failure. All of it is valid as zeros.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;
use rustix::thread::CpuSet;
use uuid::Uuid;

use super::{Apart, sync};

/// The most of a fault's message that other ranks are told.
pub(crate) const MESSAGE_BYTES: usize = 512;

const CPU_WORDS: usize = CpuSet::MAX_CPU / 64;

/// The part that belongs to no one rank.
#[derive(Debug)]
#[repr(C, align(128))]
pub(crate) struct ControlBlock {
    /// The layout's version. It stays first, and the size second, in every version.
    pub version: AtomicU32,
    pub size: AtomicU32,
    /// The bytes of a core's own cache, as the segment's maker found them, or 0.
    pub core_cache: AtomicU64,
    /// Set once all ranks have joined.
    pub is_complete: AtomicBool,
    /// The first collective that a failure affects, with its bits inverted.
    failed_at: sync::AtomicU64,
    /// The cores that any rank may run on.
    cpus: Apart<[AtomicU64; CPU_WORDS]>,
    id: [AtomicU64; 2],
    is_fault_claimed: sync::AtomicU32,
    is_fault_published: sync::AtomicU32,
    fault_kind: sync::AtomicU32,
    fault_rank: sync::AtomicU32,
    fault_message: [sync::AtomicU64; MESSAGE_BYTES / 8],
}

impl ControlBlock {
    /// The first collective that is past succeeding on all ranks, or `u64::MAX`.
    #[inline(always)]
    pub fn failed_at(&self) -> u64 {
        !self.failed_at.load(Relaxed)
    }

    /// Whether collective `sequence` is past succeeding on all ranks.
    #[inline(always)]
    pub fn is_failed(&self, sequence: u64) -> bool {
        self.failed_at() <= sequence
    }

    /// Fails the collectives from `sequence` on. If `fault` is the first, all ranks report it.
    pub fn report(&self, fault: &Error, sequence: u64) {
        if self.is_fault_claimed.swap(1, Relaxed) == 0 {
            self.fault_kind.store(fault.kind() as u32, Relaxed);
            self.fault_rank.store(fault.culprit().unwrap_or(Rank::MAX), Relaxed);
            for (cell, bytes) in self.fault_message.iter().zip(fault.message().as_bytes().chunks(8))
            {
                let mut word = [0; 8];
                word[..bytes.len()].copy_from_slice(bytes);
                cell.store(u64::from_ne_bytes(word), Relaxed);
            }
            self.is_fault_published.store(1, Release);
        } else {
            // Lets the first finish writing, so that nobody blames this rank for giving up. It may
            // have been killed as it wrote.
            let unpublished = (0..500).take_while(|_| self.is_fault_published.load(Relaxed) == 0);
            unpublished.for_each(|_| sync::sleep(Duration::from_millis(1)));
        }
        self.failed_at.fetch_max(!sequence, Relaxed);
    }

    /// The first failure.
    pub fn fault(&self) -> Option<Error> {
        if self.is_fault_published.load(Acquire) == 0 {
            return None;
        }
        let bytes = self.fault_message.iter().flat_map(|cell| cell.load(Relaxed).to_ne_bytes());
        decode_fault(self.fault_kind.load(Relaxed), self.fault_rank.load(Relaxed), bytes)
    }

    /// Gives the communicator an [`id`](Self::id), before any other rank has the board.
    pub fn draw_id(&self) {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        self.id.iter().zip([high, low]).for_each(|(cell, word)| cell.store(word, Relaxed));
    }

    /// Tells this communicator from all others, even those of the same name and processes.
    pub fn id(&self) -> Uuid {
        Uuid::from_u64_pair(self.id[0].load(Relaxed), self.id[1].load(Relaxed))
    }

    /// Adds the cores that the calling thread may use.
    pub fn add_cores(&self) {
        let Ok(allowed) = rustix::thread::sched_getaffinity(None) else { return };
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            self.cpus.0[cpu / 64].fetch_or(1 << (cpu % 64), Relaxed);
        }
    }

    /// The cores that the ranks have between them. Launchers often bind each rank to one.
    pub fn cores(&self) -> u32 {
        let allowed: u32 = self.cpus.0.iter().map(|word| word.load(Relaxed).count_ones()).sum();
        allowed.max(1)
    }
}

/// A fault from the form in which ranks pass it on.
pub(crate) fn decode_fault(
    kind: u32,
    rank: Rank,
    message: impl IntoIterator<Item = u8>,
) -> Option<Error> {
    let message: Vec<u8> = message.into_iter().take_while(|&byte| byte != 0).collect();
    let rank = Some(rank).filter(|&rank| rank != Rank::MAX);
    Some(Error::new(ErrorKind::from_repr(kind)?, rank, String::from_utf8_lossy(&message).into()))
}

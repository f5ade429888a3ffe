//! The shared memory of a communicator's ranks. It is sparse, so only the pages in use take room.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use oxccl_cpu::CommonMemory;
use oxccl_shared::chip::CommProtocol;
use oxccl_shared::limits::MAX_RANKS;
use oxccl_shared::{Rank, Status};
use strum::VariantArray;
use uuid::Uuid;

use crate::{EngineKind, Mistake, Region, Result, Violation};

/// The most channels that one request gets by repeating a descriptor.
pub(crate) const COPIES: u8 = 4;

const ENGINES: usize = 4;

/// Channels that a pair of ranks can have.
const KINDS: usize = CommProtocol::VARIANTS.len() * ENGINES * COPIES as usize;

/// All that tells one of a rank's channels from another.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct ChannelKey {
    pub peer: Rank,
    pub protocol: CommProtocol,
    pub engine: EngineKind,
    /// How many equal descriptors came before this channel's in its request.
    pub copy: u8,
}

/// Text that other processes can read. Whatever does not fit is dropped.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Text<const N: usize>([AtomicU8; N]);

impl<const N: usize> Text<N> {
    pub fn write(&self, text: &str) {
        let bytes = text[..text.floor_char_boundary(N - 1)].bytes().chain([0]);
        self.0.iter().zip(bytes).for_each(|(cell, byte)| cell.store(byte, SeqCst));
    }

    pub fn read(&self) -> String {
        let bytes = self.0.iter().map(|cell| cell.load(SeqCst)).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into()
    }
}

#[repr(C)]
struct FileHeader {
    /// The number of ranks and the length of a staging buffer, as the first rank had them.
    layout: AtomicU64,
    is_failing: AtomicU32,
    /// Set once `failure` has been written.
    status: AtomicU32,
    failure: Text<{ 16 << 10 }>,
}

/// What a rank publishes to the others.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct StandInStatus {
    process: [AtomicU64; 2],
    /// Counts the events that may unblock the rank.
    pub changes: AtomicU64,
    /// `changes` + 1 while the rank is stuck, which only a rank in `needs` can end.
    pub stuck_at: AtomicU64,
    /// A bit for each rank.
    pub needs: [AtomicU64; MAX_RANKS as usize / 64],
    pub waits: Text<1024>,
}

/// One rank's end of a channel.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct ChannelEnd {
    /// A bit for each notify.
    pub set: AtomicU64,
    /// One more than its number of notifies, once it has been acquired.
    acquired: AtomicU32,
}

impl ChannelEnd {
    pub fn acquire(&self, notifies: u32) {
        self.acquired.store(notifies + 1, SeqCst);
    }

    pub fn notifies(&self) -> Option<u32> {
        self.acquired.load(SeqCst).checked_sub(1)
    }
}

/// A header, a [`StandInStatus`] a rank, the [`ChannelEnd`]s, and a staging buffer a rank.
#[derive(Debug)]
pub(crate) struct StandInControl {
    memory: Arc<CommonMemory>,
    process: Uuid,
    pub id: Uuid,
    pub size: u32,
    /// All ranks' staging buffers, and the length of each.
    pub staging_buffers: Region,
    pub staging_bytes: usize,
}

/// Where the ends and the staging buffers start.
fn offsets(size: u32) -> [usize; 2] {
    let size = size as usize;
    let ends = size_of::<FileHeader>() + size * size_of::<StandInStatus>();
    [ends, (ends + size * size * KINDS * size_of::<ChannelEnd>()).next_multiple_of(1 << 16)]
}

impl StandInControl {
    /// `size` is within the limit, and a staging buffer is `staging_mib` long.
    pub fn attach(
        id: Uuid,
        rank: Rank,
        size: u32,
        staging_mib: u32,
        timeout: Duration,
    ) -> Result<Self> {
        let system = |error: std::io::Error| match error.kind() {
            std::io::ErrorKind::AlreadyExists => Mistake::BadArgument.report(error),
            _ => Mistake::NoResource
                .report(format_args!("rank {rank} has no shared memory: {error}")),
        };
        let staging_bytes = (staging_mib as usize) << 20;
        let bytes = offsets(size)[1] + size as usize * staging_bytes;
        let name = Uuid::new_v5(&id, b"stand-in");
        let memory = CommonMemory::attach(name, rank as usize, size as usize, bytes, timeout)
            .map_err(system)?;
        let process = CommonMemory::process().map_err(system)?;
        let (mapped, memory) = (memory.bytes().len(), Arc::new(memory));
        let staging_buffers =
            Region::shared(Arc::clone(&memory)).part(offsets(size)[1].min(mapped)..mapped);
        let control = Self { memory, process, id, size, staging_buffers, staging_bytes };

        let layout = u64::from(size) << 32 | u64::from(staging_mib);
        let first = control.header().layout.compare_exchange(0, layout, SeqCst, SeqCst);
        if first.is_err_and(|first| first != layout) || mapped != bytes {
            return Err(control.fail(Mistake::BadArgument.report(format_args!(
                "rank {rank} asks for {size} ranks with HCCL buffers of {staging_mib} MiB, and \
                 another does not"
            ))));
        }
        let (high, low) = process.as_u64_pair();
        // The high half, which is never 0, goes last.
        control.status(rank).process[1].store(low, SeqCst);
        control.status(rank).process[0].store(high, SeqCst);
        Ok(control)
    }

    fn at<T>(&self, offset: usize) -> *mut T {
        let memory = self.memory.bytes();
        assert!(offset + size_of::<T>() <= memory.len());
        memory.cast::<u8>().wrapping_add(offset).cast()
    }

    fn header(&self) -> &FileHeader {
        // SAFETY: the record is in the mapping, aligned, and all atomics.
        unsafe { &*self.at(0) }
    }

    pub fn status(&self, rank: Rank) -> &StandInStatus {
        // SAFETY: the record is in the mapping, aligned, and all atomics.
        unsafe { &*self.at(size_of::<FileHeader>() + rank as usize * size_of::<StandInStatus>()) }
    }

    /// `rank`'s end of one of its channels.
    pub fn end(
        &self,
        rank: Rank,
        ChannelKey { peer, protocol, engine, copy }: ChannelKey,
    ) -> &ChannelEnd {
        let kind =
            (protocol as usize * ENGINES + engine as usize) * COPIES as usize + copy as usize;
        let index = kind * (self.size * self.size) as usize + (rank * self.size + peer) as usize;
        // SAFETY: the record is in the mapping, aligned, and all atomics.
        unsafe { &*self.at(offsets(self.size)[0] + index * size_of::<ChannelEnd>()) }
    }

    /// `rank`'s staging buffer.
    pub fn staging_region(&self, rank: Rank) -> Region {
        let start = rank as usize * self.staging_bytes;
        self.staging_buffers.part(start..start + self.staging_bytes)
    }

    /// The address of `rank`'s staging buffer in this process.
    pub fn staging(&self, rank: Rank) -> usize {
        self.staging_buffers.range().start + rank as usize * self.staging_bytes
    }

    /// Counts an event that may unblock `rank`.
    pub fn note_change(&self, rank: Rank) {
        self.status(rank).changes.fetch_add(1, SeqCst);
    }

    /// The first rank that has not attached.
    pub fn missing_rank(&self) -> Option<Rank> {
        (0..self.size).find(|&rank| !self.memory.has_come(rank as usize))
    }

    /// If `rank` has gone, the words that say how.
    pub fn departure(&self, rank: Rank) -> Option<&'static str> {
        if self.memory.has_left(rank as usize) {
            return Some("has destroyed its communicator");
        }
        let process = self.process_of(rank)?;
        (process != self.process && !CommonMemory::lives(process)).then_some("has exited")
    }

    /// Whether `rank` is in this process.
    pub fn is_here(&self, rank: Rank) -> bool {
        self.process_of(rank) == Some(self.process)
    }

    fn process_of(&self, rank: Rank) -> Option<Uuid> {
        let [high, low] = self.status(rank).process.each_ref().map(|half| half.load(SeqCst));
        (high != 0).then(|| Uuid::from_u64_pair(high, low))
    }

    /// Fails the communicator on all ranks, and returns its first failure.
    pub fn fail(&self, report: Violation) -> Violation {
        let header = self.header();
        if header.is_failing.swap(1, SeqCst) == 0 {
            header.failure.write(&report.text);
            header.status.store(report.status as u32, SeqCst);
        }
        self.check().err().unwrap_or(report)
    }

    /// The first failure, if there has been one.
    pub fn check(&self) -> Result {
        let (header, status) = (self.header(), self.header().status.load(SeqCst));
        if status == 0 {
            return Ok(());
        }
        let status = Status::VARIANTS.iter().find(|&&known| known as u32 == status);
        Err(Violation { status: *status.unwrap_or(&Status::Internal), text: header.failure.read() })
    }
}

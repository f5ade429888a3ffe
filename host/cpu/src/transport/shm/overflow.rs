//! Where a short message goes when its channel is full, so that its send can still return.
//!
//! Each rank has a pool of blocks in the segment, which its peers can read even after it has gone.
//! The messages for one peer form a linked list there. A block holds messages for one peer only,
//! and is free again once that peer has read a message in a later block: until then the peer needs
//! the link that the block's last message holds.

#![allow(unsafe_code)]

use std::ptr::{copy_nonoverlapping, slice_from_raw_parts};
use std::sync::atomic::Ordering::{Acquire, Release};

use oxccl_plan::CallSignature;
use oxccl_shared::Rank;

use crate::health::Apart;
use crate::health::sync::{self, AtomicU32};
use crate::transport::{Envelope, SHORT_BYTES, SHORT_MESSAGES};

/// Room for two of the longest short messages.
const BLOCK_BYTES: usize = 2 * (size_of::<MessageHeader>() + SHORT_BYTES);

/// What comes before a message's data. The link has a place of its own, since it is written while
/// the receiver may be reading the rest.
#[repr(C, align(32))]
struct MessageHeader {
    next: NextOffset,
    serial: u32,
    label: u32,
    bytes: usize,
    signature: u64,
    count: u64,
}

/// The offset in the pool of the next message.
#[derive(Debug)]
#[repr(C, align(32))]
struct NextOffset(usize);

/// The list of one direction of one pair. It is valid as zeros.
#[derive(Debug)]
#[repr(C)]
pub(super) struct OverflowList {
    written: Apart<AtomicU32>,
    read: Apart<AtomicU32>,
    first: NextOffset,
}

/// A message in a pool.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spilled {
    pub envelope: Envelope,
    pub data: *const [u8],
}

/// The sender's end of a [`OverflowList`].
#[derive(Debug)]
struct OverflowWriter {
    list: *mut OverflowList,
    /// Where the next message's offset goes.
    link: *mut NextOffset,
    written: u32,
    /// The block of the last message, and the bytes used of it.
    block: usize,
    used: usize,
}

/// A rank's own pool.
#[derive(Debug)]
pub(super) struct Pool {
    start: *mut u8,
    tails: Box<[OverflowWriter]>,
    /// For each block that has been used: its peer, and the count of that list up to its end.
    blocks: Box<[Option<(Rank, u32)>]>,
    /// The search for a free block starts here.
    cursor: usize,
}

impl Pool {
    /// The blocks of a rank with `peers`. Each list may hold two that are mostly empty.
    pub(super) const fn blocks(peers: usize) -> usize {
        SHORT_MESSAGES / 2 + 2 * peers
    }

    pub(super) const fn bytes(blocks: usize) -> usize {
        blocks * BLOCK_BYTES
    }

    /// # Safety
    ///
    /// The memory of `blocks` at `start`, and the `lists`, stay mapped. The lists start as zeros.
    /// The only other user of each is its [`OverflowReader`].
    pub(super) unsafe fn new(
        start: *mut u8,
        blocks: usize,
        lists: impl Iterator<Item = *mut OverflowList>,
    ) -> Self {
        let tail = |list: *mut OverflowList| {
            // SAFETY: the list is mapped.
            let link = unsafe { &raw mut (*list).first };
            OverflowWriter { list, link, written: 0, block: 0, used: BLOCK_BYTES }
        };
        Self {
            start,
            tails: lists.map(tail).collect(),
            blocks: vec![None; blocks].into(),
            cursor: 0,
        }
    }

    fn find_free_block(&mut self) -> Option<usize> {
        let is_free = |&block: &usize| {
            self.blocks[block].is_none_or(|(peer, last)| {
                // SAFETY: the list is mapped.
                let read = unsafe { &(*self.tails[peer as usize].list).read.0 };
                read.load(Acquire).wrapping_sub(last) as i32 > 0
            })
        };
        let block = (self.cursor..self.blocks.len()).chain(0..self.cursor).find(is_free)?;
        self.cursor = block + 1;
        Some(block)
    }

    /// Adds message number `serial` to the list for `peer`, and says whether there was room.
    ///
    /// # Safety
    ///
    /// Its data is readable, and at most [`SHORT_BYTES`] long.
    pub unsafe fn push(&mut self, peer: Rank, serial: u32, message: Spilled) -> bool {
        let Spilled { envelope: Envelope { label, signature, count }, data } = message;
        let room =
            (size_of::<MessageHeader>() + data.len()).next_multiple_of(align_of::<MessageHeader>());
        if self.tails[peer as usize].used + room > BLOCK_BYTES {
            let Some(block) = self.find_free_block() else { return false };
            let tail = &mut self.tails[peer as usize];
            (tail.block, tail.used) = (block, 0);
        }
        let tail = &mut self.tails[peer as usize];
        let offset = tail.block * BLOCK_BYTES + tail.used;
        let header = self.start.wrapping_add(offset).cast::<MessageHeader>();
        (tail.used, tail.written) = (tail.used + room, tail.written.wrapping_add(1));
        self.blocks[tail.block] = Some((peer, tail.written));
        sync::writes(header.cast(), room);
        sync::writes(tail.link.cast(), size_of::<NextOffset>());
        // SAFETY: the peer reads neither this part of the block nor the link until it sees the
        // count.
        unsafe {
            let (next, bytes) = (NextOffset(0), data.len());
            header.write(MessageHeader {
                next,
                serial,
                label,
                bytes,
                signature: signature.0,
                count,
            });
            copy_nonoverlapping(data.cast::<u8>(), header.add(1).cast(), bytes);
            std::mem::replace(&mut tail.link, &raw mut (*header).next).write(NextOffset(offset));
            (*tail.list).written.0.store(tail.written, Release);
        }
        true
    }
}

/// The receiver's end of a [`OverflowList`].
#[derive(Debug)]
pub(super) struct OverflowReader {
    pool: *const u8,
    list: *const OverflowList,
    /// Where the next message's offset is, once there is one.
    link: *const NextOffset,
    read: u32,
}

impl OverflowReader {
    /// # Safety
    ///
    /// As [`Pool::new`], for the sender's `pool`. There is one reader of `list`.
    pub(super) unsafe fn new(pool: *const u8, list: *const OverflowList) -> Self {
        // SAFETY: the list is mapped.
        Self { pool, list, link: unsafe { &raw const (*list).first }, read: 0 }
    }

    /// # Safety
    ///
    /// The list has a message that has not been read.
    unsafe fn first(&self) -> *const MessageHeader {
        sync::reads(self.link.cast(), size_of::<NextOffset>());
        // SAFETY: the sender wrote the link before it counted the message.
        self.pool.wrapping_add(unsafe { (*self.link).0 }).cast()
    }

    /// The first unread message, if it is number `serial`. It stays valid until it is popped.
    #[inline(always)]
    pub fn peek(&self, serial: u32) -> Option<Spilled> {
        // SAFETY: a message that has been counted is left alone until a later one has been read.
        unsafe {
            if (*self.list).written.0.load(Acquire) == self.read {
                return None;
            }
            let header = self.first();
            sync::reads((&raw const (*header).serial).cast(), 1);
            let (label, count) = ((*header).label, (*header).count);
            let envelope = Envelope { label, signature: CallSignature((*header).signature), count };
            let data = slice_from_raw_parts(header.add(1).cast(), (*header).bytes);
            ((*header).serial == serial).then_some(Spilled { envelope, data })
        }
    }

    /// # Safety
    ///
    /// [`peek`](Self::peek) has shown a message.
    pub unsafe fn pop(&mut self) {
        self.read = self.read.wrapping_add(1);
        // SAFETY: the list is mapped, and has the message that `peek` showed.
        unsafe {
            self.link = &raw const (*self.first()).next;
            (*self.list).read.0.store(self.read, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool of `blocks`, and a reader for each of `peers`. Its memory must outlive them.
    fn ends(blocks: usize, peers: usize) -> (Vec<Apart<[u8; 128]>>, Pool, Vec<OverflowReader>) {
        let bytes = peers * size_of::<OverflowList>() + Pool::bytes(blocks);
        let mut memory: Vec<_> = (0..bytes.div_ceil(128)).map(|_| Apart([0; 128])).collect();
        let first = memory.as_mut_ptr().cast::<OverflowList>();
        let (lists, start) =
            ((0..peers).map(|peer| first.wrapping_add(peer)), first.wrapping_add(peers));
        // SAFETY: the memory is zeros, and long enough.
        unsafe {
            let readers =
                lists.clone().map(|list| OverflowReader::new(start.cast(), list)).collect();
            (memory, Pool::new(start.cast(), blocks, lists), readers)
        }
    }

    fn push(pool: &mut Pool, peer: usize, serial: u32, bytes: usize) -> bool {
        let (data, envelope) =
            (vec![serial as u8; bytes], Envelope { label: !serial, ..Default::default() });
        // SAFETY: the data is short.
        unsafe { pool.push(peer as Rank, serial, Spilled { envelope, data: &data[..] }) }
    }

    /// Checks message `serial`, and gives its length.
    fn pop(reader: &mut OverflowReader, serial: u32) -> usize {
        let Spilled { envelope, data } = reader.peek(serial).unwrap();
        sync::reads(data.cast(), data.len().min(1));
        // SAFETY: the message has been shown.
        unsafe {
            assert!(envelope.label == !serial && (*data).iter().all(|&byte| byte == serial as u8));
            reader.pop();
        }
        data.len()
    }

    #[test]
    fn the_stated_number_always_fits_and_arrives_in_order() {
        const PEERS: usize = 5;
        let (_memory, mut pool, mut readers) = ends(Pool::blocks(PEERS), PEERS);
        let mut random = fastrand::Rng::with_seed(0);
        let mut unread = [const { std::collections::VecDeque::new() }; PEERS];
        for serial in 0..30_000 {
            while unread.iter().map(|list| list.len()).sum::<usize>() == SHORT_MESSAGES {
                let peer = random.usize(..PEERS);
                if let Some((serial, bytes)) = unread[peer].pop_front() {
                    assert!(readers[peer].peek(serial + 1).is_none());
                    assert_eq!(pop(&mut readers[peer], serial), bytes);
                }
            }
            let longest = serial < 15_000 || random.bool();
            let bytes = if longest { SHORT_BYTES } else { random.usize(..SHORT_BYTES) };
            let peer = random.usize(..PEERS);
            assert!(push(&mut pool, peer, serial, bytes), "message {serial}");
            unread[peer].push_back((serial, bytes));
        }
    }

    /// The third message is written over the first.
    #[test]
    fn model_of_a_block_that_is_used_again() {
        crate::model::check(2, || {
            let (_memory, mut pool, mut readers) = ends(2, 1);
            let sending = crate::model::spawn(move || {
                for serial in 0..3 {
                    // As if the block were full.
                    pool.tails[0].used = BLOCK_BYTES;
                    crate::model::until(|| push(&mut pool, 0, serial, 8));
                }
            });
            for serial in 0..3 {
                crate::model::until(|| readers[0].peek(serial).is_some());
                assert_eq!(pop(&mut readers[0], serial), 8);
            }
            sending.join().unwrap();
        });
    }
}

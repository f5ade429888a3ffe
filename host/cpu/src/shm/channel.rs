//! A one-way channel: a ring of flags, and a count of those consumed.
//!
//! A flag is a header and a payload on the same cache line, so a small transfer is one line changing
//! hands. The header's stamp, written last, is the flag's number. The receiver frees a flag by
//! releasing it or by taking the next. The sender reads that count only when it needs to: when it
//! has run out of slots known to be free, or awaits a release.

#![allow(unsafe_code)]

use std::ptr::copy_nonoverlapping;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Apart;
use crate::call::Signature;
use crate::os::Location;

/// Flags in a ring: how far a sender can run ahead.
const SLOTS: u32 = 8;
const LINE: usize = 64;

/// The kind of [`Cargo`] rides above the count, which needs 49 bits.
const KIND_SHIFT: u32 = 62;
const INLINE: u64 = 0;
const STAGED: u64 = 1;
const LENT: u64 = 2;

#[repr(C)]
struct Header {
    stamp: AtomicU32,
    label: u32,
    signature: u64,
    kind_and_count: u64,
}

const HEADER_BYTES: usize = size_of::<Header>();

/// Which call a flag belongs to.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Envelope {
    /// A collective's sequence number, cut to 32 bits, or a message's tag.
    pub label: u32,
    pub signature: Signature,
    pub count: u64,
}

/// Where a flag's data is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cargo {
    /// With the flag. The receiver is not told the length.
    Inline(*const [u8]),
    /// At this offset in the segment.
    Staged(usize),
    /// In the sender's library memory.
    Lent(Location),
}

/// A channel's memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ring {
    pub start: *mut u8,
    pub slot_bytes: usize,
}

impl Ring {
    pub const fn bytes(slot_bytes: usize) -> usize {
        size_of::<Apart<AtomicU32>>() + SLOTS as usize * slot_bytes
    }

    pub const fn inline_bytes(slot_bytes: usize) -> usize {
        slot_bytes - HEADER_BYTES
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU32 {
        // SAFETY: the ring starts with this counter, and the ends' makers keep it mapped.
        unsafe { &*self.start.cast() }
    }

    /// The slot of flag `number`.
    #[inline(always)]
    fn slot(&self, number: u32) -> *mut Header {
        let offset = size_of::<Apart<AtomicU32>>() + (number % SLOTS) as usize * self.slot_bytes;
        self.start.wrapping_add(offset).cast()
    }
}

/// The end that posts flags. They are numbered from 1, and the numbers wrap.
#[derive(Debug)]
pub(crate) struct Sender {
    ring: Ring,
    posted: u32,
    /// The receiver's count, as last read.
    consumed: u32,
}

impl Sender {
    /// # Safety
    ///
    /// `ring` starts as zeros, stays mapped, and has no other sender.
    pub(super) unsafe fn new(ring: Ring) -> Self {
        Self { ring, posted: 0, consumed: 0 }
    }

    /// Whether the receiver has finished with flag `number`, one of the last few posted.
    #[inline(always)]
    pub fn is_released(&mut self, number: u32) -> bool {
        let covers = |consumed: u32| consumed.wrapping_sub(number) as i32 >= 0;
        covers(self.consumed) || {
            self.consumed = self.ring.consumed().load(Acquire);
            covers(self.consumed)
        }
    }

    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.is_released(self.posted.wrapping_sub(SLOTS - 1))
    }

    /// Posts a flag, and returns its number.
    ///
    /// # Safety
    ///
    /// The ring has room. An inline cargo is readable, and fits a slot.
    #[inline(always)]
    pub unsafe fn post(&mut self, envelope: Envelope, cargo: Cargo) -> u32 {
        self.posted = self.posted.wrapping_add(1);
        let header = self.ring.slot(self.posted);
        // SAFETY: the slot is free, so until the stamp is stored the receiver reads only that.
        unsafe {
            let payload = header.add(1).cast::<u8>();
            let kind = match cargo {
                Cargo::Inline(data) => {
                    // The receiver polls the first line, and takes it back between our stores unless
                    // they come together. So that line is written last.
                    let (from, head) = (data.cast::<u8>(), data.len().min(LINE - HEADER_BYTES));
                    if data.len() > head {
                        copy_nonoverlapping(from.add(head), payload.add(head), data.len() - head);
                    }
                    copy_short(from, payload, head);
                    INLINE
                }
                Cargo::Staged(offset) => {
                    payload.cast::<usize>().write(offset);
                    STAGED
                }
                Cargo::Lent(Location { arena, offset }) => {
                    payload.cast::<[usize; 2]>().write([offset, arena as usize]);
                    LENT
                }
            };
            (*header).label = envelope.label;
            (*header).signature = envelope.signature.0;
            (*header).kind_and_count = kind << KIND_SHIFT | envelope.count;
            (*header).stamp.store(self.posted, Release);
        }
        self.posted
    }
}

/// Copies less than a cache line without a call, as two moves that may overlap.
///
/// # Safety
///
/// As [`copy_nonoverlapping`], and `bytes` is at most 64.
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: each arm's width is at most `bytes`, and at least half of it.
    let ends = |width: usize| unsafe {
        copy_nonoverlapping(from, to, width);
        copy_nonoverlapping(from.add(bytes - width), to.add(bytes - width), width);
    };
    match bytes {
        32.. => ends(32),
        16.. => ends(16),
        8.. => ends(8),
        4.. => ends(4),
        2.. => ends(2),
        1 => ends(1),
        0 => {}
    }
}

/// The end that takes flags, in order.
#[derive(Debug)]
pub(crate) struct Receiver {
    ring: Ring,
    taken: u32,
}

impl Receiver {
    /// # Safety
    ///
    /// `ring` starts as zeros, stays mapped, and has no other receiver.
    pub(super) unsafe fn new(ring: Ring) -> Self {
        Self { ring, taken: 0 }
    }

    /// The next flag, if it has come. An inline cargo stays valid until that flag is freed.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Envelope, Cargo)> {
        let number = self.taken.wrapping_add(1);
        let header = self.ring.slot(number);
        // SAFETY: once the stamp is this flag's, the sender leaves the slot alone until it is freed.
        unsafe {
            if (*header).stamp.load(Acquire) != number {
                return None;
            }
            let (word, payload) = ((*header).kind_and_count, header.add(1).cast::<usize>());
            let cargo = match word >> KIND_SHIFT {
                INLINE => Cargo::Inline(std::ptr::slice_from_raw_parts(payload.cast(), 0)),
                STAGED => Cargo::Staged(payload.read()),
                _ => Cargo::Lent(Location {
                    offset: payload.read(),
                    arena: payload.add(1).read() as u32,
                }),
            };
            let (label, signature) = ((*header).label, Signature((*header).signature));
            Some((Envelope { label, signature, count: word & ((1 << KIND_SHIFT) - 1) }, cargo))
        }
    }

    /// Takes the flag that [`peek`](Self::peek) showed, and frees those before it.
    #[inline(always)]
    pub fn take(&mut self) {
        self.release();
        self.taken = self.taken.wrapping_add(1);
    }

    /// Frees every flag taken.
    #[inline(always)]
    pub fn release(&mut self) {
        self.ring.consumed().store(self.taken, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both ends of a ring whose counters start at `first`.
    fn ends(memory: &mut [u128], first: u32) -> (Sender, Receiver) {
        let ring = Ring { start: memory.as_mut_ptr().cast(), slot_bytes: 256 };
        ring.consumed().store(first, Release);
        for earlier in (0..SLOTS).map(|back| first.wrapping_sub(back)) {
            // SAFETY: the slot is within `memory`.
            unsafe { (*ring.slot(earlier)).stamp.store(earlier, Release) };
        }
        (Sender { ring, posted: first, consumed: first }, Receiver { ring, taken: first })
    }

    #[test]
    fn flags_arrive_whole_and_in_order_across_the_wrap() {
        let mut memory = vec![0u128; Ring::bytes(256) / 16];
        let (mut sender, mut receiver) = ends(&mut memory, u32::MAX - 100);
        let data: Vec<u8> = (1..=232).collect();
        for length in 0..=data.len() {
            let envelope =
                Envelope { label: length as u32, signature: Signature(7), count: 1 << 48 };
            assert!(sender.has_room() && receiver.peek().is_none());
            // SAFETY: there is room, and the data fits.
            let number = unsafe { sender.post(envelope, Cargo::Inline(&data[..length])) };
            let Some((found, Cargo::Inline(payload))) = receiver.peek() else { panic!("no flag") };
            assert_eq!(found, envelope);
            // SAFETY: the flag has not been freed.
            let payload = unsafe { std::slice::from_raw_parts(payload.cast::<u8>(), length) };
            assert_eq!(payload, &data[..length]);
            receiver.take();
            assert!(!sender.is_released(number));
            receiver.release();
            assert!(sender.is_released(number));
        }
    }

    #[test]
    fn a_sender_stops_when_the_ring_is_full() {
        let mut memory = vec![0u128; Ring::bytes(256) / 16];
        let (mut sender, mut receiver) = ends(&mut memory, u32::MAX - 3);
        for _ in 0..SLOTS {
            assert!(sender.has_room());
            // SAFETY: there is room.
            unsafe { sender.post(Envelope::default(), Cargo::Staged(0)) };
        }
        receiver.take();
        assert!(!sender.has_room(), "the flag taken is still being read");
        receiver.take();
        assert!(sender.has_room());
    }
}

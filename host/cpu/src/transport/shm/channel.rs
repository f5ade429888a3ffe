//! The channel between two ranks: each way, a ring of headers and a count of those freed.
//!
//! A header and the start of its payload share a cache line, so a small transfer is one line
//! changing hands. A header's stamp, written last, is its number. The receiver frees a header by
//! releasing it or by taking the next. Its count of freed headers also rides in the headers that it
//! sends back, so the sender reads the count itself only when it has run out of slots known to be
//! free, or awaits a release.

#![allow(unsafe_code)]

use std::ptr::copy_nonoverlapping;
use std::sync::atomic::Ordering::{Acquire, Release};

use oxccl_plan::CallSignature;

use super::eager::EagerBuffer;
use super::line::{copy_short, prefetch_to_write};
use crate::health::Apart;
use crate::health::sync::{self, AtomicU32};
use crate::os::ArenaOffset;
use crate::transport::Envelope;

/// Headers in a ring: how far a sender can run ahead.
const SLOTS: u32 = oxccl_plan::Staging::RING_SLOTS;
const LINE: usize = 64;

#[repr(C, align(32))]
struct RawHeader {
    stamp: AtomicU32,
    /// The headers that the sender has freed in the other direction.
    freed: u32,
    label: u32,
    skew: u8,
    kind: PayloadKind,
    signature: u64,
    count: u64,
}

/// The variants of [`ChannelPayload`].
#[derive(Clone, Copy)]
#[repr(u8)]
enum PayloadKind {
    Inline,
    Staged,
    EagerBuffer,
    ZeroCopy,
}

const HEADER_BYTES: usize = size_of::<RawHeader>();
const _: () = assert!(HEADER_BYTES == oxccl_plan::Staging::HEADER_BYTES);

/// Where a header's data is.
#[derive(Clone, Copy, Debug)]
pub(super) enum ChannelPayload {
    /// In the header's own slot. The receiver is not told the length.
    Inline(*const [u8]),
    /// At this offset in the segment.
    Staged(usize),
    /// In this eager buffer, which the receiver keeps.
    EagerBuffer(EagerBuffer),
    /// In the sender's library memory.
    ZeroCopy(ArenaOffset),
}

/// What one end tells the other: which call it is in, and where the payload is.
#[derive(Clone, Copy, Debug)]
pub(super) struct ChannelHeader {
    pub envelope: Envelope,
    pub payload: ChannelPayload,
    /// How far the sender's staging buffer is shifted for this call.
    pub skew: u8,
}

/// The memory of one direction.
#[derive(Clone, Copy, Debug)]
pub(super) struct HeaderRing {
    pub start: *mut u8,
    pub slot_bytes: usize,
}

impl HeaderRing {
    pub const fn bytes(slot_bytes: usize) -> usize {
        size_of::<Apart<AtomicU32>>() + SLOTS as usize * slot_bytes
    }

    /// The headers that this ring's sender has freed in the opposite ring.
    #[inline(always)]
    fn freed(&self) -> &AtomicU32 {
        // SAFETY: the ring starts with this counter, and the ends' makers keep it mapped.
        unsafe { &*self.start.cast() }
    }

    /// The slot of header `number`.
    #[inline(always)]
    fn slot(&self, number: u32) -> *mut RawHeader {
        let offset = size_of::<Apart<AtomicU32>>() + (number % SLOTS) as usize * self.slot_bytes;
        self.start.wrapping_add(offset).cast()
    }
}

/// One rank's end. Headers are numbered from 1 each way, and the numbers wrap.
#[derive(Debug)]
pub(super) struct ShmChannel {
    outgoing: HeaderRing,
    incoming: HeaderRing,
    posted: u32,
    /// How many of the posted headers the peer is known to have freed.
    acknowledged: u32,
    taken: u32,
    freed: u32,
}

impl ShmChannel {
    /// # Safety
    ///
    /// The rings start as zeros and stay mapped. Their only other user is the opposite end.
    pub(super) unsafe fn new(outgoing: HeaderRing, incoming: HeaderRing) -> Self {
        Self { outgoing, incoming, posted: 0, acknowledged: 0, taken: 0, freed: 0 }
    }

    #[inline(always)]
    fn is_acknowledged(&self, number: u32) -> bool {
        self.acknowledged.wrapping_sub(number) as i32 >= 0
    }

    /// Whether the peer has freed header `number`, one of the last few posted.
    #[inline(always)]
    pub fn is_released(&mut self, number: u32) -> bool {
        self.is_acknowledged(number) || {
            self.acknowledged = self.incoming.freed().load(Acquire);
            self.is_acknowledged(number)
        }
    }

    #[inline(always)]
    pub fn fits_inline(&self, bytes: usize) -> bool {
        bytes <= self.outgoing.slot_bytes - HEADER_BYTES
    }

    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.is_released(self.posted.wrapping_sub(SLOTS - 1))
    }

    /// Posts a header, and returns its number.
    ///
    /// # Safety
    ///
    /// The channel has room. An inline payload is readable, and fits a slot.
    #[inline(always)]
    pub unsafe fn post(&mut self, ChannelHeader { envelope, payload, skew }: ChannelHeader) -> u32 {
        self.posted = self.posted.wrapping_add(1);
        let header = self.outgoing.slot(self.posted);
        sync::writes(header.cast(), LINE);
        // SAFETY: the slot is free, so until the stamp is stored the peer reads only that.
        unsafe {
            let body = header.add(1).cast::<u8>();
            (*header).kind = match payload {
                ChannelPayload::Inline(data) => {
                    // The peer polls the first line, and takes it back between our stores unless
                    // they come together. So that line is written last.
                    let (from, head) = (data.cast::<u8>(), data.len().min(LINE - HEADER_BYTES));
                    if data.len() > head {
                        sync::writes(body.add(head), data.len() - head);
                        copy_nonoverlapping(from.add(head), body.add(head), data.len() - head);
                    }
                    copy_short(from, body, head);
                    PayloadKind::Inline
                }
                ChannelPayload::Staged(offset) => {
                    body.cast::<usize>().write(offset);
                    PayloadKind::Staged
                }
                ChannelPayload::EagerBuffer(buffer) => {
                    body.cast::<EagerBuffer>().write(buffer);
                    PayloadKind::EagerBuffer
                }
                ChannelPayload::ZeroCopy(location) => {
                    body.cast::<ArenaOffset>().write(location);
                    PayloadKind::ZeroCopy
                }
            };
            ((*header).freed, (*header).label, (*header).skew) = (self.freed, envelope.label, skew);
            ((*header).signature, (*header).count) = (envelope.signature.0, envelope.count);
            (*header).stamp.store(self.posted, Release);
        }
        if let ChannelPayload::Inline(data) = payload {
            self.claim_next_slot(data.len());
        }
        self.posted
    }

    /// Takes the lines for another payload of `bytes` back from the peer, which read them last,
    /// while this rank has nothing to do but wait.
    #[inline(always)]
    fn claim_next_slot(&self, bytes: usize) {
        let next = self.posted.wrapping_add(1);
        if bytes > LINE - HEADER_BYTES && self.is_acknowledged(next.wrapping_sub(SLOTS)) {
            let slot = self.outgoing.slot(next).cast::<u8>();
            for line in 1..(HEADER_BYTES + bytes).div_ceil(LINE) {
                prefetch_to_write(slot.wrapping_add(line * LINE));
            }
        }
    }

    /// The next header, if it has come. An inline payload stays valid until the header is freed.
    #[inline(always)]
    pub fn peek(&self) -> Option<ChannelHeader> {
        let number = self.taken.wrapping_add(1);
        let header = self.incoming.slot(number);
        // SAFETY: once the stamp is this header's, the peer leaves the slot alone until it is
        // freed.
        unsafe {
            if (*header).stamp.load(Acquire) != number {
                return None;
            }
            sync::reads(header.cast(), LINE);
            let (RawHeader { label, skew, kind, signature, count, .. }, body) =
                (&*header, header.add(1));
            let payload = match kind {
                PayloadKind::Inline => {
                    ChannelPayload::Inline(std::ptr::slice_from_raw_parts(body.cast(), 0))
                }
                PayloadKind::Staged => ChannelPayload::Staged(body.cast::<usize>().read()),
                PayloadKind::EagerBuffer => {
                    ChannelPayload::EagerBuffer(body.cast::<EagerBuffer>().read())
                }
                PayloadKind::ZeroCopy => {
                    ChannelPayload::ZeroCopy(body.cast::<ArenaOffset>().read())
                }
            };
            let envelope =
                Envelope { label: *label, signature: CallSignature(*signature), count: *count };
            Some(ChannelHeader { envelope, payload, skew: *skew })
        }
    }

    /// Takes the next header, and frees those before it.
    ///
    /// # Safety
    ///
    /// [`peek`](Self::peek) has shown it.
    #[inline(always)]
    pub unsafe fn take(&mut self) {
        self.release();
        self.taken = self.taken.wrapping_add(1);
        let header = self.incoming.slot(self.taken);
        sync::reads(header.cast(), HEADER_BYTES);
        // SAFETY: the header has come, and is not yet freed.
        let freed = unsafe { (*header).freed };
        // The header may be older than the count last read.
        if self.posted.wrapping_sub(freed) < self.posted.wrapping_sub(self.acknowledged) {
            self.acknowledged = freed;
        }
    }

    /// Frees every header taken.
    #[inline(always)]
    pub fn release(&mut self) {
        self.freed = self.taken;
        self.outgoing.freed().store(self.freed, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOT_BYTES: usize = 256;
    type Memory = [Apart<[u8; HeaderRing::bytes(SLOT_BYTES)]>; 2];

    /// Both ends of a channel whose counters start at `first`.
    fn ends(memory: &mut Memory, first: u32) -> (ShmChannel, ShmChannel) {
        let [a, b] = memory
            .each_mut()
            .map(|ring| HeaderRing { start: ring.0.as_mut_ptr(), slot_bytes: SLOT_BYTES });
        let end = |outgoing: HeaderRing, incoming| {
            outgoing.freed().store(first, Release);
            for earlier in (0..SLOTS).map(|back| first.wrapping_sub(back)) {
                // SAFETY: the slot is within `memory`.
                unsafe { (*outgoing.slot(earlier)).stamp.store(earlier, Release) };
            }
            ShmChannel {
                outgoing,
                incoming,
                posted: first,
                acknowledged: first,
                taken: first,
                freed: first,
            }
        };
        (end(a, b), end(b, a))
    }

    fn post(channel: &mut ShmChannel, envelope: Envelope, data: &[u8]) -> u32 {
        assert!(channel.has_room() && data.len() <= SLOT_BYTES - HEADER_BYTES);
        // SAFETY: checked above.
        unsafe {
            channel.post(ChannelHeader {
                envelope,
                payload: ChannelPayload::Inline(data),
                skew: 48,
            })
        }
    }

    fn take(channel: &mut ShmChannel, bytes: usize) -> (Envelope, Vec<u8>) {
        let Some(ChannelHeader { envelope, payload: ChannelPayload::Inline(data), skew: 48 }) =
            channel.peek()
        else {
            panic!("no header")
        };
        // SAFETY: the header has come, and is not yet freed.
        unsafe {
            channel.take();
            sync::reads(data.cast(), bytes);
            (envelope, std::slice::from_raw_parts(data.cast(), bytes).to_vec())
        }
    }

    #[test]
    fn headers_arrive_whole_and_in_order_across_the_wrap() {
        let mut memory = [const { Apart([0; _]) }; 2];
        let (mut sender, mut receiver) = ends(&mut memory, u32::MAX - 100);
        let data: Vec<u8> = (1..=224).collect();
        for length in 0..=data.len() {
            let envelope =
                Envelope { label: length as u32, signature: CallSignature(7), count: 1 << 48 };
            assert!(receiver.peek().is_none());
            let number = post(&mut sender, envelope, &data[..length]);
            assert_eq!(take(&mut receiver, length), (envelope, data[..length].to_vec()));
            assert!(!sender.is_released(number));
            receiver.release();
            assert!(sender.is_released(number));
        }
    }

    /// More headers than slots, so that each slot is written again after it was read.
    #[test]
    fn model_of_slots_across_the_wrap() {
        crate::model::check(2, || {
            let mut memory = Box::new([const { Apart([0; _]) }; 2]);
            let (mut sender, mut receiver) = ends(&mut memory, u32::MAX - 4);
            let envelope = |label| Envelope { label, ..Envelope::default() };
            // The first lap races with nothing.
            (0..SLOTS - 1).for_each(|label| _ = post(&mut sender, envelope(label), &[7; 100]));
            let sending = crate::model::spawn(move || {
                for label in SLOTS - 1..SLOTS + 2 {
                    crate::model::until(|| sender.has_room());
                    post(&mut sender, envelope(label), &[7; 100]);
                }
            });
            for label in 0..SLOTS + 2 {
                crate::model::until(|| receiver.peek().is_some());
                assert_eq!(take(&mut receiver, 100), (envelope(label), vec![7; 100]));
            }
            sending.join().unwrap();
        });
    }

    #[test]
    fn a_sender_stops_when_the_ring_is_full() {
        let mut memory = [const { Apart([0; _]) }; 2];
        let (mut sender, mut receiver) = ends(&mut memory, u32::MAX - 3);
        (0..SLOTS).for_each(|_| _ = post(&mut sender, Envelope::default(), &[]));
        take(&mut receiver, 0);
        assert!(!sender.has_room(), "the header taken is still being read");
        take(&mut receiver, 0);
        assert!(sender.has_room());
    }

    #[test]
    fn a_returning_header_acknowledges_but_never_backwards() {
        let mut memory = [const { Apart([0; _]) }; 2];
        let (mut near, mut far) = ends(&mut memory, u32::MAX - 1);
        let cross = |near: &mut ShmChannel, far: &mut ShmChannel| {
            let number = post(near, Envelope::default(), &[]);
            take(far, 0);
            far.release();
            number
        };
        let first = cross(&mut near, &mut far);
        post(&mut far, Envelope::default(), &[]);
        post(&mut far, Envelope::default(), &[]);
        take(&mut near, 0);
        assert!(near.is_acknowledged(first));
        let second = cross(&mut near, &mut far);
        assert!(near.is_released(second));
        take(&mut near, 0);
        assert!(near.is_acknowledged(second));
    }
}

//! The transport to one peer on this host, and what that peer may still be reading.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use oxccl_plan::reuse::{Reference, Unreleased};
use oxccl_plan::{Error, ErrorKind, Traffic};
use oxccl_shared::Rank;

use super::channel::{ChannelHeader, ChannelPayload, ShmChannel};
use super::eager::EagerBuffers;
use super::overflow::{OverflowReader, Pool, Spilled};
use super::{Plane, Segment};
use crate::health::{DIED, RankStatus};
use crate::os::{ArenaOffset, PeerArenas};
use crate::transport::{
    Arrival, Departure, Envelope, SHORT_BYTES, SendBuffer, Source, Stop, Transport, spin,
};

#[derive(Debug)]
pub(crate) struct ShmTransport {
    channel: ShmChannel,
    pub eager: EagerBuffers,
    /// The peer's staging buffer, before its skew.
    pub staging: *mut u8,
    rank: Rank,
    peer: Rank,
    /// The peer's, in `segment`.
    status: NonNull<RankStatus>,
    unreleased: Unreleased,
    /// Made by the first zero-copy payload.
    arenas: Option<Box<PeerArenas>>,
    segment: Segment,
}

/// Opens `rank`'s transports to every rank, for collectives and for messages, and its overflow
/// lists. A rank does so once.
pub(crate) fn open_transports(
    segment: &Segment,
    rank: Rank,
) -> ([Box<[ShmTransport]>; 2], Overflow) {
    let (control, size) = (&segment.control, segment.control.size());
    assert!(!control.status(rank).has_opened_channels.swap(true, Relaxed));
    let transports = [Traffic::Collectives, Traffic::Messages].map(|traffic| {
        let plane = Plane::new(size, traffic);
        let ring = |from, to| segment.ring(&plane, from, to);
        let transport = |peer| ShmTransport {
            // SAFETY: this is the rank's only end, and the transport keeps the segment mapped.
            channel: unsafe { ShmChannel::new(ring(rank, peer), ring(peer, rank)) },
            eager: segment.eager_buffers(&plane, rank, peer),
            staging: segment.at(plane.column(peer)),
            rank,
            peer,
            status: control.status(peer).into(),
            unreleased: Unreleased::default(),
            arenas: None,
            segment: segment.clone(),
        };
        (0..size).map(transport).collect()
    });
    // SAFETY: these are the rank's only ends, and the `Overflow` keeps the segment mapped.
    let (pool, readers) = unsafe {
        let lists = (0..size).map(|peer| segment.list(rank, peer));
        let reader = |peer| OverflowReader::new(segment.pool(peer), segment.list(peer, rank));
        (Pool::new(segment.pool(rank), Pool::blocks(size as usize), lists), (0..size).map(reader))
    };
    (transports, Overflow { pool, readers: readers.collect(), _segment: segment.clone() })
}

impl Transport for ShmTransport {
    #[inline(always)]
    fn post(&mut self, header: Departure, bank: Option<u8>, spins: u32) -> Result<(), Stop> {
        let Departure { envelope, source, skew } = header;
        spin(spins, self.peer, || self.channel.has_room().then_some(()))?;
        let (payload, reference) = match source {
            Source::Inline(data) => {
                assert!(self.channel.fits_inline(data.as_ptr().len()));
                (ChannelPayload::Inline(data.as_ptr()), Reference::StagingSlot)
            }
            Source::ZeroCopy(offset) => (ChannelPayload::ZeroCopy(offset), Reference::CallerBuffer),
            Source::Staged(slot) => match self.eager.pool.outgoing.take() {
                Some(buffer) => (ChannelPayload::EagerBuffer(buffer), Reference::Nothing),
                None => {
                    let offset = slot.addr() - self.segment.at(0).addr();
                    (ChannelPayload::Staged(offset), Reference::StagingSlot)
                }
            },
        };
        // SAFETY: there is room, an inline payload fits, and a `SendBuffer` is readable.
        let number = unsafe { self.channel.post(ChannelHeader { envelope, payload, skew }) };
        self.unreleased.post(number, bank, reference);
        self.wake_peer();
        Ok(())
    }

    #[inline(always)]
    fn peek(&mut self) -> Result<Envelope, Stop> {
        spin(0, self.peer, || self.channel.peek()).map(|header| header.envelope)
    }

    #[inline(always)]
    fn take(&mut self, expected: Envelope, spins: u32) -> Result<Arrival, Stop> {
        let ChannelHeader { envelope, payload, skew } =
            spin(spins, self.peer, || self.channel.peek())?;
        if envelope != expected {
            return Err(Stop::unexpected(self.peer, expected, envelope));
        }
        let (payload, is_zero_copy) = match payload {
            ChannelPayload::Inline(data) => (data.cast::<u8>().cast_mut(), false),
            ChannelPayload::Staged(offset) => (self.segment.at(offset), false),
            ChannelPayload::EagerBuffer(buffer) => {
                self.eager.pool.incoming = Some(buffer);
                (self.eager.address(buffer), false)
            }
            ChannelPayload::ZeroCopy(offset) => (self.map(offset)?, true),
        };
        // SAFETY: `peek` has shown the header.
        unsafe { self.channel.take() };
        // That freed a slot of the ring, which the peer may be waiting for.
        self.wake_peer();
        Ok(Arrival { payload, skew, is_zero_copy })
    }

    #[inline(always)]
    fn release(&mut self) {
        self.channel.release();
        self.eager.pool.keep();
        self.wake_peer();
    }

    /// A header that points into staging is only noted, for [`settle`](Self::settle). So a sender
    /// can return before its readers have read.
    #[inline(always)]
    fn reclaim(&mut self, bank: u8, spins: u32) -> Result<(), Stop> {
        self.unreleased.reclaim(bank).map_or(Ok(()), |number| self.await_release(number, spins))
    }
}

impl ShmTransport {
    /// Waits until the peer has finished with the staging slots that have been reclaimed.
    #[inline(always)]
    pub fn settle(&mut self, spins: u32) -> Result<(), Stop> {
        if let Some(number) = self.unreleased.owed {
            self.await_release(number, spins)?;
            self.unreleased.owed = None;
        }
        Ok(())
    }

    #[inline(always)]
    fn await_release(&mut self, number: u32, spins: u32) -> Result<(), Stop> {
        spin(spins, self.peer, || self.channel.is_released(number).then_some(()))
    }

    #[inline(always)]
    fn status(&self) -> &RankStatus {
        // SAFETY: it lies in the segment, which this transport keeps mapped.
        unsafe { self.status.as_ref() }
    }

    #[inline(always)]
    fn wake_peer(&self) {
        if self.status().doorbell.ring() {
            self.segment.control.status(self.rank).expects_peer().store(true, Relaxed);
        }
    }

    /// The address here of `offset` in the peer's library memory. It is blocked until the peer's
    /// control thread has sent that arena.
    pub fn map(&mut self, offset: ArenaOffset) -> Result<*mut u8, Stop> {
        let (rank, peer, control) = (self.rank, self.peer, &self.segment.control);
        let new = || PeerArenas::new(control.status(peer).endpoint());
        let address = self.arenas.get_or_insert_with(new).address(offset);
        let failed = |error| Error::system(rank, &format!("map rank {peer}'s memory"), error);
        address.map_err(failed)?.ok_or(Stop::blocked(peer))
    }

    /// Fails if the zero-copy payload that has just been read may have changed during the read.
    pub fn check_zero_copy(&self) -> Result<(), Stop> {
        let fate = match &self.arenas {
            _ if !self.status().still_holds_buffers() => "gave up",
            Some(arenas) if arenas.has_died() => DIED,
            _ => return Ok(()),
        };
        let message = format!("rank {} {fate} while its buffer was being read", self.peer);
        Err(Error::new(ErrorKind::PeerLost, self.peer, message).into())
    }

    /// Lets go of the peer's library memory, including files that it has sent and were not taken.
    pub fn unmap(&mut self) {
        self.arenas = None;
    }
}

/// A rank's ends of the lists that hold short messages which the channels cannot take at once.
///
/// A message is in its list or in its channel, and has a serial number that counts both.
#[derive(Debug)]
pub(crate) struct Overflow {
    pool: Pool,
    /// By peer.
    readers: Box<[OverflowReader]>,
    _segment: Segment,
}

impl Overflow {
    /// Puts message number `serial` in the list for the peer of `transport`, if it is short and
    /// would otherwise have to wait for that peer. Says whether it did.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        transport: &mut ShmTransport,
        serial: u32,
        envelope: impl FnOnce() -> Envelope,
        data: SendBuffer,
    ) -> bool {
        let (data, channel) = (data.as_ptr(), &mut transport.channel);
        if data.len() > SHORT_BYTES || channel.fits_inline(data.len()) && channel.has_room() {
            return false;
        }
        let message = Spilled { envelope: envelope(), data };
        // SAFETY: the data is short, and a `SendBuffer` is readable.
        let is_sent = unsafe { self.pool.push(transport.peer, serial, message) };
        if is_sent {
            transport.status().doorbell.ring();
        }
        is_sent
    }

    /// The envelope of message number `serial` from `peer`, if that is the first in its list.
    #[inline(always)]
    pub fn peek(&self, peer: Rank, serial: u32) -> Option<Envelope> {
        self.readers[peer as usize].peek(serial).map(|message| message.envelope)
    }

    /// Gives the data of that message to `read`, and then takes it off the list.
    pub fn pop<T>(&mut self, peer: Rank, serial: u32, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let reader = &mut self.readers[peer as usize];
        let data = reader.peek(serial)?.data;
        // SAFETY: `peek` has shown the message, whose sender leaves it alone until it is popped.
        unsafe { Some(read(&*data)).inspect(|_| reader.pop()) }
    }
}

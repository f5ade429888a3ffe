//! All that a rank has with one peer in shared memory, and what that peer may still be reading.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use oxccl_shared::Rank;

use super::channel::{Channel, ChannelHeader, ChannelPayload};
use super::eager::EagerBuffers;
use super::segment::{Plane, Segment};
use crate::exec::ExecContext;
use crate::health::RankStatus;
use crate::transport::{Stop, spin};

/// The sender's memory that a flag points into.
#[derive(Clone, Copy, Debug)]
enum Reference {
    Nothing,
    Slot,
    Buffer,
}

#[derive(Debug)]
pub(crate) struct ShmTransport {
    pub channel: Channel,
    pub parcels: EagerBuffers,
    /// The peer's staging buffer, before its skew.
    pub staging: *mut u8,
    peer: Rank,
    /// The peer's place on the board.
    member: NonNull<RankStatus>,
    /// The flag last posted for each bank.
    banks: [(u32, Reference); 2],
    /// The last flag that pointed into staging and was reclaimed, while it may not be freed yet.
    owed: Option<u32>,
}

impl ShmTransport {
    /// # Safety
    ///
    /// As [`Segment::channel`].
    pub unsafe fn new(segment: &Segment, plane: &Plane, rank: Rank, peer: Rank) -> Self {
        Self {
            // SAFETY: the caller's promise.
            channel: unsafe { segment.channel(plane, rank, peer) },
            parcels: segment.parcels(plane, rank, peer),
            staging: segment.at(plane.column(peer)),
            peer,
            member: segment.status(peer).into(),
            banks: [(0, Reference::Nothing); 2],
            owed: None,
        }
    }

    /// Posts `flag` if there is room, as the one that `bank` waits on.
    ///
    /// # Safety
    ///
    /// An inline cargo is readable, and fits a slot.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        context: &mut ExecContext,
        flag: ChannelHeader,
        bank: Option<u8>,
        spins: u32,
    ) -> Result<(), Stop> {
        spin(spins, self.peer, || self.channel.has_room().then_some(()))?;
        // SAFETY: there is room, and the rest is the caller's promise.
        let number = unsafe { self.channel.post(flag) };
        let loan = match flag.cargo {
            // A flag that says nothing stands for a slot that its reader knows.
            ChannelPayload::Inline(_) | ChannelPayload::Staged(_) => Reference::Slot,
            ChannelPayload::ZeroCopy(_) => Reference::Buffer,
            ChannelPayload::EagerBuffer(_) => {
                self.parcels.outgoing = None;
                Reference::Nothing
            }
        };
        if let Some(bank) = bank {
            self.banks[usize::from(bank & 1)] = (number, loan);
        }
        // Forgotten once its slot is reused, so that its number cannot come round again.
        if self.owed == Some(number.wrapping_sub(Channel::SLOTS)) {
            self.owed = None;
        }
        self.ring(context);
        Ok(())
    }

    /// See [`Command::Release`](super::tape::Command::Release).
    #[inline(always)]
    pub fn release(&mut self, context: &mut ExecContext) {
        self.channel.release();
        self.parcels.keep();
        self.ring(context);
    }

    /// See [`Command::Reclaim`](super::tape::Command::Reclaim).
    #[inline(always)]
    pub fn reclaim(&mut self, bank: u8, spins: u32) -> Result<(), Stop> {
        match self.banks[usize::from(bank & 1)] {
            (number, Reference::Buffer) => self.await_release(number, spins)?,
            (number, Reference::Slot) => self.owed = Some(number),
            (_, Reference::Nothing) => {}
        }
        Ok(())
    }

    /// See [`Command::Settle`](super::tape::Command::Settle).
    #[inline(always)]
    pub fn settle(&mut self, spins: u32) -> Result<(), Stop> {
        if let Some(number) = self.owed {
            self.await_release(number, spins)?;
            self.owed = None;
        }
        Ok(())
    }

    #[inline(always)]
    fn await_release(&mut self, number: u32, spins: u32) -> Result<(), Stop> {
        spin(spins, self.peer, || self.channel.is_released(number).then_some(()))
    }

    /// Wakes the peer, if it sleeps.
    #[inline(always)]
    pub fn ring(&self, context: &mut ExecContext) {
        // SAFETY: links are not used after their segment is gone.
        if unsafe { self.member.as_ref() }.doorbell.ring() {
            context.woke_peer = true;
        }
    }
}

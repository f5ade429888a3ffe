//! All that a rank has with one peer in shared memory, and what that peer may still be reading.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use oxccl_shared::Rank;

use super::stop::spin;
use super::{Node, Stop};
use crate::shm::{Cargo, Channel, Flag, Member, Parcels, Plane, Segment};

/// The sender's memory that a flag points into.
#[derive(Clone, Copy, Debug)]
enum Loan {
    Nothing,
    Slot,
    Buffer,
}

#[derive(Debug)]
pub(super) struct Link {
    pub channel: Channel,
    pub parcels: Parcels,
    /// The peer's staging buffer, before its skew.
    pub staging: *mut u8,
    peer: Rank,
    /// The peer's place on the board.
    member: NonNull<Member>,
    /// The flag last posted for each bank.
    banks: [(u32, Loan); 2],
    /// The last flag that pointed into staging and was reclaimed, while it may not be freed yet.
    owed: Option<u32>,
}

impl Link {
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
            member: segment.member(peer).into(),
            banks: [(0, Loan::Nothing); 2],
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
        node: &mut Node,
        flag: Flag,
        bank: Option<u8>,
        spins: u32,
    ) -> Result<(), Stop> {
        spin(spins, self.peer, || self.channel.has_room().then_some(()))?;
        // SAFETY: there is room, and the rest is the caller's promise.
        let number = unsafe { self.channel.post(flag) };
        let loan = match flag.cargo {
            // A flag that says nothing stands for a slot that its reader knows.
            Cargo::Inline(_) | Cargo::Staged(_) => Loan::Slot,
            Cargo::Lent(_) => Loan::Buffer,
            Cargo::Parcel(_) => {
                self.parcels.outgoing = None;
                Loan::Nothing
            }
        };
        if let Some(bank) = bank {
            self.banks[usize::from(bank & 1)] = (number, loan);
        }
        // Forgotten once its slot is reused, so that its number cannot come round again.
        if self.owed == Some(number.wrapping_sub(Channel::SLOTS)) {
            self.owed = None;
        }
        self.ring(node);
        Ok(())
    }

    /// See [`Task::Release`](super::tape::Task::Release).
    #[inline(always)]
    pub fn release(&mut self, node: &mut Node) {
        self.channel.release();
        self.parcels.keep();
        self.ring(node);
    }

    /// See [`Task::Reclaim`](super::tape::Task::Reclaim).
    #[inline(always)]
    pub fn reclaim(&mut self, bank: u8, spins: u32) -> Result<(), Stop> {
        match self.banks[usize::from(bank & 1)] {
            (number, Loan::Buffer) => self.await_release(number, spins)?,
            (number, Loan::Slot) => self.owed = Some(number),
            (_, Loan::Nothing) => {}
        }
        Ok(())
    }

    /// See [`Task::Settle`](super::tape::Task::Settle).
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
    pub fn ring(&self, node: &mut Node) {
        // SAFETY: links are not used after their segment is gone.
        if unsafe { self.member.as_ref() }.bell.ring() {
            node.woke_peer = true;
        }
    }
}

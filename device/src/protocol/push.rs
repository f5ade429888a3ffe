//! Pieces that their sender writes to the receiver, for a channel on which it cannot be known when
//! a read has ended.
//!
//! | Receiver | Sender | Why |
//! |---|---|---|
//! | Records "ready" | Waits for it | Nothing uses the place where the piece lands |
//! | | Writes, and records "data" | The record follows the data on the wire |
//! | Waits for "data", and uses the piece | | |
//! | Records an answer | Waits for it, when it reclaims | The write has ended, so its source is free |
//!
//! A piece that is only stored in the receiver's staging buffer is written to its final place.
//! Any other lands in a slot, from which the receiver copies or reduces it.

use oxccl_shared::Status;

use super::receive::{Intake, Use};
use super::{Piece, Protocol, Round};
use crate::fabric::{Fabric, Notify, Payload, Signing};
use crate::program::Area;
use crate::tasks::{Flow, Halt, Tasks};

impl Round<'_> {
    /// Tells the sender of each pushed piece that it may write, and counts those pieces.
    pub(super) fn invite(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Result<u32, Halt> {
        let mut count = 0;
        for strand in &self.exchange.receives {
            self.each_piece(strand, false, |_, piece| {
                if piece.protocol != Protocol::Pushed {
                    return Ok(());
                }
                count += 1;
                tasks.record(self.lane, piece.signal(Notify::Ack), Payload::None)
            })?;
        }
        Ok(count)
    }

    /// Writes each pushed piece, which has been staged, once its receiver is ready.
    pub(super) fn push(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        self.exchange.sends.iter().try_for_each(|strand| {
            self.each_piece(strand, true, |_, piece| match piece.protocol {
                Protocol::Pushed => self.write(tasks, piece),
                _ => Ok(()),
            })
        })
    }

    fn write(&self, tasks: &mut Tasks<'_, impl Fabric>, piece: &Piece) -> Flow {
        // The receiver's own view of the step says where the piece lands.
        let (own, theirs) = (self.tier.group.rank, self.exchange_of(piece.member));
        let (intake, index) = (self.intakes(&theirs, piece.member).into_iter())
            .find_map(|intake| Some((intake, intake.index_of(own, piece)?)))
            .ok_or(Status::Internal)?;

        tasks.wait(self.lane, piece.signal(Notify::Ack))?;
        if self.compares(&theirs, piece.member, own, piece) {
            tasks.sign(self.lane, Signing::Push { peer: piece.peer, rail: piece.rail })?;
        }
        self.grid.each(piece.slices, piece.part, [self.source; 2], |stretch, before| {
            let target = if self.is_stored_by_sender(&intake, piece) {
                self.grid.place(self.target, self.far(piece, stretch))?
            } else {
                self.landing(&intake, index, stretch, before)?
            };
            let source = self.staged(self.rank(), 0, stretch);
            let target = target.of(piece.peer, piece.rail);
            self.transfer(tasks, self.lane, &[source], &[target], stretch.bytes)
        })?;
        tasks.record(self.lane, piece.signal(Notify::Data), Payload::None)
    }

    #[inline]
    pub(super) fn is_stored_by_sender(&self, intake: &Intake<'_>, piece: &Piece) -> bool {
        piece.protocol == Protocol::Pushed
            && intake.usage == Use::Store
            && matches!(self.target, Area::Work(_) | Area::Scratch)
    }
}

//! A mesh's reduce-scatter and all-gather as one round, in shared memory.
//!
//! The receiver answers an offer with a *reply*: it writes the reduced piece back over the slot
//! that it came in. Each cache line then changes hands once each way, where a second staging copy
//! would first have to take it away from its last reader.

use super::{Grid, Piece, Protocol, Round};
use crate::fabric::{Buffer, Fabric, Notify, Payload};
use crate::tasks::{Flow, Tasks};

impl Round<'_> {
    /// Whether the reduction of `piece` is also written to the slot that it came in.
    #[inline]
    pub(super) fn replies_by_slot(&self, piece: &Piece) -> bool {
        self.is_round_trip()
            && self.is_wanted_by(piece.peer)
            && !self.is_zero_copy(self.target, piece)
    }

    /// Says that the reduced piece can be read.
    pub(super) fn reply(&self, tasks: &mut Tasks<'_, impl Fabric>, piece: &Piece) -> Flow {
        let payload = if self.is_wanted_by(piece.peer) {
            self.payload(self.target, piece, self.is_zero_copy(self.target, piece), piece.peer)?
        } else {
            Payload::None
        };
        tasks.record(self.lane, piece.signal(Notify::Reply(self.bank)), payload)
    }

    /// Copies each reply to the output.
    pub(super) fn collect(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        let mut grid: Grid<'_> = self.grid;
        grid.chunk += 1;
        let next = Round { grid, ..*self };
        self.each_piece(&self.exchange.sends[0], true, |_, piece| {
            let is_direct = piece.protocol == Protocol::Direct;
            tasks.wait(self.lane, piece.signal(Notify::Reply(self.bank)))?;
            if self.is_wanted_by(self.rank()) {
                self.grid.each(piece.slices, piece.part, [self.target; 2], |stretch, _| {
                    let source = if is_direct {
                        Buffer::Announced(piece.peer).at(0)
                    } else {
                        self.staged(self.rank(), 0, stretch)
                    };
                    let target = self.grid.place(self.target, stretch)?;
                    self.transfer(tasks, self.lane, &[source], &[target], stretch.bytes)
                })?;
            }
            // The next piece is staged while the slot that has just been read is in this cache.
            if !next.is_zero_copy(self.source, piece) {
                next.stage(tasks, piece, false)?;
            }
            if is_direct {
                tasks.record(self.lane, piece.signal(Notify::Return(self.bank)), Payload::None)?;
            }
            Ok(())
        })
    }

    /// Waits until peers have finished reading the zero-copy replies.
    pub(super) fn await_returns(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        self.each_piece(&self.exchange.receives[0], false, |_, piece| {
            if self.is_wanted_by(piece.peer) && self.is_zero_copy(self.target, piece) {
                tasks.wait(self.lane, piece.signal(Notify::Return(self.bank)))?;
            }
            Ok(())
        })
    }
}

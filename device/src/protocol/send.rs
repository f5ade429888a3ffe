//! The sender's part of a round.

use oxccl_shared::{Modes, Status};

use super::{Piece, Protocol, Round, Stretch};
use crate::fabric::{Buffer, Fabric, Notify, Payload};
use crate::program::{Area, Role};
use crate::tasks::{Flow, Tasks};

impl Round<'_> {
    /// Tells the receiver of each pulled piece where to read it. Unless all pieces have been
    /// `staged`, it first stages each.
    pub(super) fn offer(&self, tasks: &mut Tasks<'_, impl Fabric>, staged: bool) -> Flow {
        self.each_sent(tasks, staged, |tasks, piece, is_zero_copy| {
            match piece.protocol {
                Protocol::Pushed => return Ok(()),
                Protocol::Framed => self.frame(tasks, piece, is_zero_copy)?,
                _ => {}
            }
            let payload = self.payload(self.source, piece, is_zero_copy, self.rank())?;
            tasks.record(self.lane, piece.signal(Notify::Offer(self.bank)), payload)
        })
    }

    pub(super) fn stage_all(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        if self.is_staged() { Ok(()) } else { self.each_sent(tasks, false, |_, _, _| Ok(())) }
    }

    /// Whether the pieces are in the staging buffer when the round starts. A round trip stages each
    /// chunk while it collects the one before.
    #[inline]
    fn is_staged(&self) -> bool {
        matches!(self.source, Area::Work(_)) || (self.is_round_trip() && self.grid.chunk > 0)
    }

    /// Stages each piece that needs it, and calls `visit` with the piece and whether it is
    /// zero-copy.
    #[inline(always)]
    fn each_sent<F: Fabric>(
        &self,
        tasks: &mut Tasks<'_, F>,
        staged: bool,
        mut visit: impl FnMut(&mut Tasks<'_, F>, &Piece, bool) -> Flow,
    ) -> Flow {
        for strand in &self.exchange.sends {
            let mut is_staged = staged || self.is_staged();
            let own = strand.with(self.tier.group.rank).filter(|own| self.is_own(own.peer));
            let is_shared = strand.shift == 0 && strand.count - u32::from(own.is_some()) > 1;
            self.each_piece(strand, true, |_, piece| {
                let is_zero_copy = self.is_zero_copy(self.source, piece);
                if !(is_staged || is_zero_copy || piece.protocol == Protocol::Inline) {
                    self.stage(tasks, piece, is_shared)?;
                    is_staged = is_shared;
                }
                visit(tasks, piece, is_zero_copy)
            })?;
        }
        Ok(())
    }

    pub(super) fn await_releases(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        self.exchange.sends.iter().try_for_each(|strand| {
            self.each_piece(strand, true, |_, piece| match self.answer(piece) {
                Some(notify) => tasks.wait(self.lane, piece.signal(notify)),
                None => Ok(()),
            })
        })
    }

    /// The notify by which the receiver of `piece` frees its source.
    #[inline]
    pub(super) fn answer(&self, piece: &Piece) -> Option<Notify> {
        match piece.protocol {
            Protocol::Inline => None,
            Protocol::Pushed => Some(Notify::Fin),
            _ => Some(Notify::Release(self.bank)),
        }
    }

    /// Copies `piece` to staging. If it `is_shared`, several peers read the one copy.
    #[inline]
    pub(super) fn stage(
        &self,
        tasks: &mut Tasks<'_, impl Fabric>,
        piece: &Piece,
        is_shared: bool,
    ) -> Flow {
        let may_move = piece.protocol == Protocol::Direct && !is_shared && !self.is_round_trip();
        self.grid.each(piece.slices, piece.part, [self.source; 2], |stretch, _| {
            let (source, target) =
                ([self.grid.place(self.source, stretch)?], [self.staged(self.rank(), 0, stretch)]);
            let copy = self.movement(&source, &target, stretch.bytes);
            if may_move {
                tasks.pack(self.lane, &copy, piece.peer)
            } else {
                tasks.transfer(self.lane, &copy)
            }
        })
    }

    /// Lists the data that follows the offer on the wire.
    fn frame(&self, tasks: &mut Tasks<'_, impl Fabric>, piece: &Piece, is_zero_copy: bool) -> Flow {
        self.grid.each(piece.slices, piece.part, [self.source; 2], |stretch, before| {
            let source = if is_zero_copy {
                self.grid.place(self.source, stretch)?
            } else {
                self.staged(self.rank(), 0, stretch)
            };
            self.transfer(
                tasks,
                self.lane,
                &[source],
                &[Buffer::Outgoing(piece.peer).at(before)],
                stretch.bytes,
            )
        })
    }

    /// Whether the peer reads `piece` straight from the caller's buffer `area`. The sender decides
    /// this alone.
    #[inline]
    pub(super) fn is_zero_copy(&self, area: Area, piece: &Piece) -> bool {
        let mapped = match (piece.protocol, area) {
            (Protocol::Inline | Protocol::Staged | Protocol::Pushed, _)
            | (_, Area::Work(_) | Area::Scratch) => {
                return false;
            }
            (_, Area::Output) if self.is_round_trip() && !self.is_wanted_by(self.rank()) => {
                return false;
            }
            (Protocol::Framed, _) => Modes::empty(),
            (_, Area::Input) => Modes::INPUT_MAPPED,
            (_, Area::Output) => Modes::OUTPUT_MAPPED,
        };
        let is_overwritten =
            self.plan.in_place && matches!(self.phase.role, Role::AllReduce | Role::AllToAll);
        !(is_overwritten || self.program.is_custom)
            && self.plan.view.param.modes.contains(mapped)
            && (piece.protocol == Protocol::Framed
                || self.grid.block(area, piece.slices.first()).bytes > 0)
    }

    /// What the header says of `piece` of `area`. Unless the piece is zero-copy or inline, it is in
    /// `stager`'s slot.
    #[inline]
    pub(super) fn payload(
        &self,
        area: Area,
        piece: &Piece,
        is_zero_copy: bool,
        stager: u32,
    ) -> Result<Payload, Status> {
        if matches!(piece.protocol, Protocol::Staged | Protocol::Framed) {
            return Ok(Payload::None);
        }
        let block = piece.slices.first();
        let stretch = Stretch { block, offset: 0, bytes: self.grid.block(area, block).bytes };
        Ok(match piece.protocol {
            Protocol::Inline => Payload::Inline(self.grid.place(area, stretch)?, stretch.bytes),
            _ if is_zero_copy => Payload::At(self.grid.place(area, stretch)?),
            _ => Payload::At(self.staged(stager, 0, stretch)),
        })
    }
}

//! The receiver's side of a round.
//!
//! Receives are shared out between lanes, so that all links are busy at once. A piece is stored, or
//! reduced into its target, on its own lane. Pieces that are the operands of one result are only
//! fetched there, and reduced in order on the main lane once all have come.

use oxccl_shared::limits::MAX_RANKS;
use oxccl_shared::{Capabilities, Status};

use super::{Cut, Piece, Protocol, Round, Stretch};
use crate::fabric::{Bank, Buffer, Fabric, Lane, Notify, Payload, Place};
use crate::program::{Area, Passage, Role};
use crate::schedule::Strand;
use crate::slice::align;
use crate::tasks::{Flow, Tasks};

/// An operand a rank, and one for a running result.
type Operands = heapless::Vec<Place, { MAX_RANKS as usize + 1 }>;

/// What becomes of a strand's pieces.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Use {
    Store,
    /// Its one piece is reduced with this member's own value.
    Accumulate,
    /// Its pieces are the operands of one reduction.
    Reduce,
}

/// How a strand is received.
#[derive(Clone, Copy, Debug)]
struct Intake<'a> {
    strand: &'a Strand,
    usage: Use,
    /// The landing bank has a berth of these bytes for each transfer, from this one on.
    berth_bytes: u64,
    first_berth: u32,
    lanes: u32,
}

impl Round<'_> {
    pub(super) fn receive(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        let [first, second] = &self.exchange.receives;
        let own = |strand: &Strand| {
            strand.with(self.tier.group.rank).is_some_and(|it| self.is_own(it.peer))
        };
        let folds = self.phase.folds() && !self.exchange.hands_over;
        let berths = first.count.saturating_add(second.count);
        let peers = berths - u32::from(own(first)) - u32::from(own(second));
        if peers < berths && (!folds || peers == 0) {
            self.keep(tasks)?;
        }
        if peers == 0 || !(self.is_round_trip() || self.is_wanted_by(self.rank())) {
            return Ok(());
        }

        let lanes = if self.plan.is_batch() { 1 } else { self.plan.lanes().min(peers) };
        let berth_bytes = if self.plan.can(Capabilities::FUSED) {
            0
        } else {
            align::down(self.plan.bank_bytes() / u64::from(berths), align::SLICE)
        };
        let intakes = [(first, 0), (second, first.count)].map(|(strand, first_berth)| {
            let usage = match strand.count {
                _ if !folds => Use::Store,
                1 if !own(strand) => Use::Accumulate,
                _ => Use::Reduce,
            };
            Intake { strand, usage, berth_bytes, first_berth, lanes }
        });

        tasks.fork(lanes)?;
        let mut turn = 0;
        for intake in &intakes {
            self.each_piece(intake.strand, false, |index, piece| {
                let lane = self.lane + turn;
                turn = if turn + 1 == lanes { 0 } else { turn + 1 };
                self.fetch(tasks, lane, intake, index, piece)
            })?;
        }
        tasks.join(lanes)?;
        for intake in
            intakes.iter().filter(|intake| intake.usage == Use::Reduce && intake.strand.count > 1)
        {
            self.reduce(tasks, intake)?;
            self.each_piece(intake.strand, false, |_, piece| {
                if self.is_round_trip() {
                    self.reply(tasks, piece)
                } else {
                    self.release(tasks, self.lane, piece)
                }
            })?;
        }
        Ok(())
    }

    /// Waits for `piece`, and does with it all that needs no other.
    #[inline]
    fn fetch(
        &self,
        tasks: &mut Tasks<'_, impl Fabric>,
        lane: Lane,
        intake: &Intake<'_>,
        index: u32,
        piece: &Piece,
    ) -> Flow {
        tasks.wait(lane, piece.signal(Notify::Offer(self.bank)))?;
        let lands = self.lands(intake, piece);
        if intake.usage == Use::Reduce && !lands {
            return Ok(());
        }
        let own = if intake.usage == Use::Accumulate { self.source } else { self.target };
        self.grid.each(piece.slices, piece.part, [self.target, own], |stretch, before| {
            let mut from = self.offered(piece, stretch, before);
            if lands {
                let berth = self.berth(intake, index, stretch, before)?;
                self.transfer(
                    tasks,
                    lane,
                    &[core::mem::replace(&mut from, berth)],
                    &[berth],
                    stretch.bytes,
                )?;
            }
            let target = || self.grid.place(self.target, stretch);
            match intake.usage {
                Use::Store => self.transfer(tasks, lane, &[from], &[target()?], stretch.bytes),
                Use::Accumulate => {
                    let sources = [self.grid.place(self.source, stretch)?, from];
                    self.transfer(tasks, lane, &sources, &[target()?], stretch.bytes)
                }
                Use::Reduce => Ok(()),
            }
        })?;
        if intake.usage == Use::Reduce { Ok(()) } else { self.release(tasks, lane, piece) }
    }

    /// Reduces a strand's pieces and this member's own value, in the strand's order.
    // Its lists of operands are most of the kernel's stack.
    #[inline(never)]
    fn reduce(&self, tasks: &mut Tasks<'_, impl Fabric>, intake: &Intake<'_>) -> Flow {
        let strand = intake.strand;
        let own =
            strand.with(self.tier.group.rank).map(|_| self.tier.group.rank - strand.first.peer);
        // Two operands at a time, a target that is also an operand must be the first.
        let leads = self.source == self.target || own.is_none();
        let is_aliased =
            self.plan.in_place && (self.source, self.target) == (Area::Input, Area::Output);
        let add = |list: &mut Operands, place| list.push(place).map_err(|_| Status::Internal);

        self.grid.each(
            self.slices(strand.first),
            strand.part,
            [self.target, self.source],
            |stretch, before| {
                let (mut sources, mut targets) = (Operands::new(), Operands::new());
                if let Some(index) =
                    own.filter(|_| is_aliased && !self.plan.can(Capabilities::FUSED))
                {
                    add(&mut targets, self.berth(intake, index, stretch, before)?)?;
                }
                if self.is_wanted_by(self.rank()) {
                    add(&mut targets, self.grid.place(self.target, stretch)?)?;
                }
                let value = self.grid.place(self.source, stretch)?;
                if leads {
                    add(&mut sources, value)?;
                }
                for index in 0..strand.count {
                    let Some(piece) = self.piece(strand, index, false)? else {
                        if !leads {
                            add(&mut sources, value)?;
                        }
                        continue;
                    };
                    let berth = self
                        .lands(intake, &piece)
                        .then(|| self.berth(intake, index, stretch, before));
                    add(&mut sources, berth.unwrap_or(Ok(self.offered(&piece, stretch, before)))?)?;
                    if self.replies_by_slot(&piece) {
                        add(&mut targets, self.staged(piece.peer, 0, stretch))?;
                    }
                }
                self.transfer(tasks, self.lane, &sources, &targets, stretch.bytes)
            },
        )
    }

    #[inline]
    fn release(&self, tasks: &mut Tasks<'_, impl Fabric>, lane: Lane, piece: &Piece) -> Flow {
        match piece.protocol {
            Protocol::Inline => Ok(()),
            _ => tasks.record(lane, piece.signal(Notify::Release(self.bank)), Payload::None),
        }
    }

    /// Where the peer has put `stretch` of its offer, which has `before` bytes ahead of it.
    #[inline]
    fn offered(&self, piece: &Piece, mut stretch: Stretch, before: u64) -> Place {
        if piece.protocol != Protocol::Staged {
            return Buffer::Announced(piece.peer).at(before);
        }
        if self.program.passage != Passage::Work {
            stretch.block = piece.slices.first();
        }
        // What this member files under the sender's number, the sender has under this member's.
        if let (Role::AllToAll, Cut::Blocks { width, .. }) = (self.phase.role, self.grid.cut) {
            stretch.block =
                stretch.block - piece.slices.first() * width + self.tier.group.rank * width;
        }
        self.staged(piece.peer, piece.rail, stretch)
    }

    /// An offer lands in this rank's staging buffer first where the channel cannot use it in place,
    /// and before a reduction whose operands several lanes fetch.
    #[inline]
    fn lands(&self, intake: &Intake<'_>, piece: &Piece) -> bool {
        let can = |capability| piece.capabilities.contains(capability);
        let reaches =
            can(Capabilities::ANY_LOCAL) || matches!(self.target, Area::Work(_) | Area::Scratch);
        let is_usable = match intake.usage {
            Use::Store => reaches,
            Use::Accumulate => reaches && can(Capabilities::READ_REDUCE),
            Use::Reduce => reaches && can(Capabilities::READ_REDUCE) && intake.lanes == 1,
        };
        !is_usable && !self.plan.can(Capabilities::FUSED)
    }

    /// Where `stretch` of transfer `index` lands.
    #[inline]
    fn berth(
        &self,
        intake: &Intake<'_>,
        index: u32,
        stretch: Stretch,
        before: u64,
    ) -> Result<Place, Status> {
        if before + stretch.bytes > intake.berth_bytes {
            return Err(Status::Unavailable);
        }
        let start = u64::from(intake.first_berth + index) * intake.berth_bytes;
        Ok(Buffer::Work { owner: self.rank(), bank: Bank::Landing, rail: 0 }.at(start + before))
    }
}

//! The receiver's part of a round.
//!
//! Receives are shared out between lanes, so that all links are busy at once. A piece is stored, or
//! reduced into its target, on its own lane. Pieces that are the operands of one result are only
//! fetched there, and reduced in order on the main lane once all have come.
//!
//! Whatever uses a channel that is pushed over stays on the main lane, since such a channel has
//! one queue for both directions. So no two lanes use one channel between a fork and its join.

use oxccl_shared::limits::MAX_RANKS;
use oxccl_shared::{Capabilities, Status};

use super::{Cut, Piece, Protocol, Round, Stretch};
use crate::fabric::{Bank, Buffer, Fabric, Lane, Notify, Payload, Place, REVERSE, SECOND_FABRIC};
use crate::program::{Area, Passage, Role};
use crate::schedule::{Exchange, Part, Strand};
use crate::slice::align;
use crate::tasks::{Flow, Tasks};

/// An operand a rank, and one for a running result.
type FoldOperands = heapless::Vec<Place, { MAX_RANKS as usize + 1 }>;

/// What becomes of a strand's pieces.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Use {
    Store,
    /// Its one piece is reduced with this member's own value.
    Accumulate,
    /// Its pieces are the operands of one reduction.
    Reduce,
}

/// How a strand is received.
#[derive(Clone, Copy, Debug)]
pub(super) struct Intake<'a> {
    strand: &'a Strand,
    pub usage: Use,
    /// Each transfer has a landing slot of `slot_bytes`, starting with slot number `first_slot`.
    slot_bytes: u64,
    first_slot: u32,
    /// Whether several lanes fetch pieces.
    is_forked: bool,
}

impl Intake<'_> {
    /// The number of the transfer that is `piece`, as member `sender` has it.
    pub fn index_of(&self, sender: u32, piece: &Piece) -> Option<u32> {
        let is_on_rail = (self.strand.part == Part::SecondFabric) == (piece.rail == SECOND_FABRIC);
        self.strand.with(sender).filter(|_| is_on_rail).map(|_| sender - self.strand.first.peer)
    }
}

impl Round<'_> {
    pub(super) fn receive(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        let (own, [first, second]) = (self.tier.group.rank, &self.exchange.receives);
        let transfers = first.count.saturating_add(second.count);
        let peers = transfers
            - [first, second].map(|it| u32::from(self.lists(it, own))).iter().sum::<u32>();
        if peers < transfers && (!self.folds(&self.exchange) || peers == 0) {
            self.keep(tasks)?;
        }
        let pushed = if self.plan.pushes { self.invite(tasks)? } else { 0 };
        if peers == 0 || !(self.is_round_trip() || self.is_wanted_by(self.rank())) {
            return if self.plan.pushes { self.push(tasks) } else { Ok(()) };
        }

        // If the main lane has pushed pieces to wait for, side lanes pull all the other pieces.
        let wanted = peers - pushed + u32::from(pushed > 0);
        let lanes = if self.plan.is_batch() { 1 } else { self.plan.lanes().min(wanted) };
        let first_turn = u32::from(pushed > 0 && lanes > 1);
        let intakes =
            (self.intakes(&self.exchange, own)).map(|it| Intake { is_forked: lanes > 1, ..it });

        tasks.fork(lanes)?;
        if self.plan.pushes {
            self.push(tasks)?;
        }
        let mut turn = first_turn;
        for intake in &intakes {
            self.each_piece(intake.strand, false, |index, piece| {
                if piece.protocol == Protocol::Pushed {
                    return self.fetch(tasks, self.lane, intake, index, piece);
                }
                let lane = self.lane + turn;
                turn = if turn + 1 == lanes { first_turn } else { turn + 1 };
                self.fetch(tasks, lane, intake, index, piece)
            })?;
        }
        tasks.join(lanes)?;
        for intake in
            intakes.iter().filter(|intake| intake.usage == Use::Reduce && intake.strand.count > 1)
        {
            self.reduce(tasks, intake)?;
            self.each_piece(intake.strand, false, |_, piece| match piece.protocol {
                _ if self.is_round_trip() => self.reply(tasks, piece),
                _ if self.lands(intake, piece) => Ok(()),
                _ => self.release(tasks, self.lane, piece),
            })?;
        }
        Ok(())
    }

    /// Whether `strand` has a transfer of `member` to itself.
    #[inline]
    fn lists(&self, strand: &Strand, member: u32) -> bool {
        strand.with(member).is_some() && self.phase.role != Role::Message
    }

    #[inline]
    fn folds(&self, exchange: &Exchange) -> bool {
        self.phase.folds() && !exchange.hands_over
    }

    /// How `member` receives the strands of its `exchange`.
    #[inline]
    pub(super) fn intakes<'e>(&self, exchange: &'e Exchange, member: u32) -> [Intake<'e>; 2] {
        let [first, second] = &exchange.receives;
        let (slot_bytes, first_slot) = match self.phase.role {
            _ if self.plan.can(Capabilities::FUSED) => (0, 0),
            // A batch's messages arrive side by side, so each sender has a slot of its own.
            Role::Message => (self.plan.slot_bytes(), first.first.peer),
            _ => {
                let slots = u64::from(first.count.saturating_add(second.count)).max(1);
                (align::down(self.plan.bank_bytes() / slots, align::SLICE), 0)
            }
        };
        [(first, first_slot), (second, first.count)].map(|(strand, first_slot)| {
            let usage = match strand.count {
                _ if !self.folds(exchange) => Use::Store,
                1 if !self.lists(strand, member) => Use::Accumulate,
                _ => Use::Reduce,
            };
            Intake { strand, usage, slot_bytes, first_slot, is_forked: false }
        })
    }

    /// Waits for `piece`, and stores or accumulates it. An operand of a wider reduction is only
    /// fetched.
    #[inline]
    fn fetch(
        &self,
        tasks: &mut Tasks<'_, impl Fabric>,
        lane: Lane,
        intake: &Intake<'_>,
        index: u32,
        piece: &Piece,
    ) -> Flow {
        let is_pushed = piece.protocol == Protocol::Pushed;
        let arrival = if is_pushed { Notify::Data } else { Notify::Offer(self.bank) };
        tasks.wait(lane, piece.signal(arrival))?;
        if self.compares(&self.exchange, self.tier.group.rank, piece.member, piece) {
            self.fetch_signature(tasks, lane, piece)?;
        }
        let own = if intake.usage == Use::Accumulate { self.source } else { self.target };
        let areas = [self.target, own];
        let lands = self.lands(intake, piece);
        if lands {
            if !is_pushed {
                self.grid.each(piece.slices, piece.part, areas, |stretch, before| {
                    let from = self.offered(piece, stretch, before);
                    let to = self.landing(intake, index, stretch, before)?;
                    self.transfer(tasks, lane, &[from], &[to], stretch.bytes)
                })?;
            }
            self.release(tasks, lane, piece)?;
        }
        if intake.usage == Use::Reduce || self.is_stored_by_sender(intake, piece) {
            return Ok(());
        }
        self.grid.each(piece.slices, piece.part, areas, |stretch, before| {
            let from = match lands {
                true => self.landing(intake, index, stretch, before)?,
                false => self.offered(piece, stretch, before),
            };
            let target = [self.grid.place(self.target, stretch)?];
            if intake.usage == Use::Store {
                return self.transfer(tasks, lane, &[from], &target, stretch.bytes);
            }
            let sources = [self.grid.place(self.source, stretch)?, from];
            self.transfer(tasks, lane, &sources, &target, stretch.bytes)
        })?;
        if lands { Ok(()) } else { self.release(tasks, lane, piece) }
    }

    /// Reduces a strand's pieces and this member's own value, in the strand's order.
    // Never inlined, since its lists of operands are most of the kernel's stack.
    #[inline(never)]
    fn reduce(&self, tasks: &mut Tasks<'_, impl Fabric>, intake: &Intake<'_>) -> Flow {
        let strand = intake.strand;
        let own =
            strand.with(self.tier.group.rank).map(|_| self.tier.group.rank - strand.first.peer);
        // Hardware that reduces two operands at a time needs a target that is also an operand to
        // come first.
        let leads = self.source == self.target || own.is_none();
        let is_aliased =
            self.plan.in_place && (self.source, self.target) == (Area::Input, Area::Output);
        let add = |list: &mut FoldOperands, place| list.push(place).map_err(|_| Status::Internal);

        self.grid.each(
            self.slices(strand.first),
            strand.part,
            [self.target, self.source],
            |stretch, before| {
                let (mut sources, mut targets) = (FoldOperands::new(), FoldOperands::new());
                if let Some(index) =
                    own.filter(|_| is_aliased && !self.plan.can(Capabilities::FUSED))
                {
                    add(&mut targets, self.landing(intake, index, stretch, before)?)?;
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
                    let landed = self
                        .lands(intake, &piece)
                        .then(|| self.landing(intake, index, stretch, before));
                    add(
                        &mut sources,
                        landed.unwrap_or(Ok(self.offered(&piece, stretch, before)))?,
                    )?;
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
        match self.answer(piece) {
            Some(notify) => tasks.record(lane, piece.signal(notify), Payload::None),
            None => Ok(()),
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
        let place = self.staged(piece.peer, piece.rail, self.far(piece, stretch));
        match place.buffer {
            // `Buffer::Staging` implies rail 0, so a slot on another rail is named by its offset in
            // the bank.
            Buffer::Staging(slot) if piece.rail == REVERSE => {
                let bank = Buffer::Work { owner: slot.owner, bank: slot.bank, rail: REVERSE };
                bank.at(u64::from(slot.number) * self.plan.slot_bytes())
            }
            _ => place,
        }
    }

    /// `stretch` of `piece`, as the member at its other end numbers it. In an all-to-all each end
    /// keeps the piece under the other end's number.
    #[inline]
    pub(super) fn far(&self, piece: &Piece, mut stretch: Stretch) -> Stretch {
        if let (Role::AllToAll, Cut::Blocks { width, .. }) = (self.phase.role, self.grid.cut) {
            stretch.block =
                stretch.block - piece.slices.first() * width + self.tier.group.rank * width;
        }
        stretch
    }

    /// A piece lands in this rank's staging buffer if it is pushed. A pulled piece lands there only
    /// for a reduction that the channel cannot do, or whose operands several lanes fetch.
    #[inline]
    fn lands(&self, intake: &Intake<'_>, piece: &Piece) -> bool {
        let reduces = piece.capabilities.contains(Capabilities::READ_REDUCE);
        let is_usable = match intake.usage {
            _ if piece.protocol == Protocol::Pushed => false,
            Use::Store => true,
            Use::Accumulate => reduces,
            Use::Reduce => reduces && !intake.is_forked,
        };
        !is_usable && !self.plan.can(Capabilities::FUSED)
    }

    /// Where `stretch` of transfer `index` lands.
    #[inline]
    pub(super) fn landing(
        &self,
        intake: &Intake<'_>,
        index: u32,
        stretch: Stretch,
        before: u64,
    ) -> Result<Place, Status> {
        if before + stretch.bytes > intake.slot_bytes {
            return Err(Status::Unavailable);
        }
        let start = u64::from(intake.first_slot + index) * intake.slot_bytes;
        Ok(Buffer::Work { owner: self.rank(), bank: Bank::Landing, rail: 0 }.at(start + before))
    }
}

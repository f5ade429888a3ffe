//! What each action of a round asks of the fabric. An action is one task, or none.

use oxccl_shared::limits::MAX_RANKS;
use oxccl_shared::{Capabilities, Status};

use super::{Piece, Protocol, Round};
use crate::fabric::{Buffer, DONE, Fabric, Lane, Move, Notify, Payload, Place, Progress};
use crate::template::Effect;

/// An operand a rank, and one for a running result.
type Operands = heapless::Vec<Place, { MAX_RANKS as usize + 1 }>;

/// One thing done about one piece.
#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// The sender copies it to its slot, unless it travels inline or is lent.
    Stage,
    /// The sender says that it can be read.
    Offer,
    /// The receiver waits for that.
    AwaitOffer,
    /// The receiver copies it to its own staging buffer, if it cannot use it from the peer's.
    Land,
    /// The receiver copies it to the target.
    Store,
    /// The receiver says that it has been read.
    Release,
    /// The sender waits for that.
    AwaitRelease,
    /// The receiver says that the reduced piece can be read.
    Reply,
    /// The sender waits for that.
    AwaitReply,
    /// The sender copies the reduced piece to the target.
    Collect,
    /// The sender stages its next piece, while the slot that it has just read is in its cache.
    Restage,
    /// The sender gives back a reply that was lent.
    Return,
    /// The receiver waits for that.
    AwaitReturn,
}

impl Round<'_> {
    pub(super) fn act(
        &self,
        action: Action,
        piece: &Piece,
        fabric: &mut impl Fabric,
        lane: Lane,
    ) -> Progress {
        let (rank, peer, bank) = (self.rank, piece.transfer.peer, self.bank);
        let (inline, direct) =
            (piece.protocol == Protocol::Inline, piece.protocol == Protocol::Direct);
        let mut copy =
            |source, target| self.transfer(fabric, lane, &[source], &[target], piece.bytes);
        match action {
            Action::Stage if !(self.restages && self.chunk > 0) => self.stage(piece, fabric, lane),
            Action::Restage if self.restages => {
                let next = Round { chunk: self.chunk + 1, ..*self };
                next.sent(piece.transfer).map_or(DONE, |piece| next.stage(&piece, fabric, lane))
            }
            Action::Offer => {
                let payload = self.payload(piece, self.slot(rank, piece));
                fabric.record(lane, piece.signal(Notify::Offer(bank)), payload)
            }
            Action::AwaitOffer => fabric.wait(lane, piece.signal(Notify::Offer(bank))),
            Action::Land if self.lands() => copy(self.offered(piece), self.arrived(piece)),
            Action::Store => copy(self.arrived(piece), piece.place),
            Action::Release if !inline => {
                fabric.record(lane, piece.signal(Notify::Release(bank)), Payload::None)
            }
            Action::AwaitRelease if !inline => {
                fabric.wait(lane, piece.signal(Notify::Release(bank)))
            }
            Action::Reply => {
                let slot = self.slot(peer, piece);
                let wanted = self.wants_reply(piece);
                let payload = if wanted { self.payload(piece, slot) } else { Payload::None };
                fabric.record(lane, piece.signal(Notify::Reply(bank)), payload)
            }
            Action::AwaitReply => fabric.wait(lane, piece.signal(Notify::Reply(bank))),
            Action::Collect if self.stage.audience.has(rank) => {
                let source =
                    if direct { Buffer::Announced(peer).at(0) } else { self.slot(rank, piece) };
                copy(source, self.piece(&self.stage.target, piece.transfer).place)
            }
            Action::Return if direct => {
                fabric.record(lane, piece.signal(Notify::Return(bank)), Payload::None)
            }
            Action::AwaitReturn if self.wants_reply(piece) && self.lends(piece) => {
                fabric.wait(lane, piece.signal(Notify::Return(bank)))
            }
            _ => DONE,
        }
    }

    fn stage(&self, piece: &Piece, fabric: &mut impl Fabric, lane: Lane) -> Progress {
        if piece.protocol == Protocol::Inline || self.lends(piece) || !self.is_first_in_slot(piece)
        {
            return DONE;
        }
        self.transfer(fabric, lane, &[piece.place], &[self.slot(self.rank, piece)], piece.bytes)
    }

    /// Copies the slice that this rank sends to itself, unless it is there already.
    pub(super) fn keep(&self, fabric: &mut impl Fabric, lane: Lane) -> Progress {
        let (Some(source), Some(transfer)) =
            (self.own_source(), self.exchange.receives.with(self.rank))
        else {
            return DONE;
        };
        let target = self.piece(&self.stage.target, transfer);
        if self.plan.in_place || source == target.place || !self.stage.audience.has(self.rank) {
            return DONE;
        }
        self.transfer(fabric, lane, &[source], &[target.place], target.bytes)
    }

    /// Reduces the pieces received, in the schedule's order, for every rank that wants the result.
    pub(super) fn reduce(&self, fabric: &mut impl Fabric, lane: Lane) -> Progress {
        let receives = self.exchange.receives;
        if receives.count <= 1 {
            return self.keep(fabric, lane);
        }
        let result = self.piece(&self.stage.target, receives.first);
        let (mut sources, mut targets) = (Operands::new(), Operands::new());
        let add = |list: &mut Operands, place| list.push(place).map_err(|_| Status::Internal);
        // Two operands at a time, the running result needs memory that is local and no operand.
        if !self.plan.can(Capabilities::FUSED) && (self.plan.in_place || self.is_round_trip()) {
            add(&mut targets, self.landing(self.rank))?;
        }
        if self.stage.audience.has(self.rank) {
            add(&mut targets, result.place)?;
        }
        for transfer in receives.iter() {
            let piece = Piece { transfer, ..result };
            if transfer.peer == self.rank {
                add(&mut sources, self.own_source().ok_or(Status::Internal)?)?;
                continue;
            }
            add(&mut sources, self.arrived(&piece))?;
            if self.wants_reply(&piece) && !self.lends(&piece) {
                add(&mut targets, self.slot(transfer.peer, &piece))?;
            }
        }
        self.transfer(fabric, lane, &sources, &targets, result.bytes)
    }

    fn transfer(
        &self,
        fabric: &mut impl Fabric,
        lane: Lane,
        sources: &[Place],
        targets: &[Place],
        bytes: u64,
    ) -> Progress {
        if bytes == 0 {
            return DONE;
        }
        let param = self.plan.view.param;
        let (data_type, reduce_op) = (param.data_type, param.reduce_op);
        fabric.transfer(lane, &Move { sources, targets, bytes, data_type, reduce_op })
    }

    fn own_source(&self) -> Option<Place> {
        Some(self.piece(&self.stage.source, self.exchange.sends.with(self.rank)?).place)
    }

    /// Sends that share a slot carry the same slice, which is staged once.
    fn is_first_in_slot(&self, piece: &Piece) -> bool {
        let sends = self.exchange.sends;
        sends.stride.slot != 0
            || sends.iter().find(|&t| self.sent(t).is_some()) == Some(piece.transfer)
    }

    fn wants_reply(&self, piece: &Piece) -> bool {
        self.is_round_trip() && self.stage.audience.has(piece.transfer.peer)
    }

    /// What the flag says of `piece`, which is in `slot` if it was staged.
    fn payload(&self, piece: &Piece, slot: Place) -> Payload {
        match piece.protocol {
            Protocol::Inline => Payload::Inline(piece.place, piece.bytes),
            Protocol::Staged => Payload::None,
            Protocol::Direct => Payload::At(if self.lends(piece) { piece.place } else { slot }),
        }
    }

    /// Where the peer has put its offer.
    fn offered(&self, piece: &Piece) -> Place {
        match piece.protocol {
            Protocol::Staged => self.slot(piece.transfer.peer, piece),
            Protocol::Inline | Protocol::Direct => Buffer::Announced(piece.transfer.peer).at(0),
        }
    }

    /// Where the offer is used from.
    fn arrived(&self, piece: &Piece) -> Place {
        if self.lands() { self.landing(piece.transfer.peer) } else { self.offered(piece) }
    }

    /// Offers land first where the channel cannot use them in place, and before a reduction whose
    /// operands several lanes fetch.
    fn lands(&self) -> bool {
        let (plan, folds) = (self.plan, self.stage.effect != Effect::Copy);
        let usable = plan.can(Capabilities::ANY_LOCAL)
            && (!folds || (self.lanes == 1 && plan.can(Capabilities::READ_REDUCE)));
        !plan.can(Capabilities::FUSED) && !usable
    }
}

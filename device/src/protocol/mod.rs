//! How one step crosses the channels.
//!
//! A *round* is one step of one chunk. In it the sender *offers* its piece, and the receiver pulls:
//!
//! | [`Protocol`] | The offer's data is | The sender learns that it was read |
//! |---|---|---|
//! | Inline | in the flag | never: the channel holds the copy |
//! | Staged | in a slot of the sender's staging buffer | by a release |
//! | Direct | where the flag says: in the sender's mapped buffer, or staged | by a release |
//!
//! Rounds alternate between two banks of slots, and a sender *reclaims* a bank only when it needs
//! it again, or at the end. So it stages one chunk while its peers read the one before. Each notify
//! is answered before it is recorded again, which is what lets it be a single bit, and a call
//! leaves none set.
//!
//! A round trip answers the offer with a *reply* instead: the receiver writes the reduced piece
//! back over the slot that it came in. On a CPU each cache line then changes hands once each way,
//! where a second staging copy would first have to take it away from its last reader.

mod actions;
mod program;

use oxccl_shared::{Capabilities, Modes, Rank, Status};
pub(crate) use program::Position;

use crate::fabric::{Bank, Buffer, Notify, Place, Signal, Slot};
use crate::plan::Plan;
use crate::schedule::{Exchange, Transfer};
use crate::template::{Area, Effect, Stage, Template};

/// Chosen for each transfer from its length, which both ends know.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Protocol {
    Inline,
    Staged,
    Direct,
}

/// One step of one chunk, on one rank.
#[derive(Debug)]
pub(crate) struct Round<'a> {
    plan: &'a Plan<'a>,
    stage: &'a Stage<'a>,
    exchange: Exchange,
    /// This rank's number as the schedule sees it.
    rank: Rank,
    chunk: u64,
    bank: Bank,
    /// Lanes that share out the receives.
    lanes: u32,
    /// Whether the next round is this round trip again, on the next chunk.
    restages: bool,
}

/// The part of one transfer that moves in a round.
#[derive(Clone, Copy, Debug)]
struct Piece {
    transfer: Transfer,
    /// Where it lies in this rank's buffer.
    place: Place,
    bytes: u64,
    protocol: Protocol,
    /// See [`Signal::Channel`].
    count: u64,
}

impl Piece {
    fn signal(&self, notify: Notify) -> Signal {
        Signal::Channel { peer: self.transfer.peer, rail: 0, notify, count: self.count }
    }
}

impl<'a> Round<'a> {
    /// Round `number` of `template`, which has `lanes` to itself.
    pub fn new(
        plan: &'a Plan<'a>,
        template: &'a Template<'a>,
        number: u64,
        lanes: u32,
    ) -> Result<Self, Status> {
        let steps = u64::from(template.steps());
        let chunk = number.checked_div(steps).ok_or(Status::Internal)?;
        let (stage, step) = template.locate((number % steps) as u32).ok_or(Status::Internal)?;
        let exchange = stage.schedule.exchange(template.group, step);
        let bank = if number.is_multiple_of(2) { Bank::Even } else { Bank::Odd };
        let lanes = lanes.min(exchange.receives.count).max(1);
        let restages = steps == 1 && stage.effect == Effect::FoldAndReply;
        Ok(Self { plan, stage, exchange, rank: template.group.rank, chunk, bank, lanes, restages })
    }

    fn is_round_trip(&self) -> bool {
        self.stage.effect == Effect::FoldAndReply
    }

    fn piece(&self, area: &Area<'_>, transfer: Transfer) -> Piece {
        let (plan, param) = (self.plan, self.plan.view.param);
        let slice = area.slice(transfer.slice);
        let piece = slice.piece(plan.chunk_bytes, self.chunk);
        let inline_bytes = plan.resources.context.inline_bytes.min(plan.chunk_bytes);
        let protocol = if plan.can(Capabilities::INLINE)
            && slice.bytes <= inline_bytes
            && !self.is_round_trip()
        {
            Protocol::Inline
        } else if plan.can(Capabilities::DIRECT) && slice.bytes >= param.direct_bytes {
            Protocol::Direct
        } else {
            Protocol::Staged
        };
        let is_uneven = param.operation.shape().is_uneven();
        let count = if is_uneven { slice.bytes / param.data_type.size() } else { param.count };
        Piece { transfer, place: area.buffer.at(piece.offset), bytes: piece.bytes, protocol, count }
    }

    /// `transfer`'s piece of `area`, if it crosses a channel to `receiver` in this round.
    fn crossing(&self, area: &Area<'_>, transfer: Transfer, receiver: Rank) -> Option<Piece> {
        // A send or receive may name its own rank, and then has a channel to it.
        let Exchange { sends, receives } = self.exchange;
        let is_local = transfer.peer == self.rank && sends.count > 0 && receives.count > 0;
        if is_local || !(self.is_round_trip() || self.stage.audience.has(receiver)) {
            return None;
        }
        // Even an empty transfer signals once, so that its two ends compare their calls.
        Some(self.piece(area, transfer)).filter(|piece| piece.bytes > 0 || self.chunk == 0)
    }

    fn sent(&self, transfer: Transfer) -> Option<Piece> {
        self.crossing(&self.stage.source, transfer, transfer.peer)
    }

    fn received(&self, transfer: Transfer) -> Option<Piece> {
        self.crossing(&self.stage.target, transfer, self.rank)
    }

    fn has_output(&self) -> bool {
        !self.is_round_trip() || self.stage.audience.has(self.rank)
    }

    /// Whether the peer reads `piece` where it lies. Only this rank needs to know.
    fn lends(&self, piece: &Piece) -> bool {
        let mapped = match piece.place.buffer {
            Buffer::Input => Modes::INPUT_MAPPED,
            Buffer::Output if self.has_output() => Modes::OUTPUT_MAPPED,
            _ => return false,
        };
        piece.protocol == Protocol::Direct
            && piece.bytes > 0
            && self.plan.view.param.modes.contains(mapped)
            && !(self.plan.in_place && self.stage.overwrites_sent)
    }

    /// The slot in `sender`'s staging buffer that `piece` crosses by.
    fn slot(&self, sender: Rank, piece: &Piece) -> Place {
        // A round trip has its slots back when it ends, so it stays in the bank that is in cache.
        let bank = if self.is_round_trip() { Bank::Even } else { self.bank };
        Buffer::Staging(Slot { owner: sender, bank, number: piece.transfer.slot as u16 }).at(0)
    }

    /// Where this rank keeps what it has read from `peer`.
    fn landing(&self, peer: Rank) -> Place {
        Buffer::Staging(Slot { owner: self.rank, bank: Bank::Landing, number: peer as u16 }).at(0)
    }
}

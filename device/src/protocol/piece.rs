//! Which of a round's transfers cross a channel, and by which protocol.

use oxccl_shared::{Capabilities, Rank, Status};

use super::{Cut, Round};
use crate::fabric::{Notify, REVERSE, Rail, SECOND_FABRIC, Signal};
use crate::program::{Passage, Role};
use crate::schedule::{Part, Slices, Strand, Transfer};
use crate::tasks::Flow;

/// Chosen for each transfer from its channel and its length, which both ends know.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Protocol {
    Inline,
    Staged,
    Direct,
    Framed,
    Pushed,
}

/// A transfer that crosses a channel in this round.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    /// The rank at the other end, and its number in the group.
    pub peer: Rank,
    pub member: u32,
    pub slices: Slices,
    pub part: Part,
    pub rail: Rail,
    pub capabilities: Capabilities,
    pub protocol: Protocol,
    /// See [`Signal::Channel`].
    pub count: u64,
}

impl Piece {
    #[inline]
    pub fn signal(&self, notify: Notify) -> Signal {
        Signal::Channel { peer: self.peer, rail: self.rail, notify, count: self.count }
    }
}

impl Round<'_> {
    /// Transfer `index` of `strand`, if it crosses a channel in this round.
    #[inline(always)]
    pub(super) fn piece(
        &self,
        strand: &Strand,
        index: u32,
        is_sent: bool,
    ) -> Result<Option<Piece>, Status> {
        let (transfer, coordinates) = (strand.get(index), &self.program.coordinates);
        let (member, slices, part) = (transfer.peer, self.slices(transfer), strand.part);
        let mut rail = if part == Part::SecondFabric { SECOND_FABRIC } else { 0 };
        self.check(transfer)?;
        if rail > 0 && !self.tier.level.template.has_two_rails {
            return Err(Status::Internal);
        }
        let peer =
            coordinates.rank(match (self.grid.cut, coordinates.groups.get(member as usize)) {
                (Cut::Piece(from, _), Some(range)) => range.first + from.owner(range.size),
                _ => self.tier.base + member * self.tier.level.stride,
            });
        let receiver = if is_sent { peer } else { self.rank() };
        if self.is_own(member) || !(self.is_round_trip() || self.is_wanted_by(receiver)) {
            return Ok(None);
        }

        let capabilities = self.plan.channel(peer, rail);
        if capabilities.contains(Capabilities::ORDERED)
            && self.phase.role == Role::Message
            && is_sent == (peer < self.rank())
        {
            rail = REVERSE;
        }
        let (mut protocol, mut count) = (Protocol::Staged, self.program.count.unwrap_or(0));
        if self.grid.ends_by_pair() {
            let area = if is_sent { self.source } else { self.target };
            let bytes = self.grid.whole(area, slices.first()).bytes;
            // Even an empty transfer signals once, so that its two ends compare their calls.
            if self.grid.chunk > 0 && bytes <= self.grid.chunk * self.program.chunk_bytes {
                return Ok(None);
            }
            if self.program.count.is_none() {
                count = bytes >> self.plan.view.param.data_type.size().trailing_zeros();
            }
            protocol = self.shortcut(capabilities, bytes).unwrap_or(protocol);
        }
        if capabilities.contains(Capabilities::FRAMED) {
            protocol = Protocol::Framed;
        } else if self.plan.pushes && capabilities.contains(Capabilities::POSTED) {
            protocol = Protocol::Pushed;
        }
        Ok(Some(Piece { peer, member, slices, part, rail, capabilities, protocol, count }))
    }

    /// Refuses a transfer that no right schedule has, and that could leave its buffer.
    #[inline(always)]
    pub(super) fn check(&self, transfer: Transfer) -> Result<(), Status> {
        let takes_several = self.phase.relays && self.phase.role != Role::AllToAll;
        let is_right = transfer.peer < self.tier.group.size
            && self.slices(transfer).first() < self.grid.slices
            && transfer.slices.count() <= if takes_several { self.grid.slices } else { 1 };
        if is_right { Ok(()) } else { Err(Status::Internal) }
    }

    /// The protocol by which a block of `bytes` can avoid a staging slot, if the channel has one.
    #[inline]
    fn shortcut(&self, capabilities: Capabilities, bytes: u64) -> Option<Protocol> {
        let inline_bytes = self.plan.resources.context.inline_bytes.min(self.program.chunk_bytes);
        match self.program.passage {
            _ if self.program.is_custom => None,
            Passage::Work => None,
            Passage::Slots
                if capabilities.contains(Capabilities::INLINE) && bytes <= inline_bytes =>
            {
                Some(Protocol::Inline)
            }
            _ => (capabilities.contains(Capabilities::DIRECT)
                && bytes >= self.plan.view.param.direct_bytes)
                .then_some(Protocol::Direct),
        }
    }

    /// Calls `visit` on each piece of `strand` that crosses a channel, with its index.
    #[inline(always)]
    pub(super) fn each_piece(
        &self,
        strand: &Strand,
        is_sent: bool,
        mut visit: impl FnMut(u32, &Piece) -> Flow,
    ) -> Flow {
        for index in 0..strand.count {
            if let Some(piece) = self.piece(strand, index, is_sent)? {
                visit(index, &piece)?;
            }
        }
        Ok(())
    }
}

//! Which pieces carry their sender's signature, on a fabric that has no headers to carry it.
//!
//! If any two ranks disagree, so do two neighbours in any graph that connects them all. So only
//! enough pieces are signed to connect each level's groups, all in the first chunk. Where each pair
//! has a count of its own, every pair's first piece is.

use oxccl_shared::Operation;

use super::{Piece, Round};
use crate::fabric::{Fabric, SECOND_FABRIC, Signing};
use crate::program::{Area, Mark, Role};
use crate::schedule::Exchange;
use crate::tasks::{Flow, Tasks};

/// At most this many steps more than a group's size are signed, whatever a custom schedule asks.
const SPARE_STEPS: u32 = 32;

impl Round<'_> {
    /// Whether any piece of this round, which is `mark`, is signed.
    pub(super) fn is_signed_round(&self, mark: Mark) -> bool {
        if !self.plan.is_signed || mark.chunk > 0 || mark.piece.above > 0 {
            return false;
        }
        // An earlier phase on this level has connected every group, unless it was a scatter, which
        // runs only where the root's data is.
        let mut earlier = self.program.phases.iter().take(mark.phase.into());
        let is_connected =
            earlier.any(|phase| phase.depth == self.phase.depth && phase.role != Role::Scatter);
        let group = self.tier.group;
        let steps = self.phase.schedule.steps_to_connect(group).min(group.size + SPARE_STEPS);
        self.is_by_pair() || (!is_connected && self.step < steps)
    }

    fn is_by_pair(&self) -> bool {
        self.phase.role == Role::Message || self.plan.view.param.operation == Operation::AllToAllV
    }

    /// Puts this rank's signature in its outbox, before the first notify that lets a peer fetch it.
    pub(super) fn publish(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        if self.phase.role != Role::Message {
            // A batch's copy to the rank itself has no peer.
            let is_collective = !self.plan.is_batch();
            return if is_collective { tasks.sign(self.lane, Signing::Publish) } else { Ok(()) };
        }
        self.exchange.sends[0].iter().try_for_each(|sent| {
            let count = self.grid.whole(Area::Input, 0).bytes;
            tasks.sign(self.lane, Signing::PublishTo { peer: sent.peer, count })
        })
    }

    /// Whether `piece` is signed. It goes from member `sender` to `receiver`, whose `exchange`
    /// this is.
    #[inline]
    pub(super) fn compares(
        &self,
        exchange: &Exchange,
        receiver: u32,
        sender: u32,
        piece: &Piece,
    ) -> bool {
        if !self.is_signed || piece.rail == SECOND_FABRIC {
            return false;
        }
        // In a full mesh, a ring of neighbours is enough.
        let ([sends, _], [receives, _]) = (&exchange.sends, &exchange.receives);
        let is_mesh =
            sends.count > 1 && receives.with(receiver).and(receives.with(sender)).is_some();
        let is_next = sender == receiver + 1
            || (sender == receives.first.peer && receives.with(receiver + 1).is_none());
        self.is_by_pair() || !is_mesh || is_next
    }

    /// Takes the signature that came with `piece`.
    pub(super) fn fetch_signature(
        &self,
        tasks: &mut Tasks<'_, impl Fabric>,
        lane: u32,
        piece: &Piece,
    ) -> Flow {
        let is_message = self.phase.role == Role::Message;
        let count = if is_message { self.grid.whole(Area::Output, 0).bytes } else { piece.count };
        let count = self.is_by_pair().then_some(count);
        tasks.sign(lane, Signing::Fetch { peer: piece.peer, rail: piece.rail, count })
    }
}

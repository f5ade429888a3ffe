//! The order of a round's actions, as tables, and the loop that walks them.

use core::task::{Poll, ready};

use oxccl_shared::Status;

use super::Round;
use super::actions::Action::{self, *};
use crate::barrier::{fork, join};
use crate::fabric::{DONE, Fabric, Lane, Progress, resume};
use crate::template::Effect;

/// Actions that run together. Side lanes do nothing but their share of a `Spread`.
#[derive(Clone, Copy, Debug)]
enum Phase {
    /// For each piece that this rank sends.
    Sends(&'static [Action]),
    /// For each piece that it receives.
    Receives(&'static [Action]),
    /// As `Receives`, shared out between lanes so that all links are busy at once.
    Spread(&'static [Action]),
    /// The rank's copy to itself.
    Keep,
    /// The reduction of all that it received.
    Reduce,
    Fork,
    Join,
}
use Phase::*;

const COPY: &[Phase] =
    &[Sends(&[Stage, Offer]), Keep, Fork, Spread(&[AwaitOffer, Land, Store, Release]), Join];

const FOLD: &[Phase] = &[
    Sends(&[Stage, Offer]),
    Fork,
    Spread(&[AwaitOffer, Land]),
    Join,
    Reduce,
    Receives(&[Release]),
];

const ROUND_TRIP: &[Phase] = &[
    Sends(&[Stage, Offer]),
    Fork,
    Spread(&[AwaitOffer, Land]),
    Join,
    Reduce,
    Receives(&[Reply]),
    Sends(&[AwaitReply, Collect, Restage, Return]),
];

/// How far a lane has come in a round.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    phase: usize,
    /// The transfer, lane or peer.
    pub index: u32,
    pub action: u32,
}

impl Round<'_> {
    /// Runs `lane`'s part of the next phase, and says whether that was the round's last.
    pub fn advance(
        &self,
        fabric: &mut impl Fabric,
        lane: Lane,
        at: &mut Position,
    ) -> Poll<Result<bool, Status>> {
        let program = match self.stage.effect {
            Effect::Copy => COPY,
            Effect::Fold => FOLD,
            Effect::FoldAndReply => ROUND_TRIP,
        };
        if let Some(&phase) = program.get(at.phase) {
            ready!(self.run(phase, fabric, lane, at))?;
        }
        at.phase = (at.phase + 1) % program.len();
        Poll::Ready(Ok(at.phase == 0))
    }

    /// Waits until no peer reads what this round staged or lent.
    pub fn reclaim(&self, fabric: &mut impl Fabric, lane: Lane, at: &mut Position) -> Progress {
        let phase =
            if self.is_round_trip() { Receives(&[AwaitReturn]) } else { Sends(&[AwaitRelease]) };
        self.run(phase, fabric, lane, at)
    }

    fn run(
        &self,
        phase: Phase,
        fabric: &mut impl Fabric,
        lane: Lane,
        at: &mut Position,
    ) -> Progress {
        // With one lane to itself the round runs on whichever that is: a batch's items do so.
        let share = if self.plan.is_batch() { 0 } else { lane };
        let (actions, first, stride) = match phase {
            _ if share >= self.lanes => return DONE,
            Fork | Join if self.lanes == 1 => return DONE,
            Fork => return fork(fabric, lane, self.lanes, &mut at.index),
            Join => return join(fabric, lane, self.lanes, &mut at.index),
            Spread(actions) => (actions, share, self.lanes),
            _ if share > 0 => return DONE,
            Keep => return self.keep(fabric, lane),
            Reduce => return self.reduce(fabric, lane),
            Sends(actions) | Receives(actions) => (actions, 0, 1),
        };
        let sending = matches!(phase, Sends(_));
        let transfers = if sending { self.exchange.sends } else { self.exchange.receives };
        resume((first..transfers.count).step_by(stride as usize), &mut at.index, |index| {
            let transfer = transfers.get(index);
            match if sending { self.sent(transfer) } else { self.received(transfer) } {
                Some(piece) => resume(actions, &mut at.action, |&action| {
                    self.act(action, &piece, fabric, lane)
                }),
                None => DONE,
            }
        })
    }
}

//! Walks a plan chunk by chunk, and can stop and resume at any task.
//!
//! Each lane has a [`Cursor`], and lanes take turns a phase at a time. So a fabric that only queues
//! fills its queues evenly, and none grows behind a wait whose record is not yet queued.

use core::task::{Poll, ready};

use oxccl_shared::limits::MAX_LANES;
use oxccl_shared::{Modes, Operation, Status};

use crate::barrier::{Barrier, fork, join};
use crate::batch;
use crate::fabric::{DONE, Fabric, Lane, Progress, resume};
use crate::plan::Plan;
use crate::protocol::{Position, Round};
use crate::template::Template;

/// Rounds that a bank stays out before it is reclaimed.
const BANKS: u64 = 2;

/// How far one lane has come. It starts as the default, and holds no reference to the plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    state: State,
    /// The batch's item, if the call is one.
    item: u32,
    round: u64,
    position: Position,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum State {
    #[default]
    Opening,
    Reclaiming,
    Running,
    Closing,
    Finished,
}

/// Gives `fabric` every task of `plan`, offering each again until it is taken.
pub fn expand(plan: &Plan<'_>, fabric: &mut impl Fabric) -> Result<(), Status> {
    let mut cursors = [Cursor::default(); MAX_LANES as usize];
    loop {
        if let Poll::Ready(result) = advance(plan, &mut cursors, fabric) {
            return result;
        }
    }
}

/// Gives `fabric` the tasks of `plan` from `cursors` on, until it has all of them or every
/// unfinished lane is pending. There must be a cursor for each of [`Plan::lanes`].
pub fn advance(plan: &Plan<'_>, cursors: &mut [Cursor], fabric: &mut impl Fabric) -> Progress {
    let cursors = cursors.get_mut(..plan.lanes() as usize).ok_or(Status::Unavailable)?;
    let shared = if plan.is_batch() { None } else { Some(Template::of_call(&plan.view)?) };
    loop {
        let (mut advanced, mut pending) = (false, false);
        for (lane, cursor) in (0..).zip(cursors.iter_mut()) {
            if cursor.state != State::Finished {
                let turn = cursor.turn(plan, shared.as_ref(), fabric, lane)?;
                advanced |= turn.is_ready();
                pending |= turn.is_pending();
            }
        }
        if !advanced {
            return if pending { Poll::Pending } else { DONE };
        }
    }
}

impl Cursor {
    /// `shared` is the template that all lanes work on together. A batch has none.
    fn turn(
        &mut self,
        plan: &Plan<'_>,
        shared: Option<&Template<'_>>,
        fabric: &mut impl Fabric,
        lane: Lane,
    ) -> Progress {
        let Position { index, action, .. } = &mut self.position;
        match (self.state, shared) {
            (State::Opening, Some(_)) => self.state = State::Reclaiming,
            (State::Opening, None) => {
                ready!(fork(fabric, lane, plan.lanes(), index))?;
                self.start_item(batch::heads(&plan.view).nth(lane as usize));
            }
            (State::Reclaiming | State::Running, Some(template)) => {
                if ready!(self.walk(plan, template, fabric, lane, plan.lanes()))? {
                    self.state = State::Closing;
                }
            }
            (State::Reclaiming | State::Running, None) => {
                let template = Template::of_item(&plan.view, self.item)?;
                if ready!(self.walk(plan, &template, fabric, lane, 1))? {
                    self.start_item(batch::next(&plan.view, self.item));
                }
            }
            (State::Closing, Some(_)) => {
                let param = plan.view.param;
                let is_collective =
                    !matches!(param.operation, Operation::Send | Operation::Receive);
                if lane == 0 && is_collective && !param.modes.contains(Modes::CLOSE_BARRIER) {
                    let peers = (0..param.rank_size).filter(|&peer| peer != param.rank);
                    ready!(
                        resume(peers, index, |peer| Barrier::Channel(peer).run(fabric, 0, action))
                    )?;
                }
                self.state = State::Finished;
            }
            (State::Closing, None) => {
                ready!(join(fabric, lane, plan.lanes(), index))?;
                self.state = State::Finished;
            }
            (State::Finished, _) => {}
        }
        DONE
    }

    fn start_item(&mut self, item: Option<u32>) {
        *self = match item {
            Some(item) => Self { state: State::Reclaiming, item, ..Self::default() },
            None => Self { state: State::Closing, ..Self::default() },
        };
    }

    /// The chunk loop: takes one turn at `template`, and says whether it is finished.
    fn walk(
        &mut self,
        plan: &Plan<'_>,
        template: &Template<'_>,
        fabric: &mut impl Fabric,
        lane: Lane,
        lanes: u32,
    ) -> Poll<Result<bool, Status>> {
        let rounds = template.chunks(plan.chunk_bytes) * u64::from(template.steps());
        // A lane with no other to wait for takes one long turn.
        let alone = plan.lanes() == 1;
        while self.round < rounds + BANKS {
            if self.state == State::Reclaiming {
                if let Some(earlier) = self.round.checked_sub(BANKS) {
                    let round = Round::new(plan, template, earlier, lanes)?;
                    ready!(round.reclaim(fabric, lane, &mut self.position))?;
                }
                self.state = State::Running;
            }
            if self.round < rounds {
                let round = Round::new(plan, template, self.round, lanes)?;
                while !ready!(round.advance(fabric, lane, &mut self.position))? {
                    if !alone {
                        return Poll::Ready(Ok(false));
                    }
                }
            }
            self.state = State::Reclaiming;
            self.round += 1;
        }
        Poll::Ready(Ok(true))
    }
}

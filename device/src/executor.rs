//! Walks a plan round by round, and can stop and resume at any task.
//!
//! A collective has one [`Cursor`], and a round's tasks are given for all its lanes together. A
//! batch has a cursor for each lane, and they take turns a round at a time. So a fabric that only
//! queues fills its queues evenly, and no queue grows behind a wait whose record is not yet queued.

use core::task::{Poll, ready};

use oxccl_shared::limits::MAX_LANES;
use oxccl_shared::{Capabilities, Modes, Status, TaskIndex};

use crate::batch;
use crate::fabric::{Bank, DONE, Fabric, Lane, Progress, Step};
use crate::plan::Plan;
use crate::program::{Mark, Program};
use crate::protocol::Round;
use crate::tasks::{Flow, Tasks, resume, resume_until};

/// How far a call, or one lane of a batch, has come. It starts as the default, and holds no
/// reference to the plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    state: State,
    /// In a batch, the item that this lane is working on.
    item: u32,
    /// The current round, and the number of rounds before it.
    round: Mark,
    rounds: u32,
    /// For each bank of notifies, the round that last used it.
    earlier: [Option<Mark>; 2],
    /// The tasks of this state or round that the fabric has taken.
    taken: u32,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum State {
    #[default]
    Opening,
    Running,
    Closing,
    /// A batch's lane has run out of items.
    Joining,
    Finished,
}

/// Gives `fabric` every task in the window of `plan`, offering each again until it is taken.
pub fn expand(plan: &Plan<'_>, fabric: &mut impl Fabric) -> Result<(), Status> {
    let mut cursors = heapless::Vec::<Cursor, { MAX_LANES as usize }>::new();
    let count = if plan.is_batch() { plan.lanes() as usize } else { 1 };
    cursors.resize_default(count).map_err(|_| Status::Internal)?;
    cursors.first_mut().ok_or(Status::Internal)?.skip_to(plan, plan.view.param.window.start);
    while advance(plan, &mut cursors, fabric)?.is_pending() {
        if cursors.first().is_some_and(|cursor| cursor.taken == cursor.end(plan)) {
            break;
        }
    }
    Ok(())
}

/// Gives `fabric` the tasks of `plan` from `cursors` on, until it has all of them or is pending. A
/// batch needs a cursor for each of [`Plan::lanes`], and any other call one.
pub fn advance(plan: &Plan<'_>, cursors: &mut [Cursor], fabric: &mut impl Fabric) -> Progress {
    if plan.is_batch() {
        let cursors = cursors.get_mut(..plan.lanes() as usize).ok_or(Status::Unavailable)?;
        return advance_batch(plan, cursors, fabric);
    }
    let cursor = cursors.first_mut().ok_or(Status::Unavailable)?;
    cursor.walk(plan, &plan.program, fabric, 0, u64::MAX)
}

fn advance_batch(plan: &Plan<'_>, cursors: &mut [Cursor], fabric: &mut impl Fabric) -> Progress {
    let lanes = plan.lanes();
    if let Some(main) = cursors.first_mut().filter(|main| main.state == State::Opening) {
        ready!(resume(fabric, &mut main.taken, |tasks| tasks.fork(lanes)))?;
        let mut heads = batch::heads(&plan.view);
        cursors.iter_mut().for_each(|cursor| cursor.start_item(heads.next()));
    }
    let is_busy = |cursor: &Cursor| matches!(cursor.state, State::Running | State::Closing);
    while cursors.iter().any(is_busy) {
        let mut advanced = false;
        for (lane, cursor) in (0..).zip(cursors.iter_mut()).filter(|(_, cursor)| is_busy(cursor)) {
            let program = Program::of_item(&plan.view, cursor.item, plan.program.chunk_bytes)?;
            advanced |= cursor.walk(plan, &program, fabric, lane, 1)?.is_ready();
            if cursor.state == State::Finished {
                cursor.start_item(batch::next(&plan.view, cursor.item));
            }
        }
        if !advanced {
            return Poll::Pending;
        }
    }
    if let Some(main) = cursors.first_mut().filter(|main| main.state == State::Joining) {
        ready!(resume(fabric, &mut main.taken, |tasks| tasks.join(lanes)))?;
        main.state = State::Finished;
    }
    DONE
}

impl Cursor {
    pub(crate) fn next_task(&self) -> TaskIndex {
        TaskIndex { round: self.rounds, task: self.taken }
    }

    fn skip_to(&mut self, plan: &Plan<'_>, start: TaskIndex) {
        while self.rounds < start.round && self.state != State::Closing {
            self.end_round(plan, &plan.program);
        }
        self.taken = start.task;
    }

    /// The task at which the plan's window ends, or `u32::MAX` if that is not in this round.
    fn end(&self, plan: &Plan<'_>) -> u32 {
        let end = plan.view.param.window.end;
        if end != TaskIndex::default() && end.round == self.rounds { end.task } else { u32::MAX }
    }

    fn end_round(&mut self, plan: &Plan<'_>, program: &Program<'_>) {
        *by_bank(&mut self.earlier, self.round.bank() == Bank::Odd) = Some(self.round);
        self.rounds = self.rounds.saturating_add(1);
        match program.after(self.round).filter(|next| next.chunk < plan.most_chunks) {
            Some(next) => self.round = next,
            None => self.state = State::Closing,
        }
    }

    fn start_item(&mut self, item: Option<u32>) {
        let state = if item.is_some() { State::Running } else { State::Joining };
        *self = Self { state, item: item.unwrap_or(0), ..Self::default() };
    }

    /// The chunk loop: gives up to `most` rounds of `program`, and the closing tasks if those
    /// rounds were its last.
    fn walk(
        &mut self,
        plan: &Plan<'_>,
        program: &Program<'_>,
        fabric: &mut impl Fabric,
        lane: Lane,
        most: u64,
    ) -> Progress {
        // A fabric with headers reclaims a bank when it needs it again. A fabric with one-bit
        // notifies reclaims each round during the next, since both banks' offers share a notify.
        let has_headers = plan.can(Capabilities::FUSED);
        let mut earlier = [None, None];
        for (round, mark) in earlier.iter_mut().zip(self.earlier) {
            if let Some(mark) = mark {
                *round = Some(Round::new(plan, program, mark, lane)?);
            }
        }
        for _ in 0..most {
            if !matches!(self.state, State::Opening | State::Running) {
                break;
            }
            let (mark, end, [even, odd]) = (self.round, self.end(plan), &mut earlier);
            let (round, previous) =
                if mark.bank() == Bank::Odd { (odd, even) } else { (even, odd) };
            fabric
                .begin(lane, Step { chunk: mark.chunk, phase: mark.phase.into(), step: mark.step });
            ready!(resume_until(fabric, &mut self.taken, end, |tasks| {
                round.iter().filter(|_| has_headers).try_for_each(|older| older.reclaim(tasks))?;
                round.insert(Round::new(plan, program, mark, lane)?).run(tasks, previous.as_ref())
            }))?;
            self.end_round(plan, program);
        }
        if self.state == State::Closing {
            let (is_odd, end) = (self.round.bank() == Bank::Odd, self.end(plan));
            ready!(resume_until(fabric, &mut self.taken, end, |tasks| {
                for is_odd in [!is_odd, is_odd].into_iter().skip(usize::from(!has_headers)) {
                    by_bank(&mut earlier, is_odd)
                        .iter()
                        .try_for_each(|round| round.reclaim(tasks))?;
                }
                close(plan, tasks)
            }))?;
            self.state = State::Finished;
        }
        DONE
    }
}

fn by_bank<T>([even, odd]: &mut [T; 2], is_odd: bool) -> &mut T {
    if is_odd { odd } else { even }
}

/// A collective's closing barrier on each level: with every member of a mesh, or around a ring.
fn close(plan: &Plan<'_>, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
    let (param, Program { coordinates, phases, .. }) = (plan.view.param, &plan.program);
    let is_message = plan.is_batch() || param.operation.is_message();
    if is_message || param.modes.contains(Modes::NO_BARRIER) {
        return Ok(());
    }
    // Between unequal groups a rank's peers change from piece to piece, so only level 0 has a
    // barrier.
    let levels = if coordinates.groups.is_empty() { coordinates.tiers.len() } else { 1 };
    for (depth, tier) in (0..).zip(&coordinates.tiers).take(levels) {
        let (group, rank) =
            (tier.group, |member| Some(coordinates.rank(tier.base + member * tier.level.stride)));
        if tier.is_cut_off || group.size == 1 {
            continue;
        }
        if phases.iter().any(|phase| phase.depth == depth && phase.relays) {
            tasks.barrier(0, rank(group.behind(1)), rank(group.ahead(1)))?;
        } else {
            let mut peers = (0..group.size).filter(|&member| member != group.rank);
            peers.try_for_each(|member| tasks.barrier(0, rank(member), rank(member)))?;
        }
    }
    Ok(())
}

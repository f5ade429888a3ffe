//! Collectives run one at a time, in the order of their calls, and are numbered in that order.

use std::collections::VecDeque;

use oxccl_plan::BorrowedCall;
use oxccl_shared::Operation;

use super::{Pending, PollResult, Stall, Subject, Ticket};

use crate::exec::{ExecContext, PlanRunner};
use crate::transport::{Effort, Stop};

const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
pub(super) struct Collectives {
    runner: PlanRunner,
    /// The number and operation of the last one begun.
    sequence: u64,
    operation: Operation,
    /// A hash of all that have begun. It labels the next one's headers, so a disagreement that no header showed at the time shows in the next that one rank takes from the other.
    history: u64,
    /// Its ticket, while it is unfinished.
    pub active: Option<Ticket>,
    stall: Stall,
    /// Calls not yet begun.
    queue: VecDeque<(Ticket, BorrowedCall<'static>)>,
}

impl Collectives {
    pub fn new(context: &ExecContext) -> Self {
        Self {
            runner: PlanRunner::for_collectives(context),
            sequence: 0,
            history: 0,
            operation: Operation::Barrier,
            active: None,
            stall: None,
            queue: VecDeque::new(),
        }
    }

    /// Begins `call`, and runs it for as long as `effort` allows. No other is unfinished.
    #[inline(always)]
    pub fn run(
        &mut self,
        context: &mut ExecContext,
        call: &BorrowedCall<'_>,
        effort: Effort,
    ) -> Result<(), Stop> {
        self.sequence += 1;
        self.operation = call.operation;
        let membership = &context.membership;
        // An uneven call's counts differ by design. Its headers compare them pair by pair.
        let (signature, count) =
            (call.signature(), if call.blocks().is_empty() { call.count } else { 0 });
        membership.own().start(self.sequence, signature, count);
        let label = (self.history >> 32) as u32;
        self.history =
            (self.history ^ signature.0).wrapping_add(count).wrapping_mul(MIX).rotate_left(5);
        if let Some(fault) = membership.segment.control.failure_of(self.sequence) {
            return Err(Stop::Failed(fault));
        }
        self.runner.start(context, call, label)?;
        self.advance(context, effort)
    }

    #[inline(always)]
    fn advance(&mut self, context: &mut ExecContext, effort: Effort) -> Result<(), Stop> {
        self.runner.advance(context, effort)?;
        context.membership.own().finish(self.sequence);
        Ok(())
    }

    /// Whether any is unfinished.
    pub fn is_busy(&self) -> bool {
        self.active.is_some() || !self.queue.is_empty()
    }

    /// Drops the cached plans. No collective is unfinished.
    pub fn forget(&mut self) {
        self.runner.forget();
    }

    /// Leaves the call that `run` began to `poll`.
    pub fn adopt(&mut self, ticket: Ticket) -> Subject {
        self.active = Some(ticket);
        self.subject()
    }

    fn subject(&self) -> Subject {
        Subject::Collective(self.operation, self.sequence)
    }

    pub fn submit(&mut self, ticket: Ticket, call: &BorrowedCall<'_>) {
        self.queue.push_back((ticket, call.to_queued()));
    }

    /// Advances the first unfinished call.
    pub fn poll(
        &mut self,
        context: &mut ExecContext,
        effort: Effort,
        pending: &mut Pending,
        poll_result: &mut PollResult,
    ) {
        let before = self.runner.position();
        let outcome = if self.active.is_some() {
            self.advance(context, effort)
        } else if let Some((ticket, call)) = self.queue.pop_front() {
            self.active = Some(ticket);
            pending.prepare(ticket);
            self.run(context, &call, effort)
        } else {
            return;
        };
        let moved = self.runner.position() != before;
        self.active.filter(|_| moved).into_iter().for_each(|ticket| pending.note_progress(ticket));
        if poll_result.note(self.subject(), &mut self.stall, moved, outcome) {
            self.active.take().into_iter().for_each(|ticket| pending.remove(ticket));
        }
    }
}

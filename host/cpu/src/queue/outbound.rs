//! The sends to one peer.
//!
//! A short send must not wait for its receive, even behind a long one that does. So it is copied
//! and ends at once, and the long send ends only when the copies behind it have gone too. A rank
//! that has finished its sends then has none left to make.

use std::collections::VecDeque;

use oxccl_plan::BorrowedCall;
use oxccl_shared::Rank;

use super::mailbox::Sweep;
use super::message_copy::MessageCopy;
use super::{Pending, Stall, Subject, Ticket};
use crate::exec::{ExecContext, PlanRunner};
use crate::transport::{Effort, SHORT_BYTES, SHORT_MESSAGES, Stop};

#[derive(Debug)]
struct QueuedSend {
    /// For a copy, that of the long send ahead of it.
    ticket: Ticket,
    call: BorrowedCall<'static>,
    copy: Option<MessageCopy>,
}

#[derive(Debug)]
pub(super) struct Outbound {
    peer: Rank,
    runner: PlanRunner,
    active: Option<QueuedSend>,
    stall: Stall,
    /// The sends that have not begun.
    queue: VecDeque<QueuedSend>,
    /// The serial number of the last send that was made.
    serial: u32,
    /// The last send that has a ticket, if that is long.
    long_send: Option<Ticket>,
    /// The copies in the queue.
    copies: usize,
}

impl Outbound {
    /// The one for `peer` among `all`, which is made on first use.
    #[inline(always)]
    pub fn of<'a>(
        all: &'a mut [Option<Box<Self>>],
        context: &ExecContext,
        peer: Rank,
    ) -> &'a mut Self {
        all[peer as usize].get_or_insert_with(|| Self::new(context, peer))
    }

    #[cold]
    fn new(context: &ExecContext, peer: Rank) -> Box<Self> {
        let runner = PlanRunner::for_messages(context, peer);
        let (active, stall, queue, serial, long_send, copies) = Default::default();
        Box::new(Self { peer, runner, active, stall, queue, serial, long_send, copies })
    }

    pub fn is_idle(&self) -> bool {
        self.active.is_none() && self.queue.is_empty()
    }

    /// Whether a send has returned whose message is still only in this rank's own memory.
    pub fn holds_copies(&self) -> bool {
        self.copies > 0 || self.active.as_ref().is_some_and(|send| send.copy.is_some())
    }

    /// Gives the next serial number to a send with `tag`, and notes it in the send log.
    #[inline(always)]
    fn number(&mut self, context: &ExecContext, tag: u32) {
        self.serial = self.serial.wrapping_add(1);
        let membership = &context.membership;
        membership.segment.control.send_log(membership.rank, self.peer).note(tag, self.serial);
    }

    /// Queues `call`, and ends its `ticket` if it is copied.
    pub fn submit(
        &mut self,
        context: &ExecContext,
        ticket: Ticket,
        call: &BorrowedCall<'_>,
        pending: &mut Pending,
    ) {
        self.number(context, call.tag);
        if !self.is_idle() {
            // The peer may be leaving the message ahead where it is, until it knows of this one.
            context.membership.segment.control.status(self.peer).doorbell.ring();
        }
        let send = match self.long_send {
            Some(long_send) if call.input.len() <= SHORT_BYTES && self.copies < SHORT_MESSAGES => {
                let (copy, call) = MessageCopy::of_send(call);
                self.copies += 1;
                pending.remove(ticket);
                QueuedSend { ticket: long_send, call, copy: Some(copy) }
            }
            _ => self.with_ticket(ticket, call),
        };
        self.queue.push_back(send);
    }

    fn with_ticket(&mut self, ticket: Ticket, call: &BorrowedCall<'_>) -> QueuedSend {
        self.long_send = (call.input.len() > SHORT_BYTES).then_some(ticket);
        QueuedSend { ticket, call: call.to_queued(), copy: None }
    }

    /// Runs `call`, which no other send is ahead of, for as long as `effort` allows.
    #[inline(always)]
    pub fn run(
        &mut self,
        context: &mut ExecContext,
        call: &BorrowedCall<'_>,
        effort: Effort,
    ) -> Result<(), Stop> {
        self.number(context, call.tag);
        begin(&mut self.runner, context, call, self.serial, effort)
    }

    /// Leaves the `call` that `run` could not finish to `poll`.
    pub fn adopt(&mut self, ticket: Ticket, call: &BorrowedCall<'_>) {
        self.active = Some(self.with_ticket(ticket, call));
    }

    /// Advances the send in progress, or the next one. Says whether there is more to do.
    pub fn poll(&mut self, pass: &mut Sweep<'_>) -> bool {
        let Sweep { context, effort, pending, result, .. } = pass;
        let before = self.runner.position();
        let (outcome, send) = if let Some(send) = &self.active {
            (self.runner.advance(context, *effort), send)
        } else if let Some(send) = self.queue.pop_front() {
            self.copies -= usize::from(send.copy.is_some());
            let serial = self.serial.wrapping_sub(self.queue.len() as u32);
            let send = &*self.active.insert(send);
            (begin(&mut self.runner, context, &send.call, serial, *effort), send)
        } else {
            return false;
        };
        let (ticket, subject) =
            (send.ticket, Subject::Send { peer: self.peer, tag: send.call.tag });
        let moved = self.runner.position() != before || outcome.is_ok();
        if moved {
            pending.note_progress(ticket);
        }
        if result.note(subject, &mut self.stall, moved, outcome) {
            self.active = None;
            if self.queue.front().is_none_or(|next| next.ticket != ticket) {
                self.long_send.take_if(|long_send| *long_send == ticket);
                pending.remove(ticket);
            }
        }
        !self.is_idle()
    }
}

/// Begins the send `call`, which is number `serial`.
#[inline(always)]
fn begin(
    runner: &mut PlanRunner,
    context: &mut ExecContext,
    call: &BorrowedCall<'_>,
    serial: u32,
    effort: Effort,
) -> Result<(), Stop> {
    if context.try_overflow(call, serial) {
        return Ok(());
    }
    runner.start(context, call, call.tag)?;
    runner.advance(context, effort)
}

//! The sends to one peer.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use oxccl_plan::BorrowedCall;
use oxccl_shared::Rank;

use super::{Pending, PollResult, Stall, Subject, Ticket};
use crate::exec::{ExecContext, PlanRunner, Transports};
use crate::health::SendLog;
use crate::transport::shm::{Envelope, Pool, SHORT_BYTES, Spilled};
use crate::transport::{Effort, Stop};

#[derive(Debug)]
pub(super) struct Outbound {
    peer: Rank,
    runner: PlanRunner,
    /// The send that has begun, and its tag.
    active: Option<(Ticket, u32)>,
    stall: Stall,
    queue: VecDeque<(Ticket, BorrowedCall<'static>)>,
    /// The serial number of the last send that was made. The queue's come up to it.
    serial: u32,
    log: *const SendLog,
    /// In shared memory, the longest message that crosses in a flag.
    inline_bytes: Option<usize>,
}

impl Outbound {
    /// That of `peer` among `all`, which is made on first use.
    #[inline(always)]
    pub fn of<'a>(
        all: &'a mut [Option<Box<Self>>],
        context: &ExecContext,
        transports: &Transports,
        peer: Rank,
    ) -> &'a mut Self {
        all[peer as usize].get_or_insert_with(|| Self::new(context, transports, peer))
    }

    #[cold]
    fn new(context: &ExecContext, transports: &Transports, peer: Rank) -> Box<Self> {
        Box::new(Self {
            peer,
            runner: PlanRunner::new(4, 1),
            active: None,
            stall: None,
            queue: VecDeque::new(),
            serial: 0,
            log: context.membership.segment.send_log(context.membership.rank, peer),
            inline_bytes: transports.inline_bytes(peer),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.active.is_none() && self.queue.is_empty()
    }

    #[inline(always)]
    fn log(&mut self, tag: u32) {
        self.serial = self.serial.wrapping_add(1);
        // SAFETY: the engine keeps the segment mapped for longer than its mailbox.
        unsafe { &*self.log }.note(tag, self.serial);
    }

    pub fn submit(&mut self, context: &ExecContext, ticket: Ticket, call: &BorrowedCall<'_>) {
        self.log(call.tag);
        if !self.is_idle() {
            // The peer may be leaving the message ahead where it is, until it knows of this one.
            context.membership.segment.status(self.peer).doorbell.ring();
        }
        self.queue.push_back((ticket, call.to_queued()));
    }

    #[inline(always)]
    pub fn run(
        &mut self,
        context: &mut ExecContext,
        transports: &mut Transports,
        pool: &mut Pool,
        call: &BorrowedCall<'_>,
        effort: Effort,
    ) -> Result<(), Stop> {
        self.log(call.tag);
        self.begin(context, transports, pool, call, self.serial, effort)
    }

    pub fn adopt(&mut self, ticket: Ticket, tag: u32) {
        self.active = Some((ticket, tag));
    }

    /// A short message that would have to wait for its channel goes to the pool instead.
    #[inline(always)]
    fn begin(
        &mut self,
        context: &mut ExecContext,
        transports: &mut Transports,
        pool: &mut Pool,
        call: &BorrowedCall<'_>,
        serial: u32,
        effort: Effort,
    ) -> Result<(), Stop> {
        let (peer, data) = (self.peer, call.input);
        if data.len() <= SHORT_BYTES
            && self.inline_bytes.is_some_and(|most| data.len() > most || !transports.has_room(peer))
            // SAFETY: the call borrows its input, which is short.
            && unsafe { pool.push(peer, serial, Spilled { envelope: Envelope::of(call), data }) }
        {
            context.membership.segment.status(peer).doorbell.ring();
            return Ok(());
        }
        self.runner.start(context, transports, call, call.tag)?;
        self.runner.play(context, transports, effort)
    }

    /// Plays the send in progress, or the next one.
    pub fn poll(
        &mut self,
        context: &mut ExecContext,
        transports: &mut Transports,
        pool: &mut Pool,
        effort: Effort,
        pending: &mut Pending,
        poll_result: &mut PollResult,
    ) {
        let before = self.runner.position();
        let ((ticket, tag), outcome) = if let Some(active) = self.active {
            (active, self.runner.play(context, transports, effort))
        } else if let Some((ticket, call)) = self.queue.pop_front() {
            let serial = self.serial.wrapping_sub(self.queue.len() as u32);
            ((ticket, call.tag), self.begin(context, transports, pool, &call, serial, effort))
        } else {
            return;
        };
        let (subject, moved) =
            (Subject::Send { peer: self.peer, tag }, self.runner.position() != before);
        if moved {
            pending.note_progress(ticket);
        }
        let has_ended = poll_result.note(subject, &mut self.stall, moved, outcome);
        self.active = (!has_ended).then_some((ticket, tag));
        if has_ended {
            pending.remove(ticket);
        }
    }
}

//! The receives from one peer.
//!
//! A message's envelope comes first. The receiver reads that, and launches the oldest receive with
//! the same tag. A message that no receive wants is *unexpected*. It hides those behind it, but to
//! take it into this rank's memory lets its sender run ahead. So past a small allowance it stays
//! where it is, unless that would keep a receive from its message.

use oxccl_plan::BorrowedCall;
use oxccl_shared::Rank;

use super::by_tag::ByTag;
use super::mailbox::Sweep;
use super::unexpected::{Arrivals, Unexpected};
use super::{MessageQuery, Pending, Stall, Subject, Tag, Ticket, message_copy};
use crate::exec::{ExecContext, NextMessage, PlanRunner};
use crate::transport::{Effort, Envelope, Stop};

/// A receive that has no message yet.
#[derive(Debug)]
pub(super) struct PostedReceive {
    pub ticket: Ticket,
    pub call: BorrowedCall<'static>,
    /// If it has one, `call` is empty and only names the sender.
    pub query: Option<MessageQuery>,
}

impl PostedReceive {
    pub fn is_probe(&self) -> bool {
        self.query.as_ref().is_some_and(|query| query.is_probe)
    }

    /// If this is a probe, ends it with the message of `envelope`. Says whether it did.
    pub fn end_if_probe(&self, envelope: Envelope, pending: &mut Pending) -> bool {
        let Some(probe) = self.query.as_ref().filter(|one| one.is_probe) else { return false };
        probe.set_answer(self.call.root, envelope, Vec::new());
        pending.remove(self.ticket);
        true
    }
}

#[derive(Debug)]
enum Active {
    Receive(Ticket, u32),
    /// A receive that has no buffer of its own.
    Query(Ticket, MessageQuery, Unexpected),
    /// The boolean says whether it is taken in to reach a later message, and not only because there
    /// is room.
    Unexpected(Unexpected, bool),
}

#[derive(Debug)]
pub(super) struct Inbound {
    peer: Rank,
    runner: PlanRunner,
    active: Option<Active>,
    stall: Stall,
    pub posted: ByTag<PostedReceive>,
    pub unexpected: Arrivals,
    /// The messages that have begun to cross.
    taken: u64,

    /// Whether the mailbox polls it.
    pub is_listed: bool,
    /// The tag of the next message, if that is in a receive's way and there is no room for it.
    pub obstacle: Option<u32>,
    /// Whether the next message was left where it is.
    is_holding_back: bool,
}

impl Inbound {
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
        Box::new(Self {
            peer,
            runner: PlanRunner::for_messages(context, peer),
            active: None,
            stall: None,
            posted: ByTag::default(),
            unexpected: Arrivals::default(),
            taken: 0,
            is_listed: false,
            obstacle: None,
            is_holding_back: false,
        })
    }

    /// The serial number of the next message.
    fn next(&self) -> u32 {
        (self.taken + 1) as u32
    }

    /// Begins to receive the message `head`, which `peek` has just given, by `call`.
    #[inline(always)]
    fn begin(
        &mut self,
        context: &mut ExecContext,

        call: &BorrowedCall<'_>,
        head: NextMessage,
        effort: Effort,
    ) -> Result<(), Stop> {
        self.taken += 1;
        if head.has_overflowed {
            let deliver = |data: &[u8]| message_copy::deliver(head.envelope, data, call);
            let delivered = context.overflow.pop(self.peer, self.taken as u32, deliver);
            return delivered.expect("it was peeked");
        }
        self.runner.start(context, call, call.tag)?;
        self.runner.advance(context, effort)
    }

    #[inline(always)]
    pub fn run(
        &mut self,
        context: &mut ExecContext,

        call: &BorrowedCall<'_>,
        effort: Effort,
    ) -> Option<Result<(), Stop>> {
        if self.active.is_some() || !self.unexpected.is_empty() {
            return None;
        }
        match context.peek(self.peer, self.next(), effort.spins) {
            Ok(head) if head.envelope.label == call.tag => {
                Some(self.begin(context, call, head, effort))
            }
            Ok(_) | Err(Stop::Blocked(_)) => None,
            Err(stop) => Some(Err(stop)),
        }
    }

    pub fn adopt(&mut self, ticket: Ticket, tag: u32) {
        self.active = Some(Active::Receive(ticket, tag));
    }

    fn has_work(&self) -> bool {
        self.active.is_some() || !self.posted.is_empty()
    }

    /// Advances the message in progress, or the next one. Says whether there is more to do.
    pub fn poll(&mut self, pass: &mut Sweep<'_>) -> bool {
        (self.obstacle, self.is_holding_back) = (None, false);
        if self.has_work() || !pass.wildcards.posted.is_empty() {
            self.advance(pass);
        }
        self.is_listed = self.has_work();
        if !self.is_listed && !self.is_holding_back {
            self.stall = None;
        }
        self.is_listed
    }

    fn advance(&mut self, pass: &mut Sweep<'_>) {
        let before = (self.taken, self.runner.position());
        let outcome = match self.active {
            Some(_) => self.runner.advance(pass.context, pass.effort),
            None => self.match_next(pass),
        };
        let moved = (self.taken, self.runner.position()) != before;
        let tag = match self.active {
            Some(Active::Receive(_, tag)) => Tag::Only(tag),
            Some(Active::Unexpected(ref message, _) | Active::Query(_, _, ref message)) => {
                Tag::Only(message.envelope.label)
            }
            None => self.posted.first_tag().unwrap_or(Tag::Any),
        };
        match self.active {
            Some(Active::Receive(ticket, _) | Active::Query(ticket, ..)) if moved => {
                pass.pending.note_progress(ticket)
            }
            Some(Active::Unexpected(_, true)) if moved => pass.pending.waiters.note_progress(0),
            _ => {}
        }
        let subject = Subject::Receive { peer: self.peer, tag };
        match outcome.and_then(|()| self.finish(pass)) {
            Err(Stop::Blocked(_)) if self.is_holding_back => {
                pass.result.note_blocked(subject, self.peer, &mut self.stall, self.obstacle)
            }
            // Only a receive from any rank is waiting, and the mailbox notes that.
            Err(Stop::Blocked(_)) if !self.has_work() => {}
            outcome => _ = pass.result.note(subject, &mut self.stall, moved, outcome),
        }
    }

    fn take_receive(&mut self, tag: u32, pass: &mut Sweep<'_>) -> Option<PostedReceive> {
        // A probe must not report a message that an older receive from any rank will take.
        let yields = pass.wildcards.posted.peek(tag).is_some_and(|(other, _)| {
            self.posted.peek(tag).is_some_and(|(own, named)| named.is_probe() && other < own)
        });
        let named = if yields { None } else { self.posted.pop(tag) };
        named.or_else(|| pass.wildcards.take(tag, self.peer, pass.pending))
    }

    fn match_next(&mut self, pass: &mut Sweep<'_>) -> Result<(), Stop> {
        let head @ NextMessage { envelope, .. } =
            pass.context.peek(self.peer, self.next(), pass.effort.spins)?;
        let (active, call) = match self.take_receive(envelope.label, pass) {
            Some(PostedReceive { ticket, call, query: None }) => {
                (Active::Receive(ticket, call.tag), call)
            }
            // The message stays where it is.
            Some(receive) if receive.end_if_probe(envelope, pass.pending) => return Ok(()),
            Some(PostedReceive { ticket, call, query: Some(query) }) => {
                let (message, call) =
                    Unexpected::for_receive(pass.context, self.peer, envelope, *call)?;
                (Active::Query(ticket, query, message), call)
            }
            None => {
                let is_in_the_way = !pass.backlog.has_allowance_for(envelope);
                if is_in_the_way && !self.must_pass(pass) {
                    self.is_holding_back = true;
                    return Err(Stop::blocked(self.peer));
                }
                let Some((message, call)) =
                    pass.backlog.admit(pass.context, self.peer, envelope)?
                else {
                    (self.is_holding_back, self.obstacle) = (true, Some(envelope.label));
                    return Err(Stop::blocked(self.peer));
                };
                (Active::Unexpected(message, is_in_the_way), call)
            }
        };
        self.active = Some(active);
        self.begin(pass.context, &call, head, pass.effort)
    }

    /// Whether a receive needs the next message, which it does not want, out of its way.
    fn must_pass(&self, pass: &Sweep<'_>) -> bool {
        let (membership, next) = (&pass.context.membership, self.next());
        let log = membership.segment.control.send_log(self.peer, membership.rank);
        let (named, any) = (&self.posted, &pass.wildcards.posted);
        let is_wanted = |tag| named.contains(tag) || any.contains(tag);
        let roster = membership.roster();
        // The sender may be unable to go on to the message that a caller is blocked for.
        pass.pending.is_blocked_on(self.peer)
            // A rank on another host that has gone sends no more copies of its log.
            || roster.is_remote(self.peer) && !roster.may_answer(self.peer)
            || log.has_after(next, is_wanted, named.tags().chain(any.tags()))
    }

    fn finish(&mut self, pass: &mut Sweep<'_>) -> Result<(), Stop> {
        match self.active.take() {
            Some(Active::Receive(ticket, _)) => pass.pending.remove(ticket),
            Some(Active::Query(ticket, query, message)) => {
                message.answer(&query, self.peer);
                pass.pending.remove(ticket);
            }
            Some(Active::Unexpected(message, _)) => {
                // Probes and its receive may have been posted while it crossed.
                while let Some(receive) = self.take_receive(message.envelope.label, pass) {
                    if !receive.end_if_probe(message.envelope, pass.pending) {
                        pass.backlog.deliver(message, &receive)?;
                        pass.pending.remove(receive.ticket);
                        return Ok(());
                    }
                }
                self.unexpected.push(self.taken, message);
            }
            None => {}
        }
        Ok(())
    }
}

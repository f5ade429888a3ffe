//! Matches sends with receives.
//!
//! Messages between two ranks cross in the order sent, and are numbered in that order. Each
//! direction of each pair makes progress apart from all the others.

use oxccl_plan::{BorrowedCall, CheckedCall};
use oxccl_shared::{Operation, Rank};

use super::by_tag::ByTag;
use super::inbound::{Inbound, PostedReceive};
use super::outbound::Outbound;
use super::unexpected::Backlog;
use super::{MessageQuery, Pending, PollResult, Stall, Subject, Tag, Ticket};
use crate::exec::ExecContext;
use crate::transport::{Effort, Stop};

#[derive(Debug)]
pub(super) struct Mailbox {
    /// By peer, made on first use.
    outbound: Box<[Option<Box<Outbound>>]>,
    inbound: Box<[Option<Box<Inbound>>]>,
    /// The peers whose outbound and inbound ends have work.
    sending: Vec<Rank>,
    receiving: Vec<Rank>,
    backlog: Backlog,
    wildcards: Wildcards,
}

/// What one pass over the sends and receives works with.
pub(super) struct Sweep<'a> {
    pub context: &'a mut ExecContext,
    pub effort: Effort,
    pub pending: &'a mut Pending,
    pub result: &'a mut PollResult,
    pub backlog: &'a mut Backlog,
    pub wildcards: &'a mut Wildcards,
}

/// Receives from any rank. They take only messages that no receive naming the sender waits for.
#[derive(Debug, Default)]
pub(super) struct Wildcards {
    pub posted: ByTag<PostedReceive>,
    stall: Stall,
    /// The peer to look at first. It moves on with each match, so that no sender starves.
    first: Rank,
}

impl Wildcards {
    /// Turns the oldest of these receives with `tag` into a receive from `peer`.
    pub fn take(&mut self, tag: u32, peer: Rank, pending: &mut Pending) -> Option<PostedReceive> {
        let mut receive = self.posted.pop(tag)?;
        pending.note_source(receive.ticket, peer, tag);
        receive.call.set_source(peer);
        // After a probe, the next receive finds the same message.
        (self.first, self.stall) = (peer + Rank::from(!receive.is_probe()), None);
        Some(receive)
    }

    /// All of `size` ranks, in the order in which they are looked at.
    fn turns(&self, size: Rank) -> impl Iterator<Item = Rank> + use<> {
        (self.first..size).chain(0..self.first)
    }
}

impl Mailbox {
    pub fn new(size: u32) -> Self {
        Self {
            outbound: (0..size).map(|_| None).collect(),
            inbound: (0..size).map(|_| None).collect(),
            sending: Vec::with_capacity(size as usize),
            receiving: Vec::with_capacity(size as usize),
            backlog: Backlog::default(),
            wildcards: Wildcards::default(),
        }
    }

    /// Queues `call`.
    pub fn submit(
        &mut self,
        context: &ExecContext,
        ticket: Ticket,
        call: &BorrowedCall<'_>,
        query: Option<&MessageQuery>,
        pending: &mut Pending,
        poll_result: &mut PollResult,
    ) {
        let (peer, order) = (call.root, pending.order(ticket));
        if call.operation == Operation::Send {
            return self.open_outbound(context, peer).submit(context, ticket, call, pending);
        }
        let tag = query.map_or(Tag::Only(call.tag), |query| query.tag);
        let mut receive = PostedReceive { ticket, call: call.to_queued(), query: query.cloned() };
        self.backlog.model = Some(**call);
        if peer == CheckedCall::ANY_SOURCE {
            self.wildcards.posted.push(tag, order, receive);
            let found = self.wildcards.turns(context.membership.size()).find_map(|peer| {
                Some((peer, self.inbound[peer as usize].as_ref()?.unexpected.find(tag)?.label))
            });
            match found.and_then(|(peer, tag)| self.wildcards.take(tag, peer, pending)) {
                Some(matched) => receive = matched,
                None => return,
            }
        }
        let peer = receive.call.root;
        let unexpected = &mut Inbound::of(&mut self.inbound, context, peer).unexpected;
        let Some(envelope) = unexpected.find(tag) else {
            return self.open_inbound(context, peer).posted.push(tag, order, receive);
        };
        if !receive.end_if_probe(envelope, pending) {
            let message = unexpected.pop(envelope.label).expect("it has just been found");
            let outcome = self.backlog.deliver(message, &receive);
            if poll_result.note(Subject::Receive { peer, tag }, &mut None, true, outcome) {
                pending.remove(ticket);
            }
        }
    }

    /// The sends to `peer`, listed for polling since they are about to get work.
    fn open_outbound(&mut self, context: &ExecContext, peer: Rank) -> &mut Outbound {
        let outbound = Outbound::of(&mut self.outbound, context, peer);
        if outbound.is_idle() {
            self.sending.push(peer);
        }
        outbound
    }

    /// The receives from `peer`, listed likewise.
    fn open_inbound(&mut self, context: &ExecContext, peer: Rank) -> &mut Inbound {
        let inbound = Inbound::of(&mut self.inbound, context, peer);
        if !std::mem::replace(&mut inbound.is_listed, true) {
            self.receiving.push(peer);
        }
        inbound
    }

    /// Begins `call` with no queue, and runs it for as long as `effort` allows, unless it is a
    /// receive whose message is not the next to come. No other call is unfinished.
    pub fn run(
        &mut self,
        context: &mut ExecContext,
        call: &BorrowedCall<'_>,
        effort: Effort,
    ) -> Option<Result<(), Stop>> {
        let peer = call.root;
        if call.operation == Operation::Send {
            let outbound = Outbound::of(&mut self.outbound, context, peer);
            return Some(outbound.run(context, call, effort));
        }
        Inbound::of(&mut self.inbound, context, peer).run(context, call, effort)
    }

    /// Leaves the call that `run` began to `poll`.
    pub fn adopt(&mut self, context: &ExecContext, ticket: Ticket, call: &BorrowedCall<'_>) {
        match call.operation {
            Operation::Send => self.open_outbound(context, call.root).adopt(ticket, call),
            _ => self.open_inbound(context, call.root).adopt(ticket, call.tag),
        }
    }

    /// As [`Outbound::holds_copies`], for any peer.
    pub fn holds_copies(&self) -> bool {
        self.outbound.iter().flatten().any(|outbound| outbound.holds_copies())
    }

    /// Takes back the receive `subject`, the call numbered `order`, unless a message has matched
    /// it. Says whether it did.
    pub fn withdraw(&mut self, subject: Subject, order: u64) -> bool {
        match subject {
            Subject::ReceiveAny { tag } => self.wildcards.posted.remove(tag, order).is_some(),
            Subject::Receive { peer, tag } => {
                let inbound = self.inbound[peer as usize].as_mut();
                inbound.and_then(|inbound| inbound.posted.remove(tag, order)).is_some()
            }
            _ => false,
        }
    }

    /// Advances every direction that has work.
    pub fn poll(
        &mut self,
        context: &mut ExecContext,
        effort: Effort,
        pending: &mut Pending,
        result: &mut PollResult,
    ) {
        let Self { outbound, inbound, sending, receiving, backlog, wildcards } = self;
        let pass = &mut Sweep { context, effort, pending, result, backlog, wildcards };
        sending.retain(|&peer| Outbound::of(outbound, pass.context, peer).poll(pass));
        if pass.wildcards.posted.is_empty() {
            return receiving.retain(|&peer| Inbound::of(inbound, pass.context, peer).poll(pass));
        }
        receiving.clear();
        pass.effort.spins = 0;
        let mut obstacle = None;
        for peer in pass.wildcards.turns(inbound.len() as Rank) {
            let inbound = Inbound::of(inbound, pass.context, peer);
            receiving.extend(inbound.poll(pass).then_some(peer));
            obstacle = obstacle.or(inbound.obstacle);
        }
        if let Some(tag) = pass.wildcards.posted.first_tag() {
            let (subject, rank) = (Subject::ReceiveAny { tag }, pass.context.membership.rank);
            pass.result.note_blocked(subject, rank, &mut pass.wildcards.stall, obstacle);
        }
    }
}

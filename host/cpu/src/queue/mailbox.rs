//! Matches sends with receives.
//!
//! Messages between two ranks cross in the order sent, and are numbered in that order. Each
//! direction of each pair makes progress apart from all the others.

#![allow(unsafe_code)]

mod by_tag;
mod inbound;
mod outbound;
mod unexpected;

use std::ptr::NonNull;

use oxccl_shared::{Operation, Rank};

use self::by_tag::ByTag;
use self::inbound::{Inbound, Receive, Shared};
use self::outbound::Outbound;
use self::unexpected::Backlog;
pub(super) use self::unexpected::backlog_is_full;
use super::{Pending, Stall, Subject, Survey, Ticket};
use crate::exec::{Effort, Links, Node, Stop};
use crate::shm::{Pool, Traffic};
use crate::{CheckedCall, Membership};

#[derive(Debug)]
pub(super) struct Mailbox {
    pub links: Links,
    pool: Pool,
    /// By peer, made on first use.
    outbound: Box<[Option<Box<Outbound>>]>,
    inbound: Box<[Option<Box<Inbound>>]>,
    /// The peers of those that have work.
    sending: Vec<Rank>,
    receiving: Vec<Rank>,
    backlog: Backlog,
    wildcards: Wildcards,
}

/// Receives from any rank. One takes a message that no receive from that very peer is waiting for.
#[derive(Debug, Default)]
struct Wildcards {
    /// Each with the place for its sender's rank.
    posted: ByTag<(Receive, NonNull<Rank>)>,
    stall: Stall,
    /// The peer to look at first. It moves on with each match, so that no sender starves.
    first: Rank,
}

impl Wildcards {
    /// Makes the oldest with `tag` a receive from `peer`.
    fn take(&mut self, tag: u32, peer: Rank, pending: &mut Pending) -> Option<Receive> {
        let (mut receive, source) = self.posted.pop(tag)?;
        // SAFETY: the promise made to `submit`.
        unsafe { source.write(peer) };
        pending.set_subject(receive.ticket, Subject::Receive { peer, tag });
        (receive.call.root, self.first, self.stall) = (peer, peer + 1, None);
        Some(receive)
    }

    /// All of `size` ranks, in the order in which they are looked at.
    fn turns(&self, size: Rank) -> impl Iterator<Item = Rank> + use<> {
        (self.first..size).chain(0..self.first)
    }
}

impl Mailbox {
    /// # Safety
    ///
    /// As [`Links::new`].
    pub unsafe fn new(membership: &Membership) -> Self {
        let size = membership.size();
        Self {
            // SAFETY: the caller's promise.
            links: unsafe { Links::new(membership, Traffic::Messages) },
            // SAFETY: the same.
            pool: unsafe { membership.segment.pool(membership.rank) },
            outbound: (0..size).map(|_| None).collect(),
            inbound: (0..size).map(|_| None).collect(),
            sending: Vec::with_capacity(size as usize),
            receiving: Vec::with_capacity(size as usize),
            backlog: Backlog::default(),
            wildcards: Wildcards::default(),
        }
    }

    /// Queues `call`. With `any_source` it is a receive from any rank, which is written there.
    ///
    /// # Safety
    ///
    /// As [`Track::start`](crate::exec::Track::start), with `any_source` as one more output.
    pub unsafe fn submit(
        &mut self,
        node: &Node,
        ticket: Ticket,
        call: &CheckedCall,
        any_source: Option<NonNull<Rank>>,
        pending: &mut Pending,
        survey: &mut Survey,
    ) {
        let (peer, tag, order) = (call.root, call.tag, pending.order(ticket));
        if call.operation == Operation::Send {
            return self.open_outbound(node, peer).submit(node, ticket, call);
        }
        let mut receive = Receive { ticket, call: *call };
        self.backlog.model = Some(*call);
        if let Some(source) = any_source {
            self.wildcards.posted.push(tag, order, (receive, source));
            let has_message = |&peer: &Rank| {
                self.inbound[peer as usize].as_ref().is_some_and(|one| one.unexpected.contains(tag))
            };
            let sender = self.wildcards.turns(node.membership.size()).find(has_message);
            match sender.and_then(|peer| self.wildcards.take(tag, peer, pending)) {
                Some(matched) => receive = matched,
                None => return,
            }
        }
        let peer = receive.call.root;
        let inbound = Inbound::of(&mut self.inbound, node, peer);
        match inbound.unexpected.pop(tag) {
            Some(message) => {
                // SAFETY: the caller's promise.
                let outcome = unsafe { self.backlog.deliver(&message, &receive.call) };
                if survey.note(Subject::Receive { peer, tag }, &mut None, true, outcome) {
                    pending.remove(ticket);
                }
            }
            None => self.open_inbound(node, peer).posted.push(tag, order, receive),
        }
    }

    /// The end that is about to be given work.
    fn open_outbound(&mut self, node: &Node, peer: Rank) -> &mut Outbound {
        let outbound = Outbound::of(&mut self.outbound, node, &self.links, peer);
        if outbound.is_idle() {
            self.sending.push(peer);
        }
        outbound
    }

    /// The same for the other direction.
    fn open_inbound(&mut self, node: &Node, peer: Rank) -> &mut Inbound {
        let inbound = Inbound::of(&mut self.inbound, node, peer);
        if !std::mem::replace(&mut inbound.is_listed, true) {
            self.receiving.push(peer);
        }
        inbound
    }

    /// Begins `call` with no queue, and plays it for as long as `effort` allows, unless it is a
    /// receive whose message is not the next to come.
    ///
    /// # Safety
    ///
    /// As [`Track::start`](crate::exec::Track::start). No other call is unfinished.
    pub unsafe fn run(
        &mut self,
        node: &mut Node,
        call: &CheckedCall,
        effort: Effort,
    ) -> Option<Result<(), Stop>> {
        let (peer, links) = (call.root, &mut self.links);
        // SAFETY: the caller's promise.
        unsafe {
            if call.operation == Operation::Send {
                let outbound = Outbound::of(&mut self.outbound, node, links, peer);
                return Some(outbound.run(node, links, &mut self.pool, call, effort));
            }
            Inbound::of(&mut self.inbound, node, peer).run(node, links, call, effort)
        }
    }

    /// Leaves the call that `run` began to `poll`.
    pub fn adopt(&mut self, node: &Node, ticket: Ticket, call: &CheckedCall) {
        match call.operation {
            Operation::Send => self.open_outbound(node, call.root).adopt(ticket, call.tag),
            _ => self.open_inbound(node, call.root).adopt(ticket, call.tag),
        }
    }

    /// Takes back the receive `subject`, the call numbered `order`, unless a message has matched it.
    /// Says whether it did.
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
        node: &mut Node,
        effort: Effort,
        pending: &mut Pending,
        survey: &mut Survey,
    ) {
        self.sending.retain(|&peer| {
            let outbound = Outbound::of(&mut self.outbound, node, &self.links, peer);
            outbound.poll(node, &mut self.links, &mut self.pool, effort, pending, survey);
            !outbound.is_idle()
        });
        let Self { links, backlog, wildcards, inbound: all, receiving, .. } = self;
        let mut shared = Shared { node, links, backlog, wildcards, pending };
        if shared.wildcards.posted.is_empty() {
            return receiving.retain(|&peer| {
                Inbound::of(all, shared.node, peer).poll(&mut shared, effort, survey)
            });
        }
        receiving.clear();
        let (effort, mut obstacle) = (Effort { spins: 0, ..effort }, None);
        for peer in shared.wildcards.turns(all.len() as Rank) {
            let inbound = Inbound::of(all, shared.node, peer);
            receiving.extend(inbound.poll(&mut shared, effort, survey).then_some(peer));
            obstacle = obstacle.or(inbound.obstacle);
        }
        let Shared { node, wildcards, .. } = shared;
        if let Some(tag) = wildcards.posted.tags().next() {
            let (subject, rank) = (Subject::ReceiveAny { tag }, node.membership.rank);
            survey.note_blocked(subject, rank, &mut wildcards.stall, obstacle);
        }
    }
}

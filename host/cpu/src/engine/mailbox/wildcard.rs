//! Receives from any rank.
//!
//! One waits here until some peer has a message with its tag that no receive from that very peer is
//! waiting for. It then becomes an ordinary receive from that peer.

use std::collections::VecDeque;
use std::ptr::NonNull;

use oxccl_shared::Rank;

use super::super::{Engine, Pending, Stall, Subject, Survey, Ticket};
use super::Mailbox;
use crate::launch::Stop;
use crate::{Call, Fault};

#[derive(Debug, Default)]
pub(super) struct Wildcards {
    /// Each with the place for its sender's rank.
    queue: VecDeque<(Ticket, Call, NonNull<Rank>)>,
    stall: Stall,
    /// The peer to look at first. It moves on with each match, so that no sender starves.
    first: Rank,
}

impl Wildcards {
    fn position(&self, tag: u32) -> Option<usize> {
        self.queue.iter().position(|(_, call, _)| call.tag == tag)
    }

    pub fn withdraw(&mut self, pending: &mut Pending) {
        self.queue.drain(..).for_each(|(ticket, ..)| pending.remove(ticket));
        self.stall = None;
    }
}

impl Engine {
    /// As [`start`](Self::start), for a receive that ignores its peer and takes the first message
    /// with its tag from any rank. That rank is written to `source` before the call ends.
    ///
    /// # Safety
    ///
    /// As [`start`](Self::start), with `source` as one more output.
    pub unsafe fn start_from_any(
        &mut self,
        call: &Call,
        source: NonNull<Rank>,
    ) -> Result<Option<Ticket>, Box<Fault>> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(call, &[], Some(source)) }
    }
}

impl Mailbox {
    /// # Safety
    ///
    /// As [`Engine::start_from_any`].
    pub unsafe fn submit_wildcard(&mut self, ticket: Ticket, call: &Call, source: NonNull<Rank>) {
        self.wildcards.queue.push_back((ticket, *call, source));
    }

    /// Looks once at each peer, if any wildcard waits.
    pub(super) fn match_wildcards(&mut self, pending: &mut Pending, survey: &mut Survey) {
        let Some(&(_, model, _)) = self.wildcards.queue.front() else { return };
        let (size, first, mut moved) =
            ((self.lines.len() / 2) as Rank, self.wildcards.first, false);
        for peer in (first..size).chain(0..first) {
            let Some(tag) = self.unclaimed(peer) else { continue };
            moved = true;
            let position = self.wildcards.position(tag);
            match position.and_then(|position| self.wildcards.queue.remove(position)) {
                // SAFETY: the promise made to `submit_wildcard`.
                Some((ticket, call, source)) => unsafe {
                    source.write(peer);
                    self.submit(ticket, &Call { root: peer, ..call }, pending, survey);
                    self.wildcards.first = (peer + 1) % size;
                },
                None => self.open(peer, false).obstacle = Some(Call { root: peer, ..model }),
            }
            if self.wildcards.queue.is_empty() {
                self.wildcards.stall = None;
                survey.advanced = true;
                return;
            }
        }
        let (subject, blocked) =
            (Subject::ReceiveAny { tag: model.tag }, Stop::blocked(model.root));
        survey.note(subject, &mut self.wildcards.stall, moved, Err(blocked));
    }

    /// The tag of a message from `peer` that a wildcard wants, or else must get past.
    fn unclaimed(&mut self, peer: Rank) -> Option<u32> {
        let line = self.lines[Self::index(peer, false)].as_deref();
        let mut early = line.iter().flat_map(|line| &line.early).map(|early| early.envelope.label);
        if let Some(tag) = early.find(|&tag| self.wildcards.position(tag).is_some()) {
            return Some(tag);
        }
        if line.is_some_and(|line| line.active.is_some()) {
            return None;
        }
        let tag = self.links.peek(peer, 0).ok()?.label;
        line.is_none_or(|line| line.queue.iter().all(|(_, call)| call.tag != tag)).then_some(tag)
    }
}

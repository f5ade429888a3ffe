//! Collectives run one at a time, in the order of their calls, and are numbered in that order.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use oxccl_shared::{Block, Operation};

use super::{Pending, Stall, Subject, Survey, Ticket};
use crate::exec::{Effort, Links, Node, Stop, Track};
use crate::shm::Traffic;
use crate::{CheckedCall, Membership};

/// Enough plans for a training step's distinct calls.
const CACHE_SETS: usize = 64;

const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
pub(super) struct Collectives {
    pub links: Links,
    track: Track,
    /// The number and operation of the last one begun.
    sequence: u64,
    operation: Operation,
    /// A hash of all that have begun. It labels the next one's flags, so a disagreement that no
    /// flag showed at the time shows in the next that one rank takes from the other.
    history: u64,
    /// Its ticket, while it is unfinished.
    pub active: Option<Ticket>,
    stall: Stall,
    /// Calls not yet begun, each with the number of its `blocks`.
    queue: VecDeque<(Ticket, CheckedCall, usize)>,
    blocks: VecDeque<Block>,
    /// The blocks of the call being begun, in one piece.
    current_blocks: Vec<Block>,
}

impl Collectives {
    /// # Safety
    ///
    /// As [`Links::new`].
    pub unsafe fn new(membership: &Membership) -> Self {
        Self {
            // SAFETY: the caller's promise.
            links: unsafe { Links::new(membership, Traffic::Collectives) },
            track: Track::new(CACHE_SETS, membership.size() as usize),
            sequence: 0,
            history: 0,
            operation: Operation::Barrier,
            active: None,
            stall: None,
            queue: VecDeque::new(),
            blocks: VecDeque::new(),
            current_blocks: Vec::new(),
        }
    }

    /// Begins `call`, and plays it for as long as `effort` allows.
    ///
    /// # Safety
    ///
    /// As [`Track::start`]. No other collective is unfinished.
    #[inline(always)]
    pub unsafe fn run(
        &mut self,
        node: &mut Node,
        call: &CheckedCall,
        blocks: &[Block],
        effort: Effort,
    ) -> Result<(), Stop> {
        self.sequence += 1;
        self.operation = call.operation;
        let membership = &node.membership;
        // An uneven call's counts differ by design. Its flags compare them pair by pair.
        let (signature, count) = (call.signature(), if blocks.is_empty() { call.count } else { 0 });
        membership.own().start(self.sequence, signature, count);
        let label = (self.history >> 32) as u32;
        self.history =
            (self.history ^ signature.0).wrapping_add(count).wrapping_mul(MIX).rotate_left(5);
        if membership.segment.board().is_failed(self.sequence)
            && let Some(fault) = membership.segment.board().fault()
        {
            return Err(Stop::Failed(fault));
        }
        // SAFETY: the caller's promise.
        unsafe { self.track.start(node, &self.links, call, blocks, label) }?;
        self.play(node, effort)
    }

    #[inline(always)]
    fn play(&mut self, node: &mut Node, effort: Effort) -> Result<(), Stop> {
        self.track.play(node, &mut self.links, effort)?;
        node.membership.own().finish(self.sequence);
        Ok(())
    }

    /// Whether any is unfinished.
    pub fn is_busy(&self) -> bool {
        self.active.is_some() || !self.queue.is_empty()
    }

    /// Drops the cached plans. No collective is unfinished.
    pub fn forget(&mut self) {
        self.track.forget();
    }

    /// Leaves the call that `run` began to `poll`.
    pub fn adopt(&mut self, ticket: Ticket) -> Subject {
        self.active = Some(ticket);
        self.subject()
    }

    fn subject(&self) -> Subject {
        Subject::Collective(self.operation, self.sequence)
    }

    /// # Safety
    ///
    /// As [`Track::start`].
    pub unsafe fn submit(&mut self, ticket: Ticket, call: &CheckedCall, blocks: &[Block]) {
        self.queue.push_back((ticket, *call, blocks.len()));
        self.blocks.extend(blocks);
    }

    /// Advances the first unfinished call.
    pub fn poll(
        &mut self,
        node: &mut Node,
        effort: Effort,
        pending: &mut Pending,
        survey: &mut Survey,
    ) {
        let before = self.track.position();
        let outcome = if self.active.is_some() {
            self.play(node, effort)
        } else if let Some((ticket, call, count)) = self.queue.pop_front() {
            self.active = Some(ticket);
            pending.prepare(ticket);
            let mut blocks = std::mem::take(&mut self.current_blocks);
            blocks.clear();
            blocks.extend(self.blocks.drain(..count));
            // SAFETY: the promise made to `submit`.
            let outcome = unsafe { self.run(node, &call, &blocks, effort) };
            self.current_blocks = blocks;
            outcome
        } else {
            return;
        };
        let moved = self.track.position() != before;
        self.active.filter(|_| moved).into_iter().for_each(|ticket| pending.note_progress(ticket));
        if survey.note(self.subject(), &mut self.stall, moved, outcome) {
            self.active.take().into_iter().for_each(|ticket| pending.remove(ticket));
        }
    }
}

//! Matches sends with receives.
//!
//! Messages between two ranks cross in the order sent, and a message's first flag is its envelope.
//! The receiver reads that, and launches the oldest receive with the same tag. If it has receives
//! but none for that tag, it takes the message into memory of its own, to get at those behind it.
//! Each direction of each pair makes progress apart from all the others.

#![allow(unsafe_code)]

mod wildcard;

use std::collections::VecDeque;
use std::ptr::{null, slice_from_raw_parts};

use oxccl_shared::{DataType, Operation, Rank};

use self::wildcard::Wildcards;
use super::{MAX_PENDING, Pending, Stall, Subject, Survey, Ticket};
use crate::launch::{Effort, Links, Node, Stop, Track};
use crate::shm::{Envelope, Traffic};
use crate::{Call, Fault, Membership};

/// Bytes of messages that may wait for their receives. Past this, or past [`MAX_PENDING`] of them,
/// the communicator fails: the message that is wanted could never be reached.
const MAX_EARLY_BYTES: usize = 1 << 30;

/// A message that came before its receive.
#[derive(Debug)]
struct Early {
    envelope: Envelope,
    data: Vec<u8>,
}

/// What all early messages hold.
#[derive(Debug, Default)]
struct Backlog {
    messages: usize,
    bytes: usize,
}

#[derive(Debug)]
enum Active {
    Call(Ticket, u32),
    Early(Early),
}

/// One direction of one pair.
#[derive(Debug)]
struct Line {
    peer: Rank,
    is_outgoing: bool,
    track: Track,
    active: Option<Active>,
    stall: Stall,
    queue: VecDeque<(Ticket, Call)>,
    early: VecDeque<Early>,
    /// Set when the next message is in a wildcard's way: a model for its receive.
    obstacle: Option<Call>,
}

#[derive(Debug)]
pub(super) struct Mailbox {
    links: Links,
    /// Two a peer, made on first use.
    lines: Box<[Option<Box<Line>>]>,
    /// Those with unfinished calls.
    busy: Vec<usize>,
    backlog: Backlog,
    wildcards: Wildcards,
}

impl Mailbox {
    /// # Safety
    ///
    /// As [`Links::new`].
    pub unsafe fn new(membership: &Membership) -> Self {
        Self {
            // SAFETY: the caller's promise.
            links: unsafe { Links::new(membership, Traffic::Messages) },
            lines: (0..2 * membership.size()).map(|_| None).collect(),
            busy: Vec::new(),
            backlog: Backlog::default(),
            wildcards: Wildcards::default(),
        }
    }

    /// # Safety
    ///
    /// As [`Track::start`].
    pub unsafe fn submit(
        &mut self,
        ticket: Ticket,
        call: &Call,
        pending: &mut Pending,
        survey: &mut Survey,
    ) {
        let (peer, is_outgoing) = (call.root, call.operation == Operation::Send);
        if let Some(line) = &mut self.lines[Self::index(peer, is_outgoing)]
            && let Some(at) = line.early.iter().position(|early| early.envelope.label == call.tag)
            && let Some(early) = line.early.remove(at)
        {
            // SAFETY: the caller's promise.
            let outcome = unsafe { self.backlog.deliver(&early, call) };
            if survey.note(line.subject(call.tag), &mut None, true, outcome) {
                pending.remove(ticket);
            }
            return;
        }
        self.open(peer, is_outgoing).queue.push_back((ticket, *call));
    }

    fn index(peer: Rank, is_outgoing: bool) -> usize {
        2 * peer as usize + usize::from(is_outgoing)
    }

    fn line(lines: &mut [Option<Box<Line>>], peer: Rank, is_outgoing: bool) -> &mut Line {
        lines[Self::index(peer, is_outgoing)].get_or_insert_with(|| {
            Box::new(Line {
                peer,
                is_outgoing,
                track: Track::new(4, 1),
                active: None,
                stall: None,
                queue: VecDeque::new(),
                early: VecDeque::new(),
                obstacle: None,
            })
        })
    }

    /// A line that is about to be given work.
    fn open(&mut self, peer: Rank, is_outgoing: bool) -> &mut Line {
        let line = Self::line(&mut self.lines, peer, is_outgoing);
        if line.is_idle() {
            self.busy.push(Self::index(peer, is_outgoing));
        }
        line
    }

    /// Begins `call` with no queue, and plays it for as long as `effort` allows, unless it is a
    /// receive whose message is not the next to come.
    ///
    /// # Safety
    ///
    /// As [`Track::start`]. No other call is unfinished.
    pub unsafe fn run(
        &mut self,
        node: &mut Node,
        call: &Call,
        effort: Effort,
    ) -> Option<Result<(), Stop>> {
        let (peer, is_outgoing) = (call.root, call.operation == Operation::Send);
        let line = Self::line(&mut self.lines, peer, is_outgoing);
        if !self.busy.is_empty() || !line.early.is_empty() {
            return None;
        }
        if !is_outgoing {
            match self.links.peek(peer, effort.spins) {
                Ok(envelope) if envelope.label == call.tag => {}
                Ok(_) | Err(Stop::Blocked(_)) => return None,
                Err(stop) => return Some(Err(stop)),
            }
        }
        // SAFETY: the caller's promise.
        let started = unsafe { line.track.start(node, &self.links, call, &[], call.tag) };
        Some(started.and_then(|()| line.track.play(node, &mut self.links, effort)))
    }

    /// Leaves the call that `run` began to `poll`.
    pub fn adopt(&mut self, ticket: Ticket, call: &Call) -> Subject {
        let line = self.open(call.root, call.operation == Operation::Send);
        line.active = Some(Active::Call(ticket, call.tag));
        line.subject(call.tag)
    }

    pub fn withdraw_receives(&mut self, pending: &mut Pending) {
        self.wildcards.withdraw(pending);
        self.busy.retain(|&index| {
            let Some(line) = &mut self.lines[index] else { return false };
            if !line.is_outgoing {
                line.queue.drain(..).for_each(|(ticket, _)| pending.remove(ticket));
                line.stall = None;
            }
            !line.is_idle()
        });
    }

    /// Advances every line that has work.
    pub fn poll(
        &mut self,
        node: &mut Node,
        effort: Effort,
        pending: &mut Pending,
        survey: &mut Survey,
    ) {
        self.match_wildcards(pending, survey);
        self.busy.retain(|&index| {
            let Some(line) = &mut self.lines[index] else { return false };
            let before = line.track.position();
            let outcome = line.advance(node, &mut self.links, &mut self.backlog, effort);
            let subject = line.subject(line.tag());
            let outcome = outcome.and_then(|()| line.finish(&mut self.backlog, pending));
            survey.note(subject, &mut line.stall, line.track.position() != before, outcome);
            !line.is_idle()
        });
    }
}

impl Line {
    fn is_idle(&self) -> bool {
        self.active.is_none() && self.queue.is_empty() && self.obstacle.is_none()
    }

    /// The tag of the call that is running, or else next.
    fn tag(&self) -> u32 {
        match self.active {
            Some(Active::Call(_, tag)) => tag,
            _ => self.queue.front().map_or(0, |(_, call)| call.tag),
        }
    }

    fn subject(&self, tag: u32) -> Subject {
        let peer = self.peer;
        if self.is_outgoing { Subject::Send { peer, tag } } else { Subject::Receive { peer, tag } }
    }

    fn take_call(&mut self, tag: u32) -> Option<(Ticket, Call)> {
        self.queue.remove(self.queue.iter().position(|(_, call)| call.tag == tag)?)
    }

    /// Plays the message in progress, or the next one.
    fn advance(
        &mut self,
        node: &mut Node,
        links: &mut Links,
        backlog: &mut Backlog,
        effort: Effort,
    ) -> Result<(), Stop> {
        if self.active.is_none() {
            let envelope =
                if self.is_outgoing { None } else { Some(links.peek(self.peer, effort.spins)?) };
            let tag = envelope.map_or(self.tag(), |envelope| envelope.label);
            let model = self.obstacle.take().or_else(|| self.queue.front().map(|&(_, call)| call));
            let (active, call) = match (self.take_call(tag), envelope, model) {
                (Some((ticket, call)), ..) => (Active::Call(ticket, tag), call),
                (None, Some(envelope), Some(model)) => backlog.admit(node, envelope, &model)?,
                _ => return Err(Stop::blocked(self.peer)),
            };
            self.active = Some(active);
            // SAFETY: the promise made to `submit`, or the buffer is the early message's own.
            unsafe { self.track.start(node, links, &call, &[], tag) }?;
        }
        self.track.play(node, links, effort)
    }

    fn finish(&mut self, backlog: &mut Backlog, pending: &mut Pending) -> Result<(), Stop> {
        match self.active.take() {
            Some(Active::Call(ticket, _)) => pending.remove(ticket),
            // Its receive may have been queued while it crossed.
            Some(Active::Early(early)) => match self.take_call(early.envelope.label) {
                Some((ticket, call)) => {
                    // SAFETY: the promise made to `submit`.
                    unsafe { backlog.deliver(&early, &call) }?;
                    pending.remove(ticket);
                }
                None => self.early.push_back(early),
            },
            None => {}
        }
        Ok(())
    }
}

impl Backlog {
    /// Makes room for the message of `envelope`, and a receive for it from the same peer as
    /// `model`.
    fn admit(
        &mut self,
        node: &Node,
        envelope: Envelope,
        model: &Call,
    ) -> Result<(Active, Call), Stop> {
        let data_type = envelope.signature.data_type().unwrap_or(DataType::Uint8);
        let bytes = envelope.count.saturating_mul(data_type.size()) as usize;
        if self.messages >= MAX_PENDING || bytes > MAX_EARLY_BYTES - self.bytes {
            let attempt = format!("hold the message with tag {}, which came first", envelope.label);
            let limit = format_args!(
                "at most {MAX_PENDING} messages and {MAX_EARLY_BYTES} bytes can wait for their receives"
            );
            return Err(Stop::Failed(Fault::system(node.membership.rank, &attempt, limit)));
        }
        let mut data = Vec::new();
        data.try_reserve_exact(bytes).map_err(|error| {
            Stop::Failed(Fault::system(
                node.membership.rank,
                "hold a message that came early",
                error,
            ))
        })?;
        data.resize(bytes, 0);
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + bytes);
        let (input, output) = (slice_from_raw_parts(null(), 0), &raw mut data[..]);
        let (Envelope { label: tag, count, .. }, intent) = (envelope, envelope.signature.intent());
        let call = Call { data_type, intent, count, tag, input, output, ..*model };
        Ok((Active::Early(Early { envelope, data }), call))
    }

    /// Completes the receive `call` from a message that came early.
    ///
    /// # Safety
    ///
    /// The call's output is valid for writes.
    unsafe fn deliver(&mut self, early: &Early, call: &Call) -> Result<(), Stop> {
        (self.messages, self.bytes) = (self.messages - 1, self.bytes - early.data.len());
        let expected = Envelope { label: call.tag, signature: call.signature(), count: call.count };
        if early.envelope != expected {
            return Err(Stop::unexpected(call.root, expected, early.envelope));
        }
        if !early.data.is_empty() {
            // SAFETY: the caller's promise, and the two have the same type and count.
            unsafe {
                call.output
                    .cast::<u8>()
                    .copy_from_nonoverlapping(early.data.as_ptr(), early.data.len())
            };
        }
        Ok(())
    }
}

//! What a rank publishes about itself: who it is, where it stands, and its recent calls.
//!
//! Peers read this only when they join or have waited a while, so a rank's own lines stay in its
//! cache and publishing costs a call a few stores. All of it is valid as zeros.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use oxccl_plan::{CallSignature, CheckedCall, Error};
use oxccl_shared::{Operation, Rank};
use strum::FromRepr;
use uuid::Uuid;
use zerocopy::FromZeros;

use super::doorbell::Doorbell;
use super::shared_error::SharedError;
use super::sync::{AtomicU32, AtomicU64, fence};
use super::{Apart, Flow};

/// Collectives that a rank remembers.
pub(crate) const HISTORY: u64 = 64;

/// Sends and receives that a rank remembers.
const MESSAGES: usize = 4;

/// Where a rank stands. A process that dies leaves this as it was.
#[derive(Clone, Copy, Debug, Eq, FromRepr, PartialEq)]
#[repr(u32)]
pub(crate) enum Presence {
    Absent,
    Joining,
    Joined,
    /// The rank has given up its calls, and their buffers may be in other use.
    Failed,
    Left,
    /// The rank is on another host, and its connection ended with no shutdown notice.
    Dead,
}

/// What a blocked rank waits for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Awaited {
    pub flow: Flow,
    pub peer: Rank,
    pub tag: Tag,
}

/// The tag of the message that a call is about. A collective, and some probes, have no one tag.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Tag {
    Any,
    Only(u32),
}

impl std::fmt::Display for Tag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Any => f.write_str("any tag"),
            Self::Only(tag) => write!(f, "tag {tag}"),
        }
    }
}

impl Awaited {
    /// The peer of a receive from any rank.
    pub const ANY: Rank = u16::MAX as Rank;

    const ANY_TAG: u64 = 1 << 63;

    /// The word is never 0, which stands for no wait.
    fn pack(self) -> u64 {
        let tag = if let Tag::Only(tag) = self.tag { tag.into() } else { Self::ANY_TAG };
        (self.flow as u64 + 1) << 48 | u64::from(self.peer as u16) << 32 | tag
    }

    fn unpack(word: u64) -> Option<Self> {
        let flow = Flow::from_repr(usize::from((word >> 48) as u8).checked_sub(1)?)?;
        let tag = if word & Self::ANY_TAG == 0 { Tag::Only(word as u32) } else { Tag::Any };
        Some(Self { flow, peer: ((word >> 32) as u16).into(), tag })
    }
}

/// A plain atomic, which the models do not watch, since only speed depends on it.
type Beacon = std::sync::atomic::AtomicU32;

/// A send or receive that a rank has begun.
#[derive(Clone, Copy, Debug)]
pub(super) struct MessageRecord {
    pub end: Awaited,
    pub signature: CallSignature,
    pub count: u64,
}

/// One rank's part of the control block, or the copy of that in a [`RemoteStatus`](super::RemoteStatus).
#[derive(Debug, FromZeros)]
#[repr(C)]
pub(crate) struct RankStatus {
    pub doorbell: Doorbell,
    presence: AtomicU32,
    /// Whether the rank has opened its ends of the channels in shared memory.
    pub has_opened_channels: AtomicBool,
    endpoint: [AtomicU64; 2],
    calls: Apart<Calls>,
    beacon: Apart<Beacon>,
    root_cause: SharedError,
    /// The rank's [`stamp`](Self::stamp) when it published that root cause.
    root_cause_stamp: [AtomicU64; 2],
}

#[derive(Debug, FromZeros)]
#[repr(C)]
struct Calls {
    started: AtomicU64,
    finished: AtomicU64,
    notes: Notes,
    /// The signature and count of recent collectives, by sequence number.
    recent: [[AtomicU64; 2]; HISTORY as usize],
    expects_peer: AtomicBool,
}

/// Fields that are read only for the text of an error or a flight record, and so may be read torn.
#[derive(Debug, FromZeros)]
#[repr(C)]
struct Notes {
    /// Counts the times that the rank has looked into a blocked call.
    heartbeats: AtomicU64,
    wait: AtomicU64,
    /// Counts its sends and receives. The last few follow.
    messages: AtomicU64,
    recent: [[AtomicU64; 3]; MESSAGES],
}

pub(super) const NOTE_WORDS: usize = size_of::<Notes>() / 8;

impl RankStatus {
    /// A line that peers time the load of, to find how far away this rank is.
    #[inline(always)]
    pub fn beacon(&self) -> &Beacon {
        &self.beacon.0
    }

    /// Joins as this rank, for the process `endpoint`. Gives false if another has done so.
    pub fn claim(&self, endpoint: Uuid) -> bool {
        if !self.shift(Presence::Absent, Presence::Joining) {
            return false;
        }
        let (high, low) = endpoint.as_u64_pair();
        self.endpoint[0].store(high, Relaxed);
        self.endpoint[1].store(low, Relaxed);
        self.shift(Presence::Joining, Presence::Joined)
    }

    pub fn endpoint(&self) -> Uuid {
        Uuid::from_u64_pair(self.endpoint[0].load(Relaxed), self.endpoint[1].load(Relaxed))
    }

    /// Where the rank stands. All that it did before it got there can then be seen.
    pub fn presence(&self) -> Presence {
        Presence::from_repr(self.presence.load(Acquire)).unwrap_or(Presence::Failed)
    }

    fn shift(&self, from: Presence, to: Presence) -> bool {
        self.presence.compare_exchange(from as u32, to as u32, Release, Relaxed).is_ok()
    }

    /// Ends the rank's part, unless something else has. Says whether this did.
    pub fn withdraw(&self, presence: Presence) -> bool {
        let is_first = self.shift(Presence::Joined, presence);
        // A zero-copy reader that sees the caller's next write to its buffer must see this store
        // too. So must a peer that arms its doorbell after the caller has found that unarmed.
        fence(SeqCst);
        is_first
    }

    /// Whether what was just read from this rank's buffers was read before it gave them up.
    pub fn still_holds_buffers(&self) -> bool {
        fence(Acquire);
        self.presence.load(Relaxed) == Presence::Joined as u32
    }

    #[inline(always)]
    pub fn start(&self, sequence: u64, signature: CallSignature, count: u64) {
        let calls = &self.calls.0;
        let entry = &calls.recent[(sequence % HISTORY) as usize];
        // A reader that sees either word also sees the `started` before it, and so knows that the
        // entry is being replaced.
        entry[0].store(signature.0, Release);
        entry[1].store(count, Release);
        calls.started.store(sequence, Release);
    }

    #[inline(always)]
    pub fn finish(&self, sequence: u64) {
        self.calls.0.finished.store(sequence, Relaxed);
    }

    /// The last collective that the rank began. They count from 1.
    pub fn started(&self) -> u64 {
        self.calls.0.started.load(Acquire)
    }

    /// The last collective whose part the rank has done.
    pub fn finished(&self) -> u64 {
        self.calls.0.finished.load(Relaxed)
    }

    /// The signature and count of collective `sequence`, if it has begun and is remembered.
    pub fn call(&self, sequence: u64) -> Option<(CallSignature, u64)> {
        let has_begun = (1..=self.started()).contains(&sequence);
        let entry = &self.calls.0.recent[(sequence % HISTORY) as usize];
        let signature = CallSignature(entry[0].load(Acquire));
        let count = entry[1].load(Acquire);
        let is_kept = self.started().saturating_sub(sequence) < HISTORY - 1;
        (has_begun && is_kept && signature != CallSignature::default())
            .then_some((signature, count))
    }

    /// Whether this rank has woken a peer, or expects one soon, since it last slept. Only the rank
    /// itself uses this, to decide how long to yield before it sleeps.
    pub fn expects_peer(&self) -> &AtomicBool {
        &self.calls.0.expects_peer
    }

    /// Shows that the rank lives, and what it waits for.
    pub fn heartbeat(&self, wait: Awaited) {
        self.calls.0.notes.wait.store(wait.pack(), Relaxed);
        self.calls.0.notes.heartbeats.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub fn stop_waiting(&self) {
        self.calls.0.notes.wait.store(0, Relaxed);
    }

    pub fn heartbeats(&self) -> u64 {
        self.calls.0.notes.heartbeats.load(Relaxed)
    }

    /// What the rank was waiting for when it last looked, unless it has moved since.
    pub fn wait(&self) -> Option<Awaited> {
        Awaited::unpack(self.calls.0.notes.wait.load(Relaxed))
    }

    /// Records a send or receive.
    #[inline(always)]
    pub fn note_message(&self, call: &CheckedCall) {
        let flow = if call.operation == Operation::Send { Flow::Outbound } else { Flow::Inbound };
        let end = Awaited { flow, peer: call.root, tag: Tag::Only(call.tag) };
        let notes = &self.calls.0.notes;
        let number = notes.messages.load(Relaxed);
        let entry = &notes.recent[number as usize % MESSAGES];
        for (cell, word) in entry.iter().zip([end.pack(), call.signature().0, call.count]) {
            cell.store(word, Relaxed);
        }
        notes.messages.store(number + 1, Relaxed);
    }

    fn message_count(&self) -> u64 {
        self.calls.0.notes.messages.load(Relaxed)
    }

    /// The last few sends and receives, oldest first.
    pub(super) fn messages(&self) -> impl Iterator<Item = MessageRecord> {
        let notes = &self.calls.0.notes;
        let oldest = self.message_count() as usize % MESSAGES;
        notes.recent.iter().cycle().skip(oldest).take(MESSAGES).filter_map(|entry| {
            let [end, signature, count] = entry.each_ref().map(|cell| cell.load(Relaxed));
            Some(MessageRecord {
                end: Awaited::unpack(end)?,
                signature: CallSignature(signature),
                count,
            })
        })
    }

    fn notes(&self) -> impl Iterator<Item = &AtomicU64> {
        let Notes { heartbeats, wait, messages, recent } = &self.calls.0.notes;
        [heartbeats, wait, messages].into_iter().chain(recent.as_flattened())
    }

    pub(super) fn load_notes(&self) -> [u64; NOTE_WORDS] {
        let mut notes = self.notes();
        std::array::from_fn(|_| notes.next().map_or(0, |note| note.load(Relaxed)))
    }

    pub(super) fn store_notes(&self, words: [u64; NOTE_WORDS]) {
        self.notes().zip(words).for_each(|(note, word)| note.store(word, Relaxed));
    }

    /// Changes with each call that the rank begins, and is never zeros.
    fn stamp(&self) -> [u64; 2] {
        [!self.started(), self.message_count()]
    }

    /// The failure that the rank has met on another communicator since its last call on this one.
    /// That does not fail this communicator, so peers read it only once the rank has gone.
    pub(super) fn root_cause(&self) -> Option<Error> {
        let stamp = self.root_cause_stamp.each_ref().map(|cell| cell.load(Relaxed));
        (stamp == self.stamp()).then(|| self.root_cause.load())?
    }

    pub(super) fn set_root_cause(&self, cause: Option<&Error>) {
        cause.inspect(|cause| self.root_cause.store(cause));
        // The stamp goes last, so that a rank that is killed as it writes has no root cause.
        let stamp = cause.map_or([0; 2], |_| self.stamp());
        self.root_cause_stamp.iter().zip(stamp).for_each(|(cell, word)| cell.store(word, Relaxed));
    }

    /// Moves a mirror on to collective `sequence`, with no memory of it or any before.
    pub(super) fn skip_to(&self, sequence: u64) {
        self.calls.0.recent.iter().for_each(|entry| entry[0].store(0, Relaxed));
        self.start(sequence, CallSignature::default(), 0);
    }
}

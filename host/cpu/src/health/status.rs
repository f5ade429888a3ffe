//! What a rank publishes about itself: who it is, where it stands, and its recent calls.
//!
//! Peers read this only when they join or have waited a while, so a rank's own lines stay in its
//! cache and publishing costs a call a few stores. All of it is valid as zeros.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use oxccl_plan::{CheckedCall, Signature};
use oxccl_shared::{Operation, Rank};
use strum::FromRepr;
use uuid::Uuid;

use super::Apart;
use super::doorbell::Doorbell;
use super::root_cause::RootCause;
use super::sync::{AtomicU32, AtomicU64, fence};

/// Collectives that a rank remembers.
pub(crate) const HISTORY: u64 = 64;

/// Sends and receives that a rank remembers.
pub(crate) const MESSAGES: usize = 4;

/// Where a rank stands. A process that dies leaves this as it was.
#[derive(Clone, Copy, Debug, Eq, FromRepr, PartialEq)]
#[repr(u32)]
pub(crate) enum Presence {
    Absent,
    Joining,
    Joined,
    /// It has given up its calls, and their buffers may be in other use.
    Failed,
    Left,
    /// It is on another host, and its connection ended with no goodbye.
    Dead,
}

/// What a rank needs of a peer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Awaited {
    Collective { peer: u16 },
    Send { peer: u16, tag: u32 },
    Receive { peer: u16, tag: u32 },
}

impl Awaited {
    /// The peer of a receive from any rank.
    pub const ANY: u16 = u16::MAX;

    pub fn peer(self) -> Rank {
        let (Self::Collective { peer } | Self::Send { peer, .. } | Self::Receive { peer, .. }) =
            self;
        peer.into()
    }

    fn pack(self) -> u64 {
        let (kind, tag) = match self {
            Self::Collective { .. } => (1, 0),
            Self::Send { tag, .. } => (2, tag),
            Self::Receive { tag, .. } => (3, tag),
        };
        kind << 48 | u64::from(self.peer()) << 32 | u64::from(tag)
    }

    fn unpack(word: u64) -> Option<Self> {
        let (peer, tag) = ((word >> 32) as u16, word as u32);
        match word >> 48 {
            1 => Some(Self::Collective { peer }),
            2 => Some(Self::Send { peer, tag }),
            3 => Some(Self::Receive { peer, tag }),
            _ => None,
        }
    }
}

/// Only speed depends on it, so the models leave it out.
type Beacon = std::sync::atomic::AtomicU32;

/// A send or receive that a rank has begun.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MessageRecord {
    pub end: Awaited,
    pub signature: Signature,
    pub count: u64,
}

/// One rank's part of the board. That of a rank on another host is a *mirror*, which is as old as
/// its last [`StatusReport`](super::StatusReport).
#[derive(Debug)]
#[repr(C)]
pub(crate) struct RankStatus {
    pub doorbell: Doorbell,
    presence: AtomicU32,
    /// For a mirror, 1 more than the bulletins posted to it.
    bulletins: AtomicU32,
    endpoint: [AtomicU64; 2],
    calls: Apart<Calls>,
    beacon: Apart<Beacon>,
    pub(crate) root_cause: RootCause,
    /// For a mirror, that of the newest bulletin posted to it.
    pub(crate) serial: std::sync::atomic::AtomicU64,
}

#[derive(Debug)]
#[repr(C)]
struct Calls {
    started: AtomicU64,
    finished: AtomicU64,
    notes: Notes,
    /// The signature and count of recent collectives, by sequence number.
    recent: [[AtomicU64; 2]; HISTORY as usize],
}

/// What only words an error or a flight record, and so may be read torn.
#[derive(Debug)]
#[repr(C)]
struct Notes {
    /// Counts the times that the rank has looked into a blocked call.
    beats: AtomicU64,
    wait: AtomicU64,
    /// Counts its sends and receives. The last few follow.
    messages: AtomicU64,
    recent: [[AtomicU64; 3]; MESSAGES],
}

pub(crate) const NOTE_WORDS: usize = size_of::<Notes>() / 8;

impl RankStatus {
    /// A line that peers time the load of, to find how far away this rank is.
    #[inline(always)]
    pub fn beacon(&self) -> &Beacon {
        &self.beacon.0
    }

    /// Takes this place for the process `endpoint`, unless it is taken.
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
        // Whoever sees the caller's next write to a buffer that it lent must see this too. So must
        // whoever arms a doorbell that the caller then finds silent.
        fence(SeqCst);
        is_first
    }

    /// Whether what was just read from this rank's buffers was read before it gave them up.
    pub fn still_lends(&self) -> bool {
        fence(Acquire);
        self.presence.load(Relaxed) == Presence::Joined as u32
    }

    #[inline(always)]
    pub fn start(&self, sequence: u64, signature: Signature, count: u64) {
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
    pub fn call(&self, sequence: u64) -> Option<(Signature, u64)> {
        let has_begun = (1..=self.started()).contains(&sequence);
        let entry = &self.calls.0.recent[(sequence % HISTORY) as usize];
        let signature = Signature(entry[0].load(Acquire));
        let count = entry[1].load(Acquire);
        let is_kept = self.started().saturating_sub(sequence) < HISTORY - 1;
        (has_begun && is_kept && signature != Signature::default()).then_some((signature, count))
    }

    /// Shows that the rank lives, and what it waits for.
    pub fn beat(&self, wait: Awaited) {
        self.calls.0.notes.wait.store(wait.pack(), Relaxed);
        self.calls.0.notes.beats.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub fn stop_waiting(&self) {
        self.calls.0.notes.wait.store(0, Relaxed);
    }

    pub fn beats(&self) -> u64 {
        self.calls.0.notes.beats.load(Relaxed)
    }

    /// What the rank was waiting for when it last looked, unless it has moved since.
    pub fn wait(&self) -> Option<Awaited> {
        Awaited::unpack(self.calls.0.notes.wait.load(Relaxed))
    }

    /// Records a send or receive.
    #[inline(always)]
    pub fn note_message(&self, call: &CheckedCall) {
        let (peer, tag, notes) = (call.root as u16, call.tag, &self.calls.0.notes);
        let end = match call.operation {
            Operation::Send => Awaited::Send { peer, tag },
            _ => Awaited::Receive { peer, tag },
        };
        let number = notes.messages.load(Relaxed);
        let entry = &notes.recent[number as usize % MESSAGES];
        for (cell, word) in entry.iter().zip([end.pack(), call.signature().0, call.count]) {
            cell.store(word, Relaxed);
        }
        notes.messages.store(number + 1, Relaxed);
    }

    pub(crate) fn message_count(&self) -> u64 {
        self.calls.0.notes.messages.load(Relaxed)
    }

    /// The last few sends and receives, oldest first.
    pub fn messages(&self) -> impl Iterator<Item = MessageRecord> {
        let notes = &self.calls.0.notes;
        let oldest = self.message_count() as usize % MESSAGES;
        notes.recent.iter().cycle().skip(oldest).take(MESSAGES).filter_map(|entry| {
            let [end, signature, count] = entry.each_ref().map(|cell| cell.load(Relaxed));
            Some(MessageRecord {
                end: Awaited::unpack(end)?,
                signature: Signature(signature),
                count,
            })
        })
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = &AtomicU64> {
        let Notes { beats, wait, messages, recent } = &self.calls.0.notes;
        [beats, wait, messages].into_iter().chain(recent.as_flattened())
    }
}

/// Mirrors.
impl RankStatus {
    /// Makes this the mirror of a rank that has joined on another host.
    pub fn mirror(&self) {
        self.bulletins.fetch_max(1, Relaxed);
        self.shift(Presence::Absent, Presence::Joined);
    }

    pub fn is_mirror(&self) -> bool {
        self.bulletins() != 0
    }

    /// Changes with each bulletin.
    pub fn bulletins(&self) -> u32 {
        self.bulletins.load(Relaxed)
    }

    pub(crate) fn count_bulletin(&self) {
        self.bulletins.store(self.bulletins().checked_add(1).unwrap_or(1), Relaxed);
    }

    /// Notes that the rank's connection has ended, unless a bulletin has said why.
    pub fn set_dead(&self) {
        self.withdraw(Presence::Dead);
    }

    /// Moves on to collective `sequence`, with no memory of it or any before.
    pub(crate) fn skip_to(&self, sequence: u64) {
        self.calls.0.recent.iter().for_each(|entry| entry[0].store(0, Relaxed));
        self.start(sequence, Signature::default(), 0);
    }
}

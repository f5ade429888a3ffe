//! How a rank's part of the board, and the first failure, reach another host.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxccl_plan::Signature;
use oxccl_shared::Rank;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::control_block::{ControlBlock, MESSAGE_BYTES, decode_fault};
use super::root_cause::EXCUSE_WORDS;
use super::status::{HISTORY, NOTE_WORDS, Presence, RankStatus};

/// A copy of what one rank has published. Any bytes make one that is safe to post.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct StatusReport {
    /// Two stations may have two connections, so a later bulletin can come first.
    pub serial: u64,
    started: u64,
    finished: u64,
    /// By sequence number. A signature of 0 is a call that is not remembered.
    calls: [[u64; 2]; HISTORY as usize],
    notes: [u64; NOTE_WORDS],
    root_cause: [u64; EXCUSE_WORDS],
    /// 0 if there is no fault.
    failed_at: u64,
    presence: u64,
    fault_kind: u32,
    fault_rank: Rank,
    fault_message: [u8; MESSAGE_BYTES],
}

impl StatusReport {
    /// Reads `member`, which may be running.
    pub(crate) fn new(board: &ControlBlock, member: &RankStatus) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        // The presence first, since the rest is final once that says so.
        let mut bulletin = Self { presence: member.presence() as u64, ..Self::new_zeroed() };
        bulletin.serial = SERIALS.fetch_add(1, Relaxed);
        (bulletin.finished, bulletin.started) = (member.finished(), member.started());
        for sequence in bulletin.started.saturating_sub(HISTORY - 1)..=bulletin.started {
            let (signature, count) = member.call(sequence).unwrap_or_default();
            bulletin.calls[(sequence % HISTORY) as usize] = [signature.0, count];
        }
        for (word, note) in bulletin.notes.iter_mut().zip(member.notes()) {
            *word = note.load(Relaxed);
        }
        bulletin.root_cause = member.root_cause.load();
        if let Some(fault) = board.fault() {
            (bulletin.failed_at, bulletin.fault_kind) = (board.failed_at(), fault.kind() as u32);
            bulletin.fault_rank = fault.culprit().unwrap_or(Rank::MAX);
            for (to, from) in bulletin.fault_message.iter_mut().zip(fault.message().bytes()) {
                *to = from;
            }
        }
        bulletin
    }

    /// Brings `mirror` up to date. The caller then wakes the ranks that read it.
    pub(crate) fn post(&self, board: &ControlBlock, mirror: &RankStatus) {
        let known = mirror.started();
        let forgotten = self.started.saturating_sub(HISTORY).max(known);
        if forgotten > known {
            mirror.skip_to(forgotten);
        }
        for sequence in (forgotten..self.started).map(|before| before + 1) {
            let [signature, count] = self.calls[(sequence % HISTORY) as usize];
            mirror.start(sequence, Signature(signature), count);
        }
        mirror.finish(self.finished.max(mirror.finished()));
        if mirror.serial.fetch_max(self.serial, Relaxed) <= self.serial {
            mirror.notes().zip(self.notes).for_each(|(note, word)| note.store(word, Relaxed));
            mirror.root_cause.store(self.root_cause);
        }
        // Before the presence, so that nobody blames a rank for giving up.
        if self.failed_at != 0
            && let Some(fault) = decode_fault(self.fault_kind, self.fault_rank, self.fault_message)
        {
            board.report(&fault, self.failed_at);
        }
        if let Some(presence @ (Presence::Failed | Presence::Left)) =
            Presence::from_repr(self.presence as u32)
        {
            mirror.withdraw(presence);
        }
        mirror.count_bulletin();
    }
}

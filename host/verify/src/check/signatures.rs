//! Follows the signatures by which ranks on cards find that they disagree about a call.

use oxccl_shared::{Operation, Rank, Signature};

use super::Checker;
use super::memory::{Access, Cells};
use super::symbol::{Position, Symbol, SymbolicRun};
use crate::finding::Checked;
use crate::task::{LoggedSignature, RankTasks, Space, SpaceOffset, TaskId};
use crate::{MAX_BYTES, Recording, Rule};

const BYTES: u64 = size_of::<Signature>() as u64;

/// A rank's log counts as its input to this call, whose number no recording reaches.
const LOG: u8 = u8::MAX;

/// The shadow of the log of `rank`.
pub(super) fn log(rank: Rank) -> Cells {
    let (symbol, position) = (Symbol::input(rank), Position::new(LOG, 0));
    Cells::holding(SymbolicRun { bytes: MAX_BYTES, symbol, position }, None)
}

impl RankTasks {
    fn signatures_of(&self, call: u8) -> &[LoggedSignature] {
        let first = |call| self.signatures.partition_point(|entry| entry.call < call);
        &self.signatures[first(call)..first(call + 1)]
    }
}

impl Checker<'_> {
    /// Checks that the call which ends at `at` has fetched each signature that its rank expects.
    pub(super) fn compare_signatures(&mut self, at: TaskId) -> Checked {
        let (programs, mut pieces) = (&self.recording.programs, Vec::new());
        for expected in programs[usize::from(at.rank)].signatures_of(at.call) {
            let &LoggedSignature { offset, signature, peer: Some(peer), .. } = expected else {
                continue;
            };
            let place = SpaceOffset { owner: at.rank(), area: Space::Signatures, offset };
            pieces.clear();
            self.read(Access { at, is_lazy: false }, place, BYTES, &mut pieces)?;
            let (SymbolicRun { bytes, symbol, position }, start) =
                (pieces[0], pieces[0].position.offset());
            let is_one = (bytes, symbol, position.call(), start % BYTES)
                == (BYTES, Symbol::input(peer), LOG, 0);
            let theirs = programs[peer as usize].signatures_of(at.call);
            let found = theirs[..theirs.partition_point(|entry| entry.offset <= start)].last();
            if !is_one || found.is_none_or(|found| found.signature != signature) {
                let message =
                    format!("rank {peer}'s signature is not fetched, or is not {signature}");
                return Err(self.recording.fail(Rule::Mismatch, message, &[at]));
            }
        }
        Ok(())
    }
}

/// Checks that each collective's comparisons connect all ranks. No rank can then differ from the
/// others without some rank seeing it.
pub(super) fn check_connected(recording: &Recording) -> Checked {
    for (number, call) in (0..=u8::MAX).zip(&recording.calls) {
        if !recording.cluster.is_signed || call.case.operation == Operation::BatchSendReceive {
            continue;
        }
        // Each rank points towards the lowest that it is known to be connected to.
        let mut parents = Vec::from_iter(0..recording.programs.len());
        for (rank, program) in recording.programs.iter().enumerate() {
            for peer in program.signatures_of(number).iter().filter_map(|entry| entry.peer) {
                let [a, b] = [rank, peer as usize].map(|mut at| {
                    while parents[at] != at {
                        (parents[at], at) = (parents[parents[at]], parents[at]);
                    }
                    at
                });
                parents[a.max(b)] = a.min(b);
            }
        }
        if let Some(rank) = (1..parents.len()).find(|&rank| parents[rank] == rank) {
            let message = format!(
                "the signatures that call {number} compares do not connect ranks 0 and {rank}"
            );
            return Err(recording.fail(Rule::Mismatch, message, &[]));
        }
    }
    Ok(())
}

//! Follows a move: who may use its bytes, and what they hold afterwards.

use oxccl_shared::DataType;

use super::Checker;
use super::memory::{Access, Cells, Clash};
use super::order::HappensBefore;
use super::symbol::{Symbol, SymbolicRun};
use crate::finding::Checked;
use crate::task::{Move, Space, SpaceOffset, TaskId};
use crate::{Finding, Rule};

impl Checker<'_> {
    /// Whether the operands of a move in `call` are reduced in a wider type, and rounded once.
    pub(super) fn widens(&self, call: u8) -> bool {
        let data_type = self.recording.calls[usize::from(call)].case.data_type;
        matches!(data_type, DataType::Fp16 | DataType::Bf16)
            && self.recording.cluster.chip().is_none()
    }

    pub(super) fn transfer(&mut self, at: TaskId, task: Move, is_posted: bool) -> Checked {
        let lane = self.recording.lane(at);
        let (sources, targets) = (lane.sources(task), lane.targets(task));
        self.check_overlap(at, task, sources, targets)?;

        let [mut sum, mut operand, mut next] = std::mem::take(&mut self.scratch);
        let is_sent = targets.iter().any(|target| target.area == Space::Outgoing);
        let reader = Access { at, is_lazy: is_posted || is_sent };
        sum.clear();
        self.read(reader, sources[0], task.bytes, &mut sum)?;
        for (index, &source) in sources.iter().enumerate().skip(1) {
            operand.clear();
            self.read(reader, source, task.bytes, &mut operand)?;
            let is_wide = index + 1 < sources.len() && self.widens(at.call);
            self.fold(at, task.bytes, [&sum, &operand], is_wide, &mut next);
            std::mem::swap(&mut sum, &mut next);
        }
        for &target in targets {
            if target.area == Space::Outgoing {
                self.send(at, target, &sum)?;
            } else {
                self.write(Access { at, is_lazy: is_posted }, target, task.bytes, &sum)?;
            }
        }
        self.scratch = [sum, operand, next];
        Ok(())
    }

    /// A target may be a source, but may not straddle one.
    fn check_overlap(
        &self,
        at: TaskId,
        task: Move,
        sources: &[SpaceOffset],
        targets: &[SpaceOffset],
    ) -> Checked {
        // Only the rank's own memory is named twice, which keeps a wide move from being quadratic.
        for target in targets.iter().filter(|target| target.owner == at.rank()) {
            let straddles = |other: &&SpaceOffset| {
                (other.owner, other.area) == (target.owner, target.area)
                    && (1..task.bytes).contains(&other.offset.abs_diff(target.offset))
            };
            if let Some(other) = sources.iter().chain(targets).find(straddles) {
                let range =
                    other.offset.max(target.offset)..other.offset.min(target.offset) + task.bytes;
                let message = format!(
                    "two operands of one move overlap in {}",
                    self.recording.bytes(*target, range)
                );
                return Err(self.recording.fail(Rule::Conflict, message, &[at]));
            }
        }
        Ok(())
    }

    /// Replaces `sum` by the reduction of two lists of pieces, each `bytes` long.
    fn fold(
        &mut self,
        at: TaskId,
        bytes: u64,
        lists: [&[SymbolicRun]; 2],
        is_wide: bool,
        sum: &mut Vec<SymbolicRun>,
    ) {
        let unit = self.recording.calls[usize::from(at.call)].case.data_type.size();
        sum.clear();
        // Each list's current piece, and where that starts.
        let (mut cursors, mut done) = ([(0, 0); 2], 0);
        while done < bytes {
            let end = |side: usize| cursors[side].1 + lists[side][cursors[side].0].bytes;
            let ends = [end(0), end(1)];
            let length = ends[0].min(ends[1]) - done;
            let [a, b] = [0, 1]
                .map(|side| lists[side][cursors[side].0].part(done - cursors[side].1, length));
            let mut piece = self.symbols.fold(a, b, is_wide, at);
            // Sizes of elements are powers of two.
            if ((piece.position.offset() ^ done) | bytes) & (unit - 1) != 0 {
                piece.symbol = self.symbols.junk("a reduction that cuts through elements", at);
            }
            piece.append_to(sum);
            done += length;
            for (cursor, end) in cursors.iter_mut().zip(ends).filter(|(_, end)| *end == done) {
                *cursor = (cursor.0 + 1, end);
            }
        }
    }

    /// The shadow that holds `bytes` at `operand`.
    pub(super) fn memory(
        &mut self,
        at: TaskId,
        operand: SpaceOffset,
        bytes: u64,
    ) -> Checked<(&mut Cells, &mut HappensBefore)> {
        let (recording, memories) = (self.recording, &mut self.memories[operand.owner as usize]);
        let named = || recording.bytes(operand, operand.range(bytes));
        let memory = match (operand.area, &mut memories.user) {
            (Space::Staging, _) => &mut memories.staging[recording.plane(at)],
            (Space::Eager { peer, number }, _) => {
                let (a, b) = (operand.owner, peer.into());
                let buffer = self.eager.entry((a.min(b), a.max(b), recording.plane(at), number));
                buffer.or_insert_with(|| Cells::new(recording.cluster.eager_bytes, None))
            }
            (Space::Mailbox, _) => &mut memories.mailbox,
            (Space::Signatures, _) => &mut memories.signatures,
            (Space::User { call, memory }, Some((current, user))) if call == *current => {
                &mut user[usize::from(memory)]
            }
            (Space::User { .. }, _) => {
                let message = format!("{} are used outside its call", named());
                return Err(recording.fail(Rule::Conflict, message, &[at]));
            }
            _ => {
                let message = format!("a task names {}", named());
                return Err(recording.fail(Rule::OutOfRange, message, &[at]));
            }
        };
        if operand.range(bytes).end > memory.bytes {
            let message = format!("a task names {}, which has {} bytes", named(), memory.bytes);
            return Err(recording.fail(Rule::OutOfRange, message, &[at]));
        }
        Ok((memory, &mut self.order))
    }

    /// Appends what `bytes` at `operand` hold to `pieces`.
    pub(super) fn read(
        &mut self,
        reader: Access,
        operand: SpaceOffset,
        bytes: u64,
        pieces: &mut Vec<SymbolicRun>,
    ) -> Checked {
        let at = reader.at;
        if operand.area == Space::Announced {
            return self.read_offer(reader, operand, bytes, pieces);
        }
        let (memory, order) = self.memory(at, operand, bytes)?;
        memory
            .read(order, reader, operand.range(bytes), pieces)
            .map_err(|clash| self.conflict(at, operand, clash))?;
        for piece in pieces.iter_mut().filter(|piece| piece.symbol == Symbol::UNSET) {
            piece.symbol =
                self.symbols.junk("what was read from memory that nothing had written", at);
        }
        Ok(())
    }

    pub(super) fn write(
        &mut self,
        writer @ Access { at, .. }: Access,
        operand: SpaceOffset,
        bytes: u64,
        pieces: &[SymbolicRun],
    ) -> Checked {
        let (memory, order) = self.memory(at, operand, bytes)?;
        let mut offsets = pieces.iter().scan(operand.offset, |next, piece| {
            Some((std::mem::replace(next, *next + piece.bytes), *piece))
        });
        offsets
            .try_for_each(|(offset, piece)| memory.write(order, writer, offset, piece))
            .map_err(|clash| self.conflict(at, operand, clash))
    }

    #[cold]
    pub(super) fn conflict(
        &self,
        at: TaskId,
        operand: SpaceOffset,
        (other, range): Clash,
    ) -> Box<Finding> {
        let message =
            format!("nothing orders these two uses of {}", self.recording.bytes(operand, range));
        self.recording.fail(Rule::Conflict, message, &[other, at])
    }
}

//! The two ends of a call: the buffers that the caller hands over, and what it must get back.

use std::ops::Range;

use oxccl_shared::{Operation, Stage};

use super::Checker;
use super::memory::{Access, Cell, Cells};
use super::symbol::{Position, Symbol, SymbolicRun, Symbols};
use crate::Rule;
use crate::case::Origin;
use crate::finding::Checked;
use crate::task::{Space, SpaceOffset, Task, TaskId};

/// The levels of a reduction that a message spells out.
const DEPTH: u32 = 5;

/// The result of the first rank to end an all-reduce. For each run of bytes: its end, its
/// expression and its last writer.
pub(super) type Witness = Vec<(u64, Symbol, Option<TaskId>)>;

/// Bytes of an output, and what they must be made from.
struct Wanted {
    range: Range<u64>,
    origin: Origin,
    position: Position,
}

fn user(at: TaskId, memory: usize, offset: u64) -> SpaceOffset {
    SpaceOffset {
        owner: at.rank(),
        area: Space::User { call: at.call, memory: memory as u8 },
        offset,
    }
}

impl Checker<'_> {
    pub(super) fn begin(&mut self, at: TaskId) -> Checked {
        let case = &self.recording.calls[usize::from(at.call)].case;
        let layout = case.layout(at.rank());
        let memories = layout.memories.map(|bytes| Cells::new(bytes as u64, Some(at)));
        self.memories[usize::from(at.rank)].user = Some((at.call, memories));
        let input =
            if case.operation == Operation::Broadcast { layout.output } else { layout.input };
        let bytes = input.bytes.len() as u64;
        let piece = SymbolicRun {
            bytes,
            symbol: Symbol::input(at.rank()),
            position: Position::new(at.call, 0),
        };
        self.write(
            Access { at, is_lazy: false },
            user(at, input.memory, input.bytes.start as u64),
            bytes,
            &[piece],
        )
    }

    pub(super) fn end(&mut self, at: TaskId) -> Checked {
        self.check_threads(at)?;
        let call = &self.recording.calls[usize::from(at.call)];
        if call.case.operation == Operation::Barrier {
            self.check_barrier(at)?;
        }
        let (output, unit) = (call.case.layout(at.rank()).output, call.case.data_type.size());
        let runs = call.runs(at.rank()).into_iter().filter(|run| run.block.count > 0);
        let mut wanted: Vec<Wanted> = Vec::from_iter(runs.map(|run| {
            let start = output.bytes.start as u64 + run.block.displacement * unit;
            let position = Position::new(at.call, run.position * unit);
            Wanted { range: start..start + run.block.count * unit, origin: run.origin, position }
        }));
        wanted.sort_by_key(|wanted| wanted.range.start);

        let memories = self.memories[usize::from(at.rank)]
            .user
            .take()
            .into_iter()
            .flat_map(|(_, memories)| memories);
        for (number, memory) in memories.enumerate() {
            let (place, wanted) =
                (user(at, number, 0), if number == output.memory { &wanted[..] } else { &[] });
            self.check_memory(at, place, &memory, wanted)?;
            if number == output.memory {
                self.check_order(at, place, &memory, wanted)?;
            }
        }
        Ok(())
    }

    /// Between calls, the vendor's operators may use a card's staging buffer. So no call may use it
    /// before its owner has begun, or after its owner has ended.
    pub(super) fn share_staging(&mut self, at: TaskId) -> Checked {
        for area in [Space::Staging, Space::Mailbox] {
            let place = SpaceOffset { owner: at.rank(), area, offset: 0 };
            let (memory, order) = self.memory(at, place, 0)?;
            let old = std::mem::replace(memory, Cells::new(memory.bytes, Some(at)));
            let clash = old
                .cells()
                .find_map(|(range, cell)| Some((cell.admit_write(order, at).err()?, range)));
            clash.map_or(Ok(()), |clash| Err(self.conflict(at, place, clash)))?;
        }
        Ok(())
    }

    /// Checks that the main lane has waited for the call's last task on every other.
    fn check_threads(&mut self, at: TaskId) -> Checked {
        for (number, lane) in
            (0..).zip(&self.recording.programs[usize::from(at.rank)].lanes).skip(1)
        {
            let last =
                lane.tasks_of(at.call).rfind(|&index| lane.tasks[index as usize] != Task::Empty);
            let last = last.map(|index| TaskId { lane: number, index, ..at });
            if let Some(last) = last.filter(|&last| !self.order.precedes(last, at)) {
                let message = "it may outlive its call";
                return Err(self.recording.fail(Rule::LooseThread, message, &[last, at]));
            }
        }
        Ok(())
    }

    fn check_barrier(&mut self, at: TaskId) -> Checked {
        let mut arrived = vec![false; self.memories.len()];
        arrived[usize::from(at.rank)] = true;
        let mut missing = arrived.len() - 1;
        // A side lane's tasks follow its main lane's arrival, as its first wait shows.
        self.order.search(at, 0, |found| {
            if found.call >= at.call
                && !std::mem::replace(&mut arrived[usize::from(found.rank)], true)
            {
                missing -= 1;
            }
            missing == 0
        });
        let Some(rank) = arrived.iter().position(|&has_arrived| !has_arrived) else {
            return Ok(());
        };
        let message = format!("a rank may leave the barrier before rank {rank} arrives");
        Err(self.recording.fail(Rule::WrongResult, message, &[at]))
    }

    /// Checks that nothing still uses `memory`, that it holds what is wanted, and that the rest of
    /// it was not written.
    fn check_memory(
        &mut self,
        at: TaskId,
        place: SpaceOffset,
        memory: &Cells,
        mut wanted: &[Wanted],
    ) -> Checked {
        for (range, cell) in memory.cells() {
            cell.admit_write(&mut self.order, at)
                .map_err(|other| self.conflict(at, place, (other, range.clone())))?;
            let mut start = range.start;
            while start < range.end {
                let next = wanted.first();
                let Some(run) = next.filter(|run| run.range.start <= start) else {
                    let end = next.map_or(range.end, |run| run.range.start.min(range.end));
                    if let Some(writer) =
                        cell.writer.filter(|&writer| self.recording.task(writer) != Task::Begin)
                    {
                        let message = format!(
                            "{} are written, but are no part of its result",
                            self.recording.bytes(place, start..end)
                        );
                        return Err(self.recording.fail(Rule::OutOfRange, message, &[writer]));
                    }
                    start = end;
                    continue;
                };
                let end = run.range.end.min(range.end);
                self.check_piece(
                    at,
                    SpaceOffset { offset: start, ..place },
                    cell,
                    cell.piece.part(start - range.start, end - start),
                    run,
                )?;
                wanted = &wanted[usize::from(end == run.range.end)..];
                start = end;
            }
        }
        Ok(())
    }

    fn check_piece(
        &mut self,
        at: TaskId,
        place: SpaceOffset,
        cell: &Cell,
        piece: SymbolicRun,
        run: &Wanted,
    ) -> Checked {
        let position = run.position.plus(place.offset - run.range.start);
        let rank = match run.origin {
            Origin::One(rank) => Some(rank),
            Origin::All => None,
        };
        let range = |position: Position| position.offset()..position.offset() + piece.bytes;
        let (found, blamed) = match self.symbols.check(piece.symbol, rank) {
            Ok(()) if piece.position == position => return Ok(()),
            Ok(()) if piece.position.call() != at.call => {
                (format!("the data of call {}", piece.position.call()), None)
            }
            Ok(()) => (format!("bytes {:?}", range(piece.position)), None),
            Err(flaw) => flaw,
        };
        let message = format!(
            "{} should be made from bytes {:?} of {} input, but hold {found}",
            self.recording.bytes(place, place.range(piece.bytes)),
            range(position),
            rank.map_or("every rank's".into(), |rank| format!("rank {rank}'s")),
        );
        let mut events: Vec<TaskId> = [blamed, cell.writer].into_iter().flatten().collect();
        events.dedup();
        Err(self.recording.fail(Rule::WrongResult, message, &events))
    }

    /// Checks that a reduction of floats has the order that is promised: by rank where it says so,
    /// and always the same on all ranks.
    fn check_order(
        &mut self,
        at: TaskId,
        place: SpaceOffset,
        memory: &Cells,
        wanted: &[Wanted],
    ) -> Checked {
        let call = &self.recording.calls[usize::from(at.call)];
        if !call.case.data_type.is_float() || wanted.iter().any(|run| run.origin != Origin::All) {
            return Ok(());
        }
        // The cells that were written are the result, as has just been checked.
        let recording = self.recording;
        let cells = || {
            memory.cells().filter(|(_, cell)| {
                cell.writer.is_some_and(|writer| recording.task(writer) != Task::Begin)
            })
        };
        let disorder = |symbols: &Symbols, range, cell: &Cell, but, symbol, writer| {
            let [found, wanted] = [cell.piece.symbol, symbol].map(|it| symbols.spell(it, DEPTH));
            let bytes = recording.bytes(place, range);
            let message = format!("{bytes} are reduced as {found}, but {but} {wanted}");
            let culprits = Vec::from_iter([cell.writer, writer].into_iter().flatten());
            Err(recording.fail(Rule::WrongOrder, message, &culprits))
        };
        if call.promises_rank_order() {
            let promised = self.symbols.in_rank_order(self.widens(at.call));
            let wrong = cells().find(|(_, cell)| cell.piece.symbol != promised);
            let Some((range, cell)) = wrong else { return Ok(()) };
            return disorder(&self.symbols, range, cell, "rank order is", promised, None);
        }
        if call.case.operation != Operation::AllReduce || call.route.stage != Stage::Whole {
            return Ok(());
        }
        let Some(witness) = &self.results[usize::from(at.call)] else {
            let witness = cells().map(|(range, cell)| (range.end, cell.piece.symbol, cell.writer));
            self.results[usize::from(at.call)] = Some(witness.collect());
            return Ok(());
        };
        let mut theirs = witness.iter().peekable();
        for (range, cell) in cells() {
            let mut start = range.start;
            while let Some(&&(end, symbol, writer)) = theirs.peek().filter(|_| start < range.end) {
                if symbol != cell.piece.symbol {
                    let range = start..end.min(range.end);
                    return disorder(
                        &self.symbols,
                        range,
                        cell,
                        "another rank has",
                        symbol,
                        writer,
                    );
                }
                theirs.next_if(|_| end <= range.end);
                start = end;
            }
        }
        Ok(())
    }
}

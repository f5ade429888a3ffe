//! One buffer's shadow: for each run of bytes, what it holds and who last used it.

use std::ops::Range;

use smallvec::SmallVec;

use super::order::HappensBefore;
use super::sorted::{Sorted, Spot};
use super::symbol::{Position, Symbol, SymbolicRun};
use crate::task::TaskId;

#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub piece: SymbolicRun,
    pub writer: Option<TaskId>,
    /// Whether the writer was a posted write, which lasts until it is answered.
    is_posted: bool,
    /// The reads since the last write.
    readers: SmallVec<[Access; 2]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub at: TaskId,
    /// Whether the task only queued the bytes, for a frame or a posted write. The access then lasts
    /// until the data is known to have left.
    pub is_lazy: bool,
}

impl Access {
    #[inline]
    fn ends_before(self, order: &mut HappensBefore, at: TaskId) -> bool {
        if self.is_lazy { order.has_departed(self.at, at) } else { order.precedes(self.at, at) }
    }
}

/// An earlier task that is not ordered before the one at hand, and the bytes that both use.
pub(super) type Clash = (TaskId, Range<u64>);

impl Cell {
    #[inline]
    fn await_writer(&self, order: &mut HappensBefore, at: TaskId) -> Result<(), TaskId> {
        let writer = self.writer.map(|at| Access { at, is_lazy: self.is_posted });
        writer
            .filter(|writer| !writer.ends_before(order, at))
            .map_or(Ok(()), |writer| Err(writer.at))
    }

    fn admit_read(&mut self, order: &mut HappensBefore, reader: Access) -> Result<(), TaskId> {
        self.await_writer(order, reader.at)?;
        match self.readers.last_mut() {
            Some(last) if last.at.shares_lane(reader.at) && !last.is_lazy && !reader.is_lazy => {
                *last = reader
            }
            _ => self.readers.push(reader),
        }
        Ok(())
    }

    pub fn admit_write(&self, order: &mut HappensBefore, at: TaskId) -> Result<(), TaskId> {
        // Readers follow the writer, so a task that follows every reader follows the writer too.
        if self.readers.is_empty() {
            return self.await_writer(order, at);
        }
        let reader = self.readers.iter().find(|reader| !reader.ends_before(order, at));
        reader.map_or(Ok(()), |reader| Err(reader.at))
    }
}

/// Cells by their first byte. They cover the buffer.
#[derive(Debug)]
pub(super) struct Cells {
    cells: Sorted<Cell>,
    pub bytes: u64,
}

impl Cells {
    /// `bytes` that hold nothing yet. Every use must follow `writer`.
    pub fn new(bytes: u64, writer: Option<TaskId>) -> Self {
        let piece = SymbolicRun { bytes, symbol: Symbol::UNSET, position: Position::default() };
        Self::holding(piece, writer)
    }

    /// A buffer that holds `piece`.
    pub fn holding(piece: SymbolicRun, writer: Option<TaskId>) -> Self {
        let cell = Cell { piece, writer, is_posted: false, readers: SmallVec::new() };
        Self { cells: Sorted::new(cell), bytes: piece.bytes }
    }

    pub fn cells(&self) -> impl Iterator<Item = (Range<u64>, &Cell)> {
        let cells = self.cells.iter().map(|(start, cell)| (*start..start + cell.piece.bytes, cell));
        cells.filter(|(range, _)| !range.is_empty())
    }

    /// Cuts the cells so that one starts at `start` and does not pass `end`, and finds it.
    #[inline]
    fn carve(&mut self, start: u64, end: u64) -> Spot {
        let mut spot = self.cells.floor(start);
        let (first, cell) = self.cells.get(spot);
        let last = first + cell.piece.bytes;
        if first < start {
            [_, spot] = self.split(spot, start);
        }
        if end < last {
            [spot, _] = self.split(spot, end);
        }
        spot
    }

    fn split(&mut self, spot: Spot, at: u64) -> [Spot; 2] {
        let (first, cell) = self.cells.get(spot);
        let piece = cell.piece.part(at - first, first + cell.piece.bytes - at);
        cell.piece.bytes = at - first;
        let rest = Cell { piece, readers: SmallVec::from_slice(&cell.readers), ..*cell };
        self.cells.insert_after(spot, at, rest)
    }

    /// Appends what `range` holds to `pieces`.
    pub fn read(
        &mut self,
        order: &mut HappensBefore,
        reader: Access,
        range: Range<u64>,
        pieces: &mut Vec<SymbolicRun>,
    ) -> Result<(), Clash> {
        let mut start = range.start;
        while start < range.end {
            let spot = self.carve(start, range.end);
            let (_, cell) = self.cells.get(spot);
            let piece = cell.piece;
            cell.admit_read(order, reader).map_err(|other| (other, start..start + piece.bytes))?;
            piece.append_to(pieces);
            start += piece.bytes;
        }
        Ok(())
    }

    /// Stores `piece` at `offset`.
    pub fn write(
        &mut self,
        order: &mut HappensBefore,
        Access { at, is_lazy }: Access,
        offset: u64,
        piece: SymbolicRun,
    ) -> Result<(), Clash> {
        let (mut start, end) = (offset, offset + piece.bytes);
        while start < end {
            let spot = self.carve(start, end);
            let (_, cell) = self.cells.get(spot);
            let bytes = cell.piece.bytes;
            cell.admit_write(order, at).map_err(|other| (other, start..start + bytes))?;
            // The first cell grows over the rest, which are found by their own first bytes.
            if start == offset {
                (cell.piece, cell.writer, cell.is_posted) = (piece, Some(at), is_lazy);
                cell.readers.clear();
            } else {
                self.cells.remove(spot);
            }
            start += bytes;
        }
        Ok(())
    }
}

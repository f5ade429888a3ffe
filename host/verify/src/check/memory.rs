//! One buffer's shadow: for each run of bytes, what it holds and who last used it.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::order::Order;
use super::symbol::{Piece, Position, Symbol};
use crate::task::Event;

#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub piece: Piece,
    pub writer: Option<Event>,
    /// Those since the writer.
    readers: SmallVec<[Reader; 2]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reader {
    pub at: Event,
    /// Whether it only named the bytes for a frame, which reads them until it has left.
    pub is_lazy: bool,
}

/// An earlier task that is not ordered before the one at hand, and the bytes that both use.
pub(super) type Clash = (Event, Range<u64>);

impl Cell {
    fn admit_read(&mut self, order: &mut Order, reader: Reader) -> Result<(), Event> {
        if let Some(writer) = self.writer.filter(|&writer| !order.precedes(writer, reader.at)) {
            return Err(writer);
        }
        match self.readers.last_mut() {
            Some(last) if last.at.shares_lane(reader.at) && !last.is_lazy && !reader.is_lazy => {
                *last = reader
            }
            _ => self.readers.push(reader),
        }
        Ok(())
    }

    pub fn admit_write(&self, order: &mut Order, at: Event) -> Result<(), Event> {
        let mut has_ended = |reader: &&Reader| match reader.is_lazy {
            true => order.has_departed(reader.at, at),
            false => order.precedes(reader.at, at),
        };
        let reader = self.readers.iter().find(|reader| !has_ended(reader)).map(|reader| reader.at);
        // Readers follow the writer, so where there are any, they stand for it.
        let writer =
            self.writer.filter(|&writer| self.readers.is_empty() && !order.precedes(writer, at));
        reader.or(writer).map_or(Ok(()), Err)
    }
}

/// Cells by their first byte. They cover the buffer.
#[derive(Debug)]
pub(super) struct Memory {
    cells: BTreeMap<u64, Cell>,
    pub bytes: u64,
}

impl Memory {
    /// `bytes` that hold nothing yet. Every use must follow `writer`.
    pub fn new(bytes: u64, writer: Option<Event>) -> Self {
        let piece = Piece { bytes, symbol: Symbol::UNSET, position: Position::default() };
        let cell = (bytes > 0).then(|| (0, Cell { piece, writer, readers: SmallVec::new() }));
        Self { cells: cell.into_iter().collect(), bytes }
    }

    pub fn cells(&self) -> impl Iterator<Item = (Range<u64>, &Cell)> {
        self.cells.iter().map(|(&start, cell)| (start..start + cell.piece.bytes, cell))
    }

    /// Shows `visit` the cell that starts at `start`, cut off at `end`.
    #[inline]
    fn with_cell<T>(&mut self, start: u64, end: u64, visit: impl FnOnce(&mut Cell) -> T) -> T {
        let (&first, cell) =
            self.cells.range_mut(..=start).next_back().expect("cells cover the buffer");
        let (whole, last) = (cell.piece, first + cell.piece.bytes);
        if first == start && last <= end {
            return visit(cell);
        }
        let end = end.min(last);
        let tail = (end < last)
            .then(|| Cell { piece: whole.part(end - first, last - end), ..cell.clone() });
        let outcome = if first == start {
            cell.piece.bytes = end - start;
            visit(cell)
        } else {
            cell.piece.bytes = start - first;
            let middle = Cell { piece: whole.part(start - first, end - start), ..cell.clone() };
            visit(self.cells.entry(start).or_insert(middle))
        };
        self.cells.extend(tail.map(|tail| (end, tail)));
        outcome
    }

    /// Appends what `range` holds to `pieces`.
    pub fn read(
        &mut self,
        order: &mut Order,
        reader: Reader,
        range: Range<u64>,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), Clash> {
        let mut start = range.start;
        while start < range.end {
            let (piece, outcome) = self
                .with_cell(start, range.end, |cell| (cell.piece, cell.admit_read(order, reader)));
            outcome.map_err(|other| (other, start..start + piece.bytes))?;
            piece.append_to(pieces);
            start += piece.bytes;
        }
        Ok(())
    }

    /// Stores `piece` at `offset`.
    pub fn write(
        &mut self,
        order: &mut Order,
        at: Event,
        offset: u64,
        piece: Piece,
    ) -> Result<(), Clash> {
        let (mut start, end) = (offset, offset + piece.bytes);
        while start < end {
            let (bytes, outcome) = self.with_cell(start, end, |cell| {
                let old = (cell.piece.bytes, cell.admit_write(order, at));
                // The first cell grows over the rest, which are found by their own first bytes.
                *cell = Cell { piece, writer: Some(at), readers: SmallVec::new() };
                old
            });
            outcome.map_err(|other| (other, start..start + bytes))?;
            if start > offset {
                self.cells.remove(&start);
            }
            start += bytes;
        }
        Ok(())
    }
}

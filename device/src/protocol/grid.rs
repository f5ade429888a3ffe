//! Where a round's slices lie.
//!
//! A chunk is a block a rank, each `pitch` bytes from the last: that is how a work bank holds it. A
//! [`Cut`] says which stretches of this *grid* a level's slices are, and the [`Grid`] finds them in
//! the caller's buffers.

use oxccl_shared::{GroupRange, Operation, Status};

use crate::fabric::{Bank, Buffer, Place};
use crate::plan::Plan;
use crate::program::{Area, Fraction, Passage, Program, SliceLayout, UserBuffer};
use crate::schedule::{Part, Slices};
use crate::slice::{Partition, Slice, align};
use crate::tasks::Flow;

/// Bytes that start `offset` after the start of `block`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub block: u32,
    pub offset: u64,
    pub bytes: u64,
}

/// How a level cuts its data into `slices`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    /// Each slice is `width` blocks, from block `first` on, and again in each of `repeats` such
    /// rows.
    Blocks { first: u32, width: u32, repeats: u32 },
    /// The slices are aligned parts of the `blocks` blocks from `first` on.
    Parts { first: u32, blocks: u32 },
    /// Inside an unequal group: each slice is an equal share of every group's blocks.
    Shares,
    /// Between such groups: slice `j` is this piece of group `j`'s blocks.
    Piece(Fraction, Fraction),
}

/// One chunk, as one level cuts it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid<'a> {
    plan: &'a Plan<'a>,
    program: &'a Program<'a>,
    pub chunk: u64,
    pub cut: Cut,
    pub slices: u32,
    pitch: u64,
    /// The bytes of the chunk, if its blocks lie back to back with no gaps.
    filled: Option<u64>,
}

impl<'a> Grid<'a> {
    #[inline]
    pub fn new(
        plan: &'a Plan<'a>,
        program: &'a Program<'a>,
        chunk: u64,
        cut: Cut,
        slices: u32,
    ) -> Self {
        let mut grid =
            Self { plan, program, chunk, cut, slices, pitch: program.chunk_bytes, filled: None };
        if program.passage == Passage::Work {
            let ranks = u64::from(plan.view.param.rank_size);
            let piece = |bytes, stride| Slice { offset: 0, bytes }.piece(stride, chunk).bytes;
            match *grid.layout(Area::Scratch) {
                SliceLayout::Run(bytes) => {
                    let filled = piece(bytes, ranks * grid.pitch);
                    grid.pitch = filled.div_ceil(ranks).next_multiple_of(align::SLICE);
                    grid.filled = Some(filled);
                }
                SliceLayout::Even(bytes) | SliceLayout::Whole(bytes) => {
                    grid.pitch = piece(bytes, grid.pitch);
                    grid.filled = Some(ranks * grid.pitch);
                }
                // Ranks may not know each other's blocks, so the pitch cannot depend on them.
                SliceLayout::Parts(_) | SliceLayout::Nics { .. } | SliceLayout::Listed(..) => {}
            }
        }
        grid
    }

    /// The caller's buffer that `area` names, or for a bank, the one whose blocks the bank holds.
    #[inline]
    fn user_buffer(&self, area: Area) -> &'a UserBuffer<'a> {
        let Program { input, output, .. } = self.program;
        match (area, input.layout) {
            (Area::Output, _) | (Area::Work(_) | Area::Scratch, SliceLayout::Whole(_)) => output,
            _ => input,
        }
    }

    #[inline]
    fn layout(&self, area: Area) -> &'a SliceLayout<'a> {
        &self.user_buffer(area).layout
    }

    /// All of `block` in `area`, over every chunk.
    #[inline]
    pub fn whole(&self, area: Area, block: u32) -> Slice {
        let coordinates = &self.program.coordinates;
        let position = coordinates.position(block);
        self.layout(area).block(coordinates.rank(position), position)
    }

    /// The part of `block` in `area` that belongs to this chunk.
    #[inline]
    pub fn block(&self, area: Area, block: u32) -> Slice {
        self.whole(area, block).piece(self.program.chunk_bytes, self.chunk)
    }

    /// The bank that holds `epoch` of this chunk. Banks alternate, so that one fills while peers
    /// read the other.
    #[inline]
    pub fn bank(&self, epoch: u8) -> Bank {
        let epochs = self.program.phases.last().map_or(1, |last| u64::from(last.epoch) + 1);
        if (self.chunk & epochs ^ u64::from(epoch)) & 1 == 0 { Bank::Even } else { Bank::Odd }
    }

    /// How far into a bank `stretch` starts.
    #[inline]
    pub fn start(&self, stretch: Stretch) -> u64 {
        u64::from(stretch.block) * self.pitch + stretch.offset
    }

    /// Where `stretch` lies in this rank's `area`.
    #[inline]
    pub fn place(&self, area: Area, stretch: Stretch) -> Result<Place, Status> {
        let param = self.plan.view.param;
        let own =
            |bank| Ok(Buffer::Work { owner: param.rank, bank, rail: 0 }.at(self.start(stretch)));
        let user = match area {
            Area::Work(epoch) => return own(self.bank(epoch)),
            Area::Scratch => return own(Bank::Landing),
            Area::Input | Area::Output => self.user_buffer(area),
        };
        let offset = if let SliceLayout::Run(_) = user.layout {
            self.chunk * self.program.chunk_bytes * u64::from(param.rank_size) + self.start(stretch)
        } else {
            self.block(area, stretch.block).offset + stretch.offset
        };
        // Only a wrong schedule can fail this.
        if stretch.bytes > 0 && offset + stretch.bytes > user.bytes {
            return Err(Status::Internal);
        }
        Ok(user.buffer.at(offset))
    }

    /// Calls `visit` on each stretch of `part` of `slices` that is one run in both `areas`, with
    /// the bytes that came before it. The first area says how long blocks are.
    #[inline]
    pub fn each(
        &self,
        slices: Slices,
        part: Part,
        areas: [Area; 2],
        mut visit: impl FnMut(Stretch, u64) -> Flow,
    ) -> Flow {
        if self.program.passage != Passage::Work {
            let block = slices.first();
            let bytes = self.block(areas[0], block).bytes;
            return if bytes == 0 { Ok(()) } else { visit(Stretch { block, offset: 0, bytes }, 0) };
        }
        let mut before = 0;
        self.each_in_work(slices, part, areas, &mut |stretch| {
            before += stretch.bytes;
            visit(stretch, before - stretch.bytes)
        })
    }

    fn each_in_work(
        &self,
        slices: Slices,
        part: Part,
        areas: [Area; 2],
        visit: &mut dyn FnMut(Stretch) -> Flow,
    ) -> Flow {
        let is_run = |&area: &Area| {
            matches!(area, Area::Work(_) | Area::Scratch)
                || matches!(self.layout(area), SliceLayout::Run(_))
        };
        let is_run = self.filled.is_some() && areas.iter().all(is_run);
        let rows = match self.cut {
            Cut::Blocks { repeats, .. } => repeats,
            Cut::Shares => self.program.coordinates.groups.len() as u32,
            Cut::Parts { .. } | Cut::Piece(..) => 1,
        };
        for row in 0..rows {
            for run in slices.runs(!matches!(self.cut, Cut::Piece(..))) {
                let stretch =
                    self.striped(self.trimmed(self.stretch(run, row)?, areas[0]), part)?;
                match stretch.bytes {
                    0 => {}
                    _ if is_run => visit(stretch)?,
                    _ => self.each_block(stretch, areas[0], visit)?,
                }
            }
        }
        Ok(())
    }

    fn each_block(
        &self,
        stretch: Stretch,
        area: Area,
        visit: &mut dyn FnMut(Stretch) -> Flow,
    ) -> Flow {
        let Stretch { mut block, mut offset, bytes: mut left } = stretch;
        if offset >= self.pitch {
            (block, offset) = (block + (offset / self.pitch) as u32, offset % self.pitch);
        }
        while left > 0 {
            let end = self.pitch.min(offset + left);
            let length = if self.filled.is_some() { end } else { self.block(area, block).bytes };
            let bytes = end.min(length).saturating_sub(offset);
            if bytes > 0 {
                visit(Stretch { block, offset, bytes })?;
            }
            (block, offset, left) = (block + 1, 0, left - (end - offset));
        }
        Ok(())
    }

    /// The `count` slices from `first`, in one row.
    fn stretch(&self, (first, count): (u32, u32), row: u32) -> Result<Stretch, Status> {
        let end =
            first.checked_add(count).filter(|&end| end <= self.slices).ok_or(Status::Internal)?;
        let range = |index: u32| {
            self.program.coordinates.groups.get(index as usize).ok_or(Status::Internal)
        };
        Ok(match self.cut {
            Cut::Blocks { first: start, width, .. } => Stretch {
                block: start + (row * self.slices + first) * width,
                offset: 0,
                bytes: u64::from(count * width) * self.pitch,
            },
            Cut::Parts { first: block, blocks } => {
                let whole = Stretch { block, offset: 0, bytes: u64::from(blocks) * self.pitch };
                let whole = Slice { offset: 0, bytes: self.trimmed(whole, Area::Scratch).bytes };
                let parts = Partition::new(whole, self.slices, align::SLICE)?;
                let offset = parts.part(first).offset;
                Stretch { block, offset, bytes: parts.part(end).offset - offset }
            }
            Cut::Shares => {
                let bound = |above| Fraction { above, below: self.slices };
                self.share(range(row)?, bound(first), bound(end))
            }
            Cut::Piece(from, to) => self.share(range(first)?, from, to),
        })
    }

    /// A fraction of the blocks of `range`. A bound between two blocks is exact.
    fn share(&self, range: &GroupRange, from: Fraction, to: Fraction) -> Stretch {
        let bound = |bound: Fraction| {
            let within = u64::from(bound.above * range.size % bound.below) * self.pitch;
            u64::from(bound.owner(range.size)) * self.pitch
                + align::down(within / u64::from(bound.below), align::SLICE)
        };
        Stretch { block: range.first, offset: bound(from), bytes: bound(to) - bound(from) }
    }

    /// `stretch`, cut to the end of its data. One that covers several blocks with gaps is left
    /// whole.
    fn trimmed(&self, stretch: Stretch, area: Area) -> Stretch {
        let room = match self.filled {
            Some(filled) => filled.saturating_sub(self.start(stretch)),
            None if stretch.offset + stretch.bytes > self.pitch => stretch.bytes,
            None => self.block(area, stretch.block).bytes.saturating_sub(stretch.offset),
        };
        Stretch { bytes: stretch.bytes.min(room), ..stretch }
    }

    fn striped(&self, stretch: Stretch, part: Part) -> Result<Stretch, Status> {
        let whole = Slice { offset: stretch.offset, bytes: stretch.bytes };
        let percent = self.plan.view.param.route.percent as u8;
        let Slice { offset, bytes } = match part {
            Part::Whole => whole,
            Part::FirstHalf => Partition::new(whole, 2, align::SLICE)?.part(0),
            Part::SecondHalf => Partition::new(whole, 2, align::SLICE)?.part(1),
            Part::FirstFabric => whole.split(percent)?[0],
            Part::SecondFabric => whole.split(percent)?[1],
        };
        Ok(Stretch { offset, bytes, ..stretch })
    }

    /// Whether a pair stops signalling once its own block has run out. It does where ranks may not
    /// know each other's counts, or where signals for empty pieces would be much of the work.
    #[inline]
    pub fn ends_by_pair(&self) -> bool {
        self.program.passage != Passage::Work
            || self.plan.view.param.operation == Operation::AllToAllV
    }
}

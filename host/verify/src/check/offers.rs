//! Follows the data that a CPU's headers carry or point to.
//!
//! A move into a frame only names its source. The connection may read that at any time until the
//! frame has left, which its sender knows from its release, and its receiver from having read it.

use oxccl_device::fabric::Notify;
use oxccl_shared::Rank;
use rustc_hash::FxHashMap;

use super::Checker;
use super::memory::Access;
use super::symbol::SymbolicRun;
use crate::Rule;
use crate::finding::Checked;
use crate::task::{Contents, SpaceOffset, Task, TaskId};

/// Data that travels with a header.
#[derive(Debug, Default)]
struct Frame {
    pieces: Vec<SymbolicRun>,
    bytes: u64,
    /// Over TCP, the moves that named its data.
    moves: Vec<TaskId>,
}

/// What [`Space::Announced`](crate::task::Area::Announced) stands for.
#[derive(Debug)]
enum Offer {
    At(SpaceOffset),
    /// Data that came with the header and, over TCP, how many bytes of it have been read.
    Carried(Frame, Option<u64>),
}

#[derive(Debug, Default)]
pub(super) struct Offers {
    /// By sender and receiver: the frame being written.
    unsent: FxHashMap<(Rank, Rank), Frame>,
    /// By sender, receiver and bank: the moves of the frames that the next release is for.
    unreleased: FxHashMap<(Rank, Rank, u8), Vec<TaskId>>,
    /// By their posts: the frames that are on their way.
    sent: FxHashMap<TaskId, Frame>,
    /// By sender and receiver: the header last taken, and its post.
    taken: FxHashMap<(Rank, Rank), (Offer, TaskId)>,
}

impl Checker<'_> {
    /// Appends `pieces` to a frame.
    pub(super) fn send(
        &mut self,
        at: TaskId,
        target: SpaceOffset,
        pieces: &[SymbolicRun],
    ) -> Checked {
        let frame = self.offers.unsent.entry((at.rank(), target.owner)).or_default();
        if target.offset != frame.bytes {
            let message = format!(
                "a frame is written from front to back, and this one has {} bytes",
                frame.bytes
            );
            return Err(self.recording.fail(Rule::Mismatch, message, &[at]));
        }
        for piece in pieces {
            piece.append_to(&mut frame.pieces);
            frame.bytes += piece.bytes;
        }
        frame.moves.push(at);
        Ok(())
    }

    pub(super) fn post(
        &mut self,
        at: TaskId,
        peer: Rank,
        notify: Notify,
        contents: Contents,
    ) -> Checked {
        let mut frame = Frame::default();
        if let Notify::Offer(bank) = notify
            && let Some(unsent) = self.offers.unsent.remove(&(at.rank(), peer))
        {
            frame = unsent;
            self.offers
                .unreleased
                .entry((at.rank(), peer, bank as u8 & 1))
                .or_default()
                .extend(&frame.moves);
        }
        if let Contents::Inline { operand, bytes } = contents {
            let source = self.recording.lane(at).operands[operand as usize];
            self.read(Access { at, is_lazy: false }, source, bytes.into(), &mut frame.pieces)?;
            frame.bytes += u64::from(bytes);
        }
        if frame.bytes > 0 {
            self.offers.sent.insert(at, frame);
        }
        Ok(())
    }

    pub(super) fn take(&mut self, at: TaskId, peer: Rank, post: TaskId) -> Checked {
        self.free(at, peer)?;
        let contents = match self.recording.task(post) {
            Task::Post { notify, count, contents, .. }
                if self.recording.task(at) == (Task::Take { peer, notify, count }) =>
            {
                contents
            }
            _ => {
                let message = "the next header is not the one awaited";
                return Err(self.recording.fail(Rule::Mismatch, message, &[post, at]));
            }
        };
        let offer = match (contents, self.offers.sent.remove(&post)) {
            (Contents::At { operand }, _) => {
                Offer::At(self.recording.lane(post).operands[operand as usize])
            }
            (_, Some(frame)) => {
                Offer::Carried(frame, self.recording.cluster.is_tcp(at.rank(), peer).then_some(0))
            }
            (_, None) => return Ok(()),
        };
        self.offers.taken.insert((peer, at.rank()), (offer, post));
        Ok(())
    }

    pub(super) fn free(&mut self, at: TaskId, peer: Rank) -> Checked {
        if let Some((Offer::Carried(frame, Some(read)), post)) =
            self.offers.taken.remove(&(peer, at.rank()))
        {
            if read < frame.bytes {
                let message = format!("bytes {:?} of a frame are never read", read..frame.bytes);
                return Err(self.recording.fail(Rule::Mismatch, message, &[post, at]));
            }
            frame.moves.into_iter().for_each(|by| self.order.depart(by, at));
        }
        Ok(())
    }

    pub(super) fn reclaim_frames(&mut self, at: TaskId, peer: Rank, bank: u8) {
        let moves = self.offers.unreleased.remove(&(at.rank(), peer, bank));
        moves.into_iter().flatten().for_each(|by| self.order.depart(by, at));
    }

    pub(super) fn read_offer(
        &mut self,
        reader: Access,
        operand: SpaceOffset,
        bytes: u64,
        into: &mut Vec<SymbolicRun>,
    ) -> Checked {
        let (recording, at, range) = (self.recording, reader.at, operand.range(bytes));
        let fail = |rule, why: &str, post: Option<TaskId>| {
            let message =
                format!("a task names {}, {why}", recording.bytes(operand, operand.range(bytes)));
            Err(recording.fail(rule, message, &Vec::from_iter(post.into_iter().chain([at]))))
        };
        match self.offers.taken.get_mut(&(operand.owner, at.rank())) {
            None => fail(Rule::Conflict, "but holds no such offer", None),
            Some((_, post)) if reader.is_lazy => {
                fail(Rule::Conflict, "which may be gone before its frame has left", Some(*post))
            }
            Some(&mut (Offer::At(start), _)) => self.read(
                reader,
                SpaceOffset { offset: start.offset + operand.offset, ..start },
                bytes,
                into,
            ),
            Some((Offer::Carried(_, Some(read)), post)) if *read != range.start => {
                fail(Rule::Mismatch, &format!("but the connection is at byte {read}"), Some(*post))
            }
            Some((Offer::Carried(frame, _), post)) if range.end > frame.bytes => {
                fail(Rule::OutOfRange, &format!("which has {} bytes", frame.bytes), Some(*post))
            }
            Some((Offer::Carried(frame, read), _)) => {
                let mut start = 0;
                for piece in &frame.pieces {
                    let (from, to) = (range.start.max(start), range.end.min(start + piece.bytes));
                    if from < to {
                        piece.part(from - start, to - from).append_to(into);
                    }
                    start += piece.bytes;
                }
                *read = read.map(|_| range.end);
                Ok(())
            }
        }
    }
}

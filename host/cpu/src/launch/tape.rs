//! The CPU's [`Fabric`]: it notes each task in the form that is quickest to run.

use std::task::Poll;

use oxccl_device::fabric::{
    Buffer, DONE, Fabric, Lane, Move, Notify, Payload, Place, Progress, Signal,
};
use oxccl_shared::{DataType, Rank, ReduceOp, Status};

use super::kernels::{self, Kernel};
use crate::shm::Plane;

/// An offset from one of the addresses that are known only when a tape is played.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub base: u32,
    pub offset: usize,
}

/// The numbers of those addresses.
pub(super) mod base {
    pub const SEGMENT: u32 = 0;
    pub const INPUT: u32 = 1;
    pub const OUTPUT: u32 = 2;
    /// Plus a peer's rank: the data of the flag last taken from it.
    pub const ANNOUNCED: u32 = 3;
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Load {
    Inline(Operand, u32),
    At(Operand),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Task {
    Copy {
        source: Operand,
        target: Operand,
        bytes: usize,
    },
    /// The tape's operands from `first` on are the sources, then the targets.
    Fold {
        kernel: Kernel,
        first: u32,
        sources: u32,
        targets: u32,
        bytes: usize,
        streaming: bool,
    },
    /// Posts a flag, which becomes the one that `bank` waits on.
    Post {
        peer: Rank,
        bank: Option<u8>,
        count: u64,
        load: Load,
    },
    /// Waits for the next flag.
    Take {
        peer: Rank,
        count: u64,
    },
    /// Frees the flag last taken.
    Release {
        peer: Rank,
    },
    /// Waits until the flag of `bank` is freed.
    Reclaim {
        peer: Rank,
        bank: u8,
    },
}

/// Tasks for one rank, which hold no addresses.
#[derive(Debug, Default)]
pub(super) struct Tape {
    pub tasks: Vec<Task>,
    pub operands: Vec<Operand>,
}

/// Writes a tape, and is pending when that is full.
#[derive(Debug)]
pub(super) struct Recorder<'a> {
    tape: &'a mut Tape,
    plane: &'a Plane,
    capacity: usize,
    streaming: Streaming,
}

/// Which stores to the output bypass the caches.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Streaming {
    pub copies: bool,
    pub folds: bool,
}

impl<'a> Recorder<'a> {
    /// Starts `tape` afresh.
    pub fn new(tape: &'a mut Tape, plane: &'a Plane, ranks: u32, streaming: Streaming) -> Self {
        tape.tasks.clear();
        tape.operands.clear();
        // Room for the two rounds of any call that is a single chunk.
        Self { tape, plane, capacity: 64 + 12 * ranks as usize, streaming }
    }

    fn operand(&self, Place { buffer, offset }: Place) -> Result<Operand, Status> {
        let (base, start) = match buffer {
            Buffer::Input => (base::INPUT, 0),
            Buffer::Output => (base::OUTPUT, 0),
            Buffer::Staging(rank) => (base::SEGMENT, self.plane.staging(rank)),
            Buffer::Announced(peer) => (base::ANNOUNCED + peer, 0),
            // The mailbox launches a batch's messages one by one, as it matches their tags.
            Buffer::Item(_) => return Err(Status::NotSupported),
        };
        Ok(Operand { base, offset: start + offset as usize })
    }

    fn push(&mut self, task: impl FnOnce(&mut Self) -> Result<Task, Status>) -> Progress {
        if self.tape.tasks.len() == self.capacity {
            return Poll::Pending;
        }
        let task = task(self)?;
        self.tape.tasks.push(task);
        DONE
    }

    fn compile(&mut self, task: &Move<'_>) -> Result<Task, Status> {
        let (bytes, is_copy) = (task.bytes as usize, task.sources.len() == 1);
        let streaming = task.targets.first().is_some_and(|target| target.buffer == Buffer::Output)
            && if is_copy { self.streaming.copies } else { self.streaming.folds };
        if let (&[source], &[target], false) = (task.sources, task.targets, streaming) {
            return Ok(Task::Copy {
                source: self.operand(source)?,
                target: self.operand(target)?,
                bytes,
            });
        }
        let (data_type, op) = if is_copy {
            (DataType::Uint8, ReduceOp::Sum)
        } else {
            (task.data_type, task.reduce_op)
        };
        let kernel = kernels::select(data_type, op).ok_or(Status::NotSupported)?;
        let first = self.tape.operands.len() as u32;
        for &place in task.sources.iter().chain(task.targets) {
            let operand = self.operand(place)?;
            self.tape.operands.push(operand);
        }
        let (sources, targets) = (task.sources.len() as u32, task.targets.len() as u32);
        Ok(Task::Fold { kernel, first, sources, targets, bytes, streaming })
    }
}

/// The CPU has one lane, so no notifies between lanes.
fn channel(signal: Signal) -> Result<(Rank, Notify, u64), Status> {
    match signal {
        Signal::Channel { peer, notify, count } => Ok((peer, notify, count)),
        Signal::Lane { .. } => Err(Status::NotSupported),
    }
}

impl Fabric for Recorder<'_> {
    fn transfer(&mut self, _: Lane, task: &Move<'_>) -> Progress {
        self.push(|recorder| recorder.compile(task))
    }

    fn record(&mut self, _: Lane, signal: Signal, payload: Payload) -> Progress {
        self.push(|recorder| {
            let (peer, notify, count) = channel(signal)?;
            let bank = match notify {
                Notify::Release(_) | Notify::Return(_) => return Ok(Task::Release { peer }),
                Notify::Offer(bank) | Notify::Reply(bank) => Some(bank as u8),
                Notify::Ack | Notify::Data | Notify::Fin => None,
            };
            let load = match payload {
                Payload::None => Load::Inline(Operand { base: base::SEGMENT, offset: 0 }, 0),
                Payload::Inline(place, bytes) => {
                    Load::Inline(recorder.operand(place)?, bytes as u32)
                }
                Payload::At(place) => Load::At(recorder.operand(place)?),
            };
            Ok(Task::Post { peer, bank, count, load })
        })
    }

    fn wait(&mut self, _: Lane, signal: Signal) -> Progress {
        self.push(|_| {
            Ok(match channel(signal)? {
                (peer, Notify::Release(bank) | Notify::Return(bank), _) => {
                    Task::Reclaim { peer, bank: bank as u8 }
                }
                (peer, _, count) => Task::Take { peer, count },
            })
        })
    }
}

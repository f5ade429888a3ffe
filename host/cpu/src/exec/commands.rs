//! The CPU's [`Fabric`]: it notes each task in the form that is quickest to run.

use std::ops::Range;
use std::task::{Poll, ready};

use oxccl_device::fabric::{
    Buffer, DONE, Fabric, Lane, Move, Notify, Payload, Place, Progress, Signal, Slot,
};
use oxccl_shared::{Modes, OpParam, Operation, Rank, Status};

use super::interpreter::Transports;
use super::kernels::Kernel;
use super::stream::{NO_BANK, NetworkCommand};

/// A shorter copy to staging loses more to its fence than it wins by not waiting for each line.
const SHORTEST_STREAMED: usize = 5 << 10;

/// An offset from one of the addresses that are known only when a list is played.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub base: u32,
    pub offset: usize,
}

/// The numbers of those addresses.
pub(super) mod base {
    use oxccl_shared::Rank;

    pub const INPUT: u32 = 0;
    pub const OUTPUT: u32 = 1;

    /// The start of `rank`'s staging buffer.
    pub const fn staging(rank: Rank) -> u32 {
        2 + 2 * rank
    }

    /// The data of the flag last taken from `peer`.
    pub const fn announced(peer: Rank) -> u32 {
        3 + 2 * peer
    }

    /// The peer, if `base` is one of those.
    pub fn announcer(base: u32) -> Option<Rank> {
        (base > OUTPUT && base % 2 == 1).then(|| (base - 3) / 2)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum PayloadOperand {
    Inline(Operand, u32),
    At(Operand),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Command {
    /// The list's operands from `first` on are a source and its target, and if `is_double`,
    /// another.
    Copy { first: u32, is_double: bool, bytes: usize, streaming: bool },
    /// A single copy, whose target is a parcel for `peer` if this rank holds one. It does not
    /// stream into a parcel that is in this core's cache.
    Pack { peer: Rank, first: u32, bytes: usize, streaming: bool },
    /// The list's operands from `first` on are the sources, then the targets.
    Fold { kernel: Kernel, first: u32, sources: u32, targets: u32, bytes: usize, streaming: bool },
    /// Posts a flag, which becomes the one that `bank` waits on.
    Post { peer: Rank, bank: Option<u8>, count: u64, load: PayloadOperand },
    /// Waits for the next flag.
    Take { peer: Rank, count: u64 },
    /// Frees the flag last taken.
    Release { peer: Rank },
    /// Waits until the flag of `bank` is freed, if it lent the caller's memory. One that pointed
    /// into staging is only noted as owed, so that a sender need not outwait its readers.
    Reclaim { peer: Rank, bank: u8 },
    /// Waits until these peers have freed the flags that they owe. It comes before staging is
    /// reused.
    Settle { first: Rank, end: Rank },
    /// Something on a connection to another host.
    NetworkCommand(NetworkCommand),
}

/// Tasks for one rank, which hold no addresses.
#[derive(Debug)]
pub(super) struct CommandList {
    pub commands: Vec<Command>,
    pub operands: Vec<Operand>,
}

/// Writes a window of a list, and is pending when that is full.
#[derive(Debug)]
pub(super) struct CommandRecorder<'a> {
    list: &'a mut CommandList,
    links: &'a Transports,
    window: Range<usize>,
    param: &'a OpParam,
    /// Whether no flag can be owed at this point of the list.
    is_settled: bool,
}

impl<'a> CommandRecorder<'a> {
    /// Records commands of the call `param` in `window`, which starts at the list's end.
    pub fn new(
        list: &'a mut CommandList,
        window: Range<usize>,
        links: &'a Transports,
        param: &'a OpParam,
    ) -> Self {
        Self { list, links, window, param, is_settled: false }
    }

    fn push(&mut self, task: impl FnOnce(&mut Self) -> Result<Command, Status>) -> Progress {
        // Across hosts, `task` may put another before its own.
        if self.list.commands.len() + usize::from(self.links.wires.is_some()) >= self.window.end {
            return Poll::Pending;
        }
        let task = task(self)?;
        self.list.commands.push(task);
        DONE
    }

    fn is_remote(&self, peer: Rank) -> bool {
        self.links.wires.as_ref().is_some_and(|wires| wires.reaches(peer))
    }

    /// Whether `place` is in this rank's staging buffer.
    fn is_staging(&self, place: &Place) -> bool {
        let (Buffer::Staging(Slot { owner, .. }) | Buffer::Work { owner, .. }) = place.buffer
        else {
            return false;
        };
        owner == self.param.rank
    }

    /// The peer, if `place` is in a frame from another host.
    fn sender(&self, place: &Place) -> Option<Rank> {
        let Buffer::Announced(peer) = place.buffer else { return None };
        self.is_remote(peer).then_some(peer)
    }

    /// Waits, once, until no peer reads what earlier rounds staged.
    fn settle(&mut self) -> Progress {
        if !self.is_settled {
            // A message has its receiver's slot, and must not wait for any other rank.
            let (first, end) = match self.param.operation {
                Operation::Send => (self.param.root, self.param.root + 1),
                _ => (0, self.param.rank_size),
            };
            ready!(self.push(|_| Ok(Command::Settle { first, end })))?;
            self.is_settled = true;
        }
        DONE
    }

    /// Whether a copy of `bytes` to staging bypasses the caches.
    fn streams(&self, bytes: usize) -> bool {
        self.param.modes.contains(Modes::STREAM_STAGING) && bytes >= SHORTEST_STREAMED
    }

    /// Adds the operands of `task` to the list, and gives the index of the first.
    fn add_operands(&mut self, task: &Move<'_>) -> Result<u32, Status> {
        let first = self.list.operands.len() as u32;
        for &place in task.sources.iter().chain(task.targets) {
            let operand = self.operand(place)?;
            self.list.operands.push(operand);
        }
        Ok(first)
    }

    fn compile(&mut self, task: &Move<'_>) -> Result<Command, Status> {
        let (first, bytes) = (self.list.operands.len() as u32, task.bytes as usize);
        // A copy to or from another host is a system call's, so only its local end has an address.
        if let (&[source], &[target]) = (task.sources, task.targets)
            && let Some((local, stream)) = match (self.sender(&source), target.buffer) {
                (None, Buffer::Outgoing(peer)) => {
                    Some((source, NetworkCommand::Gather { peer, source: first, bytes }))
                }
                (Some(peer), _) => {
                    Some((target, NetworkCommand::Read { peer, target: first, bytes }))
                }
                (None, _) => None,
            }
        {
            let operand = self.operand(local)?;
            self.list.operands.push(operand);
            return Ok(Command::NetworkCommand(stream));
        }
        self.add_operands(task)?;
        let (is_output, streaming) = match task.targets.first().map(|target| target.buffer) {
            Some(Buffer::Output) => (true, self.param.modes.contains(Modes::STREAM_OUTPUT)),
            Some(Buffer::Staging(_)) => (false, self.streams(bytes)),
            _ => (false, false),
        };
        let (sources, targets) = (task.sources.len() as u32, task.targets.len() as u32);
        if (sources, targets) != (1, 1) {
            let kernel = (self.links.kernels.fold)(task.data_type, task.reduce_op)
                .ok_or(Status::NotSupported)?;
            if task.sources.iter().any(|source| self.sender(source).is_some()) {
                self.list.commands.push(Command::NetworkCommand(NetworkCommand::Fill {
                    first,
                    sources,
                    bytes,
                }));
            }
            return Ok(Command::Fold { kernel, first, sources, targets, bytes, streaming });
        }
        // A copy to staging joins the copy before it, which has usually just emptied that slot.
        let may_join = !is_output && !streaming && self.list.commands.len() > self.window.start;
        let joins = |last: &mut Command| {
            may_join
                && matches!(*last, Command::Copy { is_double: false, bytes: same, .. } if same == bytes)
        };
        Ok(match self.list.commands.pop_if(joins) {
            Some(Command::Copy { first, streaming, .. }) => {
                Command::Copy { first, is_double: true, bytes, streaming }
            }
            _ => Command::Copy { first, is_double: false, bytes, streaming },
        })
    }

    fn operand(&self, Place { buffer, offset }: Place) -> Result<Operand, Status> {
        let (base, start) = match buffer {
            Buffer::Input => (base::INPUT, 0),
            Buffer::Output => (base::OUTPUT, 0),
            Buffer::Staging(slot) => (base::staging(slot.owner), self.links.plane.slot(slot)),
            Buffer::Work { owner, bank, .. } => {
                (base::staging(owner), self.links.plane.work(owner, bank))
            }
            Buffer::Announced(peer) => (base::announced(peer), 0),
            // The mailbox launches a batch's messages one by one, as it matches their tags.
            Buffer::Item(_) | Buffer::Outgoing(_) => return Err(Status::NotSupported),
        };
        Ok(Operand { base, offset: start + offset as usize })
    }
}

/// The CPU has one lane, so no notifies between lanes.
fn channel(signal: Signal) -> Result<(Rank, Notify, u64), Status> {
    match signal {
        Signal::Channel { peer, notify, count, .. } => Ok((peer, notify, count)),
        Signal::Lane { .. } => Err(Status::NotSupported),
    }
}

impl Fabric for CommandRecorder<'_> {
    fn transfer(&mut self, _: Lane, task: &Move<'_>) -> Progress {
        if task.targets.iter().any(|target| self.is_staging(target)) {
            ready!(self.settle())?;
        }
        self.push(|recorder| recorder.compile(task))
    }

    fn pack(&mut self, lane: Lane, task: &Move<'_>, peer: Rank) -> Progress {
        let bytes = task.bytes as usize;
        if bytes > self.links.plane.eager_bytes {
            return self.transfer(lane, task);
        }
        ready!(self.settle())?;
        self.push(|recorder| {
            Ok(Command::Pack {
                peer,
                first: recorder.add_operands(task)?,
                bytes,
                streaming: recorder.streams(bytes),
            })
        })
    }

    fn record(&mut self, _: Lane, signal: Signal, payload: Payload) -> Progress {
        let (peer, notify, count) = channel(signal)?;
        if self.is_remote(peer) {
            let send = |bank| Command::NetworkCommand(NetworkCommand::Send { peer, bank, count });
            return match (notify, payload) {
                (Notify::Release(_), _) => DONE,
                (Notify::Offer(bank), Payload::None) => self.push(|_| Ok(send(bank as u8))),
                (Notify::Ack | Notify::Data | Notify::Fin, Payload::None) => {
                    self.push(|recorder| {
                        recorder.list.commands.push(send(NO_BANK));
                        Ok(Command::NetworkCommand(NetworkCommand::AwaitSent {
                            peer,
                            bank: NO_BANK,
                        }))
                    })
                }
                _ => Poll::Ready(Err(Status::NotSupported)),
            };
        }
        self.push(|recorder| {
            let bank = match notify {
                Notify::Release(_) | Notify::Return(_) => return Ok(Command::Release { peer }),
                Notify::Offer(bank) | Notify::Reply(bank) => Some(bank as u8),
                Notify::Ack | Notify::Data | Notify::Fin => None,
            };
            let load = match payload {
                Payload::None => {
                    PayloadOperand::Inline(Operand { base: base::INPUT, offset: 0 }, 0)
                }
                Payload::Inline(place, bytes) => {
                    PayloadOperand::Inline(recorder.operand(place)?, bytes as u32)
                }
                Payload::At(place) => PayloadOperand::At(recorder.operand(place)?),
            };
            Ok(Command::Post { peer, bank, count, load })
        })
    }

    fn wait(&mut self, _: Lane, signal: Signal) -> Progress {
        self.push(|recorder| {
            Ok(match channel(signal)? {
                (peer, Notify::Release(bank), _) if recorder.is_remote(peer) => {
                    Command::NetworkCommand(NetworkCommand::AwaitSent { peer, bank: bank as u8 })
                }
                (peer, _, count) if recorder.is_remote(peer) => {
                    Command::NetworkCommand(NetworkCommand::Take { peer, count })
                }
                (peer, Notify::Release(bank) | Notify::Return(bank), _) => {
                    recorder.is_settled = false;
                    Command::Reclaim { peer, bank: bank as u8 }
                }
                (peer, _, count) => Command::Take { peer, count },
            })
        })
    }
}

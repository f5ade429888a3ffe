//! A model of HCOMM that is as strict as its rules allow.
//!
//! Launches only queue. Tasks run later, with threads interleaved in a seeded order that lets any
//! of them get far ahead. A notify is one bit, a reduction has two operands, and a channel reaches
//! only the peer's staging buffer.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use oxccl_device::fabric::Notify;
use oxccl_device::lowering::{Lowering, Primitive, Queues, Way};
use oxccl_device::{Plan, executor};
use oxccl_shared::{Capabilities, Channel, OpParam, Rank, ResourceContext, Signature, Status};
use zerocopy::IntoBytes;

use crate::value;

/// An address is a rank above these bits, and an offset into its memory below them.
const RANK_SHIFT: u32 = 40;

/// The machine that is modelled.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    /// The number of ranks.
    pub size: u32,
    /// Threads on each.
    pub lanes: u32,
    /// The length of each one's staging buffer.
    pub staging_bytes: usize,
    /// What channels can do. HCCS has `ANY_LOCAL` and `READ_REDUCE`, and RoCE neither.
    /// A write has ended when its task has, even if that is `POSTED`.
    pub capabilities: Capabilities,
}

/// A broken rule.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Violation {
    /// The task recorded a notify that was still set.
    DoubleRecord(Rank, Primitive),
    /// The task named memory that it cannot reach, or a form that the channel lacks.
    Unreachable(Rank, Primitive),
    /// These tasks wait for each other.
    Deadlock(Vec<(Rank, Primitive)>),
    /// This many notifies were set when all tasks had run.
    LeftOver(usize),
}

/// A notify: of a thread, or of one rank's end of its channel to another.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
enum Bit {
    Thread(u64, u32),
    Channel { at: Rank, from: Rank, index: u32 },
}

/// All ranks of one communicator.
#[derive(Debug)]
pub struct Simulator {
    hardware: Hardware,
    /// By rank. Each starts with the staging buffer.
    memories: Vec<Vec<u8>>,
    /// By thread handle, which counts the lanes of rank 0, then of rank 1, and so on. A channel's
    /// handle is its peer.
    queues: Vec<VecDeque<Primitive>>,
    set: HashSet<Bit>,
    random: fastrand::Rng,
    /// The rank whose kernel runs.
    launching: Rank,
    /// Each signature that a rank expects: the rank, its peer, the signature, and where the peer's
    /// lands.
    expected: Vec<(Rank, Rank, Signature, u64)>,
}

impl Queues for Simulator {
    fn keep(&mut self, all: impl ExactSizeIterator<Item = Signature>) -> Result<u64, Status> {
        Ok(self.upload(self.launching, Vec::from_iter(all).as_bytes()))
    }

    fn expect(&mut self, peer: Rank, own: Signature) -> Result<u64, Status> {
        let address = self.upload(self.launching, Signature::default().as_bytes());
        self.expected.push((self.launching, peer, own, address));
        Ok(address)
    }

    fn push(&mut self, thread: u64, primitive: Primitive) -> Result<(), Status> {
        self.queues.get_mut(thread as usize).ok_or(Status::Parameter)?.push_back(primitive);
        Ok(())
    }
}

fn address(rank: Rank, offset: usize) -> u64 {
    u64::from(rank + 1) << RANK_SHIFT | offset as u64
}

impl Simulator {
    /// An idle machine. `seed` decides the order of its tasks.
    pub fn new(hardware: Hardware, seed: u64) -> Self {
        Self {
            hardware,
            memories: vec![vec![0xa5; hardware.staging_bytes]; hardware.size as usize],
            queues: vec![VecDeque::new(); (hardware.size * hardware.lanes) as usize],
            set: HashSet::new(),
            random: fastrand::Rng::with_seed(seed),
            launching: 0,
            expected: Vec::new(),
        }
    }

    /// Copies `bytes` to new memory on `rank`, and returns its address.
    pub fn upload(&mut self, rank: Rank, bytes: &[u8]) -> u64 {
        let memory = &mut self.memories[rank as usize];
        memory.extend_from_slice(bytes);
        address(rank, memory.len() - bytes.len())
    }

    /// The memory at an address that [`upload`](Self::upload) returned.
    pub fn download(&self, address: u64, bytes: usize) -> &[u8] {
        let offset = (address & ((1 << RANK_SHIFT) - 1)) as usize;
        &self.memories[(address >> RANK_SHIFT) as usize - 1][offset..offset + bytes]
    }

    /// Each rank that has fetched a peer's signature, with that peer and whether the two agree.
    pub fn comparisons(&self) -> impl Iterator<Item = (Rank, Rank, bool)> {
        self.expected.iter().map(|&(rank, peer, own, theirs)| {
            (rank, peer, self.download(theirs, size_of_val(&own)) == own.as_bytes())
        })
    }

    /// Runs the kernel for the rank that `param` names, which queues its tasks.
    pub fn launch(&mut self, param: &OpParam, tail: &[u8]) -> Result<(), Status> {
        let Hardware { size, lanes, staging_bytes, capabilities } = self.hardware;
        self.launching = param.rank;
        let threads: Vec<u64> =
            (0..lanes).map(|lane| u64::from(param.rank * lanes + lane)).collect();
        let channels: Vec<_> = (0..size)
            .map(|peer| Channel {
                handle: peer.into(),
                staging: address(peer, 0),
                capabilities,
                reserved: 0,
            })
            .collect();
        let handles = [threads.as_bytes(), channels.as_bytes()].concat();
        let context = ResourceContext {
            header: ResourceContext::header(handles.len() as u64),
            staging: address(param.rank, 0),
            staging_bytes: staging_bytes as u64,
            inline_bytes: 0,
            lanes,
            capabilities,
        };
        let param = OpParam { header: OpParam::header(tail.len() as u64), ..*param };
        let (param, context) =
            (aligned(param.as_bytes(), tail), aligned(context.as_bytes(), &handles));
        let plan = Plan::new(param.as_bytes(), context.as_bytes())?;
        executor::expand(&plan, &mut Lowering::new(&plan, self)?)
    }

    /// Runs every queued task.
    pub fn run(&mut self) -> Result<(), Violation> {
        let mut threads: Vec<usize> = (0..self.queues.len()).collect();
        loop {
            threads.retain(|&thread| !self.queues[thread].is_empty());
            self.random.shuffle(&mut threads);
            let burst = 1 << self.random.u32(0..8);
            let mut has_run = false;
            for &thread in &threads {
                for _ in 0..burst {
                    if !self.step(thread)? {
                        break;
                    }
                    has_run = true;
                }
                if has_run {
                    break;
                }
            }
            match (threads.is_empty(), self.set.len()) {
                (true, 0) => return Ok(()),
                (true, set) => return Err(Violation::LeftOver(set)),
                _ if has_run => {}
                _ => {
                    let waits =
                        threads.iter().map(|&thread| (self.rank(thread), self.queues[thread][0]));
                    return Err(Violation::Deadlock(waits.collect()));
                }
            }
        }
    }

    fn rank(&self, thread: usize) -> Rank {
        thread as u32 / self.hardware.lanes
    }

    /// Runs the first task of `thread`, if it has one that can.
    fn step(&mut self, thread: usize) -> Result<bool, Violation> {
        let Some(&task) = self.queues[thread].front() else { return Ok(false) };
        let rank = self.rank(thread);
        let mut record = |bit| {
            if self.set.insert(bit) { Ok(true) } else { Err(Violation::DoubleRecord(rank, task)) }
        };
        let has_run = match task {
            Primitive::ChannelRecord(_, Notify::COUNT..) => {
                return Err(Violation::Unreachable(rank, task));
            }
            Primitive::ThreadRecord(owner, index) => record(Bit::Thread(owner, index))?,
            Primitive::ChannelRecord(peer, index) => {
                record(Bit::Channel { at: peer as Rank, from: rank, index })?
            }
            Primitive::ThreadWait(index) => self.set.remove(&Bit::Thread(thread as u64, index)),
            Primitive::ChannelWait(peer, index) => {
                self.set.remove(&Bit::Channel { at: rank, from: peer as Rank, index })
            }
            Primitive::Empty => true,
            Primitive::Transfer { .. } => self
                .transfer(rank, task)
                .map(|()| true)
                .ok_or(Violation::Unreachable(rank, task))?,
        };
        if has_run {
            self.queues[thread].pop_front();
        }
        Ok(has_run)
    }

    fn transfer(&mut self, rank: Rank, task: Primitive) -> Option<()> {
        let Primitive::Transfer { way, target, source, bytes, reduction } = task else {
            return None;
        };
        let can = |capability| self.hardware.capabilities.contains(capability);
        let near = (rank, way != Way::Local && !can(Capabilities::ANY_LOCAL));
        let (from, to) = match way {
            Way::Local => (near, near),
            Way::Read(_) if can(Capabilities::POSTED) => return None,
            Way::Read(_) if reduction.is_some() && !can(Capabilities::READ_REDUCE) => {
                return None;
            }
            Way::Read(peer) => ((peer as Rank, true), near),
            Way::Write(peer) => (near, (peer as Rank, true)),
        };
        let operand = self.memories[from.0 as usize][self.reach(from, source, bytes)?].to_vec();
        let range = self.reach(to, target, bytes)?;
        let target = &mut self.memories[to.0 as usize][range];
        let Some((data_type, op)) = reduction else {
            target.copy_from_slice(&operand);
            return Some(());
        };
        let unit = data_type.size() as usize;
        for (target, operand) in target.chunks_exact_mut(unit).zip(operand.chunks_exact(unit)) {
            let values = [value::read(target), value::read(operand)];
            value::write(target, value::reduce(data_type, op, values.into_iter()));
        }
        Some(())
    }

    /// Where `start` is in the memory of `owner`, if it lies there and, where required, in its
    /// staging buffer.
    fn reach(
        &self,
        (owner, is_staging_only): (Rank, bool),
        start: u64,
        bytes: u64,
    ) -> Option<Range<usize>> {
        let limit = if is_staging_only {
            self.hardware.staging_bytes
        } else {
            self.memories[owner as usize].len()
        };
        let offset = start.checked_sub(address(owner, 0))? as usize;
        Some(offset..offset.checked_add(bytes as usize)?).filter(|range| range.end <= limit)
    }
}

/// A record and its tail, as words.
pub(crate) fn aligned(record: &[u8], tail: &[u8]) -> Vec<u64> {
    let bytes = [record, tail].concat();
    let mut words = vec![0; bytes.len().div_ceil(8)];
    words.as_mut_bytes()[..bytes.len()].copy_from_slice(&bytes);
    words
}

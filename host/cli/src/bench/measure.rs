//! Checks and times one case on one rank.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::ops::DerefMut;
use std::time::{Duration, Instant};

use anyhow::Result;
use oxccl::raw::{Buffers, Call};
use oxccl::{Blocks, Buffer, Communicator, Operation, ReduceOp};
use oxccl_verify::{BufferRange, Case, CaseBuffers};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::MemoryKind;
use crate::exit::complain;

const ROUNDS: usize = 5;
const ROUND_TIME: Duration = Duration::from_millis(8);

/// Above this size each call is timed alone, with the input rewritten before it and the output read
/// after it. Otherwise buffers that nobody touches stay in every core's cache, as no real one does.
const BACK_TO_BACK_BYTES: usize = 1024;

pub struct Timing {
    /// Seconds a call.
    pub time: f64,
    /// Whether every rank's result was right.
    pub is_right: bool,
}

/// Gives this rank a core of its own, if there are enough.
pub fn pin(world: &Communicator) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    if world.size() <= cores.len() {
        let mut own = CpuSet::new();
        own.set(cores[world.rank()]);
        // Without it the figures are only noisier.
        let _ = sched_setaffinity(None, &own);
    }
}

struct Workload<'a> {
    case: &'a Case,
    layout: CaseBuffers,
    memories: [Box<dyn DerefMut<Target = [u8]>>; 2],
    /// An uneven operation's counts, all equal.
    counts: Vec<usize>,
}

pub fn measure(world: &mut Communicator, case: &Case, memory: MemoryKind) -> Result<Timing> {
    let rank = world.rank() as u32;
    let layout = case.layout(rank);
    let allocate = |bytes| -> Result<Box<dyn DerefMut<Target = [u8]>>> {
        Ok(match memory {
            MemoryKind::Heap | MemoryKind::Npu => Box::new(vec![0; bytes]),
            MemoryKind::Library => Box::new(Buffer::zeroed(bytes)?),
        })
    };
    let memories = [allocate(layout.memories[0])?, allocate(layout.memories[1])?];
    let mut workload = Workload { case, layout, memories, counts: vec![case.count; world.size()] };

    // Checked before and after, because a repeated call replays a cached plan.
    let mut is_right = workload.check(world)?;
    workload.round(world, 1)?;
    let once = workload.round(world, 1)?;
    let calls = (ROUND_TIME.as_secs_f64() / once).clamp(1.0, 20_000.0) as u32;
    let mut times =
        (0..ROUNDS).map(|_| workload.round(world, calls)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    is_right &= workload.check(world)?;
    Ok(Timing { time: times[ROUNDS / 2], is_right })
}

impl Workload<'_> {
    fn check(&mut self, world: &mut Communicator) -> Result<bool> {
        let rank = world.rank() as u32;
        self.case.fill(rank, self.memories.each_mut().map(|memory| &mut ***memory));
        self.call(world, 1)?;
        let verdict = self.case.check(rank, self.memories.each_ref().map(|memory| &***memory));
        let mut is_wrong = [u8::from(verdict.inspect_err(|wrong| complain(wrong)).is_err())];
        world.all_reduce_in_place(&mut is_wrong, ReduceOp::Max)?;
        Ok(is_wrong == [0])
    }

    /// The slowest rank's seconds a call, over `calls`.
    fn round(&mut self, world: &mut Communicator, calls: u32) -> Result<f64> {
        let (operation, bytes) = (self.case.operation, super::report::whole_bytes(self.case));
        let batch = if bytes > BACK_TO_BACK_BYTES as u64 { 1 } else { calls };
        let mut spent = Duration::ZERO;
        for _ in 0..calls / batch {
            // The input is zeros, because repeated calls in place could turn other values into slow
            // subnormals.
            let written = if operation == Operation::Broadcast {
                &self.layout.output
            } else {
                &self.layout.input
            };
            self.memories[written.memory][written.bytes.clone()].fill(0);
            world.barrier()?;
            let start = Instant::now();
            self.call(world, batch)?;
            spent += start.elapsed();
            // On a shared core, one rank's reading must not be timed as part of another's call.
            world.barrier()?;
            let output =
                &self.memories[self.layout.output.memory][self.layout.output.bytes.clone()];
            black_box(output.iter().fold(0, |all, byte| all ^ byte));
        }
        let mut time = [spent.as_secs_f64() / f64::from(calls)];
        world.all_reduce_in_place(&mut time, ReduceOp::Max)?;
        Ok(time[0])
    }

    fn call(&mut self, world: &mut Communicator, times: u32) -> oxccl::Result<()> {
        let Case { operation, data_type, op, root, .. } = *self.case;
        let starts = self.memories.each_mut().map(|memory| memory.as_mut_ptr());
        let pointer = |region: &BufferRange| {
            std::ptr::slice_from_raw_parts_mut(
                starts[region.memory].wrapping_add(region.bytes.start),
                region.bytes.len(),
            )
        };
        let (blocks, buffers) = (
            Blocks::packed(&self.counts),
            Buffers::Two(pointer(&self.layout.input), pointer(&self.layout.output)),
        );
        let call = Call {
            op,
            root: root as usize,
            input_blocks: blocks,
            output_blocks: blocks,
            ..Call::new(operation, data_type, buffers)
        };
        let (rank, size) = (world.rank(), world.size());
        let ends =
            [(Operation::Receive, (rank + size - 1) % size), (Operation::Send, (rank + 1) % size)];
        (0..times).try_for_each(|_| match operation {
            Operation::BatchSendReceive => world.queue(|queue| {
                for (operation, root) in ends {
                    // SAFETY: the buffers are within the memories, which outlive the queue.
                    unsafe { queue.call(&Call { operation, root, ..call }) }?;
                }
                Ok(())
            }),
            // SAFETY: the buffers are within the memories, which this method has to itself.
            _ => unsafe { world.call(&call) },
        })
    }
}

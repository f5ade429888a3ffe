//! Runs [`Case`]s on the NPUs of this host, through the operator library as it is installed.

#![allow(unsafe_code)]

mod library;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use library::{Functions, Handle, Item};
use oxccl::Operation;
use oxccl::select::Block;
use oxccl_verify::{Case, Layout};

const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;

/// One communicator over the first few devices, driven by a thread a rank.
#[derive(Debug)]
pub struct Cards {
    c: Functions,
    ranks: Vec<Card>,
}

#[derive(Clone, Copy, Debug)]
struct Card {
    rank: u32,
    comm: Handle,
    stream: Handle,
}

/// What came of a case.
#[derive(Clone, Debug)]
pub struct Trial {
    /// The first wrong element, if there was one.
    pub fault: Option<String>,
    /// The slowest rank's time for the calls that followed the one that was checked.
    pub time: Duration,
    /// Whether every call launched our kernel. Otherwise the vendor's `Inner` operator ran.
    pub is_kernel: bool,
}

impl Cards {
    /// Loads ACL, HCOMM and `liboxccl_ascend.so`, and joins devices 0 to `size` - 1.
    pub fn open(size: u32) -> Result<Self> {
        let (c, devices) = (Functions::load()?, Vec::from_iter(0..size as i32));
        let (mut comms, mut ranks) = (vec![0; size as usize], Vec::new());
        // SAFETY: both lists have an entry a rank.
        unsafe {
            c.aclInit(std::ptr::null())?;
            devices.iter().try_for_each(|&device| c.aclrtSetDevice(device))?;
            c.HcclCommInitAll(size, devices.as_ptr(), comms.as_mut_ptr())?;
            for (rank, comm) in (0..).zip(comms) {
                let mut stream = 0;
                c.aclrtSetDevice(rank as i32)?;
                c.aclrtCreateStream(&mut stream)?;
                ranks.push(Card { rank, comm, stream });
            }
        }
        Ok(Self { c, ranks })
    }

    /// Whether HCCL has an operator for `case`.
    pub fn serves(case: &Case) -> bool {
        use Operation::*;
        let is_apart = matches!(case.operation, AllToAll | AllToAllV | BatchSendReceive);
        !(matches!(case.operation, Gather | Send | Receive) || is_apart && case.in_place)
    }

    /// Runs `case` once and checks it, and then times `repeats` more calls back to back.
    pub fn run(&self, case: &Case, repeats: u32) -> Result<Trial> {
        let (before, calls) = ((self.c.launches)(), u64::from(1 + repeats.min(1) + repeats));
        let trials = std::thread::scope(|scope| {
            let spawn = |&card: &Card| scope.spawn(move || self.run_rank(card, case, repeats));
            let threads: Vec<_> = self.ranks.iter().map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a rank panicked"))
                .collect::<Vec<_>>()
        });
        let (faults, times): (Vec<_>, Vec<_>) = trials.into_iter().collect::<Result<_>>()?;
        Ok(Trial {
            fault: faults.into_iter().flatten().next(),
            time: times.into_iter().max().unwrap_or_default(),
            is_kernel: (self.c.launches)() - before == u64::from(case.size) * calls,
        })
    }

    /// Writes what rank 0's kernel has lately logged to standard error.
    pub fn show_log(&self) -> Result<()> {
        // SAFETY: the communicator is ours.
        unsafe {
            self.c.aclrtSetDevice(0).and_then(|()| self.c.OxcclShowKernelLog(self.ranks[0].comm))
        }
    }

    /// Destroys the communicator, and gives the devices back.
    pub fn close(self) -> Result<()> {
        // SAFETY: the handles are ours, and every stream is idle.
        unsafe {
            for &Card { rank, comm, stream } in &self.ranks {
                self.c.aclrtSetDevice(rank as i32)?;
                self.c.HcclCommDestroy(comm)?;
                self.c.aclrtDestroyStream(stream)?;
                self.c.aclrtResetDevice(rank as i32)?;
            }
            self.c.aclFinalize()
        }
    }

    fn run_rank(
        &self,
        card: Card,
        case: &Case,
        repeats: u32,
    ) -> Result<(Option<String>, Duration)> {
        let (c, layout, mut memories) = (&self.c, case.layout(card.rank), [0; 2]);
        let mut copies = layout.memories.map(|bytes| vec![0; bytes]);
        case.fill(card.rank, copies.each_mut().map(Vec::as_mut_slice));
        // SAFETY: each memory is as long as its copy, and is freed only once the stream is idle.
        unsafe {
            c.aclrtSetDevice(card.rank as i32)?;
            for (memory, copy) in
                memories.iter_mut().zip(&copies).filter(|(_, copy)| !copy.is_empty())
            {
                c.aclrtMalloc(memory, copy.len(), 0)?;
                let from = copy.as_ptr().expose_provenance();
                c.aclrtMemcpy(*memory, copy.len(), from, copy.len(), HOST_TO_DEVICE)?;
            }
            let run = |calls| {
                (0..calls).try_for_each(|_| self.call(card, case, &layout, memories))?;
                c.aclrtSynchronizeStream(card.stream)
                    .inspect_err(|_| _ = c.OxcclShowKernelLog(card.comm))
            };
            run(1)?;
            for (&memory, copy) in
                memories.iter().zip(&mut copies).filter(|&(&memory, _)| memory != 0)
            {
                let to = copy.as_mut_ptr().expose_provenance();
                c.aclrtMemcpy(to, copy.len(), memory, copy.len(), DEVICE_TO_HOST)?;
            }
            let fault = case.check(card.rank, copies.each_ref().map(Vec::as_slice)).err();
            // One more call first, so that no rank's time includes another's checking.
            run(repeats.min(1))?;
            let start = Instant::now();
            run(repeats)?;
            let time = start.elapsed();
            memories
                .iter()
                .filter(|&&memory| memory != 0)
                .try_for_each(|&memory| c.aclrtFree(memory))?;
            Ok((fault, time))
        }
    }

    /// # Safety
    ///
    /// `memories` are the device's, of the layout's lengths.
    unsafe fn call(
        &self,
        card: Card,
        case: &Case,
        layout: &Layout,
        memories: [Handle; 2],
    ) -> Result<()> {
        let (c, Card { rank, comm, stream: on }) = (&self.c, card);
        let Case { data_type: of, op, root, size, .. } = *case;
        let count = case.count as u64;
        let [(from, sent), (to, got)] = [&layout.input, &layout.output].map(|region| {
            (memories[region.memory] + region.bytes.start, region.bytes.len() as u64 / of.size())
        });
        let lists = |blocks: &[Block]| -> (Vec<_>, Vec<_>) {
            blocks.iter().map(|block| (block.count, block.displacement)).unzip()
        };
        let (inputs, outputs) = (lists(&layout.input_blocks), lists(&layout.output_blocks));
        let [counts, starts, into, targets] =
            [&inputs.0, &inputs.1, &outputs.0, &outputs.1].map(|list| list.as_ptr());
        let item = |direction, buffer, peer| Item { direction, buffer, count, data_type: of, peer };
        let ring = [item(0, from, (rank + 1) % size), item(1, to, (rank + size - 1) % size)];
        // SAFETY: the caller's promise.
        unsafe {
            match case.operation {
                Operation::AllReduce => c.HcclAllReduce(from, to, count, of, op, comm, on),
                // HCCL wants an output on every rank, and writes only the root's.
                Operation::Reduce => c.HcclReduce(
                    from,
                    if to == 0 { from } else { to },
                    count,
                    of,
                    op,
                    root,
                    comm,
                    on,
                ),
                Operation::Broadcast => c.HcclBroadcast(to, count, of, root, comm, on),
                Operation::AllGather => c.HcclAllGather(from, to, count, of, comm, on),
                Operation::AllGatherV => {
                    c.HcclAllGatherV(from, sent, to, into, targets, of, comm, on)
                }
                Operation::ReduceScatter => c.HcclReduceScatter(from, to, count, of, op, comm, on),
                Operation::ReduceScatterV => {
                    c.HcclReduceScatterV(from, counts, starts, to, got, of, op, comm, on)
                }
                Operation::Scatter => c.HcclScatter(from, to, count, of, root, comm, on),
                Operation::AllToAll => c.HcclAlltoAll(from, count, of, to, count, of, comm, on),
                Operation::AllToAllV => {
                    c.HcclAlltoAllV(from, counts, starts, of, to, into, targets, of, comm, on)
                }
                Operation::BatchSendReceive => c.HcclBatchSendRecv(ring.as_ptr(), 2, comm, on),
                Operation::Barrier => c.HcclBarrier(comm, on),
                other => bail!("HCCL has no operator that is {other} on all ranks"),
            }
        }
    }
}

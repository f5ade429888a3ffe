//! One rank's memory for a case: at any alignment, of either kind, and between guard bytes.

use std::ops::{DerefMut, Range};

use oxccl::raw::{self, Call};
use oxccl::{Blocks, Buffer, Communicator, Operation, Queue};
use oxccl_shared::Block;
use oxccl_verify::{BufferRange, Case, CaseBuffers};

const GUARD: u8 = 0xee;
const GUARD_BYTES: usize = 160;

type Memory = Box<dyn DerefMut<Target = [u8]>>;

/// The buffers of one rank of one case, filled.
pub struct Buffers {
    case: Case,
    rank: u32,
    layout: CaseBuffers,
    memories: [(Memory, Range<usize>); 2],
    /// The counts and displacements of the input, then of the output.
    lists: [[Vec<usize>; 2]; 2],
}

impl std::fmt::Debug for Buffers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {:?}", self.rank, self.case)
    }
}

impl Buffers {
    /// Each memory's kind and alignment are drawn from the case's seed and the rank.
    pub fn new(case: Case, rank: usize) -> Self {
        let layout = case.layout(rank as u32);
        let mut random = fastrand::Rng::with_seed(case.seed ^ rank as u64);
        let mut memories = layout.memories.map(|bytes| {
            // Mostly as a typed slice could be, and sometimes at any byte.
            let step = if random.u8(..) < 64 { 1 } else { case.data_type.size() as usize };
            let start = GUARD_BYTES + random.usize(0..64) / step * step;
            let guarded = vec![GUARD; start + bytes + GUARD_BYTES];
            let memory: Memory = if random.bool() {
                Box::new(Buffer::from_slice(&guarded).unwrap())
            } else {
                Box::new(guarded)
            };
            (memory, start..start + bytes)
        });
        case.fill(
            rank as u32,
            memories.each_mut().map(|(memory, range)| &mut memory[range.clone()]),
        );
        let lists = [&layout.input_blocks, &layout.output_blocks].map(|blocks| {
            let list = |field: fn(&Block) -> u64| {
                blocks.iter().map(|block| field(block) as usize).collect()
            };
            [list(|block| block.count), list(|block| block.displacement)]
        });
        Self { case, rank: rank as u32, layout, memories, lists }
    }

    /// The input, then the output.
    pub fn pointers(&mut self) -> [*mut [u8]; 2] {
        let bases =
            self.memories.each_mut().map(|(memory, range)| memory[range.clone()].as_mut_ptr());
        [&self.layout.input, &self.layout.output].map(|BufferRange { memory, bytes }| {
            std::ptr::slice_from_raw_parts_mut(
                bases[*memory].wrapping_add(bytes.start),
                bytes.len(),
            )
        })
    }

    /// The rank's calls: one, or a batch's receive and send.
    pub fn calls(&mut self) -> Vec<Call<'_>> {
        let Case { operation, data_type, op, root, size, .. } = self.case;
        let [input, output] = self.pointers();
        let [input_blocks, output_blocks] =
            self.lists.each_ref().map(|[counts, starts]| Blocks::placed(counts, starts));
        let call = Call::new(operation, data_type, raw::Buffers::Two(input, output));
        let call = Call { op, root: root as usize, input_blocks, output_blocks, ..call };
        let end = |operation, distance| Call {
            operation,
            root: ((self.rank + distance) % size) as usize,
            ..call
        };
        match operation {
            Operation::BatchSendReceive => {
                vec![end(Operation::Receive, size - 1), end(Operation::Send, 1)]
            }
            _ => vec![call],
        }
    }

    /// Queues the case.
    ///
    /// # Safety
    ///
    /// `self` is left alone until the queue has ended.
    pub unsafe fn submit(&mut self, queue: &Queue<'_>) -> oxccl::Result<()> {
        // SAFETY: the caller's promise.
        self.calls().iter().try_for_each(|call| unsafe { queue.call(call) }.map(drop))
    }

    /// Runs the case.
    pub fn call(&mut self, world: &mut Communicator) -> oxccl::Result<()> {
        // SAFETY: the buffers are borrowed until the calls have ended.
        unsafe {
            match self.calls()[..] {
                [call] => world.call(&call),
                _ => world.queue(|queue| self.submit(queue)),
            }
        }
    }

    /// Runs the case, and checks its result.
    pub fn run(mut self, world: &mut Communicator) {
        self.call(world).unwrap_or_else(|error| panic!("{error}\n{self:?}"));
        self.check();
    }

    /// Checks that nothing was written outside the buffers.
    pub fn check_guards(&self) {
        for (memory, range) in &self.memories {
            let mut guards = memory[..range.start].iter().chain(&memory[range.end..]);
            assert!(guards.all(|&byte| byte == GUARD), "a guard byte was written\n{self:?}");
        }
    }

    /// Checks the result, the input and the guards.
    pub fn check(&self) {
        self.check_guards();
        let memories = self.memories.each_ref().map(|(memory, range)| &memory[range.clone()]);
        self.case.check(self.rank, memories).unwrap_or_else(|wrong| panic!("{wrong}\n{self:?}"));
    }
}

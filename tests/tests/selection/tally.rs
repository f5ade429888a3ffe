//! Counts what the kernel has one rank do, in the kernel's own tasks.

use oxccl::select::{Choice, Platform, Selector, Settings};
use oxccl::{DataType, Topology};
use oxccl_device::fabric::{Buffer, DONE, Lane, Move, Payload, Progress, Signal};
use oxccl_device::{Fabric, Plan, executor};
use oxccl_shared::{OpParam, ResourceContext};
use zerocopy::IntoBytes;

/// The selector of CPU hosts that have a core for each rank.
pub fn on_cpus(topology: Topology) -> Selector {
    Selector::new(Platform::cpu(&topology, 1.0), topology, Settings::default()).unwrap()
}

#[derive(Debug, Default)]
pub struct Tally {
    pub headers: u64,
    pub bytes_read: u64,
    /// The owner and the length of each read of a staging buffer.
    pub staged_reads: Vec<(u32, u64)>,
}

impl Tally {
    /// For a call on blocks of `bytes`, in buffers of `whole` bytes.
    pub fn of(
        choice: &Choice<'_>,
        context: ResourceContext,
        [rank, root]: [u32; 2],
        [bytes, whole]: [u64; 2],
    ) -> Self {
        let (mut call, mut record) = (OpParam::new(rank, bytes, DataType::Int8), Vec::new());
        // The buffers are never touched, and need only be apart.
        (call.input, call.output) = (1 << 50, 1 << 51);
        choice
            .write(&OpParam { root, input_bytes: whole, output_bytes: whole, ..call }, &mut record);
        let (plan, mut tally) = (Plan::new(record.as_bytes(), context.as_bytes()), Self::default());
        executor::expand(&plan.unwrap(), &mut tally).unwrap();
        tally
    }
}

impl Fabric for Tally {
    fn transfer(&mut self, _: Lane, task: &Move<'_>) -> Progress {
        self.bytes_read += task.sources.len() as u64 * task.bytes;
        self.staged_reads.extend(task.sources.iter().filter_map(|source| match source.buffer {
            Buffer::Staging(slot) => Some((slot.owner, task.bytes)),
            Buffer::Work { owner, .. } => Some((owner, task.bytes)),
            _ => None,
        }));
        DONE
    }

    fn record(&mut self, _: Lane, _: Signal, _: Payload) -> Progress {
        self.headers += 1;
        DONE
    }

    fn wait(&mut self, _: Lane, _: Signal) -> Progress {
        DONE
    }
}
